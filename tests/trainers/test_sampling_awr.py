"""Sampling AWR's samples, advantages and targets, from the weights of its linear networks."""

import numpy as np
import pytest
from scipy import special, stats

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import SAMPLING_AWR, latest, make_small, train
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.integration


def watch(task, names, **settings):
    """Returns a trainer that does not learn, its two matrices, and its first epoch's fields."""
    spy = catalog.Spy(*names.split())
    trainer = make_small(
        SAMPLING_AWR,
        task,
        value_model=catalog.linear_q_critic,
        batch_size=None,
        optimizer=rl.optimizers.SGD(0.0),
        n_replay_epochs=1,
        extra_metrics={"policy/spy": spy.layer},
        **settings,
    )
    train(trainer)
    matrices = [np.vstack(x) for x in trainer.weights.values() if isinstance(x, tuple)]
    return trainer, matrices, {name: x[:, 0] for name, x in spy.batches[0].items()}


@pytest.mark.parametrize(("aggregate", "normalization"), [("logsumexp", "std"), ("softmax", "abs")])
def test_listed_actions_give_the_baseline_targets_and_loss_of_the_equations(
    aggregate, normalization
):
    trainer, (policy, critic), f = watch(
        probes.rooms_task(),
        "observations next_observations actions rewards terminated returns values q_values "
        "raw_samples sampled_advantages",
        advantage_estimator=rl.advantages.td_k,
        advantage_normalization=False,
        scale_value_targets=True,
        q_value_aggregate=aggregate,
        q_value_temperature=0.7,
        q_value_normalization=normalization,
        beta=4.0,
    )
    n_rooms, rooms = len(probes.ROOMS), f["observations"]
    q = (critic[:n_rooms] + critic[n_rooms:-1].T + critic[-1]) / (1 - probes.GAMMA)
    mu = special.softmax(policy[:-1] + policy[-1], axis=1)
    deviations = q[rooms] - q[rooms].mean()
    spread = deviations.std() if normalization == "std" else np.abs(deviations).mean()
    tilted = mu * np.exp(q / (0.7 * spread))
    values = np.average(q, axis=1, weights=tilted)
    if aggregate == "logsumexp":
        values = 0.7 * spread * np.log(tilted.sum(axis=1))
    advantages = (q - np.sum(mu * q, axis=1, keepdims=True))[rooms]
    later = np.where(f["terminated"], 0, values[f["next_observations"]])
    expected = {
        "raw_samples": [[0, 1]] * len(rooms),
        "sampled_advantages": advantages,
        "values": values[rooms],
        "q_values": q[rooms, f["actions"]],
        "returns": f["rewards"] + probes.GAMMA * later,
    }
    for name, array in expected.items():
        np.testing.assert_allclose(f[name], array, atol=1e-3, err_msg=name)
    weights = np.minimum(np.exp(advantages / 4), 20)
    logs = {
        "policy_loss": -np.average(weights * np.log(mu[rooms]), weights=mu[rooms]),
        "awr_weight_mean": weights.mean(),
        "advantage_std": advantages.std(),
    }
    assert {k: latest(trainer, f"metrics/{k}") for k in logs} == pytest.approx(logs, rel=1e-3)
    assert trainer.values(range(n_rooms)) == pytest.approx(
        q[range(n_rooms), mu.argmax(1)], abs=1e-3
    )


def test_samples_come_from_the_policy_that_acted_and_their_mean_is_the_baseline():
    spy = catalog.Spy(
        "old_dist_inputs",
        "dist_inputs",
        "raw_samples",
        "sampled_q_values",
        "sampled_advantages",
    )
    trainer = make_small(
        SAMPLING_AWR,
        probes.aim_task(),
        policy_distribution=lambda space: rl.distributions.Gaussian((1,), std=0.1),
        optimizer=rl.optimizers.Adam(0.3),
        q_value_n_samples=50,
        reweight=True,
        extra_metrics={"policy/spy": spy.layer},
    )
    train(trainer)
    (f,) = spy.batches
    assert np.abs(f["dist_inputs"] - f["old_dist_inputs"]).max() > 0.2
    noise = (f["raw_samples"] - f["old_dist_inputs"][:, :, None]) / 0.1
    assert noise.shape == (16, 1, 50, 1)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    centred = f["sampled_q_values"] - f["sampled_q_values"].mean(axis=-1, keepdims=True)
    np.testing.assert_allclose(f["sampled_advantages"], centred, atol=1e-4)


def test_what_cannot_work_is_refused():
    class Mine(SAMPLING_AWR):
        def policy_inputs(self, trajectory, values):
            return ()

    with pytest.raises(UsageError, match=r"Mine\.policy_inputs would have no effect"):
        Mine(probes.rooms_task())
    with pytest.raises(UsageError, match="One sample has no advantage"):
        SAMPLING_AWR(probes.rooms_task(), q_value_n_samples=1)
