"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fedstack.errors import InputError
from fedstack.settings.job import Job

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Each role writes to DIR/ROLE.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in DIR.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Keep the learners that a broken run in DIR finished.")
]
Timeout = Annotated[
    float,
    typer.Option(
        min=1,
        max=1e6,
        metavar="SECONDS",
        help="Stop within this time if a role freezes or is cut off.",
    ),
]


def load_job_of(bank: str, path: Path) -> Job:
    """The job, if `--role` names one of its banks."""
    job = Job.load(path)
    if bank not in job.banks:
        raise InputError(f"{path} has no bank {bank!r}; its banks are {', '.join(job.banks)}")
    return job
