"""Entries of infos as fields, and critics that read them."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import CROSSQ, DQN, MAML, latest, make_small, train
from trax_rl_ext import buffers, core
from trax_rl_ext import layers as tl
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trajectory import Trajectory

PPO, SAC = rl.trainers.PPOTrainer, rl.trainers.SACTrainer
KEYS = ["cost", "state", "absent", "rewards"]


class Telling:
    """Counts to its time limit. The state is (count, −count), and the cost the new count."""

    observation_space, max_steps = Box(0, 9, (1,)), 3

    def __init__(self, action_space=probes.TWO_ACTIONS):
        self.action_space = action_space

    def reset(self, key):
        return jnp.ones(1), jnp.ones(1), {"state": jnp.array([1, -1])}

    def step(self, count, action, key):
        count += 1
        info = {"state": jnp.concatenate([count, -count]), "cost": count[0], "rewards": 7.0}
        return count, count, 1.0, False, info


def telling(cls=PPO, **options):
    return rl.RLTask(Telling(catalog.choice(cls)), n_envs=4, info_keys=KEYS, **options)


def reading(*names, **options):
    """Returns the source of a linear critic of these fields."""
    join = [tl.Concatenate(len(names))] * (len(names) > 1)
    return lambda: tl.Serial(tl.Select(names), join, tl.Dense(1, **options))


def mismatch(observations, next_observations, cost, state, prior_state, absent):
    errors = [cost[..., None] - next_observations, absent[..., None]]
    errors += [state - next_observations * jnp.array([[[1, -1]]])]
    errors += [prior_state - observations * jnp.array([[[1, -1]]])]
    return 5 + jnp.abs(jnp.concatenate(errors, axis=-1)).sum(axis=-1)


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
def test_a_task_finds_the_shapes_and_which_entries_come_with_a_reset(backend):
    fields = telling(backend=backend).infos.field_shapes
    assert fields == {"cost": (), "state": (2,), "absent": (), "prior_state": (2,)}
    host = rl.RLTask(telling().make_env, info_keys=KEYS)
    assert host.infos == telling().infos


def test_the_first_step_that_shows_the_shapes_honours_the_mask():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert action == 1
            return *self.env.step(action)[:4], {"state": np.ones((2, 3))}

        def action_masks(self):
            return [0, 1]

    task = rl.RLTask("CartPole-v1", wrappers=[Strict], info_keys=["state"])
    assert task.infos.field_shapes == {"state": (2, 3)}


def test_an_array_that_comes_late_is_refused():
    layout = InfoLayout(("late",), ((),))
    with pytest.raises(UsageError, match=r"shape \(2,\), but \(\) was expected.*every reset"):
        layout.write(layout.blank(1), 0, {"late": [1, 2]}, "Env", is_reset=False)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("cls", "backend", "settings"),
    [
        (catalog.VPG, "gymnasium", {}),
        (DQN, "jax", {}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (PPO, "jax", {}),
                (rl.trainers.AWRTrainer, "jax", {"n_replay_epochs": 2}),
                (DQN, "gymnasium", {"batching": "tape"}),
                (DQN, "jax", {"batching": "segments", "segment_length": 2}),
                (MAML, "jax", {}),
                (MAML, "gymnasium", {}),
            ]
        ),
    ],
)
def test_terms_and_the_reward_layer_read_each_steps_infos(cls, backend, settings):
    metrics = {"policy/mismatch": tl.Fn("Mismatch", mismatch), "policy/r": tl.Select(["rewards"])}
    metrics["policy/cost"] = tl.Select(["cost"])
    if cls is MAML:
        settings = {"extra_losses": {"inner/c": tl.Fn("C", lambda cost, entropy: cost * entropy)}}
    else:
        settings = settings | {"reward_layer": tl.Fn("Less", lambda rewards, cost: rewards - cost)}
    trainer = make_small(cls, telling(backend=backend), extra_metrics=metrics, **settings)
    train(trainer, 3)
    assert latest(trainer, "metrics/mismatch") == 5
    expected = 1 if cls is MAML else 1 - latest(trainer, "metrics/cost")
    assert latest(trainer, "metrics/r") == pytest.approx(expected)
    logged = {tag: values[-1][1] for tag, values in trainer.history.items() if "info/" in tag}
    assert logged == {"info/cost": pytest.approx(3), "info/rewards": 7}


@pytest.mark.parametrize("buffer", [buffers.Ring(20, 0.9, 2), buffers.Tape(20, 0.9, 2, length=4)])
def test_a_replay_looks_ahead_to_the_infos_that_came_with_those_observations(buffer):
    before = np.float32([[1, 2, 3, 1, 2]])
    rows = Trajectory(
        observations=before,
        actions=0 * before,
        rewards=before,
        terminated=before < 0,
        truncated=before == 3,
        next_observations=before + 1,
        mask=before > 0,
        starts=before == 1,
        dist_inputs=before,
        memory={},
        extras={"prior_x": 10 * before, "x": 10 * before + 10},
    )

    @jax.jit
    def ahead():
        batches = buffer.batches(buffer.add(buffer.init(rows), rows, 0)[1], 32)
        batch = batches.take(batches.plan(jax.random.PRNGKey(0), 1)[0])
        fields = core.Fields(core.fields.Context({}, batch, jax.random.PRNGKey(0)), {}, "eval")
        return *fields.ahead(lambda f: (f["observations"], f["prior_x"])), batch["mask"] > 0

    observations, priors, mask = map(np.asarray, ahead())
    assert set(observations[mask]) == {3, 4}
    np.testing.assert_array_equal(priors[mask], 10 * observations[mask])


@pytest.mark.integration
@catalog.for_each([PPO, SAC, CROSSQ, catalog.SAMPLING_AWR], quick=[PPO])
def test_a_critic_of_infos_learns_as_one_of_the_same_observations_does(cls):
    class Both(Telling):
        """Its info repeats the observation."""

        def reset(self, key):
            return jnp.ones(1), jnp.ones(1), {"same": 1.0}

        def step(self, count, action, key):
            return count + 1, count + 1, count[0], False, {"same": count[0] + 1}

    def weights(name):
        names = [name] if cls is PPO else [name, "actions"]
        model = reading(*names, kernel_initializer=tl.ConstantInitializer(0.3), use_bias=False)
        task = rl.RLTask(Both(catalog.choice(cls)), n_envs=4, info_keys=["same"])
        settings = {"value_model": model, "normalize_observations": True, "n_eval_episodes": 0}
        trainer = train(make_small(cls, task, **settings), 3)
        return trainer, jax.tree.leaves([x for k, x in trainer.weights.items() if "value" in k])

    (trainer, ours), (_, plain) = weights("prior_same"), weights("observations")
    assert not np.allclose(ours[0], 0.3)
    np.testing.assert_allclose(ours, plain, rtol=1e-5)
    with pytest.raises(UsageError, match=r"reads 'prior_same'.*sample_fields"):
        trainer.values([np.ones(1)])


def remembering():
    return tl.Serial(tl.Select(["prior_state"]), tl.GRU(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"value_model": reading("state")}, "only observations, actions, prior_state. To read"),
        ({"value_model": reading("prior_cost")}, "have the environment's reset return it too"),
        ({"value_model": remembering}, "reads infos and has memory"),
        ({"policy_model": reading("prior_state")()}, "acts gets only observations"),
    ],
)
def test_a_network_that_cannot_read_infos_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        make_small(PPO, telling(), **settings)


@pytest.mark.slow
def test_a_run_whose_buffer_has_no_infos_resumes(tmp_path, monkeypatch):
    make = functools.partial(make_small, DQN, output_dir=tmp_path, n_eval_episodes=0)
    with monkeypatch.context() as patch:
        patch.setattr(InfoLayout, "field_shapes", {})
        train(make(telling()), 2)
    assert catalog.have_same_weights(train(make(telling())), train(make_small(DQN, telling()), 3))


@pytest.mark.slow
def test_a_meta_policy_whose_inner_loss_reads_infos_loads_and_adapts_as_it_did(tmp_path):
    losses = {"inner/c": tl.Fn("C", lambda cost, entropy: cost * entropy)}
    trainer = make_small(MAML, telling(), output_dir=tmp_path, extra_losses=losses)
    both = train(trainer).to_policy(), rl.load_policy(tmp_path, extra_losses=losses)
    adapted = [policy.adapt(telling(), 1, 0).variables.weights for policy in both]
    jax.tree.map(np.testing.assert_array_equal, *adapted)
