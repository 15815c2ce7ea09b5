"""Settings for the tests and for the examples in docstrings."""

import gc
import logging
import os

import gin
import jax
import pytest

# Tracing makes millions of objects that stay, and collecting would look through them all the time.
gc.set_threshold(50_000)
jax.config.update("jax_num_cpu_devices", 2)
# Mixing [B] with [B, 1] must fail instead of giving [B, B].
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def _undo_the_command_line() -> None:
    gin.clear_config()
    logger = logging.getLogger("trax_rl_ext")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _use_one_device(request: pytest.FixtureRequest) -> None:
    is_spread = "two_devices" in request.keywords
    jax.config.update("jax_default_device", None if is_spread else jax.devices()[0])


@pytest.fixture(autouse=True)
def _compile_quickly(request: pytest.FixtureRequest) -> None:
    """Short tests spend their time compiling, which takes a third as long without optimising."""
    jax.config.update("jax_disable_most_optimizations", "slow" not in request.keywords)


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_programs(tmp_path_factory: pytest.TempPathFactory) -> None:
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("programs"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
