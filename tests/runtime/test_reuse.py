"""Trainers made one after another share their programs only where that changes no result."""

import functools
import gc

import gin
import jax
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, latest, train
from trax_rl_ext import layers as tl
from trax_rl_ext.runtime import reuse

PPO, Adam = rl.trainers.PPOTrainer, rl.optimizers.Adam


def make(rate=1e-3, cls=PPO, task=None, **settings):
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = rl.RLTask(env, **{"n_envs": 4, "max_steps": 12} | (task or {}))
    sizes = {"n_interactions_per_epoch": 32, "n_eval_episodes": 0}
    sizes |= {"n_warmup_interactions": 32, "buffer_size": 200} if cls in catalog.REPLAY else {}
    return cls(task, **sizes | {"value_optimizer": Adam(rate)} | settings)


def share_programs(first, second):
    return first._programs is second._programs


@pytest.mark.integration
@catalog.on_both_paths(
    [PPO, catalog.TRPO, *catalog.REPLAY, catalog.PQN], {"jax": [PPO], "gymnasium": [catalog.DQN]}
)
def test_another_rate_and_seed_share_programs_and_learn_as_they_would_alone(cls, backend, tmp_path):
    make_one = functools.partial(make, cls=cls, task={"backend": backend})
    first = train(make_one(1e-3), 2)
    first.evaluate(2)
    second = train(make_one(3e-2, seed=5, output_dir=tmp_path), 2)
    assert share_programs(first, second)
    assert latest(second, "training/value/learning_rate") == pytest.approx(3e-2)
    reuse.forget()
    assert have_same_weights(second, alone := train(make_one(3e-2, seed=5), 2))
    assert not share_programs(second, alone)
    assert second.evaluate(2).tolist() == alone.evaluate(2).tolist()
    reuse.forget()
    assert have_same_weights(train(first), train(make_one(1e-3), 3))


def test_only_rates_may_differ_also_in_gin():
    def configured(*bindings, **settings):
        base = ["PPOTrainer.policy_optimizer = @policy/Adam", "policy/Adam.learning_rate = 0.1"]
        gin.clear_config()
        gin.parse_config([*base, *bindings])
        return reuse.key_of(trainer := make(**settings), trainer._driver)

    key = configured()
    assert configured("policy/Adam.learning_rate = 0.2", rate=0.5) == key
    others = [
        configured("policy/Adam.b1 = 0.5"),
        configured("MLPValue.activation_fn = @Relu"),
        configured(value_optimizer=Adam(1e-3, b1=0.5)),
        configured("Adam.b1 = 0.5", value_optimizer=Adam(b1=0.9)),
        configured("Adam.b1 = 0.5", value_optimizer=functools.partial(Adam, learning_rate=0.1)),
        configured(epsilon=0.1),
        configured(task={"gamma": 0.9}),
    ]
    assert len({key, *others, None}) == 9


def test_a_task_counts_as_it_is_now_and_each_trainer_steps_its_own():
    tasks = [rl.RLTask("CartPole-v1", backend="gymnasium") for _ in range(3)]
    tasks[2].gamma = 0.5
    first, second, third = map(PPO, tasks)
    assert share_programs(first, second)
    assert not share_programs(first, third)
    assert second._driver.task is tasks[1]
    assert first._driver is not first._programs.driver
    configurable = PPO(rl.RLTask(rl.envs.RepeatPrevious))
    assert reuse.key_of(configurable, configurable._driver) is None


def test_any_code_of_the_users_is_traced_anew():
    class Own(PPO):
        pass

    term = {"policy/own": tl.Fn("Own", lambda entropy: entropy)}
    assert [
        reuse.key_of(trainer, trainer._driver)
        for trainer in (
            make(cls=Own),
            make(extra_losses=term),
            make(value_model=functools.partial(rl.models.Value, body=lambda: [tl.Relu()])),
        )
    ] == [None] * 3


@pytest.mark.integration
def test_trials_leave_no_arrays_behind():
    def n_arrays_after(n_trials):
        for trial in range(n_trials):
            train(make(1e-3 * (1 + trial))).evaluate(1)
        gc.collect()
        return len(jax.live_arrays())

    assert n_arrays_after(2) == n_arrays_after(4)
