"""The sums for reports."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.core.state import mean_of, tally


def test_sums_go_on_where_a_float32_stops_counting():
    start = {"tag": jnp.array([2.0**25, 2.0**24, 0, 0])}
    totals = jax.lax.fori_loop(0, 2**20, lambda _, totals: tally(totals, {"tag": 0.3}), start)
    expected = (2**25 + 0.3 * 2**20) / (2**24 + 2**20)
    assert mean_of(np.asarray(totals["tag"])) == pytest.approx(expected, rel=1e-7)


def test_an_infinite_value_gives_an_infinite_mean_and_no_value_gives_none():
    totals = tally({"tag": jnp.zeros(4)}, {"tag": 1.0}, counts=False)
    assert mean_of(np.asarray(totals["tag"])) is None
    totals = tally(tally(totals, {"tag": jnp.inf}), {"tag": 1.0})
    assert mean_of(np.asarray(totals["tag"])) == np.inf
