"""Turns JAX's persistent cache of compiled programs on, unless the user has decided about it."""

import contextlib
import functools
import os
from pathlib import Path

import filelock
import jax
import platformdirs

_MOST_BYTES = 2**30


@functools.cache
def enable() -> None:
    """Keeps programs in the user's cache folder, where those used longest ago make room."""
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = Path(os.getenv("TRAX_RL_EXT_CACHE_DIR") or platformdirs.user_cache_dir("trax_rl_ext"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # Without a home to write to, a run only starts more slowly.
    defaults = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MOST_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    if jax.config.values["jax_compilation_cache_max_size"] != -1:
        _remove_half_written(folder)
    compilation_cache.reset_cache()  # JAX looks for a cache only as it first compiles.


def _remove_half_written(folder: Path) -> None:
    """JAX writes an entry in place, and then its time. One without that would spoil all writes."""
    with contextlib.suppress(OSError), filelock.FileLock(folder / ".lockfile", timeout=1):
        names = set(os.listdir(folder))
        for name in names:
            if name.endswith("-cache") and name.replace("-cache", "-atime") not in names:
                (folder / name).unlink()
