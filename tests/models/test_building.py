import gin
import pytest

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models import Value
from trax_rl_ext.models.building import build_layer


def test_a_layer_stands_for_itself():
    layer = tl.Relu()
    assert build_layer("body", layer, size=3) is layer


@pytest.mark.parametrize("wrap", [lambda x: x, tuple, lambda x: lambda: x])
def test_a_list_becomes_a_serial(wrap):
    assert build_layer("body", wrap([tl.Scale(2), tl.Negate()]))(3) == -6


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda first, size: tl.Dense(size), "Dense_3"),
        (lambda size, first: tl.Dense(size), "Dense_3"),
        (lambda a, b: tl.Dense(b), "Dense_3"),
        (lambda a, size, mode: tl.Serial(name=mode), "train"),
        (lambda a, size, mode="eval": tl.Serial(name=mode), "eval"),
    ],
)
def test_arguments_go_by_name_or_else_by_position(function, expected):
    assert build_layer("model", function, first=2, size=3).name == expected


def test_gin_may_supply_a_layers_arguments():
    gin.parse_config(["Value.body = @wide/Dense", "wide/Dense.n_units = 9"])
    assert "Dense_9" in str(Value())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Relu", "must be a layer or a function that returns one, but gives 'Relu'"),
        (lambda size: None, "must be a layer or a function that returns one, but gives None"),
        (lambda: tl.Relu(), r"must take \(size\), but takes \(\)"),
        (lambda size, depth: tl.Relu(), r"must be a layer, or a function of \(size\).*'depth'"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(source, message):
    with pytest.raises(UsageError, match=f"Trainer.model {message}"):
        build_layer("Trainer.model", source, size=3)


def test_a_bug_in_the_users_function_keeps_its_traceback():
    with pytest.raises(TypeError, match="has no len"):
        build_layer("body", lambda: len(3))
