"""Settings for the tests and for the examples in docstrings."""

import gin
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)
# Mixing [B] with [B, 1] must fail instead of giving [B, B].
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def _clear_gin() -> None:
    gin.clear_config()
