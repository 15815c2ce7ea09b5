"""Random spaces, through encoding, sampling and decoding."""

import json

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special, stats

from trax_rl_ext import spaces
from trax_rl_ext.distributions import trainable_distribution
from trax_rl_ext.models.encoder import ObservationEncoder

SHAPES = array_shapes(min_dims=1, max_dims=2, max_side=2)
STARTS, SIZES = st.integers(-5, 5), st.integers(1, 4)


@st.composite
def boxes(draw):
    shape = draw(st.just(()) | SHAPES)
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int16]))
    low = draw(arrays(int, shape, elements=STARTS)) / (1 if dtype is np.int16 else 3)
    high = low + draw(arrays(int, shape, elements=st.integers(0, 9)))
    if dtype is not np.int16:
        low = np.where(draw(arrays(bool, shape)), -np.inf, low)
        high = np.where(draw(arrays(bool, shape)), np.inf, high)
    return Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(SHAPES)
    sizes, starts = (draw(arrays(int, shape, elements=x)) for x in (SIZES, STARTS))
    return MultiDiscrete(sizes, start=starts)


def nests(parts):
    named = st.dictionaries(st.sampled_from("abcd"), parts, min_size=1, max_size=3)
    # As pairs, which keep their order.
    dicts = named.map(lambda items: Dict(list(items.items())))
    return dicts | st.lists(parts, min_size=1, max_size=3).map(Tuple)


LEAVES = st.one_of(
    boxes(), st.builds(Discrete, SIZES, start=STARTS), multi_discretes(), SHAPES.map(MultiBinary)
)
SPACES = st.recursive(LEAVES, nests, max_leaves=4)


def sample(space):
    space.seed(0)
    return space.sample()


def flattened(space, element):
    """Gymnasium's own vector, but with the keys of each Dict in sorted order."""
    if isinstance(space, Dict | Tuple):
        keys = sorted(space) if isinstance(space, Dict) else range(len(space))
        return np.concatenate([flattened(space[key], element[key]) for key in keys])
    return gymnasium.spaces.flatten(space, element)


@given(SPACES)
def test_an_element_survives_being_stored_and_a_space_being_described(space):
    element = sample(space)
    stored = spaces.element_to_action(space, element)
    assert stored.shape == spaces.action_shape(space)
    (again,) = spaces.host_actions(space, stored[None])
    np.testing.assert_equal(again, element)
    assert spaces.rebuild_space(json.loads(json.dumps(spaces.describe_space(space)))) == space


@settings(max_examples=25)
@given(SPACES)
def test_an_observation_is_encoded_as_gymnasium_flattens_it(space):
    element = sample(space)
    stored = jax.tree.map(lambda x: x[None], spaces.stack_observations(space, [element]))
    features = jax.jit(ObservationEncoder(space, False, False))(stored)
    np.testing.assert_allclose(np.ravel(features), flattened(space, element), rtol=1e-6)


@settings(max_examples=25)
@given(SPACES)
def test_samples_are_elements_and_have_the_density_of_independent_parts(space):
    distribution = trainable_distribution(space, fit_to_bounds=False, std=1.0)
    inputs = np.random.default_rng(0).normal(size=(5, distribution.n_inputs)).astype(np.float32)

    @jax.jit
    def draw(inputs):
        points = distribution.sample(inputs, rng=jax.random.key(0))
        return points, distribution.log_prob(inputs, points), spaces.action_parts(space, points)

    points, log_probs, compiled = jax.device_get(draw(inputs))
    elements = spaces.host_actions(space, points)
    assert all(map(space.contains, elements))
    for ours, theirs in zip(*map(jax.tree.leaves, (compiled, elements[0])), strict=True):
        np.testing.assert_allclose(ours[0], theirs, rtol=1e-6)

    sizes, row, point = spaces.choice_sizes(space), inputs[0], points[0].ravel()
    width = max(sizes, default=0)
    expected = sum(
        special.log_softmax(row[index * width :][:size])[int(point[index])]
        for index, size in enumerate(sizes)
    )
    means, log_stds = np.split(row[len(sizes) * width :], 2)
    expected += stats.norm.logpdf(point[len(sizes) :], means, np.exp(log_stds)).sum()
    np.testing.assert_allclose(log_probs[0], expected, atol=1e-4)
