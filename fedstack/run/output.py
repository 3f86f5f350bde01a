"""A role's output folder. Results appear only when the whole run has finished."""

import shutil
from pathlib import Path

from fedstack.errors import InputError

LOG = "log.txt"
LEDGER = "ledger.jsonl"
MODEL = Path("model", "model.json")
PREDICTIONS = "predictions.csv"
METRICS = "metrics.json"
FINISHED = "finished"
# In the order in which they appear, so that the last of them vouch for the rest.
_RESULTS = (MODEL.parent.name, PREDICTIONS, METRICS, FINISHED)


class Output:
    def __init__(self, out: Path, role: str) -> None:
        self.folder = out / role
        #: Where results wait until every role has finished.
        self.pending = self.folder / "unfinished"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in (LOG, LEDGER):
                (self.folder / name).touch(mode=0o600)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from None
        self._earlier = {name: (self.folder / name).stat().st_size for name in (LOG, LEDGER)}

    def refuse_to_replace(self) -> None:
        if any((self.folder / name).exists() for name in _RESULTS):
            raise InputError(
                f"{self.folder} holds an earlier run's results. "
                "Choose another --out, or add --overwrite to replace them"
            )

    def start_afresh(self) -> None:
        """Forget earlier runs. Call it once the job has proved sound, so a typo loses nothing."""
        for name in (*reversed(_RESULTS), self.pending.name):
            _remove(self.folder / name)
        for name, size in self._earlier.items():
            # In place, as the files are open for appending.
            (self.folder / name).write_bytes((self.folder / name).read_bytes()[size:])

    def stage(self, name: str | Path) -> Path:
        """A file, readable by its owner only, that `publish` will move into place."""
        path = self.pending / name
        self.pending.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
        return path

    def publish(self) -> None:
        self.stage(FINISHED)
        for name in _RESULTS:
            if (self.pending / name).exists():
                _remove(self.folder / name)
                (self.pending / name).rename(self.folder / name)
        _remove(self.pending)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
