"""Commands that run every role on this machine."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from fedstack.cli.display import say, showing_progress
from fedstack.cli.options import JobFile, Out, Overwrite, Resume, Timeout
from fedstack.errors import InputError
from fedstack.report.summary import summary
from fedstack.run.local import train_locally
from fedstack.run.task import DEFAULT_TIMEOUT


def demo(
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="loan_data.csv. Without it, synthetic loans are made."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default a new folder under out/.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the Stacked-FL paper's experiment: two banks price loans together."""
    from fedstack.run.demo.loans import read_loans, write_job  # Slow to import.

    out = out or next(path for n in count(1) if not (path := Path("out", f"demo-{n}")).exists())
    if (out / "job").exists() and not overwrite:
        raise InputError(f"{out} holds an earlier demo. Choose another --out, or add --overwrite")
    job = write_job(read_loans(data), out / "job")
    source = f"the loans in {data}" if data else "synthetic loans (--data FILE reads real ones)"
    say(f"Two banks and an aggregator train on {source}.")
    with showing_progress() as listener:
        metrics = train_locally(job, out, listener, overwrite=overwrite)
    if data is None:
        print("The data is synthetic.")
    print(summary(metrics, factor=100, unit="percentage points"))
    print(f"Results are in {out}. The job is in {job}, ready to edit and to simulate.")


def simulate(
    job: JobFile,
    out: Out,
    timeout: Timeout = DEFAULT_TIMEOUT,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a job with every role as a local process."""
    with showing_progress() as listener:
        metrics = train_locally(
            job, out, listener, overwrite=overwrite, resume=resume, timeout=timeout
        )
    print(summary(metrics))
    print(f"Results are in {out}.")
