"""What an environment returns is checked, not cast."""

import functools
from fractions import Fraction

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import ClipReward, OrderEnforcing, TransformReward

from tests.envs.samples import Walk, first_step_of_pool
from tests.trainers.catalog import VPG, make_small, train
from trax_rl_ext import spaces
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import TrainingError, UsageError

BYTES, FLOATS = Box(0, 255, (2,), np.uint8), Box(-1, 1, (2,))
ZEROS = np.zeros(2, np.float32)


class Scripted(gymnasium.Env):
    """Begins well, and then returns what it is told to."""

    action_space = Discrete(2)

    def __init__(self, *result, space=FLOATS):
        self.result, self.observation_space = result, space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.result


def stepped(*result, space=FLOATS, **options):
    return first_step_of_pool(RLTask(Scripted(*result, space=space), **options))


WRONG = {
    "fraction": (BYTES, np.array([3, 0.5]), r"0\.5 as observation\[1\]"),
    "too_great": (BYTES, np.array([300, 0]), r"300 as observation\[0\]"),
    "negative": (BYTES, np.int8([0, -1]), r"-1 as observation\[1\]"),
    "nan": (BYTES, [np.nan, 0], "nan as observation"),
    "flag": (MultiBinary(2), [1, 0.5], r"0\.5 as observation\[1\]"),
    "half_a_choice": (Discrete(3), 1.5, r"1\.5 as observation,"),
    "past_the_choices": (Discrete(3, start=1), 4, "4 as observation,"),
    "before_the_choices": (MultiDiscrete([2, 3], start=[0, 1]), [0, 0], r"0 as observation\[1\]"),
    "wraps_into_the_choices": (Discrete(3), np.int64(2**32), "4294967296 as observation"),
    "beyond_floats": (Box(0, 9, (), np.int64), 2**24 + 1, "16777217 as observation"),
    "nested": (Dict(a=FLOATS, b=BYTES), {"a": ZEROS, "b": [0, 0.5]}, r"observation\['b'\]\[1\]"),
    "text": (FLOATS, ["1", "0"], "only real numbers"),
    "none": (FLOATS, [None, 0.0], "only real numbers"),
    "complex": (FLOATS, ZEROS + 1j, "only real numbers"),
    "ragged": (FLOATS, [0, [0, 0]], "only real numbers"),
    "broadcast": (FLOATS, np.float32(0), r"of shape \(\)"),
}


@pytest.mark.parametrize(("space", "observation", "message"), WRONG.values(), ids=WRONG)
def test_an_observation_that_would_change_is_refused(space, observation, message):
    with pytest.raises(UsageError, match=f"Scripted gave .*{message}"):
        stepped(observation, 0, False, False, {}, space=space)


@pytest.mark.parametrize("case", [x for x in WRONG if x != "beyond_floats"])
def test_a_policy_refuses_it_too(case):
    with pytest.raises(UsageError, match="must be an element"):
        spaces.stack_observations(WRONG[case][0], [WRONG[case][1]])


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (BYTES, np.array([255.0, 0.0])),
        (Box(0, 9, (2,), np.uint8), [200, True]),
        (FLOATS, np.array([1.25, -7])),
        (FLOATS, np.array([1, Fraction(1, 2)], object)),
        (FLOATS, jnp.ones(2, jnp.bfloat16)),
        (Box(0, 9, (2,), np.int64), [2**30, 0.25]),
        (Discrete(3, start=-1), -1.0),
        (MultiBinary(2), np.array([True, False])),
    ],
)
def test_an_observation_that_keeps_its_value_passes_in_any_type(space, observation):
    (column,) = stepped(observation, 0, False, False, {}, space=space).columns
    assert column.dtype == spaces.observation_signature(space).dtype
    assert column[0].tolist() == np.asarray(observation, float).tolist()


def test_only_a_final_state_may_lie_outside_the_choices():
    assert stepped(3, 0, True, False, {}, space=Discrete(3)).terminated.all()
    with pytest.raises(UsageError, match="3 as observation"):
        stepped(3, 0, False, True, {}, space=Discrete(3))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        *(((x, False, False, {}), "one number as the reward") for x in ("1", None, 1j, [1, 2])),
        *(((0, x, False, {}), "True or False as terminated") for x in ("False", None, 0.5, [])),
        ((0, False, np.nan, {}), "True or False as truncated"),
        ((0, False, False, {"speed": "3"}), "'speed' is '3' in Scripted"),
        ((0, False, False, {"action_mask": [0, 1]}), "mask .* at times, but not always"),
    ],
)
def test_the_rest_of_a_step_is_checked(rest, message):
    with pytest.raises(UsageError, match=message):
        stepped(ZEROS, *rest, info_keys=["speed"])


