"""How both apps run a role: in a child process, so that Flower's heartbeat is never starved."""

import shlex
import sys

FEDSTACK = (sys.executable, "-m", "fedstack")


def command(*arguments: str, options: str, run_id: int) -> list[str]:
    """`options` are the host's own. `{run}` in them stands for the number of Flower's run."""
    return [*FEDSTACK, *arguments, *shlex.split(options.replace("{run}", f"{run_id:d}"))]
