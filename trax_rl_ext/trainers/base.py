"""`Trainer`: what all trainers have in common."""

import abc
import copy
import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, cast

import gin
import jax
import numpy as np

from trax_rl_ext import core, distributions, hyperparams, shapes, spaces
from trax_rl_ext.checks import Count, Flag, NonNegative, Seed, Size, checked
from trax_rl_ext.core.compiled_evaluation import CompiledEvaluation
from trax_rl_ext.core.previews import preview_fields
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.policy import TrainedPolicy, variables_at
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.runtime import compile_cache, loop, members
from trax_rl_ext.runtime.checkpointer import Checkpointer, Subject
from trax_rl_ext.runtime.members import Seat
from trax_rl_ext.runtime.memory_estimate import Need, Sizes, refuse_too_much
from trax_rl_ext.runtime.plan import Callback, Plan
from trax_rl_ext.runtime.population import Start
from trax_rl_ext.runtime.run import Evaluation, Run, Score
from trax_rl_ext.runtime.run_progress import RunProgress
from trax_rl_ext.runtime.separate import SeparatePrograms, SeparateRuns
from trax_rl_ext.stored_policy import describe_policy
from trax_rl_ext.trainers import controls, display, epochs, hooks, starting
from trax_rl_ext.trainers.binding import Binder
from trax_rl_ext.trainers.configuration import config_of
from trax_rl_ext.trainers.hidden_weights import refuse_hidden_weights
from trax_rl_ext.trainers.q_critics import Runner
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.terms import Extras, Terms
from trax_rl_ext.trainers.valuation import Valuation

_logger = logging.getLogger(__name__)


