"""Both drivers hand the learner the same kind of experience."""

import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from trax_rl_ext import core
from trax_rl_ext.errors import UsageError

NAMES = list(probes.ROOMS)


def collect(backend, n_epochs, **settings):
    """Returns the fields of each epoch, with one row for each environment."""
    names = "observations next_observations actions rewards terminated truncated starts mask"
    spy = catalog.Spy(*names.split())
    trainer = catalog.make(
        catalog.VPG,
        probes.rooms_task(backend, n_envs=8),
        max_slice_length=100,
        batch_size=None,
        extra_metrics={"policy/spy": spy.layer},
        **settings,
    )
    return catalog.train(trainer, n_epochs), spy.batches


def replay(fields, row):
    """Checks each real step of a row against the rules, and returns how long its episodes were."""
    lengths, time, expected = [], 0, None
    for t in np.flatnonzero(fields["mask"][row]):
        step = {name: array[row, t] for name, array in fields.items()}
        name = NAMES[step["observations"]]
        room = probes.ROOMS[name]
        assert step["starts"] == (time == 0)
        assert room.is_entrance if time == 0 else name == expected
        time, expected = time + 1, room.successor or "endless"
        assert NAMES[step["next_observations"]] == expected
        assert step["rewards"] == room.rewards[step["actions"]]
        assert step["terminated"] == (room.successor is None)
        assert step["truncated"] == (time == probes.TIME_LIMIT)
        if step["terminated"] or step["truncated"]:
            lengths.append(time)
            time = 0
    return lengths


@probes.on_both_paths
def test_episodes_go_on_across_epochs_and_keep_their_true_last_observation(backend):
    trainer, epochs = collect(backend, 4, n_interactions_per_epoch=8 * 3)
    joined = {name: np.concatenate([e[name] for e in epochs], axis=1) for name in epochs[0]}
    assert joined["mask"].sum() == trainer.n_interactions == 4 * 8 * 3
    lengths = [length for row in range(8) for length in replay(joined, row)]
    assert set(lengths) == {1, probes.TIME_LIMIT}
    assert catalog.latest(trainer, "rl/avg_episode_length") == pytest.approx(np.mean(lengths))
    assert len(np.unique(joined["observations"], axis=0)) > 4, "the environments move in step"


@probes.on_both_paths
def test_whole_episodes_are_one_to_a_row_and_padding_is_not_counted(backend):
    trainer, epochs = collect(backend, 3, n_trajectories_per_epoch=6)
    lengths = [replay(fields, row) for fields in epochs for row in range(6)]
    assert lengths == [[n] for fields in epochs for n in fields["mask"].sum(axis=1)]
    assert trainer.n_interactions == np.sum(lengths) < 3 * 6 * probes.TIME_LIMIT
    assert not np.array_equal(epochs[0]["observations"], epochs[1]["observations"])


def test_a_compiled_run_is_traced_once_whatever_its_budgets():
    class Counting(probes.OneState):
        n_traces = 0

        def step(self, state, action, key):
            self.n_traces += 1
            return super().step(state, action, key)

    env = Counting()
    trainer = catalog.train(catalog.make_small(catalog.VPG, rl.RLTask(env)))
    n_traces = env.n_traces
    catalog.train(trainer, 7, report_every=100)
    trainer.run(n_interactions=1000, show_progress=False)
    assert env.n_traces == n_traces


def test_evaluation_cuts_off_an_endless_episode_with_a_notice(monkeypatch, caplog):
    class Endless(probes.OneState):
        max_steps = None

    monkeypatch.setattr(core.evaluation, "MAX_EPISODE_STEPS", 7)
    trainer = catalog.make_small(catalog.VPG, rl.RLTask(Endless(), n_envs=2))
    assert trainer.evaluate(3).tolist() == [7, 7, 7]
    assert "cut episodes off after 7 steps" in caplog.text


def aim_with(**members):
    return rl.RLTask(type("Aim", (probes.Aim,), members))


def test_a_reward_may_be_an_array_of_one_number():
    task = aim_with(step=lambda self, action: (self.target, np.array([3.0]), True, False, {}))
    assert catalog.make_small(catalog.VPG, task).evaluate(2).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"step": lambda self, action: (self.target, 0.0, True, {})}, "step of Aim must return"),
        ({"reset": lambda self, seed, options=None: np.zeros(1)}, "returns .observation, info."),
    ],
)
def test_an_environment_of_the_old_gym_is_named(members, message):
    with pytest.raises(UsageError, match=message):
        catalog.make_small(catalog.VPG, aim_with(**members)).evaluate(1)


def test_a_reset_without_a_seed_is_named():
    class Unseeded(probes.Aim):
        def reset(self):
            return super().reset()

    with pytest.raises(UsageError, match="Unseeded must have Gymnasium's reset"):
        catalog.make_small(catalog.VPG, rl.RLTask(Unseeded)).evaluate(1)
