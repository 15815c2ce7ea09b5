import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, Text
from gymnasium.utils.env_checker import check_env

from tests.envs.samples import Walk
from trax_rl_ext.envs import GymnasiumAdapter, JaxEnv, Pendulum, RLTask
from trax_rl_ext.errors import UsageError

WALK = Walk()
X = np.zeros(1, np.float32)


def walk_with(**members):
    env = Walk()
    vars(env).update(members)
    return env


def stepping(function):
    return {"step": lambda state, action, key: function(state, action)}


def play(env, seed):
    return [env.reset(seed=seed)[0][0], *(env.step(0)[0][0] for _ in range(3))]


FAULTS = {
    "array_for_a_nest": ({"observation_space": Dict(x=Discrete(2))}, "an element of Dict"),
    "unsupported_actions": ({"action_space": Text(2)}, "action space Text"),
    "no_steps": ({"max_steps": 0}, "Walk.max_steps must be a whole number of at least 1, or None"),
    "reset_without_state": ({"reset": lambda key: X}, r"must return \(state, observation\)"),
    "truncated": (stepping(lambda s, a: (s, X, 0.0, False, False)), "only a dictionary may follow"),
    "three_results": (stepping(lambda s, a: (s, X, 0.0)), "is no valid JAX environment"),
    "python_branch": (stepping(lambda s, a: (s, X, 1 if a else 0, False)), "jnp.where"),
    "other_state": (stepping(lambda s, a: (X, X, 0.0, False)), "a state like that of reset"),
    "other_dtype": (
        stepping(lambda s, a: ({"position": a[None]}, X, 0.0, False)),
        r"float32\[1\].*but returns.*int32\[1\]",
    ),
    "wrong_observation": (stepping(lambda s, a: (s, X[0], 0.0, False)), r"of shape \(1,\)"),
    "vector_reward": (stepping(lambda s, a: (s, X, X, False)), "a scalar reward and terminated"),
    "no_terminated": (stepping(lambda s, a: (s, X, 0.0, None)), "a scalar reward and terminated"),
}


@pytest.mark.parametrize(("members", "message"), FAULTS.values(), ids=FAULTS)
def test_a_broken_environment_is_refused_with_the_cause(members, message):
    with pytest.raises(UsageError, match=f"(?s){message}"):
        RLTask(walk_with(**members))


def test_any_object_with_the_five_members_is_one():
    assert isinstance(WALK, JaxEnv)
    assert not isinstance(GymnasiumAdapter(WALK), JaxEnv)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env", [WALK, Pendulum()], ids=["walk", "pendulum"])
def test_the_adapter_passes_gymnasiums_own_checks(env):
    adapter = GymnasiumAdapter(env)
    check_env(adapter, skip_render_check=True)
    assert adapter.reset()[0].dtype == env.observation_space.dtype


def test_the_adapter_carries_the_state_and_leaves_the_time_limit_to_others():
    adapter = GymnasiumAdapter(WALK)
    adapter.reset(seed=0)
    actions = [1, 0, 0, 0, 0, 1, 1]
    observations, rewards, terminated, truncated, _ = zip(*map(adapter.step, actions), strict=True)
    np.testing.assert_allclose(np.ravel(observations), np.cumsum(actions), atol=0.08)
    assert rewards == (2, 0, 0, 0, 0, 2, 2)
    assert terminated == (False,) * 6 + (True,)
    assert not any(truncated)


def test_the_adapter_draws_new_random_numbers_that_its_seed_repeats():
    adapter = GymnasiumAdapter(WALK)
    positions = play(adapter, seed=1)
    assert len(set(np.diff([0, *positions]).round(7))) == 4
    assert play(adapter, seed=None) != positions
    assert play(adapter, seed=2) != positions
    assert play(GymnasiumAdapter(WALK), seed=1) == positions


def test_a_discrete_observation_is_a_hashable_element_of_its_space():
    env = walk_with(observation_space=Discrete(3, start=1), reset=lambda key: ((), jnp.int32(2)))
    observation, _ = GymnasiumAdapter(env).reset()
    assert {observation} == {2}
    assert env.observation_space.contains(observation)


def test_adapters_of_one_environment_compile_it_once():
    traces = []
    env = walk_with(reset=lambda key: (traces.append(key), X))
    for _ in range(3):
        GymnasiumAdapter(env).reset()
    assert len(traces) == 1