@gin.configurable
@settings
class Trainer(abc.ABC):
    """Networks, a buffer and updates over one state. Making one checks it and writes nothing."""

    _action_needs: ClassVar[str]
    _aliases: ClassVar[Mapping[str, str]] = {}
    """Other names of settings."""
    _config_imports: ClassVar[tuple[str, ...]] = ()
    """The modules that its `config.gin` must import."""
    _inputs: Mapping[str, str] = dataclasses.field(init=False, default_factory=dict)
    """What decides the learning beside the settings, and so counts as a change if it differs."""
    _idle_settings: dict[str, str] = dataclasses.field(init=False, default_factory=dict)
    """Those that were changed in vain, with the reason."""

    task: RLTask = dataclasses.field(kw_only=False)
    output_dir: str | os.PathLike[str] | None = None
    """The run folder, which is resumed if it holds a run. With None, nothing is written."""
    allow_changes: Flag = False
    """Whether to resume a run that had other settings, instead of refusing."""
    init_from: str | os.PathLike[str] | None = None
    """Another run's folder, whose weights a new run starts from. That folder is only read."""
    seed: Seed = 0
    n_interactions_per_epoch: Size | None = None
    """Steps to collect in an epoch, over all environments. Episodes go on across epochs."""
    n_trajectories_per_epoch: Size | None = None
    """Whole episodes to collect in an epoch instead, side by side. It needs a time limit."""
    n_eval_episodes: Count = 10
    """Greedy episodes that a run's evaluations play."""
    normalize_observations: Flag = False
    """Whether running statistics standardise the observations, for all networks."""
    extra_losses: Extras | None = None
    """Layers that are added to the loss of an update, under keys such as 'policy/my_term'."""
    extra_metrics: Extras | None = None
    """The same, but only logged."""
    reward_layer: LayerSource | None = None
    """Maps fields of each new step, by name, to the reward that is learned from."""
    frozen: controls.Frozen = ()
    """Layers, or patterns for their paths, whose weights and state stay as they start."""
    eval_task: RLTask | Callable[[], RLTask] | None = None
    """Where evaluations play, if not in `task`."""

    def __post_init__(self) -> None:
        if not isinstance(self.task, RLTask):
            raise UsageError(f"task must be an RLTask, as in RLTask('CartPole-v1'): {self.task!r}.")
        compile_cache.enable()
        self.init_from = self.init_from and os.fspath(self.init_from)
        hooks.refuse_idle_overrides(type(self))
        self._refuse_other_actions()
        self._epoch_shape = self._settle_epoch_shape()
        self._policy_dist = self._make_distribution()
        self._binder = self._make_binder()
        self._terms = Terms(
            self._binder.paths, self._policy_dist, self.extra_losses, self.extra_metrics
        )
        self._eval_task = controls.evaluation_task(self.eval_task, self.task)
        learner = dataclasses.replace(self._declare(), info_keys=self.task.info_keys)
        learner = controls.with_reward_layer(learner, self.reward_layer, self._terms)
        self._learner = controls.with_frozen(learner, self.frozen, self._binder.paths)
        self._terms.check_all_joined()
        self._lone_actor = dataclasses.replace(self._learner.actor, followers=())
        self._valuation = Valuation(self._lone_actor, self._binder.paths, self._value_of)
        if members.are_being_made():
            self._driver = self._make_driver(core.Placement(core.Placement.local_devices()[:1]))
            return
        self._driver = self._make_driver(core.Placement.current())
        self._check()
        if self.output_dir is not None or self.init_from is not None:
            self._seat  # noqa: B018  # A folder that cannot be used is refused here.
        if self.init_from is not None:
            self._state  # noqa: B018

    def _check(self) -> None:
        """Raises `UsageError` if a run would not fit in memory, or a layer fails."""
        self._check_parts()
        self._driver.signature  # noqa: B018

    def _check_parts(self) -> None:
        self._binder.check()
        refuse_hidden_weights(self._binder.paths)
        n_devices = len(self._driver.placement.devices)
        refuse_too_much(type(self).__name__, self._memory_needs, n_devices)

    @functools.cached_property
    def _memory_needs(self) -> list[Need]:
        return self._needs(Sizes.of(self._learner.actor, self.task.observed_space))

    @functools.cached_property
    def _seat(self) -> Seat:
        """Alone, a run is a population of one. Making that compiles nothing."""
        run, start = self._open(self._driver.signature, {})
        programs = SeparatePrograms(self._driver, self._evaluation(is_batched=False))
        return Seat(run, SeparateRuns(programs, [start], [self._driver]), 0)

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

    @abc.abstractmethod
    def _declare(self) -> core.Algorithm:
        """Returns the algorithm."""

    @abc.abstractmethod
    def _make_distribution(self) -> distributions.Distribution:
        """Returns the distribution that the acting network parametrises."""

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
        """
        intervals = report_every, eval_every, checkpoint_every_seconds
        plan = Plan(n_epochs, n_interactions, *intervals, callback)
        (error,) = loop.train(self._seat.population, [self._seat.run], [plan], show_progress)
        if error is not None:
            raise error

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
        return TrainedPolicy(
            self._lone_actor,
            self._learned.variables,
            self.task.observed_space,
            self.task.action_space,
        )

    def values(self, observations: Iterable[Any]) -> np.ndarray:
        """Returns the critic's value of each raw observation, in the units of the rewards.

        A Q critic gives that of the greedy action. With memory, each begins an episode.
        """
        state = self._learned
        batch = spaces.stack_observations(self.task.observed_space, observations)
        values = self._valuation.values(state.variables, shapes.index(batch, np.s_[:, None]))
        return np.asarray(values[:, 0] * self._reward_scale(state))

    def memory_probe(self, observations: Iterable[Any], action: Any = None) -> np.ndarray:
        """Returns how much the critic's last value depends on each observation of an episode.

        That is the L1 norm of its gradient with respect to the encoded observation. A Q critic
        values `action` at the last step, or else the greedy one.
        """
        state, space = self._learned, self.task.action_space
        episode = spaces.stack_observations(self.task.observed_space, observations)
        if action is not None:
            action = spaces.element_to_action(space, action)
        norms = self._valuation.sensitivities(state.variables, shapes.index(episode, None), action)
        return np.asarray(norms[0] * self._reward_scale(state))

    @checked
    def evaluate(
        self, n_episodes: Size = 10, temperature: NonNegative = 0.0, seed: Seed = 0
    ) -> np.ndarray:
        """Returns the return of each of that many episodes in the Gymnasium environment."""
        variables = self._learned.variables
        return core.evaluate(
            self._eval_task, self._lone_actor, variables, n_episodes, temperature, seed
        )

    def sample_fields(self, update: str = "policy") -> dict[str, shapes.Tree]:
        """Returns a real batch of all that a term with this prefix can read. It changes nothing."""
        names = [candidate.name for candidate in self._learner.updates]
        if update not in ("policy", *names) and (update != "value" or names != ["joint"]):
            raise UsageError(
                f"There is no update {update!r}. Ask for {' or '.join(map(repr, names))}."
            )
        return next(self._preview(update if update in names else names[0])).public()

    def describe(self) -> str:
        """Returns the task, and each update's networks, loss and fields, as text."""
        return display.describe(
            type(self).__name__, self.task, self._learner, self._driver.signature, self._epoch_shape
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

    @classmethod
    def _serves(cls, action_space: spaces.Space) -> bool:
        """Whether these actions are what `_action_needs` says."""
        return True

    def _refuse_other_actions(self) -> None:
        space = self.task.action_space
        if not self._serves(space):
            others = sorted({cls.__name__ for cls in _shipped(Trainer) if cls._serves(space)})
            raise UsageError(
                f"{type(self).__name__} needs {self._action_needs}, but the action space of "
                f"{self.task.env_name} is {space}. These can train on it: {', '.join(others)}."
            )

    def _value_of(self, run: Runner, actions: shapes.Array) -> shapes.Array:
        """Returns the critic's value of each step, for actions in the environment's units."""
        raise UsageError(f"{type(self).__name__} has no critic. Use an actor-critic trainer.")

    def _reward_scale(self, state: core.TrainState) -> Any:
        """Returns the unit of the critic's values."""
        return 1.0

    def _preview(self, update_name: str) -> Iterator[core.Fields]:
        """Yields the fields of real batches of an update, without any effect on training."""
        update = self._update_named(update_name)
        return preview_fields(self._driver, self._learner, update, self._state)

    def _update_named(self, name: str) -> core.Update:
        return next(update for update in self._learner.updates if update.name == name)

    def _make_binder(self) -> Binder:
        return Binder(self.task, self.normalize_observations)

    def _make_driver(self, placement: core.Placement) -> core.Driver:
        parts, env = (self.task, self._learner, self._epoch_shape, placement), self.task.jax_env
        return core.HostDriver(*parts) if env is None else core.CompiledDriver(*parts, env)

    def _settle_epoch_shape(self) -> core.EpochShape:
        """Returns what an epoch collects, and completes the settings that say so."""
        if self.task.distribution is not None:
            raise UsageError(
                f"{type(self).__name__} learns one task, but RLTask.env is a distribution of them. "
                "Use MAMLTrainer, or take one task with RLTask.sample."
            )
        sizes = self.n_interactions_per_epoch, self.n_trajectories_per_epoch
        requested = epochs.requested(type(self).__name__, self.task, *sizes)
        shape = requested or self._default_epoch_shape()
        if shape.whole_episodes:
            self.n_trajectories_per_epoch = shape.n_envs
        else:
            self.n_interactions_per_epoch = shape.n_envs * shape.n_steps
        return shape

    def _default_epoch_shape(self) -> core.EpochShape:
        """Returns what an epoch collects if neither setting says."""
        return epochs.of_steps(self.task, 512)

    def _needs(self, sizes: Sizes) -> list[Need]:
        """Returns lower bounds on what the settings make a run hold in memory."""
        n_envs, n_steps, _ = self._epoch_shape
        epoch = "RLTask.n_envs" if n_steps == 1 else "the size of an epoch"
        return [
            Need("the width of the networks", 2, sizes.weights),  # With their gradients.
            Need(epoch, n_envs * n_steps, sizes.step),
        ]

    def _changed(self, name: str) -> bool:
        """Whether a setting differs from its default."""
        value = getattr(self, name)
        default = self.__dataclass_fields__[name].default
        # Gin wraps what it names.
        return hyperparams.surely(inspect.unwrap(value) != inspect.unwrap(default))

    def _note_idle(self, reason: str, *names: str) -> None:
        """Warns of those of these settings that were changed in vain."""
        for name in filter(self._changed, names):
            self._idle_settings[name] = reason
            _logger.warning("%s.%s has no effect %s.", type(self).__name__, name, reason)

    def _identity(self) -> dict[str, Any]:
        """Returns what a run folder must agree with to be resumed."""
        return {"trainer": type(self).__name__, "env": self.task.env_name, "seed": self.seed}

    def _score(self) -> Score:
        """Evaluates the policy for the run's record, with Python between the steps."""
        return Score(float(self.evaluate(self.n_eval_episodes, seed=self.seed).mean()))

    def _evaluation(self, is_batched: bool) -> Evaluation | None:
        """Returns `_score` as a pure function, if it can be one and is quicker that way."""
        task, cls = self._eval_task, type(self)
        is_usual = cls.evaluate is Trainer.evaluate and cls._score is Trainer._score
        if task.jax_env is None or not (self.n_eval_episodes and is_usual):
            return None
        episodes = CompiledEvaluation(task, task.jax_env, self._lone_actor, self.n_eval_episodes)
        return Evaluation(
            episodes.starts,
            lambda state, starts: episodes.play(state.variables, starts),
            lambda played: Score(float(episodes.returns(played).mean())),
        )

    def _describe_policy(self) -> dict[str, Any]:
        """Returns what a checkpoint keeps for `load_policy` beside the arrays."""
        return describe_policy(self._lone_actor, self.task.observed_space, self.task.action_space)

    def _policy_arrays(self, state: core.TrainState) -> shapes.Tree:
        """Returns the arrays that a checkpoint keeps for `load_policy`."""
        return variables_at(self._policy_paths, state.variables)

    @functools.cached_property
    def _policy_paths(self) -> frozenset[str]:
        return self._lone_actor.paths

    @property
    def _name_of_policy_update(self) -> str:
        return self._learner.updates[-1].name

    def _open(
        self, signature: core.TrainState, hyperparams: Mapping[str, float]
    ) -> tuple[Run, Start]:
        """Reads the run folder, if there is one, and returns where the run begins."""
        name, checkpointer, progress, state = f"Seed {self.seed}", None, RunProgress(), None
        if self.output_dir is not None:
            starting.refuse_foreign(name := os.fspath(self.output_dir))
            checkpointer = Checkpointer(RunFolder(name), self._subject, self.seed)
            progress, state = checkpointer.restore(signature, self.allow_changes)
        adjust = None
        if self.init_from is not None:
            adjust = functools.partial(starting.started_from, str(self.init_from), self._learner)
        score = self._score if self.n_eval_episodes else None
        run = Run(name, self.seed, progress, checkpointer, score)
        return run, Start(self.seed, hyperparams, state, adjust)

    @functools.cached_property
    def _subject(self) -> Subject:
        task = self.task
        return Subject(
            identity=self._identity(),
            config=self._config,
            backend=task.backend,
            has_normalizing_wrappers=task.normalizes_observations or task.n_reward_normalizers > 0,
            policy_update=self._name_of_policy_update,
            policy_description=self._describe_policy(),
            policy_arrays=self._policy_arrays,
            trained_weights=self._learner.trained_weights,
        )

    @functools.cached_property
    def _config(self) -> RunConfig:
        return config_of(self)


def _shipped(base: type) -> list[Any]:
    """Returns this package's algorithms, which are the classes that none of its others extends."""
    subclasses: list[type] = base.__subclasses__()
    own = [cls for cls in subclasses if cls.__module__.startswith(f"{__package__}.")]
    return [leaf for cls in own for leaf in _shipped(cls)] or [base]
