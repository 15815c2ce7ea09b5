"""One greedy step of a policy, from raw observation to valid action, as a flat jaxpr.

It is traced for one row, as `TrainedPolicy.act` runs, and each format adds the batch axis. So
layers see only fixed shapes, and rows cannot affect each other.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax.extend import core

from trax_rl_ext import shapes, spaces
from trax_rl_ext.errors import UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.workflows.exports.flattening import flatten, origin
from trax_rl_ext.workflows.exports.interface import Interface, Port


@dataclasses.dataclass(frozen=True)
class Program:
    """Maps one row of each of the interface's inputs to one of each output."""

    interface: Interface
    traced: core.ClosedJaxpr
    """It may hold 64-bit types, which the spaces ask for: use it under `jax.enable_x64`."""

    @property
    def has_half_precision(self) -> bool:
        """Whether it computes anything in floats of 16 bits."""
        results: list[Any] = [x.aval for step in self.traced.eqns for x in step.outvars]
        return any(x.dtype in (jnp.bfloat16, jnp.float16) for x in results)


def trace_policy(policy: TrainedPolicy) -> Program:
    """Returns the policy's greedy step, with its weights as constants."""
    observations = spaces.blank_observations(policy.observed_space, 1)
    memory = policy.actor.blank_memory(policy.variables, observations)
    acting = flatten(_trace_actor(policy, observations, memory))
    _refuse_callbacks(acting)
    n_observed = len(jax.tree.leaves(observations))
    # A policy without memory may read the flag too, through MarkStarts.
    reads_starts = any(acting.jaxpr.invars[n_observed] in x.invars for x in acting.eqns)
    interface = Interface(
        policy.observed_space, policy.action_space, _memory_ports(memory), reads_starts
    )

    def step(*inputs: Array) -> list[Array]:
        # A stored observation has its mask first.
        n_parts = len(interface.observations)
        starts = [] if reads_starts else [np.False_]
        ordered = [*inputs[n_parts:n_observed], *inputs[:n_parts], *starts, *inputs[n_observed:]]
        pairs: Any = zip(ordered, acting.in_avals, strict=True)
        actions, *next_memory = core.jaxpr_as_fun(acting)(*(x.astype(y.dtype) for x, y in pairs))
        return _valid_actions(policy.action_space, actions) + next_memory

    with jax.enable_x64(True):
        rows = [jax.ShapeDtypeStruct(port.shape, port.dtype) for port in interface.inputs]
        return Program(interface, flatten(jax.make_jaxpr(step)(*rows)))


def _trace_actor(policy: TrainedPolicy, observations: Tree, memory: Tree) -> core.ClosedJaxpr:
    """Traces (stored observation, start, memory) -> (stored action, memory), all without batch."""

    def act(*row: Tree) -> Tree:
        observations, starts, memory = shapes.index(row, np.s_[None])
        noise = jnp.zeros_like(policy.actor.distribution.noise(jax.random.PRNGKey(0), (1,)))
        decision = policy.actor.act(policy.variables, memory, observations, starts, noise)
        return shapes.index((decision.actions, decision.memory), 0)

    return jax.make_jaxpr(act)(*shapes.index((observations, np.ones(1, bool), memory), 0))


def _memory_ports(memory: Tree) -> tuple[Port, ...]:
    return tuple(
        Port(f"memory_{index}", x.shape[1:], x.dtype, f"Memory of {_path_name(path)}.")
        for index, (path, x) in enumerate(jax.tree.leaves_with_path(memory))
    )


def _path_name(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator="/")


def _valid_actions(space: spaces.Space, actions: Array) -> list[Array]:
    """Gives what `spaces.host_actions` does, but in float64 only where that could matter."""
    leaves = spaces.leaves(space)
    if not all(isinstance(leaf, Box) and leaf.dtype == np.float32 for leaf in leaves):
        actions = actions.astype(np.int64 if actions.dtype.kind in "iub" else np.float64)
    parts = jax.tree.leaves(spaces.action_parts(space, actions))
    return [part.astype(leaf.dtype) for part, leaf in zip(parts, leaves, strict=True)]


def _refuse_callbacks(traced: core.ClosedJaxpr) -> None:
    for equation in traced.eqns:
        if equation.primitive.name.endswith("_callback"):
            raise UsageError(
                f"The policy calls back into Python at {origin(equation)}, which an export cannot "
                "do. Write that layer with jax.numpy alone."
            )
