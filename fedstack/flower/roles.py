"""How both apps run a role: in a child process, so that Flower's heartbeat is never starved."""

import os
import runpy
import shlex
import subprocess
import sys
import threading
from typing import IO


def start(
    *arguments: str, options: str, run_id: int, errors: IO[str] | None = None
) -> subprocess.Popen[bytes]:
    """`options` are the host's own. `{run}` in them stands for the number of Flower's run."""
    own = shlex.split(options.replace("{run}", f"{run_id:d}"))
    command = [sys.executable, "-m", __name__, *arguments, *own]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors)


def _end_with_the_app() -> None:
    """Flower ends an app abruptly. That closes our standard input."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_app, daemon=True).start()
    runpy.run_module("fedstack", run_name="__main__")
