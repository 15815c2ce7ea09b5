"""Pools of any size from vector environments of a fixed one."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trax_rl_ext.envs.steps import Begun, Pool, Stepped, shares
from trax_rl_ext.envs.vector import leases
from trax_rl_ext.envs.vector.pool import Batched
from trax_rl_ext.envs.vector.reader import Form
from trax_rl_ext.envs.vector.sources import VectorSource


def pool_of(source: VectorSource, form: Form, n_envs: int, is_for_training: bool) -> Pool:
    """Returns so many environments, from as few vector environments as have them."""
    refuse_too_many(source, n_envs)
    parts: list[Batched] = []
    while n_missing := n_envs - sum(map(len, parts)):
        parts.append(Batched(source, source.open(n_missing, is_for_training), form, n_missing))
    return parts[0] if len(parts) == 1 else Joined(parts)


def refuse_too_many(source: VectorSource, n_envs: int) -> None:
    """Raises `UsageError` if there can be no pool of that size."""
    if source.is_only_one and n_envs > source.size:
        need = f"it plays {source.size} episodes at once, and n_trajectories_per_epoch is {n_envs}"
        raise leases.only_one(source.name, need)


class Joined:
    """Several pools as one."""

    def __init__(self, parts: Sequence[Pool]) -> None:
        self._parts = parts
        self._bounds = np.cumsum([0, *map(len, parts)]).tolist()

    @property
    def is_interrupted(self) -> bool:
        return any(part.is_interrupted for part in self._parts)

    def __len__(self) -> int:
        return self._bounds[-1]

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        return self._call("reset", indices, seeds)

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        return self._call("step", indices, actions)

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        return self._call("reward_statistics", indices)

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        self._call("restore_reward_statistics", indices, statistics)

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def _call(self, method: str, indices: np.ndarray, *values: np.ndarray | None) -> Any:
        calls = shares(self._bounds, indices, *values)
        answers = [getattr(self._parts[number], method)(*arguments) for number, arguments in calls]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)
