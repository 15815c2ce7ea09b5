"""`Agent`: what Trax's agents have in common, laid over a trainer."""

import copy
import itertools
import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gin
import jax
import numpy as np

from trax_rl_ext import core, spaces
from trax_rl_ext.checks import Count, Flag, NonNegative, Size, check
from trax_rl_ext.compat.agents import earlier_forms
from trax_rl_ext.compat.playing import Trajectory
from trax_rl_ext.compat.task import refuse_timestep_to_np
from trax_rl_ext.core.algorithm import RETURN
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.idle_hooks import refuse_idle_overrides
from trax_rl_ext.settings import settings
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trainer import Trainer

_N_TRAJECTORIES, _N_EVAL_ENVS = 50, 16

_logger = logging.getLogger(__name__)


class UpdateView(NamedTuple):
    """What code for Trax reads from the supervised trainer inside an agent."""

    step: int
    model_weights: Tree
    model_state: Tree


@gin.configurable
@settings
class Agent(Trainer):
    """Reports and evaluates after every epoch, and gives its models raw pixels.

    A layer that looks back sees `max_slice_length` steps, as in Trax.
    """

    _aliases: ClassVar[Mapping[str, str]] = {"collect_per_epoch": "n_trajectories_per_epoch"}
    _config_imports = ("trax.rl",)
    _idle: ClassVar[Mapping[str, str]] = {}
    """Settings that have no effect, with the reason. They are None unless given."""
    _never_called: ClassVar[tuple[str, ...]] = ("policy", "save_to_file", "init_from_file")
    """Beside the batch streams and `train_epoch`, Trax's members that training leaves alone."""

    n_eval_episodes: Count = 0
    eval_steps: Sequence[int] | None = None
    """The time limits to evaluate with. None is above the task's."""
    eval_temperatures: Sequence[float] = (0.0,)
    only_eval: Flag = False
    timestep_to_np: None = None
    max_slice_length: Size | None = 1

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        refuse_idle_overrides(cls, cls._never_called)  # Before Python misses a method.
        return super().__new__(cls)

    def __post_init__(self) -> None:
        refuse_timestep_to_np(self.timestep_to_np)
        for name, kind in (("eval_steps", Size), ("eval_temperatures", NonNegative)):
            if not isinstance(values := getattr(self, name) or (), list | tuple):
                raise UsageError(f"{type(self).__name__}.{name} must be a list, but is {values!r}.")
            for value in values:
                check(f"Each of {type(self).__name__}.{name}", value, kind)
        for name, reason in self._idle.items():
            if getattr(self, name) is not None:
                self._notice(name, f"has no effect here: {reason}")
        super().__post_init__()

    def __getattr__(self, name: str) -> Any:
        """Trax's subclasses read each setting under its name with an underscore."""
        if name.startswith("_") and name[1:] in self.__dataclass_fields__:
            return getattr(self, name[1:])
        return object.__getattribute__(self, name)

    def run(  # type: ignore[override]
        self, n_epochs: int | None = None, n_epochs_is_total_epochs: bool = False, **options: Any
    ) -> None:
        """Trains for that many more epochs, by default one, or up to that many."""
        if n_epochs is None and "n_interactions" not in options:
            n_epochs = 1
        run = self.run_until if n_epochs_is_total_epochs else super().run
        run(n_epochs, **{"report_every": 1, "eval_every": 1, **options})

    def train_epoch(self) -> None:
        """Collects and learns for one epoch: here the two are one program."""
        self.run(1)

    @property
    def avg_returns(self) -> list[float]:
        """For each epoch, the mean return of the episodes that ended in it, or else the last."""
        found = (report.get(RETURN) for report in self._progress.reports)
        held = itertools.accumulate(found, lambda a, b: a if b is None else b, initial=math.nan)
        return list(held)[1:]

    def policy(self, trajectory: Trajectory, temperature: float = 1.0) -> tuple[Any, np.ndarray]:
        """Returns (action, dist_inputs) at the trajectory's last observation."""
        if isinstance(space := self.task.observed_space, spaces.Masked) and space.is_apart:
            raise UsageError(
                f"This agent was trained with the mask in {space.place}, which a trajectory lacks. "
                "Call to_policy().act(observation, action_mask=...)."
            )
        actor, variables = self._lone_actor, self._learned.variables
        steps = trajectory.timesteps[0 if self._builder.has_memory else -1 :]
        rows = [spaces.stack_observations(self.task.observed_space, [x.observation]) for x in steps]
        memory = actor.blank_memory(variables, rows[0]) if self._builder.has_memory else {}
        noise = temperature * actor.compiled_noise(jax.random.PRNGKey(random.getrandbits(31)), (1,))
        for index, row in enumerate(rows):
            decision = actor.compiled_act(variables, memory, row, np.array([index == 0]), noise)
            memory = decision.memory
        action = spaces.host_actions(self.task.action_space, decision.actions)[0]
        return action, np.asarray(decision.dist_inputs[0])

    def declare(self, build: core.Builder) -> core.Algorithm:
        build.scales_pixels = False
        build.horizon = self.max_slice_length and min(
            self.max_slice_length, self.task.max_steps or 2**31
        )
        # Only while the algorithm is built, so that config.gin has the settings as they were given.
        changes = self._settings_in_effect(build)
        given = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            return super().declare(build)  # type: ignore[safe-super]
        finally:
            vars(self).update(given)

    def _settings_in_effect(self, build: core.Builder) -> dict[str, Any]:
        """Returns the trainer's settings that differ from the agent's."""
        changes: dict[str, Any] = {}
        for name in self.__dataclass_fields__:
            if name.endswith("lr_schedule"):
                changes[name] = earlier_forms.schedule(getattr(self, name))
            elif name == "advantage_estimator" and getattr(self, name) is not None:
                changes[name] = earlier_forms.estimator(getattr(self, name))
            elif name.endswith("train_steps_per_epoch") and self.only_eval:
                changes[name] = 0
        return changes

    def default_epoch(self) -> core.EpochShape:
        if (limit := self.task.max_steps_to_plan_for) is None:
            return super().default_epoch()
        return core.EpochShape(_N_TRAJECTORIES, limit, whole_episodes=True)

    def evaluate_run(self) -> core.Score:
        """The run's score is that of the lowest temperature and the longest time limit."""
        task, variables, returns = copy.copy(self.evaluation_task), self._learned.variables, {}
        task.n_envs = _N_EVAL_ENVS
        own_limit = task.max_steps or core.evaluation.MAX_EPISODE_STEPS
        for temperature in sorted(self.eval_temperatures or (0.0,)):
            for limit in sorted(self.eval_steps or [own_limit], reverse=True):
                task.max_steps = min(limit, self.evaluation_task.max_steps or limit)
                returns[f"{RETURN}_temperature{temperature:.2f}_steps{limit}"] = core.evaluate(
                    task, self._lone_actor, variables, self.n_eval_episodes, temperature, self.seed
                ).mean()
        means = {tag: float(mean) for tag, mean in returns.items()}
        return core.Score(next(iter(means.values())), means)

    def _stream(
        self, update_name: str, arrays: Callable[[core.Fields], Sequence[Tree]]
    ) -> Iterator[tuple[Any, ...]]:
        for fields in self._preview(update_name):
            yield jax.tree.map(np.asarray, (fields["observations"], *arrays(fields)))

    def _view(self, update_name: str) -> UpdateView:
        state = self._learned
        (network,) = self._algorithm.update_named(update_name).networks
        variables = network.nested(state.variables, network.layer.sublayers[-1])
        return UpdateView(int(state.n_steps[update_name]), *jax.tree.map(np.array, variables))

    def _notice(self, setting: str, message: str) -> None:
        _logger.warning("%s.%s %s.", type(self).__name__, setting, message)
