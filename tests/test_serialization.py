import json

import jax
import numpy as np
import pytest

from tests.layers.samples import KEY, NO_VARIABLES, X, assert_close, normal
from trax_rl_ext import layers as tl
from trax_rl_ext import serialization
from trax_rl_ext.errors import UsageError

SEQUENCE = normal(2, 3, 3)
LABELS = np.array([0, 2], np.int32)
PAIR, TRIPLE, CLASSIFIED = (X, X), (X, X, X), (X, LABELS, X[:, 0])

# Each builder's arguments and inputs, where no arguments and one array will not do. The arguments
# differ from the defaults, so that losing one shows.
SAMPLES = {
    "Accuracy": ((tl.ThresholdToBinary(),), TRIPLE),
    "Add": ((), PAIR),
    **dict.fromkeys(["AvgPool", "MaxPool", "SumPool"], (((2,), (2,), "SAME"), SEQUENCE)),
    "BatchNorm": ((0, 0.1, False), X),
    "Bidirectional": ((tl.GRU(2), 1, tl.Add()), SEQUENCE),
    **dict.fromkeys(["BinaryCrossEntropyLoss", "BinaryCrossEntropySum"], ((), TRIPLE)),
    "CategoryAccuracy": ((), (X, LABELS)),
    "CausalAttention": ((4, 2, 0.1), SEQUENCE),
    "CausalConv": ((2, 2), SEQUENCE),
    "Chunk": ((tl.Dense(2), 1), X),
    "Cond": ((tl.Sum(), tl.Dense(3)), PAIR),
    "ConvGRUCell": ((3, (2,)), SEQUENCE),
    "CrossEntropySum": ((), CLASSIFIED),
    "FilterResponseNorm": ((None, True), SEQUENCE),
    **dict.fromkeys(["FrameStack", "ShiftRight"], ((2,), SEQUENCE)),
    "LocallyConnected1d": ((2, 2), SEQUENCE),
    **dict.fromkeys(["MacroAveragedFScore", "WeightedFScore"], ((2.0, 1), (X, LABELS))),
    **dict.fromkeys(["MaskedSequenceAccuracy", "SequenceAccuracy"], ((), CLASSIFIED)),
    "PositionalEncoding": ((5,), SEQUENCE),
    "RandomUniform": ((1.0, 3.0, (2,)), ()),
    "SRU": ((3, tl.Tanh()), SEQUENCE),
    "SerialWithSideOutputs": (([tl.Dup(), tl.Dup()],), X),
    "WeightedCategoryAccuracy": ((), CLASSIFIED),
    "Window": ((tl.Dense(2), 2), SEQUENCE),
    "ArgMax": ((0,), X),
    "BatchLeadingAxes": ((tl.Mean(), 2), SEQUENCE),
    "BinaryCrossEntropy": ((), PAIR),
    "Branch": ((tl.Relu(), [], [tl.Dense(2), tl.Tanh()]), X),
    "CategoryCrossEntropy": ((0.1,), (X, LABELS)),
    "ClearPadding": ((2, True), PAIR),
    "Concatenate": ((3, 0), TRIPLE),
    "Conv": ((2, (2,), [2], [(1, 0)], tl.OrthogonalInitializer()), SEQUENCE),
    "CrossEntropyLoss": ((), CLASSIFIED),
    "CrossEntropyLossWithLogSoftmax": ((), CLASSIFIED),
    "Dense": ((2, tl.OrthogonalInitializer(), tl.ConstantInitializer(), False), X),
    "Dropout": ((0.3, [0]), X),
    "Elu": ((0.3,), X),
    "Embedding": ((3, 2), LABELS),
    "FFM": ((2, 3, 2), SEQUENCE),
    "LRU": ((2, 3, 2), SEQUENCE),
    "S5": ((2, 3, 2), SEQUENCE),
    "LinearAttention": ((2, 3, 4), SEQUENCE),
    "Flatten": ((2,), SEQUENCE),
    "GRU": ((2,), SEQUENCE),
    "GRUCell": ((3,), PAIR),
    "Gate": ((), TRIPLE),
    "L2Loss": ((), TRIPLE),
    "LSTM": ((2,), SEQUENCE),
    "LSTMCell": ((1,), (X, X[:, :2])),
    "LayerNorm": ((False, 0.1), X),
    "LeakyRelu": ((0.3,), X),
    "MarkStarts": ((), SEQUENCE),
    "MaskedMax": ((), PAIR),
    "MaskedMean": ((True,), PAIR),
    "MaskedMin": ((), PAIR),
    "MaskedNormalize": ((0.1, True), PAIR),
    "MaskedStd": ((True,), PAIR),
    "Mean": (((0, 1), True), X),
    "Multiply": ((), PAIR),
    "Normalize": ((float("inf"), 0.1, "train", 2), SEQUENCE),
    "OneHot": ((3, 1), LABELS),
    "NoisyDense": ((2, 0.1), X),
    "Parallel": ((None, tl.Dense(2)), PAIR),
    "Recurrent": ((tl.GRUCell(2), 2), SEQUENCE),
    "Residual": ((tl.Dense(3),), X),
    "Scale": ((np.float32(0.5),), X),
    "Scan": ((tl.GRUCell(3), 1), (SEQUENCE, X)),
    "Select": ((range(2), 3), TRIPLE),
    "Serial": ((tl.Select(["a", "b", "a"]), [tl.L2Loss()]), PAIR),
    "SmoothL1Loss": ((), TRIPLE),
    "Softmax": ((0, 2.0), X),
    "Split": ((2, 0), X),
    "SubtractTop": ((), PAIR),
    "Swap": ((), PAIR),
    "WeightedCategoryCrossEntropy": ((0.1,), CLASSIFIED),
    "WeightedSum": ((), PAIR),
    "Weights": ((tl.RandomNormalInitializer(), (2, 3)), ()),
}


