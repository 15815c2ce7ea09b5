"""`to_policy` and `load_policy`."""

import functools

import gymnasium
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError

OBSERVATIONS = np.random.default_rng(0).normal(size=(8, 3))


def actions_of(policy, temperature=0.0):
    policy.reset(seed=0)
    return np.array([policy.act(observation, temperature) for observation in OBSERVATIONS])


def pendulum():
    return rl.RLTask("Pendulum-v1", n_envs=4, max_steps=10)


@catalog.for_each(catalog.FAMILIES, quick=[rl.trainers.AWRJointTrainer])
def test_a_moved_run_loads_with_its_normaliser_and_memory(cls, tmp_path):
    trainer = make_small(
        cls,
        pendulum(),
        body=functools.partial(tl.LSTM, 4),
        max_slice_length=4,
        normalize_observations=True,
        output_dir=tmp_path / "run",
    )
    policy = train(trainer, 2).to_policy()
    loaded = rl.load_policy((tmp_path / "run").rename(tmp_path / "moved [1] é"))
    for temperature in (0.0, 1.0):
        assert np.array_equal(actions_of(loaded, temperature), actions_of(policy, temperature))
    assert loaded.act(OBSERVATIONS[0]) != actions_of(loaded)[0], "it has no memory"


def test_a_policy_is_a_copy_that_scores_what_evaluation_reports():
    trainer = train(make_small(catalog.VPG, pendulum(), normalize_observations=True))
    policy = trainer.to_policy()
    seeds = []

    class Recording(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    trainer.task.settings["wrappers"] = [Recording]
    (reported,) = trainer.evaluate(1)
    train(trainer, 3)
    env = gymnasium.make("Pendulum-v1")
    observation, total = env.reset(seed=seeds[0])[0], 0
    for _ in range(10):
        observation, reward, *_ = env.step(policy.act(observation))
        total += reward
    assert total == pytest.approx(reported, rel=1e-5)
    assert not np.allclose(actions_of(policy), actions_of(trainer.to_policy()))


def test_actions_are_valid_at_any_temperature_and_bad_input_is_refused():
    policy = make_small(catalog.VPG, pendulum()).to_policy()
    wild = actions_of(policy, 100.0)
    assert set(wild.ravel()) == {-2, 2}
    assert all(map(policy.action_space.contains, wild))
    with pytest.raises(UsageError, match="shape"):
        policy.act(OBSERVATIONS)
    with pytest.raises(UsageError, match="temperature must be"):
        policy.act(OBSERVATIONS[0], temperature=-1)


def test_a_model_with_the_users_layers_must_be_given_again(tmp_path):
    def model(policy_distribution, width=5):
        body = [tl.Dense(width), tl.Fn("Cube", lambda x: x**3)]
        return rl.models.Policy(policy_distribution, body)

    trainer = train(make_small(catalog.VPG, pendulum(), model_fn=model, output_dir=tmp_path))
    with pytest.raises(UsageError, match=r"Cube.*load_policy\(output_dir, model=\.\.\.\)"):
        rl.load_policy(tmp_path)
    with pytest.raises(RunFolderError, match="Pass the model that this run trained"):
        rl.load_policy(tmp_path, model=functools.partial(model, width=6))
    loaded = rl.load_policy(tmp_path, model=model)
    assert np.array_equal(actions_of(loaded), actions_of(trainer.to_policy()))


def test_a_folder_without_a_run_is_refused_and_not_created(tmp_path):
    with pytest.raises(RunFolderError, match="There is no checkpoint"):
        rl.load_policy(tmp_path / "missing")
    assert not any(tmp_path.iterdir())