def test_arrays_of_one_number_pass():
    step = stepped(ZEROS, np.array([2.5]), np.array([1]), 0, {"speed": [3]}, info_keys=["speed"])
    assert [x.item() for x in step[1:6]] == [2.5, True, False, 2.5, 3]


def test_a_mask_for_logits_is_not_read_inverted():
    with pytest.raises(UsageError, match="1 for each allowed option"):
        spaces.Masked(FLOATS, [2], "info").flags([0, -np.inf])


@pytest.mark.parametrize("parts", [{0: 4.0, 1: -9.0}, np.array([4.0, -9.0]), (4.0, [1, 2])])
def test_a_reward_in_parts_is_logged_as_a_wrapper_first_reduces_it(parts):
    first = functools.partial(TransformReward, func=lambda reward: reward[0])
    clip = functools.partial(ClipReward, max_reward=1)
    step = stepped(ZEROS, parts, False, False, {}, wrappers=[OrderEnforcing, first, clip])
    assert (*step.own_rewards, *step.rewards) == (4, 1)


@pytest.mark.parametrize(
    "options", [{}, {"max_steps": 5}, {"wrappers": [functools.partial(ClipReward, max_reward=1)]}]
)
def test_the_old_gyms_interface_is_named_beneath_any_wrapper(options):
    with pytest.raises(UsageError, match=r"Scripted must return .* old Gym's done"):
        stepped(ZEROS, 0, False, {}, **options)

    class OldReset(Scripted):
        def reset(self, *, seed=None, options=None):
            return np.zeros(3)

    for wrapper in (gymnasium.wrappers.FlattenObservation, gymnasium.wrappers.PassiveEnvChecker):
        with pytest.raises(UsageError, match="must have Gymnasium's reset"):
            RLTask(wrapper(OldReset()), **options)


def test_an_environments_own_error_of_unpacking_stays_as_it_is():
    class Buggy(Scripted):
        def step(self, action):
            _, _, _, _, _ = range(4)

    with pytest.raises(ValueError, match="not enough values") as caught:
        first_step_of_pool(RLTask(Buggy, max_steps=5))
    assert not isinstance(caught.value, UsageError)


def jax_env(space, observation, terminated=False):
    env = Walk()
    env.observation_space = space
    env.reset = lambda key: ((), jnp.zeros_like(observation))
    env.step = lambda state, action, key: ((), observation, 0.0, terminated)
    return env


def test_a_jax_environment_is_checked_too():
    with pytest.raises(UsageError, match=r"Walk gave 0\.5 as observation\[1\]"):
        RLTask(jax_env(BYTES, jnp.array([1, 0.5])))
    with pytest.raises(UsageError, match="True or False as terminated"):
        RLTask(jax_env(FLOATS, ZEROS, terminated=0.5))
    with pytest.raises(UsageError, match="real numbers"):
        RLTask(jax_env(FLOATS, ZEROS + 1j))
    with pytest.raises(UsageError, match=r"300 as observation\[0\]"):
        first_step_of_pool(RLTask(jax_env(BYTES, jnp.array([300, 0]))))
    whole = first_step_of_pool(RLTask(jax_env(BYTES, jnp.array([255.0, 1.0]), terminated=1.0)))
    assert (whole.columns[0].tolist(), *whole.terminated) == ([[255, 1]], True)


@pytest.mark.parametrize(("space", "scale"), [(Discrete(3), 1), (Box(0, 255, (), np.uint8), 100)])
def test_compiled_training_stops_at_a_value_that_does_not_fit(space, scale):
    env = Walk()
    env.observation_space = space
    env.reset = lambda key: (jnp.int32(0), jnp.int32(0))
    env.step = lambda count, action, key: (count + 1, scale * (count + 1), 0.0, False)
    with pytest.raises(TrainingError, match=r"observations has a value .* step 3 "):
        train(make_small(VPG, RLTask(env, n_envs=4)))
