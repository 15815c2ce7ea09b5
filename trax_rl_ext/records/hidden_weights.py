"""Finds weights that a function holds, where no optimiser can reach them."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.foreign import library_of
from trax_rl_ext.records import fingerprints, members
from trax_rl_ext.records.own_code import is_own

# Code with one of these keeps weights fixed on purpose, or passes on weights that do train.
_DELIBERATE = {
    "stop_gradient",
    ".stop_gradient",
    ".pure_fn",
    "combine",
    ".combine",
    ".merge",
    ".weights",
}


def refuse_hidden_weights(layers: Collection[tl.Layer]) -> None:
    """Raises `UsageError` if the function of a `tl.Fn` among these calls a module with weights."""
    for layer in layers:
        if not isinstance(layer, tl.PureLayer) or not _has_own_function(layer):
            continue
        reach = fingerprints.reach(layer)
        if not _DELIBERATE.isdisjoint(reach.usage.read):
            continue
        for found in reach.objects:
            if fix := _fix_for(found, layers, reach):
                raise UsageError(
                    f"The function of the layer {layer.name} holds a {type(found).__name__}, whose "
                    f"weights would never train there. {fix} To keep them fixed on purpose, pass "
                    "its output through jax.lax.stop_gradient."
                )


def _has_own_function(layer: tl.PureLayer) -> bool:
    function = members.unwrapped(layer._forward_fn)
    held = members.of_library_object(function).values() if not is_own(function) else [function]
    return any(is_own(x) or library_of(x) for x in map(members.unwrapped, held))


def _fix_for(value: Any, layers: Collection[tl.Layer], reach: fingerprints.Reach) -> str | None:
    if isinstance(value, tl.Layer):
        is_hidden = value not in layers and bool(jax.tree.leaves(value.weights))
        return "Put it into a tl.Serial instead." if is_hidden else None
    if library_of(value) is None:
        return None
    if hasattr(type(value), "lazy_init"):  # Linen keeps the weights apart from the module.
        has_weights = value.scope is not None or any(
            path.endswith(("'params'", "'kernel'")) for path in reach.fingerprint
        )
    else:
        has_weights = any(
            isinstance(x, jax.Array | np.ndarray) and jax.dtypes.issubdtype(x.dtype, np.floating)
            for x in jax.tree.leaves(value)
        )
    wrapper = "FromEquinox" if library_of(value) == "equinox" else "FromFlax"
    return f"Use tl.{wrapper}(module) as the layer instead." if has_weights else None
