"""Facts about a run that help to repeat it."""

import functools
import importlib.metadata
import platform
import shlex
import subprocess
import sys
import time
from typing import Any

import jax
import psutil

_PACKAGES = ("trax_rl_ext", "jax", "jaxlib", "numpy", "optax", "gymnasium", "orbax-checkpoint")


@functools.cache
def provenance() -> dict[str, Any]:
    """Returns the versions, the devices, the command and the working directory's git commit."""
    versions = {
        name: found.version
        for name in _PACKAGES
        for found in importlib.metadata.distributions(name=name)
    }
    return {
        "versions": {"python": platform.python_version(), **versions},
        "devices": [f"{device.device_kind}:{device.id}" for device in jax.devices()],
        "command": shlex.join(sys.argv),
        "git_commit": _git_commit(),
    }


def seconds_since_process_start() -> float:
    """Returns the age of this process, which includes Python's start and all imports."""
    now = time.time()
    if sys.platform == "linux":  # There psutil counts from a boot time that is cut to the second.
        now = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    return now - psutil.Process().create_time()


def _git_commit() -> str | None:
    try:
        command = ["git", "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
