"""Runs a command in a new process, and measures it."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Costs(NamedTuple):
    """Of one process, from its start to its end."""

    output: str
    seconds: float
    peak_megabytes: float


def run(command: Sequence[str], folder: str, variables: Mapping[str, str]) -> Costs:
    """Runs it in `folder` with more environment variables, and exits if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, cwd=folder, env={**os.environ, **variables}
        )
        # Unlike Popen.wait, this reports the memory of that one child.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{shlex.join(command)} ended with status {process.returncode}.")
        output.seek(0)
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return Costs(output.read(), seconds, usage.ru_maxrss * bytes_per_unit / 1e6)
