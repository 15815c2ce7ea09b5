"""`Learner`: an algorithm as data, and the one function that learns from an epoch's experience."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.engine.acting import Actor
from trax_rl_ext.engine.returns import ReturnTracker
from trax_rl_ext.engine.rollout import EpochShape
from trax_rl_ext.engine.state import TrainState, tally
from trax_rl_ext.engine.update import Update
from trax_rl_ext.shapes import Array, ShapeDtype
from trax_rl_ext.trajectory import Trajectory

_RETURN, _LENGTH = "rl/avg_return", "rl/avg_episode_length"


@dataclasses.dataclass(frozen=True)
class Learner:
    """Who acts, what is kept, and the updates that run after each collection, in order."""

    actor: Actor
    buffer: LastEpochs
    updates: Sequence[Update]
    gamma: float

    def init(self, key: Array, observation: ShapeDtype, shape: EpochShape) -> TrainState:
        """Returns the state before the first epoch. Tracing this checks every layer."""
        tags = [_RETURN, _LENGTH, *(tag for update in self.updates for tag in update.tags)]
        state = TrainState(
            key=key,
            epoch=jnp.zeros((), jnp.int32),
            variables=tl.Variables({}, {}, {}),
            slots={},
            n_steps={},
            buffer=(),
            returns=ReturnTracker.empty(shape.n_envs),
            totals={tag: jnp.zeros(2) for tag in tags},
        )
        observations = shapes.zeros(observation.replace(shape=(shape.n_envs, *observation.shape)))
        variables = self.actor.init(state.key_for("weights"), observations)
        example = self._example(variables, observations, shape.n_steps)
        state = state._replace(variables=variables, buffer=self.buffer.init(example))
        for update in self.updates:
            state = update.init(state, example)
        return state

    def learn(self, state: TrainState, new: Trajectory) -> TrainState:
        """Ends an epoch: stores its experience and runs the updates."""
        new = jax.tree.map(lambda array: tl.clear_padding(array, new.mask), new)
        tracker, returns, lengths = state.returns.follow(new, self.gamma)
        totals = tally(state.totals, {_RETURN: returns, _LENGTH: lengths}, new.dones)
        buffer, experience = self.buffer.add(state.buffer, new, state.epoch)
        # The updates' loops carry the state, and need neither of its large parts.
        light = state._replace(returns=tracker, totals=totals, buffer=(), envs=())
        for update in self.updates:
            light = update.run(light, experience)
        # Only now, so that the policy which learns starts as exactly the one that acted.
        variables = self._absorb_statistics(light.variables, new)
        return light._replace(
            epoch=state.epoch + 1, variables=variables, buffer=buffer, envs=state.envs
        )

    def _absorb_statistics(self, variables: tl.Variables, new: Trajectory) -> tl.Variables:
        """Shows the new observations to each normaliser once, even if networks share it."""
        before = variables._replace(memory=jax.tree.map(lambda x: x[:, 0], new.memory))
        state = dict(variables.state)
        for network in self.actor.networks:
            after = network.apply(before, new.observations, mode="collect", steps=new.steps)
            state |= {k: v for k, v in after.variables.state.items() if k in network.paths}
        return variables._replace(state=state)

    def _example(self, variables: tl.Variables, observations: Array, n_steps: int) -> Trajectory:
        """Returns an epoch of zeros."""

        def first_step() -> Trajectory:
            flags = jnp.zeros(len(observations), bool)
            memory = self.actor.blank_memory(variables, observations)
            noise = self.actor.distribution.noise(jax.random.PRNGKey(0), flags.shape)
            decision = self.actor.act(variables, memory, observations, flags, noise)
            return Trajectory(
                observations=observations,
                actions=decision.points,
                rewards=flags.astype(jnp.float32),
                terminated=flags,
                truncated=flags,
                next_observations=observations,
                mask=flags,
                starts=flags,
                dist_inputs=decision.dist_inputs,
                memory=memory,
            )

        return jax.tree.map(
            lambda x: jnp.zeros((x.shape[0], n_steps, *x.shape[1:]), x.dtype),
            jax.eval_shape(first_step),
        )
