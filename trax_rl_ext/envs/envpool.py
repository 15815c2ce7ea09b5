"""One environment of envpool, whose simulators are written in C++."""

import contextlib
import os
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from trax_rl_ext.errors import UsageError, import_extra, suggestion
from trax_rl_ext.spaces import MASK

_OWN_MASK = "legal_action_mask"
_NO_LIMIT = 2**31 - 1
# In these families the limit does nothing but end an episode. In MiniGrid it also scales the
# reward, and in others an episode ends by a clock of its own.
_PLAINLY_LIMITED = (
    "envpool.atari",
    "envpool.box2d",
    "envpool.classic_control",
    "envpool.mujoco.dmc",
    "envpool.mujoco.gym",
    "envpool.mujoco.metaworld",
    "envpool.mujoco.playground",
    "envpool.mujoco.robotics",
    "envpool.toy_text",
)
_OURS_TO_SET = {"num_envs": "RLTask.n_envs", "batch_size": "RLTask.n_envs", "seed": "the seed"}


class EnvPoolEnv(gymnasium.Env[Any, Any]):
    """A single copy as a Gymnasium environment, and the recipe for many.

    Whoever steps them must end episodes at `max_steps`, since many of envpool's tasks do not.
    """

    def __init__(self, env_id: str, options: Mapping[str, Any], max_steps: int | None) -> None:
        library = import_extra("envpool", needed_by="RLTask.backend = 'envpool'")
        if env_id not in (known := library.list_all_envs()):
            raise UsageError(
                f"envpool has no environment {env_id!r}.{suggestion(env_id, known)} Gymnasium's "
                "own run with RLTask.backend = 'gymnasium'."
            )
        for name in options.keys() & _OURS_TO_SET.keys():
            raise UsageError(
                f"Leave {name} out of RLTask.env_kwargs: {_OURS_TO_SET[name]} sets it."
            )
        self._env_id, self._options = env_id, dict(options)
        config = self._made_by(library.make_spec, **options).config._asdict()
        if config["max_num_players"] > 1:
            raise UsageError(f"envpool's {env_id} has several players. Choose a task for one.")
        limit = max_steps or config["max_episode_steps"]
        self.max_steps: int | None = None if limit == _NO_LIMIT else limit
        family = library.registration.registry.specs[env_id][0]
        self._options["max_episode_steps"] = _limit_for_envpool(family, config, limit)
        self._one = self.make_copies([0])
        with warnings.catch_warnings(action="ignore"):  # Of the precision of its own bounds.
            self.observation_space = self._one.observation_space
            self.action_space = self._one.action_space
        self.state_keys: list[str] = list(self._one._state_keys)
        """What its C++ class returns, in order."""
        observed = [key for key in self.state_keys if key.partition(":")[0] == "obs"]
        self.observation_keys = sorted(observed, key=lambda key: key.split("."))
        """Those of each leaf of the observation space."""
        masks = (f"info:{name}" for name in (_OWN_MASK, MASK))
        self.mask_keys = [key for key in masks if key in self.state_keys][:1]
        """That of the action mask, if there is one."""
        self.action_dtype = self._one._spec._action_spec[-1][0]
        self.spec: Any = types.SimpleNamespace(id=env_id)

    def make_copies(self, seeds: Sequence[int]) -> Any:
        """Returns a pool of envpool's own, which takes seeds only as it is made."""
        import envpool

        is_chosen = "num_threads" in self._options
        options = ({} if is_chosen else _threading(len(seeds))) | self._options
        with _starting_patient_threads():
            return self._made_by(
                envpool.make_gymnasium, num_envs=len(seeds), seed=list(seeds), **options
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._one.close()
            self._one = self.make_copies([seed])
        observations, info = self._one.reset()
        return _first(observations), _first(_with_mask(info))

    def step(self, action: Any) -> Any:
        *results, info = self._one.step(np.asarray(action)[None])
        return *_first(results), _first(_with_mask(info))

    def close(self) -> None:
        self._one.close()

    def _made_by(self, make: Any, **options: Any) -> Any:
        try:
            return make(self._env_id, **options)
        except (TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"RLTask.env_kwargs do not suit envpool's {self._env_id}: {error}"
            ) from error


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    return info | {MASK: info[_OWN_MASK]} if _OWN_MASK in info else info


def _threading(n_envs: int) -> dict[str, int]:
    """Gives each thread a core of its own, if there is a thread for every core of the machine.

    Linux often wakes several on one core, where a short step is over before it moves them.
    """
    n_cores = os.cpu_count() or 1
    has_all = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == n_cores
    return {"thread_affinity_offset": 0} if has_all and n_envs >= n_cores else {}


@contextlib.contextmanager
def _starting_patient_threads() -> Iterator[None]:
    """Threads that start here do not interrupt the one that wakes them, before it wakes the rest.

    That is all that Linux's batch policy changes, and a new thread inherits it.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, OSError):  # Other systems lack it, or forbid it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _limit_for_envpool(family: str, config: Mapping[str, Any], limit: int) -> int:
    """Envpool calls every end on or past its limit a truncation, so that should lie beyond ours."""
    own = config["max_episode_steps"]
    if family in _PLAINLY_LIMITED:
        # A game of several lives begins anew only at envpool's own limit.
        return min(limit + (not config.get("episodic_life")), _NO_LIMIT)
    return own if family == "envpool.highway" else max(limit, own)


def _first(rows: Any) -> Any:
    return jax.tree.map(lambda array: array[0].copy(), rows)
