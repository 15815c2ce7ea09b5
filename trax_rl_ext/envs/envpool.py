"""One environment of envpool, whose simulators are written in C++."""

import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from trax_rl_ext.errors import UsageError, import_extra, suggestion

_NO_LIMIT = 2**31 - 1


class EnvPoolEnv(gymnasium.Env[Any, Any]):
    """A single copy as a Gymnasium environment, and the recipe for many."""

    def __init__(self, env_id: str, options: Mapping[str, Any], max_steps: int | None) -> None:
        known = import_extra("envpool", needed_by="RLTask.backend = 'envpool'").list_all_envs()
        if env_id not in known:
            raise UsageError(
                f"envpool has no environment {env_id!r}.{suggestion(env_id, known)} Gymnasium's "
                "own run with RLTask.backend = 'gymnasium'."
            )
        self._env_id = env_id
        self._options = {**options, **({"max_episode_steps": max_steps} if max_steps else {})}
        self._one = self.make_copies([0])
        with warnings.catch_warnings(action="ignore"):  # Of the precision of its own bounds.
            self.observation_space = self._one.observation_space
            self.action_space = self._one.action_space
        limit = self._one.config["max_episode_steps"]
        self.max_steps: int | None = None if limit == _NO_LIMIT else limit
        self.spec: Any = types.SimpleNamespace(id=env_id)

    def make_copies(self, seeds: Sequence[int]) -> Any:
        """Returns a pool of envpool's own, which takes seeds only as it is made."""
        import envpool

        try:
            return envpool.make_gymnasium(
                self._env_id, num_envs=len(seeds), seed=list(seeds), **self._options
            )
        except (TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"RLTask.env_kwargs do not suit envpool's {self._env_id}: {error}"
            ) from error

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._one.close()
            self._one = self.make_copies([seed])
        return _first(self._one.reset()[0]), {}

    def step(self, action: Any) -> Any:
        *results, _ = self._one.step(np.asarray(action)[None])
        return *_first(results), {}

    def close(self) -> None:
        self._one.close()


def _first(rows: Any) -> Any:
    return jax.tree.map(lambda array: array[0].copy(), rows)
