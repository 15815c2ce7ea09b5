import json

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from tests.layers.samples import assert_close, network_of
from tests.models.samples import OBSERVATIONS, STEPS
from trax_rl_ext import serialization, spaces
from trax_rl_ext.models.encoder import ObservationEncoder

CASES = {
    "one_hot": (Discrete(3, start=5), False, 6, [0, 1, 0]),
    "index": (Discrete(3, start=5), True, 6, 1),
    "pixels": (Box(0, 255, (1, 2), np.uint8), False, [[51, 255]], [[0.2, 1]]),
    "small_bytes": (Box(0, 9, (2,), np.uint8), False, [3, 9], [3, 9]),
    "floats_up_to_255": (Box(0, 255, (1,)), False, [51], [51]),
    "scalar": (Box(0, 1, ()), False, 0.5, [0.5]),
    "flattened": (MultiDiscrete([2, 3]), True, np.array([1, 0]), [0, 1, 1, 0, 0]),
}


@pytest.mark.parametrize(("space", "keep_integers", "raw", "expected"), CASES.values(), ids=CASES)
def test_an_encoder_and_its_rebuilt_description_give_features(space, keep_integers, raw, expected):
    encoder = ObservationEncoder(space, keep_integers, normalize=False)
    rebuilt = serialization.rebuild(json.loads(json.dumps(serialization.describe(encoder))))
    stored = spaces.stack_observations(space, [raw])[None]
    for features in jax.jit(lambda x: (encoder(x), rebuilt(x)))(stored):
        assert_close(features, np.array([[expected]]))
        assert features.dtype == (np.int32 if expected == 1 else np.float32)


def test_normalized_features_are_standardised_and_outliers_are_limited():
    encoder = ObservationEncoder(Box(-np.inf, np.inf, (4,)), keep_integers=False, normalize=True)
    seen = 5 + 3 * OBSERVATIONS
    network, variables = network_of(encoder, seen, STEPS)

    @jax.jit
    def encode(observations):
        learned = network.apply(variables, seen, mode="collect", steps=STEPS).variables
        return network.apply(learned, observations, steps=STEPS).outputs

    assert_close(encode(seen), (seen - seen.mean((0, 1))) / seen.std((0, 1)), 1e-4)
    assert (encode(seen + 1e6) == 10).all()


def test_indices_are_never_normalized():
    encoder = ObservationEncoder(Discrete(30), keep_integers=True, normalize=True)
    assert encoder(np.array([[29]])).tolist() == [[29]]
