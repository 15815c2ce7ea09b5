"""`Trainer`: settings and one `declare`, from which all else follows."""

import abc
import copy
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import gin
import jax
import numpy as np

from trax_rl_ext import core, distributions, hyperparams, shapes, spaces
from trax_rl_ext.config import gin_tables
from trax_rl_ext.core.assembly import Frozen, assemble
from trax_rl_ext.core.compiled_evaluation import CompiledEvaluation
from trax_rl_ext.core.previews import preview_fields
from trax_rl_ext.core.valuation import Valuation
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.evaluation_tasks import evaluation_task
from trax_rl_ext.errors import UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records.flat_settings import FlatSettings
from trax_rl_ext.records.hidden_weights import refuse_hidden_weights
from trax_rl_ext.records.idle_hooks import refuse_idle_overrides
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.records.own_code import is_own
from trax_rl_ext.runtime import (
    compile_cache,
    display,
    driving,
    epochs,
    loop,
    members,
    opening,
    reuse,
)
from trax_rl_ext.runtime.checkpointer import Subject
from trax_rl_ext.runtime.members import Seat
from trax_rl_ext.runtime.memory_estimate import Need, refuse_too_much
from trax_rl_ext.runtime.needs import needs_of
from trax_rl_ext.runtime.normalizing import settle_normalization
from trax_rl_ext.runtime.plan import Callback, Plan
from trax_rl_ext.runtime.run_progress import RunProgress
from trax_rl_ext.runtime.separate import SeparatePrograms, SeparateRuns
from trax_rl_ext.settings import (
    Count,
    Flag,
    LayerSource,
    Location,
    NonNegative,
    Seed,
    Size,
    checked,
    own_arguments,
    refuse_undecorated,
    settings,
)
from trax_rl_ext.stored_policy import describe_own_parts, describe_policy, sees_boards
from trax_rl_ext.trackers.choosing import TrackerChoice, chosen


class _FlatSettings:
    """Unlike a property, it gives way to a `settings` that a subclass assigns or inherits."""

    def __get__(self, trainer: Any, owner: type | None = None) -> FlatSettings:
        if trainer is None:
            return self  # type: ignore[return-value]
        if hasattr(mixins := super(Trainer, trainer), "settings"):
            return cast(FlatSettings, mixins.settings)
        if "_driver" not in vars(trainer):
            raise AttributeError("A trainer has its settings only once it is made.")
        return cast(Trainer, trainer)._subject.flat_settings(trainer.seed)


