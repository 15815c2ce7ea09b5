"""`reward_layer`: a layer that replaces each new step's reward before anything learns from it."""

import dataclasses

import jax

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core import pieces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.fields import Context, Fields
from trax_rl_ext.core.objective import Term
from trax_rl_ext.core.policy_fields import basic_fields, features_of
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.frame import Mode
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class RewardLayer:
    """A step of `Algorithm.process`, from a term that reads its fields by name."""

    term: Term
    actor: Actor

    def init(self, state: TrainState, example: Trajectory) -> tl.Variables:
        """Returns the variables with the layer's own."""
        return self._run(state.variables, example, state.key_for("weights"), None)[1]

    def reward_layer(self, state: TrainState, new: Trajectory) -> tuple[TrainState, Trajectory]:
        """Returns the layer's new state, and the steps with its rewards."""
        rewards, variables = self._run(state.variables, new, state.key_for("rewards"), "collect")
        state = state._replace(variables=variables)
        state = state.logging({"rl/avg_shaped_reward": rewards}, new.mask)
        return state, new._replace(rewards=rewards)

    def _run(
        self, variables: tl.Variables, new: Trajectory, key: Array, mode: Mode | None
    ) -> tuple[Array, tl.Variables]:
        network, context = self.actor.network, Context(variables, new.fields(), key)

        def features(_: Fields) -> Array:
            start = variables._replace(memory=jax.tree.map(lambda x: x[:, 0], new.memory))
            inputs = new.observations, new.steps
            return pieces.over_steps(network, start, *inputs, key=key, pick=features_of)[0]

        derivations = basic_fields(network, self.actor.distribution) | {"features": features}
        try:
            inputs = from_stack(self.term.read(Fields(context, derivations, "eval")))
            own = Fields(context, {}, mode)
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
        state = own.variables.state | variables.at(paths_of(self.actor.networks)).state
        rewards = rewards.reshape(new.mask.shape).astype(new.rewards.dtype)
        return rewards, own.variables._replace(state=state)
