"""Settings for the tests and for the examples in docstrings."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator

import gin
import jax
import psutil
import pytest

from trax_rl_ext.runtime import reuse

# Tracing makes millions of objects that stay, and collecting would look through them all the time.
gc.set_threshold(50_000)
jax.config.update("jax_num_cpu_devices", 2)
# Mixing [B] with [B, 1] must fail instead of giving [B, B].
jax.config.update("jax_numpy_rank_promotion", "raise")
# A shell's background job inherits an ignored Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Before either library is imported: no test may reach a tracker's servers, or a developer's own.
for _name in [x for x in os.environ if x.startswith(("WANDB_", "MLFLOW_"))]:
    del os.environ[_name]
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    WANDB_X_DISABLE_STATS="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_DISABLE_AGENT_HINT="true",
)

_MOST_BYTES = 1.5e9
"""Below that, a worker keeps the small programs that the next module needs too."""
_QUICK_COMPILING = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    # Later releases lack the older, quicker emitters, and abort on a flag that they do not know.
    "XLA_FLAGS": "--xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11)),
}


def pytest_configure(config: pytest.Config) -> None:
    """Short tests spend their time compiling, which takes a sixth as long without optimising.

    The variables reach the processes that a test starts, too.
    """
    if config.option.markexpr not in ("slow", "accelerator"):
        os.environ.update(_QUICK_COMPILING)
        jax.config.update("jax_traceback_in_locations_limit", 0)
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def _undo_the_command_line(monkeypatch: pytest.MonkeyPatch) -> None:
    gin.clear_config()
    reuse.forget()  # A test may patch what the programs of an earlier one were traced from.
    monkeypatch.setattr(sys, "path", list(sys.path))
    logger = logging.getLogger("trax_rl_ext")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _use_one_device(request: pytest.FixtureRequest) -> None:
    is_spread = "two_devices" in request.keywords
    jax.config.update("jax_default_device", None if is_spread else jax.devices()[0])


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_programs(tmp_path_factory: pytest.TempPathFactory, worker_id: str) -> None:
    """One cache, which begins empty, serves all workers and the processes that they start."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "programs"
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(autouse=True, scope="session")
def _keep_trackers_out_of_home(tmp_path_factory: pytest.TempPathFactory) -> None:
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(tmp_path_factory.getbasetemp() / name.lower())


@pytest.fixture(autouse=True, scope="module")
def _free_programs() -> Iterator[None]:
    """JAX keeps every program, and a worker would come to hold gigabytes of them."""
    yield
    if psutil.Process().memory_info().rss > _MOST_BYTES:
        jax.clear_caches()
        gc.collect()
