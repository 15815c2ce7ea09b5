import math

import jax
import numpy as np
import pytest

from tests.reference import assert_matches, for_each_case
from trax_rl_ext import lr_schedules
from trax_rl_ext.errors import UsageError

STEPS = range(40)


def multifactor(factors, **options):
    return lr_schedules.multifactor(
        factors,
        constant=0.3,
        warmup_steps=4,
        decay_factor=0.7,
        steps_per_decay=5,
        steps_per_cycle=8,
        second_constant=0.1,
        second_constant_step=6,
        **options,
    )


SCHEDULES = {
    "constant": (lr_schedules.constant(0.3), lambda t: 0.3),
    "linear_decay": (lr_schedules.linear_decay(2, 10), lambda t: max(2 - 0.2 * t, 0)),
    "linear_rise": (lr_schedules.linear_decay(1, 10, 3), lambda t: min(1 + 0.2 * t, 3)),
    "warmup": (lr_schedules.warmup(4, 2), lambda t: 2 if t > 4 else 0.4 * t),
    "warmup_and_rsqrt_decay": (
        lr_schedules.warmup_and_rsqrt_decay(4, 2),
        lambda t: 2 * math.sqrt(5 / t) if t > 4 else 0.4 * t,
    ),
    "two_constants": (multifactor("two_constants"), lambda t: 0.3 if t < 6 else 0.1),
    "product": (
        multifactor("constant*linear_warmup * rsqrt_decay"),
        lambda t: 0.3 / math.sqrt(t) if t > 4 else 0.3 * t / 4 / 2,
    ),
    "rsqrt_normalized_decay": (
        multifactor("rsqrt_normalized_decay"),
        lambda t: 2 / math.sqrt(t) if t > 4 else 1,
    ),
    "minimum": (multifactor("decay_every", minimum=0.2), lambda t: max(0.7 ** (t // 5), 0.2)),
    "cosine_decay": (
        multifactor("cosine_decay"),
        lambda t: math.cos(math.pi * ((t - 4) % 8) / 16) ** 2 if t > 4 else 1,
    ),
}


def traced(schedule, steps):
    return jax.jit(jax.vmap(schedule))(steps)


@for_each_case("schedule")
def test_schedules_match_the_reference(case):
    params = dict(case["params"])
    schedule = getattr(lr_schedules, params.pop("schedule"))(**params)
    assert_matches(traced(schedule, np.array(case["inputs"]["steps"])), case["expected"])


@pytest.mark.parametrize(("schedule", "formula"), SCHEDULES.values(), ids=SCHEDULES)
def test_schedules_follow_their_formula_for_plain_and_traced_steps(schedule, formula):
    expected = [formula(step) for step in STEPS]
    assert_matches([schedule(step) for step in STEPS], expected)
    assert_matches(traced(schedule, np.array(STEPS, np.int32)), expected)
    assert_matches(traced(schedule, np.array(STEPS, np.uint32)), expected)


def test_a_horizon_may_exceed_32_bits():
    schedule = lr_schedules.linear_decay(1, 2**33)
    assert_matches(traced(schedule, np.array([0, 2**30], np.int32)), [1, 0.875])


@pytest.mark.parametrize(
    ("factors", "message"),
    [("constant * linear_warmpu", "Did you mean 'linear_warmup'"), ("", "Choose from constant, ")],
)
def test_an_unknown_factor_is_refused_with_advice(factors, message):
    with pytest.raises(UsageError, match=message):
        lr_schedules.multifactor(factors)


def test_a_horizon_of_zero_is_refused():
    with pytest.raises(UsageError, match=r"linear_decay\.n_steps must be"):
        lr_schedules.linear_decay(1, 0)
