"""The party file, which is private to its bank."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from fedstack.settings.base import FilePath, Settings, parse_toml, read_text

MAX_BANDS = 256

Columns = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Privacy(Settings):
    """What a bank agrees to disclose."""

    score_step: float = Field(default=0.25, ge=0)
    min_group: int = Field(default=10, ge=1)
    disclose_bands: int = Field(default=0, ge=0, le=MAX_BANDS)
    disclose_neighbours: bool = False

    @field_validator("disclose_bands")
    @classmethod
    def _can_split(cls, bands: int) -> int:
        if bands == 1:
            raise ValueError("one band cannot be split; use 0 to refuse, or 2 or more")
        return bands


class Reading(Settings):
    """What a file does not say about itself."""

    encoding: str = "utf-8"
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: Columns = Field(default_factory=list)

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f'{encoding!r} is not a text encoding; common ones are "utf-8", "gb18030", '
                '"cp1252" and "utf-16"'
            ) from None
        return encoding


class Party(Reading):
    """Where a bank's table is, and what its columns mean."""

    data: FilePath
    id: Columns = Field(min_length=1)
    label: str | None = None
    exposure: str | None = None
    features: Columns | None = None
    categorical: Columns = Field(default_factory=list)
    privacy: Privacy = Privacy()

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(parse_toml(read_text(path), path), str(path), path.parent)
