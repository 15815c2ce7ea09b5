"""What a trainer's critic thinks of observations, and which earlier ones it draws on."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.core import pieces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.critics import Runner, runner
from trax_rl_ext.core.field_inputs import InfoMissing
from trax_rl_ext.core.user_code import blaming
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack, from_stack
from trax_rl_ext.layers.network import Result
from trax_rl_ext.shapes import Array, Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Valuation:
    """Values on rows that are each the beginning of an episode, [B, T, ...]."""

    actor: Actor
    paths: tl.Paths
    read: Callable[[Runner, Array], Array]
    """Maps (a runner, actions in the environment's units) to Q, or to V, which ignores them."""

    @functools.partial(jax.jit, static_argnums=0)
    def values(self, variables: tl.Variables, observations: Tree) -> Array:
        """Returns the value of each step at its greedy action."""
        run = pieces.runner(variables, observations, _episodes(observations), exposes=True)
        return self.read(run, self._greedy_actions(run))

    @functools.partial(jax.jit, static_argnums=0)
    def sensitivities(
        self, variables: tl.Variables, observations: Tree, action: Array | None
    ) -> Array:
        """Returns the L1 norm of the last value's gradient with respect to each encoded step."""
        steps = _episodes(observations)
        actions = self._greedy_actions(runner(variables, observations, steps))
        actions = actions if action is None else actions.at[:, -1].set(action)

        def encoded(network: tl.Network) -> Tree:
            encoder = tl.Network(network.layer.sublayers[0], paths=self.paths)
            features = encoder.apply(variables, observations, steps=steps).outputs
            if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(features)):
                raise UsageError(
                    "A model with an Embedding reads integers, which have no gradient. To probe "
                    "it, use a Dense there: it gets the observations one-hot."
                )
            return features

        def last_value(nudges: Tree) -> Array:
            def run(network: tl.Network, *more: Array) -> Result:
                rest = tl.Network(
                    tl.Serial(network.layer.sublayers[1:]), paths=tl.Paths(self.paths)
                )
                inputs = from_stack((optax.tree.add(encoded(network), nudges), *more))
                return rest.apply(variables, inputs, steps=steps)

            return self.read(run, actions)[:, -1].sum()

        gradient = jax.grad(last_value)(shapes.zeros(encoded(self.actor.network)))
        parts = [x.reshape(*steps.mask.shape, -1) for x in jax.tree.leaves(gradient)]
        return jnp.abs(jnp.concatenate(parts, axis=-1)).sum(axis=-1)

    def check(self, variables: tl.Variables, space: spaces.Space) -> None:
        """Raises `UsageError` unless `read` gives a value for each step. Nothing is computed."""

        def of_blanks(variables: tl.Variables) -> Array:
            rows = shapes.index(spaces.blank_observations(space, 3), np.s_[:, None])
            with blaming("value_of(run, actions)"):
                run = runner(variables, rows, _episodes(rows))
                return self.read(run, self._greedy_actions(run))

        try:
            values = jax.eval_shape(of_blanks, variables)
        except InfoMissing:  # Such a critic trains. Only whoever asks for values is refused.
            return
        if getattr(values, "shape", None) != (3, 1):
            raise UsageError(
                "value_of must return one value for each step, [B, T], but for B = 3 and T = 1 it "
                f"returns {shapes.describe(values)}."
            )

    def reads_actions(self, variables: tl.Variables, observations: Tree) -> bool:
        """Whether the values of such observations, [B, ...], depend on the action."""

        def of_several_actions(variables: tl.Variables, rows: Tree) -> Array:
            run = runner(variables, rows, _episodes(rows))
            # With out_axes=None, vmap insists that the result does not depend on what is mapped.
            read = jax.vmap(functools.partial(self.read, run), out_axes=None)
            return read(self._greedy_actions(run)[None])

        try:
            jax.eval_shape(of_several_actions, variables, shapes.index(observations, None))
        except ValueError:
            return True
        return False

    def _greedy_actions(self, run: Runner) -> Array:
        distribution = self.actor.distribution
        dist_inputs = as_stack(run(self.actor.network).outputs)[0]
        return distribution.to_action(distribution.mode(dist_inputs))


def _episodes(observations: Tree) -> tl.Steps:
    mask = jnp.ones(jax.tree.leaves(observations)[0].shape[:2], bool)
    return tl.Steps(mask, mask.at[:, 1:].set(False))
