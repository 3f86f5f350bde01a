import pytest

from fedstack.data.table import load_table
from fedstack.settings.party import Party


@pytest.fixture
def party(tmp_path):
    """Writes a file, unless its content is None, and gives a party that names it."""

    def make(content, name="loans.csv", **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Party.parse({"data": name, "id": "id"} | settings, "party.toml", tmp_path)

    return make


@pytest.fixture
def load(party):
    def make(content, id_case="ignore", **settings):
        return load_table(party(content, **settings), id_case)

    return make
