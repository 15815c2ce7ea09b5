"""Trax's `RLTask`."""

import functools
import logging
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium.envs import registration

from trax_rl_ext.checks import Flag, Size, checked
from trax_rl_ext.compat import old_gym, playing
from trax_rl_ext.envs import RLTask, atari
from trax_rl_ext.envs.scales import UnusualScales
from trax_rl_ext.errors import UsageError

_FROM_GIN: Any = object()
_OF_THE_BUFFER = """trajectories trajectory_stream trajectory_slice_stream trajectory_batch_stream
    n_trajectories n_interactions set_n_replay_epochs remove_epoch save_to_file init_from_file
    load_initial_trajectories_from_path"""

_logger = logging.getLogger(__name__)


@gin.configurable
class TraxTask(RLTask):
    """`RLTask` with Trax's arguments. It also takes retired ids, and the old Gym's environments.

    Args:
        env: as for `RLTask`.
        initial_trajectories: has no effect.
        gamma: the discount.
        dm_suite: whether `env` names an Atari game.
        random_starts: whether such a game begins with up to 30 idle frames.
        max_steps: a time limit, which leaves a lower one of the environment's own in force.
        time_limit: replaces `max_steps`.
        timestep_to_np: must be None.
        num_stacked_frames: of an Atari game.
        n_replay_epochs: has no effect. The agent's counts.
        options: further arguments of `RLTask`. Here `n_envs` is 1 by default.
    """

    _unusual_scales = UnusualScales()  # Trax learns from the numbers as they are.

    @checked
    def __init__(
        self,
        env: Any = _FROM_GIN,
        initial_trajectories: Any = None,
        gamma: float = _FROM_GIN,
        dm_suite: Flag = False,
        random_starts: Flag = True,
        max_steps: int | None = _FROM_GIN,
        time_limit: Size | None = None,
        timestep_to_np: None = None,
        num_stacked_frames: Size = 1,
        n_replay_epochs: int | None = None,
        **options: Any,
    ) -> None:
        refuse_timestep_to_np(timestep_to_np)
        self._own: dict[str, Any] = {
            "dm_suite": dm_suite,
            "random_starts": random_starts,
            "time_limit": time_limit,
            "num_stacked_frames": num_stacked_frames,
        }
        shared = {"env": env, "gamma": gamma, "max_steps": max_steps}
        options |= {name: value for name, value in shared.items() if value is not _FROM_GIN}
        if "n_envs" not in gin.get_bindings(RLTask, resolve_references=False):
            options.setdefault("n_envs", 1)
        super().__init__(**options)
        for name, is_idle, reason in [
            ("initial_trajectories", initial_trajectories, "training starts with an empty buffer"),
            ("n_replay_epochs", n_replay_epochs, "the agent's own setting counts"),
            ("max_steps", time_limit and self.settings["max_steps"], "time_limit ends episodes"),
            ("num_stacked_frames", not dm_suite and num_stacked_frames > 1, "it is for dm_suite"),
            ("random_starts", not (dm_suite or random_starts), "it is for dm_suite"),
        ]:
            if is_idle:
                _logger.warning("RLTask.%s has no effect here: %s.", name, reason)

    @functools.cached_property
    def env(self) -> old_gym.OldInterface:
        """A copy of the environment with the old Gym's interface, which training leaves alone."""
        return old_gym.OldInterface(self.make_env())

    def play(
        self, policy: playing.Policy, max_steps: int | None = None, only_eval: bool = False
    ) -> playing.Trajectory:
        """Plays a new episode, which no agent learns from."""
        trajectory = playing.play(self.env, policy, max_steps=max_steps)
        trajectory.calculate_returns(self.gamma)
        return trajectory

    def collect_trajectories(
        self,
        policy: playing.Policy,
        n_trajectories: int = 1,
        *,
        only_eval: bool = False,
        max_steps: int | None = None,
    ) -> float:
        """Returns the mean return of so many episodes."""
        if not only_eval:
            raise UsageError(_no_buffer("collect_trajectories without only_eval=True"))
        return float(
            np.mean([self.play(policy, max_steps).total_return for _ in range(n_trajectories)])
        )

    def __getattr__(self, name: str) -> Any:
        is_of_buffer = name in _OF_THE_BUFFER.split()
        raise AttributeError(_no_buffer(name) if is_of_buffer else f"RLTask has no {name!r}.")

    def recipe(self) -> Callable[[], RLTask]:
        return functools.partial(TraxTask, **self.settings, **self._own)

    def in_force(self) -> dict[Any, Mapping[str, Any]]:
        return super().in_force() | {TraxTask: self._own, "train_rl": {"task": TraxTask}}

    def _resolve(self, env: Any) -> Any:
        if self._own["dm_suite"]:
            if not isinstance(env, str):
                raise UsageError("With dm_suite, RLTask.env must name a game, such as 'pong'.")
            _logger.warning(
                "%r with dm_suite is played in ale-py, with the usual preprocessing.", env
            )
            n_noops = 30 * self._own["random_starts"]
            return functools.partial(atari, env, self._own["num_stacked_frames"], n_noops)
        if isinstance(env, str):
            return _todays(env)
        if old_gym.is_old(env):
            return old_gym.from_old_gym(env)
        return functools.partial(_adapted_result, env) if callable(env) else env

    def _limit_for(self, own_limit: int | None) -> int | None:
        limit = self._own["time_limit"] or self.settings["max_steps"]
        return min(limit, own_limit) if limit and own_limit else limit


def refuse_timestep_to_np(function: Any) -> None:
    """Raises `UsageError` unless it is None."""
    if function is not None:
        raise UsageError(
            "timestep_to_np is not supported, since steps never exist as Python objects here. "
            "Change observations in RLTask.wrappers or in the model."
        )


def _no_buffer(name: str) -> str:
    return (
        f"RLTask.{name} is not supported, since the agent keeps the experience here. Use its "
        "n_interactions, its history, or one of its batch streams."
    )


def _adapted_result(make: Any, **kwargs: Any) -> Any:
    env = make(**kwargs)
    return old_gym.from_old_gym(env) if old_gym.is_old(env) else env


def _todays(env_id: str) -> Any:
    """Returns the id itself, the newest version of a retired one, or what makes the old Gym's."""
    if isinstance(getattr(gymnasium.registry.get(env_id), "entry_point", None), str):
        return env_id
    if found := re.fullmatch(r"(?:DM-)?([\w-]+)-v(\d+)", env_id):
        newest = registration.find_highest_version(None, found[1])
        if newest is not None and newest > int(found[2]):
            today = f"{found[1]}-v{newest}"
            _logger.warning("%s is retired. This is %s, whose returns may differ.", env_id, today)
            return today
    is_gyms = "gym" in sys.modules and env_id in sys.modules["gym"].envs.registry
    if is_gyms and env_id not in gymnasium.registry:
        return functools.partial(old_gym.make_registered_with_gym, env_id)
    return env_id
