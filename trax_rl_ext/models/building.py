"""Settings that are a layer, or a function that makes one, and how gin names layers."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.foreign import wrap_module

LayerSource = tl.Layer | Callable[..., Any]
"""A layer, or a function that returns a layer or a list of layers."""


def build_layer(
    setting: str, source: LayerSource, mode: str = "train", **arguments: Any
) -> tl.Layer:
    """Returns the layer that a setting stands for.

    A function gets each of `arguments` by name if it has that name, and otherwise by position.
    It gets `mode` if it requires one, as those written for Trax do, or takes one and that is not
    "train". Layers that are made for training follow the mode of each call.
    """
    made = source = wrap_module(source)
    if callable(source) and not isinstance(source, tl.Layer):
        signature = inspect.signature(source)
        by_name = {k: v for k, v in arguments.items() if k in signature.parameters}
        by_position = [v for k, v in arguments.items() if k not in by_name]
        if (own := signature.parameters.get("mode")) and (
            own.default is own.empty or mode != "train"
        ):
            by_name["mode"] = mode
        try:
            signature.bind_partial(*by_position, **by_name)
        except TypeError:
            raise UsageError(
                f"{setting} must take ({', '.join(arguments)}), but takes {signature}."
            ) from None
        try:
            made = source(*by_position, **by_name)
        except TypeError as error:
            # Gin may supply the other arguments, so only the call can show that one is missing.
            if not re.search("missing .*required", str(error)):
                raise
            raise UsageError(
                f"{setting} must be a layer, or a function of ({', '.join(arguments)}) that "
                f"returns one, but calling it failed: {error}"
            ) from error
    if isinstance(made, list | tuple):
        return tl.Serial(made)
    if not isinstance(made := wrap_module(made), tl.Layer):
        raise UsageError(
            f"{setting} must be a layer or a function that returns one, but gives {made!r}."
        )
    return made


def takes_argument(source: Any, name: str) -> bool:
    """Whether a layer's source is a function with this argument."""
    is_function = callable(source) and not isinstance(wrap_module(source), tl.Layer)
    return is_function and name in inspect.signature(source).parameters


def takes_nothing(function: Any) -> bool:
    """Whether `function` is to be called without arguments; gin supplies any that it has."""
    if not callable(function):
        return False
    if _is_known_to_gin(inspect.unwrap(getattr(function, "func", function), stop=_is_known_to_gin)):
        return True
    parameters = inspect.signature(function).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def _is_known_to_gin(function: Any) -> bool:
    try:
        gin.get_configurable(function)
    except ValueError:
        return False
    return True


def _register_layers() -> None:
    """Lets gin files say `@Tanh`. The layers themselves stay free of gin."""
    for name in tl.__all__:
        builder = getattr(tl, name)
        is_layer_class = isinstance(builder, type) and issubclass(builder, tl.Layer)
        if is_layer_class or (inspect.isfunction(builder) and name[0].isupper()):
            gin.register(name, module=tl.__name__)(builder)


_register_layers()
