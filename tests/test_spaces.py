import json

import jax
import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Tuple,
)

from tests.layers.samples import KEY, normal
from trax_rl_ext import spaces
from trax_rl_ext.distributions import trainable_distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import ShapeDtype

ACTION_SPACES = {
    "discrete": Discrete(3),
    "discrete_with_start": Discrete(3, start=-7),
    "unequal_choices": MultiDiscrete([[2, 5], [1, 3]], np.int8, start=[[1, -2], [4, 0]]),
    "binary": MultiBinary(3),
    "binary_grid": MultiBinary([2, 3]),
    "scalar_box": Box(-1, 2, ()),
    "grid_box": Box(np.float32([[0, -5], [1, 2]]), np.float32([[1, 5], [1, 30]])),
    "one_sided_box": Box(np.float32([0.1, -np.inf]), np.float32([np.inf, -3])),
    "unbounded_box": Box(-np.inf, np.inf, (2,)),
    "float64_box": Box(-0.1, 0.1, (2,), np.float64),
    "float16_box": Box(-0.3, 0.3, (2,), np.float16),
    "integer_box": Box(1, 4, (2,), np.uint8),
}
NESTED = Dict([("z", Tuple([Discrete(2, start=5), Box(0, 9, (1, 2))])), ("a", MultiBinary(1))])
ALL_SPACES = ACTION_SPACES | {
    "image": Box(0, 255, (4, 4, 3), np.uint8),
    "flags": Box(0, 1, (2,), bool),
    "unbounded_integers": Box(-np.inf, np.inf, (2,), np.int64),
    "nested": NESTED,
    "empty_part": Tuple([Box(0, 1, (0, 2)), Discrete(2)]),
}


def for_each(named_spaces):
    return pytest.mark.parametrize("space", named_spaces.values(), ids=named_spaces)


def through_json(space):
    text = json.dumps(spaces.describe_space(space), allow_nan=False)
    return spaces.rebuild_space(json.loads(text))


@for_each(ACTION_SPACES)
def test_wild_actions_become_elements_of_the_space(space):
    distribution = trainable_distribution(space)

    @jax.jit
    def act(inputs):
        actions = distribution.to_action(distribution.sample(inputs, rng=KEY))
        return actions, spaces.action_parts(space, actions)

    actions, compiled = act(3 * normal(100, distribution.n_inputs))
    on_host = spaces.host_actions(space, actions)
    assert all(action.dtype == space.dtype and space.contains(action) for action in on_host)
    assert len(np.unique(on_host, axis=0)) > 2
    np.testing.assert_allclose(compiled, on_host, rtol=1e-3)


@pytest.mark.parametrize(
    ("space", "actions", "expected"),
    [
        (Discrete(3, start=-7), [0, 2], [-7, -5]),
        (MultiDiscrete([2, 3], start=[1, -1]), [[1, 0]], [[2, -1]]),
        (Box(-1, 1, (3,)), [[-4, 0.25, 4]], [[-1, 0.25, 1]]),
        (Box(-3, 3, (3,), np.int32), [[-0.9, 1.6, 9]], [[-1, 2, 3]]),
        (Box(-0.1, 0.1, (2,), np.float64), [[-1, 1]], [[-0.1, 0.1]]),
    ],
)
def test_actions_are_shifted_clipped_and_rounded(space, actions, expected):
    assert np.array(spaces.host_actions(space, np.float32(actions))).tolist() == expected


def test_a_policy_starts_within_a_bound_on_one_side():
    distribution = trainable_distribution(ACTION_SPACES["one_sided_box"])
    assert distribution.mode(np.zeros(4)).tolist() == pytest.approx([1.1, -4])


def test_an_environment_cannot_change_the_stored_action():
    actions = np.zeros((1, 2))
    assert not np.shares_memory(spaces.host_actions(Box(-1, 1, (2,), float), actions)[0], actions)


@for_each(ALL_SPACES)
def test_a_description_rebuilds_the_space(space):
    rebuilt = through_json(space)
    assert rebuilt == space
    assert rebuilt.dtype == space.dtype
    if isinstance(space, Box):  # Its == allows rounding.
        np.testing.assert_array_equal([rebuilt.low, rebuilt.high], [space.low, space.high])


def test_a_description_keeps_the_dtype_of_a_discrete_space():
    assert through_json(Discrete(3, dtype=np.int32)).dtype == np.int32


def test_a_description_keeps_the_order_of_keys():
    assert list(through_json(NESTED).keys()) == ["z", "a"]


def test_the_bounds_of_an_image_are_described_once():
    description = spaces.describe_space(ALL_SPACES["image"])
    assert (description["low"], description["high"]) == (0, 255)


def test_an_unknown_description_asks_for_an_upgrade():
    with pytest.raises(UsageError, match=r"Cannot rebuild a space .* Upgrade"):
        spaces.rebuild_space({"type": "Hologram"})


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("image", ShapeDtype((4, 4, 3), np.uint8)),
        ("float64_box", ShapeDtype((2,), np.float32)),
        ("discrete_with_start", ShapeDtype((), np.int32)),
        ("unequal_choices", ShapeDtype((2, 2), np.int8)),
        ("empty_part", {0: ShapeDtype((0, 2)), 1: ShapeDtype((), np.int32)}),
    ],
)
def test_how_observations_are_stored(name, signature):
    assert spaces.observation_signature(ALL_SPACES[name]) == signature


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(0, 1, (2,)), (np.zeros(2), {}), r"env.reset\(\) returns \(observation, info\)"),
        (Box(0, 1, (2,)), np.zeros((1, 2)), r"but has shape \(1, 2\)"),
        (NESTED, {"a": np.array([1])}, "must be an element of Dict"),
        (Box(0, 1, (2,)), [0, np.nan], "but is nan"),
        (Discrete(3, start=1), 0, "but is 0"),
        (Discrete(3, start=1), 4, "but is 4"),
        (MultiDiscrete([5, 2]), [3, 3], "but is 3"),
    ],
)
def test_a_wrong_observation_is_refused(space, observation, message):
    with pytest.raises(UsageError, match=message):
        spaces.stack_observations(space, [observation])