def round_trip(obj):
    return serialization.rebuild(
        json.loads(json.dumps(serialization.describe(obj), allow_nan=False))
    )


def program(layer, inputs):
    """Returns a layer's variables and its whole computation, without running it."""
    network = tl.Network(layer)
    variables = jax.eval_shape(lambda: network.init(NO_VARIABLES, inputs, KEY).variables)
    apply = jax.jit(lambda variables, x: network.apply(variables, x, KEY, "train"))
    return variables, apply.lower(variables, inputs).as_text()


@pytest.mark.parametrize("name", [name for name in serialization.BUILDERS if name in tl.__all__])
def test_every_shipped_layer_is_rebuilt_with_the_same_paths_and_computation(name):
    arguments, inputs = SAMPLES.get(name, ((), X))
    layer = getattr(tl, name)(*arguments)
    rebuilt = round_trip(layer)
    assert not {*rebuilt.walk()} & {*layer.walk()}
    assert repr(rebuilt) == repr(layer)
    assert program(rebuilt, inputs) == program(layer, inputs)


def test_every_layer_is_shipped_unless_it_runs_the_users_code():
    capitalised = {name for name in tl.__all__ if name[0].isupper() and "_" not in name}
    others = {name for name in capitalised - {*serialization.BUILDERS} if "Init" not in name}
    not_layers = {"LayerError", "Network", "Paths", "Result", "Steps", "Variables"}
    assert others - not_layers == {
        "Fn",
        "FromEquinox",
        "FromFlax",
        "Layer",
        "Memoroid",
        "PureLayer",
    }


def test_shared_layers_are_shared_again_and_equal_ones_are_not():
    dense = tl.Dense(3)
    models = [tl.Serial(tl.L2Loss(), dense, dense, tl.Dense(3)), tl.Residual(dense)]
    first, second = round_trip(models)
    _, once, twice, other = first.sublayers
    assert once is twice is not other
    assert once in second.walk()
    assert other not in second.walk()


def test_a_rebuilt_layer_can_be_described_again():
    layer = tl.Serial(tl.Weights(shape=[2]), tl.SmoothL1Loss())
    assert serialization.describe(round_trip(layer)) == serialization.describe(layer)


def test_a_list_changed_afterwards_does_not_change_the_description():
    layers = [tl.Relu()]
    model = tl.Serial(layers)
    layers.append(tl.Tanh())
    assert repr(round_trip(model)) == repr(model)


def test_arrays_keep_their_values_and_dtype():
    bounds = np.array([[-np.inf, 0.1]], np.float32)
    rebuilt = round_trip(bounds)
    assert rebuilt.dtype == np.float32
    assert_close(rebuilt, bounds, tolerance=0)


class MyDense(tl.Dense):
    pass


@pytest.mark.parametrize("wrap", [lambda layer: layer, tl.Branch, tl.Residual, tl.BatchLeadingAxes])
@pytest.mark.parametrize("make", [lambda: MyDense(2), lambda: tl.Fn("Mine", lambda x: x)])
def test_a_users_layer_is_refused_by_name(make, wrap):
    layer = make()
    with pytest.raises(serialization.NotShippedError, match=f"^{layer.name}$"):
        serialization.describe(wrap(layer))


def test_an_unknown_builder_is_refused():
    with pytest.raises(UsageError, match="'Teleport', which this release lacks"):
        serialization.rebuild({"build": "Teleport", "id": 0, "with": []})
