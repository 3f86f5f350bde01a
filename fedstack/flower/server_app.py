"""The ServerApp: plays the aggregator, and asks each node once to play its bank."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedstack.errors import FedstackError
from fedstack.flower.roles import start
from fedstack.settings.job import AGGREGATOR, Job

# A reply that comes after its message has expired is dropped.
_TTL = 30 * 24 * 3600
# Seconds that the other roles get to report, once one has failed or the aggregator has finished.
_AFTER_FAILURE, _AFTER_SUCCESS = 10, 120

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    if not {"FEDSTACK_JOB", "FEDSTACK_OPTIONS"} <= os.environ.keys():
        raise FedstackError("set FEDSTACK_JOB and FEDSTACK_OPTIONS where the ServerApp runs")
    job_file, options = os.environ["FEDSTACK_JOB"], os.environ["FEDSTACK_OPTIONS"]
    roles = Job.load(Path(job_file)).roles
    with tempfile.TemporaryFile("w+") as errors:
        with start(
            AGGREGATOR, job_file, options=options, run_id=context.run_id, errors=errors
        ) as aggregator:
            try:
                statuses = _supervise(grid, roles, aggregator)
            finally:
                aggregator.kill()
        errors.seek(0)
        print(errors.read(), end="")
    if failed := [f"{role} ended with exit status {n}" for role, n in statuses.items() if n]:
        raise FedstackError(f"{'; '.join(failed)}. Each role's own log has the cause")
    if silent := [role for role in roles if role not in statuses]:
        raise FedstackError(f"no word from {', '.join(silent)} that the job was saved")


def _supervise(grid: Grid, roles: list[str], aggregator: subprocess.Popen[bytes]) -> dict[str, int]:
    """The exit status of each role that reports in time. Nodes may come online in any order."""
    statuses: dict[str, int] = {}
    asked: set[int] = set()
    pending: set[str] = set()
    deadline = float("inf")
    while len(statuses) < len(roles) and time.monotonic() < deadline:
        for node in set(grid.get_node_ids()) - asked:
            pending.update(grid.push_messages([Message(RecordDict(), node, "train", ttl=_TTL)]))
            asked.add(node)
        for reply in grid.pull_messages(list(pending)) if pending else ():
            pending.discard(reply.metadata.reply_to_message_id)
            if reply.has_error():  # Perhaps a node of the federation that has no part in the job.
                print(f"Node {reply.metadata.src_node_id} is offline, or cannot load fedstack.")
                continue
            outcome = reply.content["outcome"]
            role, status = outcome["role"], outcome["status"]
            if role in roles and role != AGGREGATOR and isinstance(status, int):
                statuses[str(role)] = status
        if aggregator.poll() is not None:
            statuses[AGGREGATOR] = aggregator.returncode
        if any(statuses.values()):
            deadline = min(deadline, time.monotonic() + _AFTER_FAILURE)
        elif AGGREGATOR in statuses:
            deadline = min(deadline, time.monotonic() + _AFTER_SUCCESS)
        time.sleep(1)
    return statuses
