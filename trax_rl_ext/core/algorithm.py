"""An algorithm as data, and the one function that learns from an epoch's experience."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.buffers import LastEpochs, Replay
from trax_rl_ext.core import pieces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.returns import ReturnTracker
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import Totals, TrainState, tally
from trax_rl_ext.core.update import Update
from trax_rl_ext.core.update_orders import UpdateOrder, in_phases
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

RETURN, LENGTH = "rl/avg_return", "rl/avg_episode_length"
_SHAPED_REWARD, _SHAPER = "rl/avg_shaped_reward", "The output of reward_layer"


class RewardShaper(Protocol):
    """Gives new steps the rewards that are learned from."""

    def __call__(
        self, variables: tl.Variables, new: Trajectory, key: Array, creates: bool
    ) -> tuple[Array, tl.Variables]:
        """Returns them, and the variables with its new state, or with those that it `creates`."""


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """Who acts, what is kept, and the updates that run after each collection."""

    actor: Actor
    buffer: LastEpochs | Replay
    updates: Sequence[Update]
    gamma: float
    cadence: UpdateOrder = in_phases
    n_warmup_interactions: int = 0
    """An epoch that begins before so many acts at random, and learns nothing."""
    schedules: Mapping[str, Callable[[TrainState], Array]] = dataclasses.field(default_factory=dict)
    """By a layer's path, its state for the next epoch."""
    reward_shaper: RewardShaper | None = None
    frozen: frozenset[str] = frozenset()
    """The paths of layers whose state stays as it is. The updates know them too."""
    info_keys: Sequence[str] = ()
    """What the last axis of the experience's `infos` holds."""

    _tags: ClassVar[tuple[str, ...]] = (RETURN, LENGTH)

    def is_warming_up(self, state: TrainState) -> Array | None:
        """Whether the epoch that follows `state` is part of the warm-up, if there is one."""
        n_warmup = self.n_warmup_interactions
        return state.n_interactions < float(n_warmup) if n_warmup else None

    def trained_weights(self, state: TrainState) -> Tree:
        """Returns all that its updates train."""
        return state.variables.weights

    def init(self, key: Array, space: spaces.Space, shape: EpochShape) -> TrainState:
        """Returns the state before the first epoch. Tracing this checks every layer."""
        tags = [*self._tags, *(tag for update in self.updates for tag in update.tags)]
        tags += [f"info/{key}" for key in self.info_keys]
        observations = spaces.blank_observations(space, shape.n_envs)
        checked_values = [name for update in self.updates for name in update.checked_values]
        if self.reward_shaper is not None:
            tags, checked_values = [*tags, _SHAPED_REWARD], [*checked_values, _SHAPER]
        state = TrainState(
            key=key,
            epoch=jnp.zeros((), jnp.int32),
            interactions=jnp.zeros(2, jnp.int32),
            variables=tl.Variables({}, {}, {}),
            target_weights={},
            slots={},
            n_steps={},
            buffer=(),
            returns=ReturnTracker.empty(shape.n_envs),
            totals={tag: jnp.zeros(4) for tag in tags},
            non_finite=NonFinite.none(observations, checked_values),
        )
        variables = self._init_variables(state.key_for("weights"), observations)
        example = self.actor.blank_rows(variables, observations, shape.n_steps)
        if self.reward_shaper is not None:
            _, variables = self.reward_shaper(variables, example, state.key_for("weights"), True)
        state = state._replace(variables=variables, buffer=self.buffer.init(example))
        experience = self.blank_experience(state, space, shape)
        for update in self.updates:
            state = update.init(state, experience)
        return self._follow_schedules(state)

    def blank_experience(self, state: TrainState, space: spaces.Space, shape: EpochShape) -> Tree:
        """Returns what the updates draw batches from, in an epoch of zeros."""
        observations = spaces.blank_observations(space, shape.n_envs)
        example = self.actor.blank_rows(state.variables, observations, shape.n_steps)
        return self.buffer.add(state.buffer, example, state.epoch)[1]

    def with_shaped_rewards(
        self, state: TrainState, new: Trajectory
    ) -> tuple[TrainState, Trajectory]:
        """Returns both after any reward shaper. The environment's rewards stay in the logs."""
        if self.reward_shaper is None:
            return state, new
        rewards, variables = self.reward_shaper(
            state.variables, new, state.key_for("rewards"), False
        )
        totals = tally(state.totals, {_SHAPED_REWARD: rewards}, new.mask)
        new = new._replace(rewards=rewards, own_rewards=new.logged_rewards)
        return state._replace(variables=variables, totals=totals), new

    def learn(self, state: TrainState, new: Trajectory, is_recorded: bool = False) -> TrainState:
        """Ends an epoch: stores its experience and runs the updates.

        The returns of recorded episodes say nothing of the policy, so they are not logged.
        """
        held = {path: value for path, value in state.variables.state.items() if path in self.frozen}
        state, new = self.with_shaped_rewards(state, played := new.cleared())
        tracker, returns, lengths = state.returns.follow(new, self.gamma)
        totals, non_finite = state.totals, state.non_finite.checking_experience(played, lengths)
        if not is_recorded:
            totals = self._tally_episodes(totals, returns, lengths, new.dones)
            for index, key in enumerate(self.info_keys):
                values = new.infos[..., index]
                totals = tally(totals, {f"info/{key}": values}, new.mask & ~jnp.isnan(values))
        if self.reward_shaper is not None:
            non_finite = non_finite.checking({_SHAPER: new.rewards.sum()})
        new = new.without_logs()
        buffer, experience = self.buffer.add(state.buffer, new, state.epoch)
        # The updates' loops carry the state, and need neither of its large parts.
        light = state._replace(
            returns=tracker, totals=totals, non_finite=non_finite, buffer=(), envs=()
        )
        run_updates = functools.partial(self.cadence, self.updates, experience)
        is_warming_up = self.is_warming_up(state)
        light = (
            run_updates(light)
            if is_warming_up is None
            else shapes.when(~is_warming_up, run_updates, light)
        )
        # Only now, so that the policy which learns starts as exactly the one that acted.
        variables = self._absorb_statistics(light.variables, new)
        variables = variables._replace(state=variables.state | held)
        state = light._replace(
            epoch=state.epoch + 1, variables=variables, buffer=buffer, envs=state.envs
        )
        return self._follow_schedules(state.counting(new.mask.sum()))

    def _init_variables(self, key: Array, observations: Tree) -> tl.Variables:
        return self.actor.init(key, observations)

    def _tally_episodes(
        self, totals: Totals, returns: Array, lengths: Array, ends: Array
    ) -> Totals:
        return tally(totals, {RETURN: returns, LENGTH: lengths}, ends)

    def _follow_schedules(self, state: TrainState) -> TrainState:
        values = {k: jnp.float32(at(state)) for k, at in self.schedules.items()}
        variables = state.variables._replace(state=state.variables.state | values)
        return state._replace(variables=variables)

    def _absorb_statistics(self, variables: tl.Variables, new: Trajectory) -> tl.Variables:
        """Shows the new observations to each normaliser once, even if networks share it."""
        before = variables._replace(memory=jax.tree.map(lambda x: x[:, 0], new.memory))
        state = dict(variables.state)
        for network in self.actor.networks:
            if paths := network.paths & state.keys():
                _, after = pieces.over_steps(
                    network, before, new.observations, new.steps, mode="collect", pick=lambda _: ()
                )
                state |= {path: after[path] for path in sorted(paths)}
        return variables._replace(state=state)
