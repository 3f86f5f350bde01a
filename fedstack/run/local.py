"""Jobs on one machine."""

from pathlib import Path
from typing import Any

from fedstack.errors import InputError
from fedstack.run.events import Listener, Notice, Progress
from fedstack.run.launcher import launch
from fedstack.run.output import read_metrics
from fedstack.run.task import DEFAULT_TIMEOUT, Task
from fedstack.settings.job import Job


def train_locally(
    job_file: Path,
    out: Path,
    listener: Listener,
    *,
    overwrite: bool = False,
    resume: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> dict[str, Any]:
    """Run a job, and return the lead's metrics. The listener follows the lead's progress."""
    job = Job.load(job_file)
    for bank, party in job.parties.items():
        if party.config is None:
            raise InputError(f"{job_file}: a local run needs config under [parties.{bank}]")
    parties = {bank: str(party.config) for bank, party in job.parties.items()}
    tasks = [
        Task(role, str(job_file), str(out), parties.get(role, ""), overwrite, resume, timeout)
        for role in job.roles
    ]

    def follow(event: Progress | Notice) -> None:
        if isinstance(event, Notice) or event.role == job.lead:
            listener(event)

    launch(tasks, follow)
    return read_metrics(out / job.lead)
