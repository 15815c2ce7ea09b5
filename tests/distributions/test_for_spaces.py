import math

import gin
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Text

from tests.layers.samples import assert_close
from trax_rl_ext.distributions import create_distribution, trainable_distribution
from trax_rl_ext.errors import UsageError

BOX = Box(np.float32([0, -1]), np.float32([8, 1]))


def initial_mean_and_std(distribution):
    mean, log_std = distribution.mean_and_log_std(np.zeros(distribution.n_inputs, np.float32))
    return mean.tolist(), np.exp(log_std).tolist()


@pytest.mark.parametrize("factory", [create_distribution, trainable_distribution])
@pytest.mark.parametrize(
    ("space", "n_elements"),
    [(Discrete(5, start=2), 5), (MultiDiscrete([[2, 3], [1, 4]]), 24), (MultiBinary([2, 3]), 64)],
)
def test_zero_inputs_are_uniform_over_a_discrete_space(factory, space, n_elements):
    distribution = factory(space)
    assert distribution.shape == space.shape
    entropy = jax.jit(distribution.entropy)(np.zeros(distribution.n_inputs))
    assert_close(entropy, math.log(n_elements))


def test_a_box_gets_a_standard_normal_as_in_trax():
    distribution = create_distribution(BOX)
    assert distribution.n_inputs == 2
    assert_close(initial_mean_and_std(distribution), ([0, 0], [1, 1]))


def test_the_trainable_std_starts_at_a_quarter_of_each_range():
    distribution = trainable_distribution(BOX)
    assert (distribution.n_inputs, distribution.n_free_inputs) == (4, 2)
    assert_close(initial_mean_and_std(distribution), ([4, 0], [2, 0.5]))


def test_gin_overrides_the_defaults_and_arguments_override_gin():
    gin.parse_config(["Gaussian.learn_std = None", "Gaussian.std = 0.1"])
    assert trainable_distribution(BOX).n_inputs == 2
    assert_close(initial_mean_and_std(trainable_distribution(BOX))[1], [0.4, 0.1])
    assert_close(initial_mean_and_std(trainable_distribution(BOX, std=1))[1], [4, 1])


def test_another_space_is_refused():
    with pytest.raises(UsageError, match="no distribution over Text"):
        create_distribution(Text(3))
