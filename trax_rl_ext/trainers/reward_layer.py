"""`reward_layer`: a layer that replaces each new step's reward before anything learns from it."""

import dataclasses

import jax

from trax_rl_ext import core, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.core import pieces
from trax_rl_ext.core.objective import Context
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import fields
from trax_rl_ext.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class RewardLayer:
    """An `core.RewardShaper`, from a term that reads its fields by name."""

    term: core.Term
    actor: core.Actor

    def __call__(
        self, variables: tl.Variables, new: Trajectory, key: Array, creates: bool
    ) -> tuple[Array, tl.Variables]:
        def features(_: core.Fields) -> Array:
            start = variables._replace(memory=jax.tree.map(lambda x: x[:, 0], new.memory))
            network, pick = self.actor.network, fields.features_of
            return pieces.over_steps(
                network, start, new.observations, new.steps, key=key, pick=pick
            )[0]

        derivations = {
            "features": features,
            "actions": lambda f: self.actor.distribution.to_action(f["raw_actions"]),
        }
        context = Context(variables, fields.stored_fields(new), key)
        try:
            inputs = from_stack(self.term.read(core.Fields(context, derivations, "eval")))
            own = core.Fields(context, {}, None if creates else "collect")
            rewards = own.call(self.term.network, inputs).outputs
            if getattr(rewards, "shape", None) not in (new.mask.shape, (*new.mask.shape, 1)):
                raise UsageError(
                    f"it must return one reward for each step, {list(new.mask.shape)}, but returns "
                    f"{shapes.describe(rewards)}."
                )
        except UsageError as error:
            error.args = (f"In reward_layer: {error}",)
            raise
        # A normaliser that it shares with a model must see each observation only once.
        shared = paths_of(self.actor.networks)
        state = own.variables.state | {k: v for k, v in variables.state.items() if k in shared}
        rewards = rewards.reshape(new.mask.shape).astype(new.rewards.dtype)
        return tl.clear_padding(rewards, new.mask), own.variables._replace(state=state)
