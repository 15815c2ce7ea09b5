import inspect
import math
from typing import Annotated, Literal

import gin
import numpy as np
import pytest

from trax_rl_ext.checks import (
    Count,
    Factory,
    Flag,
    Fraction,
    NonNegative,
    Positive,
    Seed,
    Size,
    check,
    checked,
)
from trax_rl_ext.errors import UsageError


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Size, 1, 1),
        (Size, 1e6, 1_000_000),
        (Count, np.int64(0), 0),
        (Seed, 2**32 - 1, 2**32 - 1),
        (Positive, 2, 2.0),
        (NonNegative, np.float32(0), 0.0),
        (Fraction, 1, 1.0),
        (Flag, False, False),
        (Factory, dict, dict),
        (Size | None, None, None),
        (Size | None, 2.0, 2),
        (Literal["a", "b"], "b", "b"),
        (Literal["a"] | None, None, None),
        (int, "anything", "anything"),
        (Annotated[int, "a remark"], -1, -1),
        (Size | str | None, "auto", "auto"),
    ],
)
def test_valid_values_come_back_in_the_declared_type(annotation, value, expected):
    result = check("x", value, annotation)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (Size, [0, 1.5, True, "1", None, math.inf]),
        (Count, [-1]),
        (Seed, [-1, 2**32]),
        (Positive, [0, math.inf, math.nan]),
        (NonNegative, [-1e-9]),
        (Fraction, [-0.1, 1.1, math.nan, [0.5]]),
        (Flag, [0, "False"]),
        (Factory, ["Adam"]),
        (Size | None, [0]),
        (None | Count, [-1]),
        (Literal["a", "b"], ["c", None, np.zeros(2)]),
    ],
)
def test_invalid_values_are_refused(annotation, values):
    for value in values:
        with pytest.raises(UsageError, match=r"^x must be"):
            check("x", value, annotation)


def test_the_message_says_what_is_wanted_and_what_was_given():
    with pytest.raises(UsageError) as caught:
        check("backend", "tpu", Literal["jax", "auto"] | None)
    assert str(caught.value) == "backend must be one of 'jax', 'auto', or None, but is 'tpu'."


class Buffer:
    @checked
    def __init__(self, size: Size, *others, decay: Fraction = 0.5, **options):
        self.arguments = (size, others, decay, options)


def test_checked_converts_arguments_and_passes_the_rest_on():
    arguments = Buffer(1e3, "a", decay=1, color="red").arguments
    assert repr(arguments) == "(1000, ('a',), 1.0, {'color': 'red'})"
    assert list(inspect.signature(Buffer).parameters) == ["size", "others", "decay", "options"]


def test_checked_names_the_class_in_errors():
    with pytest.raises(UsageError, match=r"^Buffer\.decay must be"):
        Buffer(1, decay=2)
    with pytest.raises(TypeError, match=r"^Buffer\(\): missing .*'size'"):
        Buffer()


def test_checked_reads_annotations_given_as_strings():
    @checked
    def shrink(size: "Size | None", other: "OnlyForTheTypeChecker" = 0):  # noqa: F821
        return size, other

    assert shrink(2.0, -1) == (2, -1)
    with pytest.raises(UsageError, match=r"^shrink\.size must be"):
        shrink(0)


def test_checked_sees_what_gin_injects():
    @gin.configurable(module="test_checks")
    @checked
    def scale(factor: Positive = 1.0):
        return factor

    gin.bind_parameter("test_checks.scale.factor", -1)
    with pytest.raises(UsageError, match=r"scale\.factor must be"):
        scale()
