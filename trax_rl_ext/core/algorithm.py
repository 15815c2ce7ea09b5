"""An algorithm as data, and the one function that learns from an epoch's experience."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.buffers import Buffer
from trax_rl_ext.core import pieces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.critics import Runner
from trax_rl_ext.core.field_inputs import seen_by
from trax_rl_ext.core.fields import Changed
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.returns import ReturnTracker
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.update import Update
from trax_rl_ext.core.update_orders import UpdateOrder, in_phases
from trax_rl_ext.core.user_code import blaming, name_of, refuse_other_state
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

RETURN, LENGTH = "rl/avg_return", "rl/avg_episode_length"

Process = Callable[[TrainState, Trajectory], tuple[TrainState, Trajectory]]
"""Maps the state and an epoch's new steps to both, before those are stored."""


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """Who acts, what is kept, and the updates that run after each collection.

    Its `with_` methods return a changed copy, so that a subclass can extend a trainer's algorithm.
    """

    actor: Actor
    buffer: Buffer
    updates: Sequence[Update]
    _: dataclasses.KW_ONLY
    order: UpdateOrder = in_phases
    acting: Sequence[tl.Layer] = ()
    """Layers on the policy's output, which give the inputs of the distribution that acts."""
    process: Sequence[Process] = ()
    """They run in order. The logs keep the environment's own rewards and episodes."""
    extras: Mapping[str, Tree] = dataclasses.field(default_factory=dict)
    """What `TrainState.extras` starts as. Each scalar is a field of every update too."""
    schedules: Mapping[tl.Layer, Callable[[TrainState], Array]] = dataclasses.field(
        default_factory=dict
    )
    """For a layer whose state is one number, that number for the next epoch."""
    n_warmup_interactions: int = 0
    """An epoch that begins before so many acts at random, and learns nothing."""
    dataset: Any = None
    """A Minari dataset, or its id or folder, whose steps take the place of the environment's."""
    n_offline_epochs: int | None = None
    """After so many, the environment takes over from the dataset. None means never."""
    value_of: Callable[[Runner, Array], Array] | None = None
    """Maps (a runner, the greedy actions) to the critic's values, [B, T], for `Trainer.values`."""
    value_unit: Callable[[TrainState], Any] = lambda state: 1.0
    """The reward that a value of 1 stands for."""
    checks: Sequence[Callable[["Algorithm"], None]] = ()
    """Each may raise `UsageError` for the whole algorithm, with any extensions and extra terms."""

    # A trainer fills these in.
    gamma: float = dataclasses.field(default=1.0, repr=False)
    infos: InfoLayout = dataclasses.field(default_factory=InfoLayout, repr=False)
    info_readers: Sequence[tl.Network] = dataclasses.field(default=(), repr=False)
    frozen: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)
    initializers: Sequence[Callable[[TrainState, Trajectory], tl.Variables]] = dataclasses.field(
        default=(), repr=False
    )

    _tags: ClassVar[tuple[str, ...]] = (RETURN, LENGTH)

    def update_named(self, name: str) -> Update:
        """Returns one of the updates."""
        by_name = {update.name: update for update in self.updates}
        if name not in by_name:
            raise UsageError(
                f"There is no update {name!r}.{suggestion(name, by_name)} This algorithm has "
                f"{' and '.join(map(repr, by_name))}."
            )
        return by_name[name]

    def with_update(self, update: Update, before: str | None = None) -> Self:
        """Returns it with one more update: the last, or before the one of that name."""
        updates = list(self.updates)
        names = [x.name for x in updates]
        updates.insert(
            names.index(self.update_named(before).name) if before else len(names), update
        )
        return dataclasses.replace(self, updates=updates)

    def with_changes(self, name: str, **changes: Any) -> Self:
        """Returns it with other attributes for the update of this name.

        `losses`, `metrics` and `fields` join the update's, where they replace those of their
        names, and None removes one. `prepare` and `after_step` follow the update's own.
        """
        old = self.update_named(name)
        if "fields" in changes:
            changes["fields"] = {
                key: derive and Changed(derive, old.fields.get(key))
                for key, derive in changes["fields"].items()
            }
        for part in changes.keys() & {"losses", "metrics", "fields"}:
            joined = {**getattr(old, part), **changes[part]}
            changes[part] = {key: value for key, value in joined.items() if value is not None}
        for part in changes.keys() & {"prepare", "after_step"}:
            more = changes[part]
            changes[part] = [*getattr(old, part), *([more] if callable(more) else more)]
        new = dataclasses.replace(old, **changes)
        return dataclasses.replace(self, updates=[new if x is old else x for x in self.updates])

    def with_process(self, step: Process) -> Self:
        """Returns it with one more step of `process`, the last."""
        return dataclasses.replace(self, process=[*self.process, step])

    def with_extras(self, **first_values: Tree) -> Self:
        """Returns it with more state of its own."""
        for name in first_values.keys() & self.extras.keys():
            raise UsageError(f"The algorithm has an extra {name!r} already. Choose another name.")
        return dataclasses.replace(self, extras={**self.extras, **first_values})

    def with_acting(self, *layers: tl.Layer) -> Self:
        """Returns it with more layers between the policy and the distribution that acts."""
        return dataclasses.replace(self, acting=[*self.acting, *layers])

    @property
    def policy_update(self) -> Update:
        """The update named `policy`, or else the first."""
        return next((x for x in self.updates if x.name == "policy"), None) or next(
            (x for x in self.updates if "policy" in x.aliases), self.updates[0]
        )

    def is_warming_up(self, state: TrainState) -> Array | None:
        """Whether the epoch that follows `state` is part of the warm-up, if there is one."""
        n_warmup = self.n_warmup_interactions
        return state.n_interactions < float(n_warmup) if n_warmup else None

    def trained_weights(self, state: TrainState) -> Tree:
        """Returns all that its updates train."""
        return state.variables.weights

    def init(self, key: Array, space: spaces.Space, shape: EpochShape) -> TrainState:
        """Returns the state before the first epoch. Tracing this checks every layer."""
        observations = spaces.blank_observations(space, shape.n_envs)
        checked_values = [name for update in self.updates for name in update.checked_values]
        checked_values += map(_output_of, self.process)
        state = TrainState.blank(
            key, ReturnTracker.empty(shape.n_envs), NonFinite.none(observations, checked_values)
        )
        state = state._replace(
            variables=self._init_variables(state.key_for("weights"), observations),
            # With a dtype of its own, since a Python number would take that of what it meets.
            extras=jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), dict(self.extras)),
        )
        played = self.actor.blank_rows(state.variables, observations, shape.n_steps)
        played = self._with_infos(played)
        for initialize in self.initializers:
            state = state._replace(variables=initialize(state, played))
        for targets in filter(None, (update.targets for update in self.updates)):
            copies = targets.init(state.variables.weights)
            state = state._replace(target_weights=state.target_weights | copies)
        after, example = self.processed(state, played)
        tags = [*self._tags, *(tag for update in self.updates for tag in update.tags)]
        tags += [*after.totals, *(f"info/{key}" for key in self.infos.logged_keys)]
        state = state.with_tags(tags)._replace(buffer=self.buffer.init(example))
        experience = self.buffer.add(state.buffer, example, state.epoch)[1]
        trained_or_held = self.frozen.union(*(update.paths for update in self.updates))
        for update in self.updates:
            state = update.init(state, experience, trained_or_held)
        return self._follow_schedules(state)

    def experience_after(self, state: TrainState, played: Trajectory) -> Tree:
        """Returns what the updates would draw batches from after these steps."""
        _, new = self.processed(state, played.cleared())
        return self.buffer.add(state.buffer, new, state.epoch)[1]

    def processed(self, state: TrainState, played: Trajectory) -> tuple[TrainState, Trajectory]:
        """Returns the state after `process`, and the steps as the buffer gets them."""
        new = self._with_infos(played)._replace(infos=self._infos(played))
        for step in self.process:
            with blaming(step):
                result = step(state, new)
            if type(result) is not tuple or len(result) != 2 or type(result[1]) is not Trajectory:
                raise UsageError(f"{name_of(step)} must return (state, trajectory).")
            state, new = refuse_other_state(step, state, result[0]), result[1]
            _refuse_other_shapes(step, new, played.mask.shape)
            new = new.cleared()
            non_finite = state.non_finite.checking({_output_of(step): new.rewards.sum()})
            state = state._replace(non_finite=non_finite)
        return state, new.without_logs()

    def learn(self, state: TrainState, new: Trajectory, is_recorded: bool = False) -> TrainState:
        """Ends an epoch: stores its experience and runs the updates.

        The returns of recorded episodes say nothing of the policy, so they are not logged.
        """
        held, played = state.variables.at(self.frozen).state, new.cleared()
        so_far = state.non_finite
        state, new = self.processed(state, played)
        learned_from = played._replace(rewards=new.rewards, own_rewards=played.logged_rewards)
        tracker, returns, lengths = state.returns.follow(learned_from, self.gamma)
        non_finite = so_far.checking_experience(played, lengths)
        if self.process:  # What it found may only follow from what the environment gave.
            non_finite = non_finite.or_else(state.non_finite)
        if not is_recorded:
            state = self._log_episodes(state, returns, lengths, played.dones)
            infos = self._infos(played)
            for key in self.infos.logged_keys:
                is_given = played.mask & ~jnp.isnan(infos[key])
                state = state.logging({f"info/{key}": infos[key]}, is_given)
        buffer, experience = self.buffer.add(state.buffer, new, state.epoch)
        # The updates' loops carry the state, so its large parts stay out unless they may change.
        may_write = any(update.after_step for update in self.updates)
        light = state._replace(
            returns=tracker, non_finite=non_finite, buffer=buffer if may_write else (), envs=()
        )
        run_updates = functools.partial(self.order, self.updates, experience)
        is_warming_up = self.is_warming_up(state)
        light = (
            run_updates(light)
            if is_warming_up is None
            else shapes.when(~is_warming_up, run_updates, light)
        )
        # Only now, so that the policy which learns starts as exactly the one that acted.
        variables = self._absorb_statistics(light.variables, self._with_infos(played))
        state = light._replace(
            epoch=state.epoch + 1,
            variables=variables._replace(state=variables.state | held),
            buffer=light.buffer if may_write else buffer,
            envs=state.envs,
        )
        return self._follow_schedules(state.counting(played.mask.sum()))

    def _infos(self, played: Trajectory) -> dict[str, Array]:
        return self.infos.entries(played.infos, played.mask.shape)

    def _with_infos(self, played: Trajectory) -> Trajectory:
        """A recording has none, and a term must not take zeros for them."""
        return self.infos.with_fields(played) if self.dataset is None else played

    def _init_variables(self, key: Array, observations: Tree) -> tl.Variables:
        return self.actor.init(key, observations)

    def _log_episodes(
        self, state: TrainState, returns: Array, lengths: Array, ends: Array
    ) -> TrainState:
        return state.logging({RETURN: returns, LENGTH: lengths}, ends)

    def _follow_schedules(self, state: TrainState) -> TrainState:
        path_of = self.actor.network.path_of
        values = {path_of(layer): jnp.float32(at(state)) for layer, at in self.schedules.items()}
        variables = state.variables._replace(state=state.variables.state | values)
        return state._replace(variables=variables)

    def _absorb_statistics(self, variables: tl.Variables, new: Trajectory) -> tl.Variables:
        """Shows the new observations to each normaliser once, even if networks share it."""
        before = variables._replace(memory=jax.tree.map(lambda x: x[:, 0], new.memory))
        state = dict(variables.state)
        for network in (*self.actor.networks, *self.info_readers):
            if paths := network.paths & state.keys():
                inputs = seen_by(network, new.fields().get)
                _, after = pieces.over_steps(
                    network, before, inputs, new.steps, mode="collect", pick=lambda _: ()
                )
                state |= {path: after[path] for path in sorted(paths)}
        return variables._replace(state=state)


def _output_of(step: Process) -> str:
    return f"The output of {name_of(step)}"


def _refuse_other_shapes(step: Process, new: Trajectory, leading: tuple[int, ...]) -> None:
    columns = {"rewards": new.rewards, **new.extras}
    for name, column in columns.items():
        found = [jnp.shape(x)[: None if name == "rewards" else 2] for x in jax.tree.leaves(column)]
        if set(found) - {leading}:
            raise UsageError(
                f"{name_of(step)} must return {name} for each step, {list(leading)}, but returns "
                f"{shapes.describe(column)}."
            )
