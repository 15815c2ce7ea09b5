"""Calls a layer so that JAX differentiates it by the layer's own `backward`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax

from trax_rl_ext import shapes
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers import diagnostics
from trax_rl_ext.layers.frame import Collection, Frame, entered, running_frame

if TYPE_CHECKING:
    from trax_rl_ext.layers.base import Layer


def call(layer: Layer, inputs: Any) -> Any:
    """Returns `layer.forward(inputs)`, with `layer.backward` as its reverse-mode rule."""
    outer = running_frame()
    own_paths = {outer.paths[part] for part in layer.walk()}
    paths, mode, n_calls = outer.paths, outer.mode, outer.n_calls
    n_calls_before = n_calls.copy()

    def own(collection: Collection) -> Collection:
        return {path: value for path, value in collection.items() if path in own_paths}

    # JAX may run `backward` after this call has returned, so every array is an argument, each pass
    # gets a frame of its own, and no closure refers to `outer`, which would keep its tracers alive.
    def new_frame(weights: Collection, constants: tuple[Any, ...]) -> Frame:
        state, memory, key, steps = constants
        frame = Frame(paths, dict(weights), dict(state), key, memory, mode, steps)
        frame.n_calls, frame.caller = n_calls_before.copy(), paths[layer]
        return frame

    @jax.custom_vjp
    def forward(inputs: Any, weights: Collection, constants: tuple[Any, ...]) -> Any:
        with entered(new_frame(weights, constants)) as frame:
            outputs = layer.forward(inputs)
        # Without this, sublayers would repeat their keys in the layer's next use.
        n_calls.update(frame.n_calls - n_calls)
        return outputs, frame.state, frame.next_memory

    def forward_with_residuals(*arguments: Any) -> tuple[Any, Any]:
        # Through `forward` itself, so that a second derivative uses the rule as well.
        results = forward(*arguments)
        return results, (arguments, results)

    def backward(residuals: Any, cotangents: Any) -> tuple[Any, Collection, None]:
        (inputs, weights, constants), (outputs, new_state, _) = residuals
        with diagnostics.blamed_on(layer, inputs), entered(new_frame(weights, constants)) as frame:
            with entered(dataclasses.replace(frame, state=new_state)):
                nested_new_state = layer.state
            inputs_grad, weights_grad = layer.backward(
                inputs,
                outputs,
                cotangents[0],
                layer.weights,
                layer.state,
                nested_new_state,
                layer.rng,
            )
            frame.weights = {}
            layer.weights = weights_grad
            return _like(inputs, inputs_grad), _like(weights, frame.weights), None

    forward.defvjp(forward_with_residuals, backward)
    constants = (own(outer.state), own(outer.memory), outer.key, outer.steps)
    outputs, state, memory = forward(inputs, own(outer.weights), constants)
    outer.state.update(jax.lax.stop_gradient(state))
    for part in layer.walk():
        if outer.paths[part] in memory:
            part.memory = memory[outer.paths[part]]
    return outputs


def _like(primal: Any, cotangent: Any) -> Any:
    """Gives a cotangent the structure of its primal, so that a list can stand for a tuple."""
    structure: Any = jax.tree.structure(primal)
    leaves = jax.tree.leaves(cotangent, is_leaf=lambda leaf: leaf is None)
    if len(leaves) != structure.num_leaves:
        raise UsageError(
            f"backward must return one cotangent for each of {shapes.describe(primal)}, but "
            f"returned {shapes.describe(cotangent)}."
        )
    return structure.unflatten(leaves)
