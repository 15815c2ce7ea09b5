"""What is particular to `TRPOTrainer`."""

import functools

import jax
import numpy as np
import pytest
from scipy import special

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import TRPO, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.integration


class Doubled(tl.Layer):
    """Has a custom gradient, and so no forward mode."""

    has_backward = True

    def forward(self, inputs):
        return 2 * inputs

    def backward(self, inputs, output, grad, weights, state, new_state, rng):
        return 2 * grad, weights


def test_no_step_exceeds_the_bound_and_most_come_near_it():
    spy = catalog.Spy("dist_inputs", "old_dist_inputs")
    trainer = make_small(
        TRPO,
        body=lambda: [tl.Dense(8), Doubled(), tl.Tanh()],
        batch_size=None,
        train_steps_per_epoch=1,
        max_kl=0.05,
        cg_damping=1e-3,
        extra_metrics={"policy/spy": spy.layer},
    )
    history = train(trainer, 30, report_every=1).history
    chances = [jax.tree.map(functools.partial(special.softmax, axis=-1), x) for x in spy.batches]
    kls = [special.rel_entr(x["old_dist_inputs"], x["dist_inputs"]).sum(-1).mean() for x in chances]
    assert len(kls) == 30
    assert 0.03 < np.median(kls) <= max(kls) < 0.05
    assert min(fraction for _, fraction in history["training/policy/step_fraction"]) < 1
    for tag in ("training/policy/kl", "metrics/kl_divergence"):
        assert [kl for _, kl in history[tag]] == pytest.approx(kls, abs=1e-5)


def test_nothing_but_the_trust_region_may_move_the_policy():
    body = tl.Dense(3)
    policy = functools.partial(rl.models.Policy, body=body)
    reusing = tl.Serial(tl.Select(["observations"]), body, tl.Sum(-1))
    for settings in [
        {"n_shared_layers": 1},
        {"policy_model": policy, "value_model": functools.partial(rl.models.Value, body=body)},
        {"policy_model": policy, "extra_losses": {"value/reusing": reusing}},
    ]:
        with pytest.raises(UsageError, match=r"shares .*Dense_\d+.* the value update.*bound"):
            TRPO(rl.RLTask("CartPole-v1"), **settings)