@gin.configurable
@settings
class Trainer(abc.ABC):
    """Networks, a buffer and updates over one state. Making one checks it and writes nothing.

    A subclass declares its settings under `@settings`, and its algorithm in `declare`.
    """

    _aliases: ClassVar[Mapping[str, str]] = {}
    """Other names of settings."""
    _config_imports: ClassVar[tuple[str, ...]] = ()
    """The modules that its `config.gin` must import."""

    task: RLTask = dataclasses.field(kw_only=False)
    output_dir: str | os.PathLike[str] | None = None
    """The run folder, which is resumed if it holds a run. With None, nothing is written."""
    allow_changes: Flag = False
    """Whether to resume a run that had other settings, instead of refusing."""
    init_from: Location = None
    """Another run's folder, whose weights a new run starts from. That folder is only read."""
    seed: Seed = 0
    n_interactions_per_epoch: Size | None = None
    """Steps to collect in an epoch, over all environments. Episodes go on across epochs."""
    n_trajectories_per_epoch: Size | None = None
    """Whole episodes to collect in an epoch instead, side by side. It needs a time limit."""
    n_eval_episodes: Count = 10
    """Greedy episodes that a run's evaluations play."""
    normalize_observations: Flag | None = None
    """Whether running statistics standardise them, for all networks. None: if far from 1."""
    extra_losses: core.ExtraTerms | None = None
    """Layers that are added to the loss of an update, under keys such as 'policy/my_term'."""
    extra_metrics: core.ExtraTerms | None = None
    """Layers under such keys that are only logged."""
    reward_layer: LayerSource | None = None
    """Maps fields of each new step, by name, to the reward that is learned from."""
    frozen: Frozen = ()
    """Layers, or patterns for their paths, whose weights and state stay as they start."""
    eval_task: RLTask | Callable[[], RLTask] | None = None
    """Where evaluations play, if not in `task`."""

    if TYPE_CHECKING:  # A type checker cannot see the settings that a `Group` adds.
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

        def __init__(self, task: RLTask, *args: Any, **settings: Any) -> None: ...

    @abc.abstractmethod
    def declare(self, build: core.Builder) -> core.Algorithm:
        """Returns the algorithm, with networks that `build` has made."""

    @classmethod
    def missing_from(cls, action_space: spaces.Space) -> str | None:
        """Returns the actions that this trainer needs, as words, unless these are such."""
        return None

    def default_epoch(self) -> core.EpochShape:
        """Returns what an epoch collects if neither setting says."""
        return core.EpochShape.of_steps(self.task.n_envs, 512)

    def settle_epoch(self) -> core.EpochShape:
        """Returns what an epoch collects, and completes the settings that say so."""
        if self.task.distribution is not None:
            raise UsageError(
                f"{type(self).__name__} learns one task, but RLTask.env is a distribution of them. "
                "Use MAMLTrainer, or take one task with RLTask.sample."
            )
        sizes = self.n_interactions_per_epoch, self.n_trajectories_per_epoch
        shape = epochs.requested(type(self).__name__, self.task, *sizes) or self.default_epoch()
        if shape.whole_episodes:
            self.n_trajectories_per_epoch = shape.n_envs
        elif shape.n_envs != self.task.n_envs:  # No setting could record it.
            raise UsageError(
                f"{type(self).__name__}.default_epoch asks for {shape.n_envs} environments, but "
                f"RLTask.n_envs is {self.task.n_envs}. Return "
                "core.EpochShape.of_steps(self.task.n_envs, n_interactions)."
            )
        else:
            self.n_interactions_per_epoch = shape.n_envs * shape.n_steps
        return shape

    def __post_init__(self) -> None:
        if not isinstance(self.task, RLTask):
            raise UsageError(f"task must be an RLTask, as in RLTask('CartPole-v1'): {self.task!r}.")
        compile_cache.enable()
        refuse_undecorated(type(self))
        refuse_idle_overrides(type(self))
        self._refuse_other_actions()
        stored: list[Any] = [self.output_dir, *members.folders(), self.init_from]
        settle_normalization(self, stored)
        self._builder = build = core.Builder(
            type(self).__name__,
            self.task,
            self.settle_epoch(),
            normalize_observations=bool(self.normalize_observations),
            extra_terms=(self.extra_losses, self.extra_metrics),
            is_changed=self._is_changed,
            defers_checks=members.are_being_made(),
        )
        build.sees_boards = sees_boards(self.task.observed_space, stored)
        self.evaluation_task = evaluation_task(self.eval_task, self.task)
        """Where evaluations play."""
        self._algorithm = assemble(self.declare(build), build, self.reward_layer, self.frozen)
        self._lone_actor = dataclasses.replace(self._algorithm.actor, followers=())
        self._rates: Mapping[str, float] = {}
        if members.are_being_made():
            self._driver = driving.for_one_device(self._algorithm, build)
            return
        self._driver = driving.for_one_run(self._algorithm, build)
        self._rates, key = self._driver.rates, reuse.key_of(self, self._driver)
        if earlier := reuse.find(key):
            self._programs, self._lone_actor = earlier
        else:
            self._check()
            if key is not None:
                reuse.keep(key, reuse.Programs(self._programs, self._lone_actor))
        if key is not None:  # The driver that is kept never opens environments.
            self._driver = self._programs.driver.for_another_run(self._driver.placement)
            self._driver.task = self.task
        # Without a folder, the config is written down only if it is asked for, perhaps much later.
        self._gin_when_made = gin_tables.moment() if self.output_dir is None else None
        if self.output_dir is not None or self.init_from is not None:
            self._seat  # noqa: B018  # A folder that cannot be used is refused here.
        if self.init_from is not None:
            self._state  # noqa: B018

    def _check(self) -> None:
        """Raises `UsageError` if a run would not fit in memory, or a layer fails."""
        self._check_parts()
        state = self._driver.signature
        if self._algorithm.value_of is not None and is_own(type(self)):
            self._valuation.check(state.variables, self.task.observed_space)

    def _check_parts(self) -> None:
        self._builder.check()
        refuse_hidden_weights(self._builder.paths)
        n_devices = len(self._driver.placement.devices)
        refuse_too_much(type(self).__name__, self._memory_needs, n_devices)

    @functools.cached_property
    def _memory_needs(self) -> list[Need]:
        return needs_of(self, self._algorithm, self._builder.epoch)

    @functools.cached_property
    def _programs(self) -> SeparatePrograms:
        return SeparatePrograms(self._driver, self.compiled_evaluation(is_batched=False))

    @functools.cached_property
    def _subject(self) -> Subject:
        return opening.subject_of(self, own_arguments(self))

    @functools.cached_property
    def _seat(self) -> Seat:
        """Alone, a run is a population of one. Making that compiles nothing."""
        run, start = opening.open_run(self, self._driver.signature, self._rates)
        return Seat(run, SeparateRuns(self._programs, [start], [self._driver]), 0)

    @property
    def _progress(self) -> RunProgress:
        return self._seat.run.progress

    @property
    def _learned(self) -> core.TrainState:
        return self._seat.population.learned(self._seat.row)

    @property
    def _state(self) -> core.TrainState:
        """All of it, which only a run that trains alone can have at hand."""
        return cast(SeparateRuns, self._seat.population).state(0)

    def __setattr__(self, name: str, value: Any) -> None:
        is_fixed = "_driver" in vars(self) and name in self.__dataclass_fields__
        if is_fixed and value is not getattr(self, name):
            raise UsageError(
                f"{type(self).__name__}.{name} is fixed once the trainer is made. Pass it to a new "
                "trainer, which goes on from this one's checkpoint if it has the same output_dir."
            )
        super().__setattr__(name, value)

    @property
    def _policy_dist(self) -> distributions.Distribution:
        """Trax's name for the policy's distribution, which hooks read."""
        return cast(core.Actor, self._builder.actor).distribution

    @functools.cached_property
    def _valuation(self) -> Valuation:
        if self._algorithm.value_of is None:
            raise UsageError(
                f"{type(self).__name__} has no critic. Use an actor-critic trainer, or give your "
                "own core.Algorithm a value_of."
            )
        return Valuation(self._lone_actor, self._builder.paths, self._algorithm.value_of)

    @checked
    def run(
        self, n_epochs: Count | None = None, n_interactions: Count | None = None, **options: Any
    ) -> None:
        """Trains for that many more epochs or interactions. The options are `run_until`'s."""
        self.run_until(
            None if n_epochs is None else self.current_epoch + n_epochs,
            None if n_interactions is None else self.n_interactions + n_interactions,
            **options,
        )

    def run_until(
        self,
        n_epochs: int | None = None,
        n_interactions: int | None = None,
        *,
        report_every: int = Plan.report_every,
        eval_every: int | None = Plan.eval_every,
        checkpoint_every_seconds: float | None = Plan.checkpoint_every_seconds,
        callback: Callback | None = None,
        show_progress: bool = True,
        tracker: TrackerChoice = None,
    ) -> None:
        """Trains to the first epoch boundary at or past either total, and saves.

        Args:
            n_epochs: a total for the run, or None.
            n_interactions: a total for the run, or None.
            report_every: interactions between reports.
            eval_every: interactions between evaluations. A run with a folder also ends with one.
            checkpoint_every_seconds: the time between saves, or None to save only at the end.
            callback: gets each report, with the run's `seed`. By returning True it ends the run.
            show_progress: whether to show the return and the speed on standard error.
            tracker: gets the settings, the reports and the final policy. It is "wandb[:PROJECT]",
                "mlflow[:EXPERIMENT]", one of `rl.trackers`, or a list of those.
        """
        intervals = report_every, eval_every, checkpoint_every_seconds
        plan = Plan(n_epochs, n_interactions, *intervals, callback)
        trackers, seat = chosen(tracker), self._seat
        (error,) = loop.train(seat.population, [seat.run], [plan], show_progress, trackers)
        if error is not None:
            raise error

    settings = _FlatSettings()
    """A flat dictionary of plain values: all that decides what is learned, under gin's keys."""

    @property
    def current_epoch(self) -> int:
        """How many epochs are done."""
        return self._progress.n_epochs

    @property
    def n_interactions(self) -> int:
        """How many steps have been collected."""
        return self._progress.n_interactions

    @property
    def history(self) -> display.History:
        """For each tag, (n_interactions, value) at every report that had a value for it."""
        history = display.History()
        for report in self._progress.reports:
            for tag, value in report.items():
                history.setdefault(tag, []).append((report[STEP], value))
        return history

    @property
    def weights(self) -> dict[str, shapes.Tree]:
        """A copy of all trained weights, under the path of the layer that owns them."""
        return jax.tree.map(np.array, self._learned.variables.weights)

    def to_policy(self) -> TrainedPolicy:
        """Returns a copy of the policy as it is now."""
        return self.policy_at(self._learned)

    def policy_at(self, state: core.TrainState) -> TrainedPolicy:
        """Returns a copy of a state's policy."""
        both_spaces = self.task.observed_space, self.task.action_space
        return TrainedPolicy(self._lone_actor, state.variables, *both_spaces)

    def values(self, observations: Iterable[Any], action_mask: Any = None) -> np.ndarray:
        """Returns the critic's value of each raw observation, in the units of the rewards.

        A Q critic gives that of the greedy action, so it needs any `action_mask` that was beside
        the observations in training. With memory, each observation begins an episode.
        """
        state = self._learned
        batch = shapes.index(self._stacked(observations, action_mask), np.s_[:, None])
        values = self._valuation.values(state.variables, batch)
        return np.asarray(values[:, 0] * self._algorithm.value_unit(state))

    def memory_probe(self, observations: Iterable[Any], action: Any = None) -> np.ndarray:
        """Returns how much the critic's last value depends on each observation of an episode.

        That is the L1 norm of its gradient with respect to the encoded observation. A Q critic
        values `action` at the last step, or else the greedy one.
        """
        state, space = self._learned, self.task.action_space
        episode = self._stacked(observations, needs_greedy=action is None)
        if action is not None:
            action = spaces.element_to_action(space, action)
        norms = self._valuation.sensitivities(state.variables, shapes.index(episode, None), action)
        return np.asarray(norms[0] * self._algorithm.value_unit(state))

    def _stacked(
        self, observations: Iterable[Any], mask: Any = None, needs_greedy: bool = True
    ) -> shapes.Tree:
        space = self.task.observed_space
        is_apart = isinstance(space, spaces.Masked) and space.is_apart
        if mask is not None and not is_apart:
            raise UsageError(
                "This task has no mask beside its observations. Leave action_mask out."
            )
        batch = spaces.stack_observations(space, observations, mask)
        lacks_mask = is_apart and mask is None and needs_greedy
        if lacks_mask and self._valuation.reads_actions(self._learned.variables, batch):
            raise UsageError(
                "This critic values the greedy action, which without the task's mask may be a "
                "forbidden one. Give values an action_mask, or memory_probe an action."
            )
        return batch

    @checked
    def evaluate(
        self, n_episodes: Size = 10, temperature: NonNegative = 0.0, seed: Seed = 0
    ) -> np.ndarray:
        """Returns the return of each of that many episodes in the Gymnasium environment."""
        variables = self._learned.variables
        return core.evaluate(
            self.evaluation_task, self._lone_actor, variables, n_episodes, temperature, seed
        )

    def sample_fields(self, update: str = "policy") -> dict[str, shapes.Tree]:
        """Returns a real batch of all that a term with this prefix can read. It changes nothing."""
        updates = self._algorithm.updates
        by_name = {name: x for x in updates for name in x.aliases} | {x.name: x for x in updates}
        by_name.setdefault("policy", self._algorithm.policy_update)
        if update not in by_name:
            names = " or ".join(repr(x.name) for x in updates)
            raise UsageError(f"There is no update {update!r}. Ask for {names}.")
        return next(self._preview(by_name[update].name)).public()

    def describe(self) -> str:
        """Returns the task, and each update's networks, loss and fields, as text."""
        return display.describe(
            type(self).__name__,
            self.task,
            self._algorithm,
            self._driver.signature,
            self._builder.epoch,
        )

    def __repr__(self) -> str:
        if "_driver" not in vars(self):
            return object.__repr__(self)
        n_done = self.n_interactions if "_seat" in vars(self) else 0
        return f"<{type(self).__name__} on {self.task.env_name}, after {n_done:,} interactions>"

    def _repr_html_(self) -> str:
        history = self.history if "_seat" in vars(self) else display.History()
        return display.trainer_html(repr(self)[1:-1], self.describe(), history)

    def close(self) -> None:
        """Closes the environments. Training on opens new ones."""
        self._driver.close()

    def _for_another_run(self, seed: int, output_dir: str | None, allow_changes: bool) -> Self:
        """Returns a trainer with this one's settings, which is to get a seat in a population."""
        other = copy.copy(self)
        vars(other).update(seed=seed, output_dir=output_dir, allow_changes=allow_changes)
        return other

    def evaluate_run(self) -> core.Score:
        """Evaluates the policy for the run's record, with Python between the steps."""
        return core.Score(float(self.evaluate(self.n_eval_episodes, seed=self.seed).mean()))

    def compiled_evaluation(self, is_batched: bool) -> core.Evaluation | None:
        """Returns `evaluate_run` as a pure function, if it can be one and is quicker that way."""
        task, cls = self.evaluation_task, type(self)
        is_usual = cls.evaluate is Trainer.evaluate and cls.evaluate_run is Trainer.evaluate_run
        if task.jax_env is None or not (self.n_eval_episodes and is_usual):
            return None
        episodes = CompiledEvaluation(task, task.jax_env, self._lone_actor, self.n_eval_episodes)
        return core.Evaluation(
            episodes.starts,
            lambda state, starts: episodes.play(state.variables, starts),
            lambda played: core.Score(float(episodes.returns(played).mean())),
        )

    def describe_policy(self) -> dict[str, Any]:
        """Returns, as JSON, what a checkpoint keeps for `load_policy` beside the arrays."""
        actor, task = self._lone_actor, self.task
        return describe_policy(actor, task.observed_space, task.action_space) | {
            "own": describe_own_parts(actor, self.evaluation_task),
            "sees_boards": self._builder.sees_boards,  # Also if only a critic does.
        }

    def policy_arrays(self, state: core.TrainState) -> shapes.Tree:
        """Returns the arrays that a checkpoint keeps for `load_policy`."""
        return state.variables.at(self._policy_paths)

    @functools.cached_property
    def _policy_paths(self) -> frozenset[str]:
        return self._lone_actor.paths

    def _refuse_other_actions(self) -> None:
        space = self.task.action_space
        if needed := self.missing_from(space):
            others = sorted({x.__name__ for x in _shipped(Trainer) if not x.missing_from(space)})
            raise UsageError(
                f"{type(self).__name__} needs {needed}, but the action space of "
                f"{self.task.env_name} is {space}. These can train on it: {', '.join(others)}."
            )

    def _preview(self, update_name: str) -> Iterator[core.Fields]:
        """Yields the fields of real batches of an update, without any effect on training."""
        update = self._algorithm.update_named(update_name)
        return preview_fields(self._driver, self._algorithm, update, self._state)

    def _is_changed(self, name: str) -> bool:
        """Whether a setting differs from its default."""
        if name not in self.__dataclass_fields__:
            return False
        value = getattr(self, name)
        default: Any = self.__dataclass_fields__[name].default
        # Gin wraps what it names.
        return hyperparams.surely(inspect.unwrap(value) != inspect.unwrap(default))


def _shipped(base: type) -> Iterator[Any]:
    """Yields this package's algorithms. Its bases for subclasses leave `on_policy` open."""
    subclasses: list[type] = base.__subclasses__()
    for cls in subclasses:
        if cls.__module__.startswith(f"{__package__}.trainers."):
            yield from [cls] * (getattr(cls, "on_policy", True) is not None)
            yield from _shipped(cls)
