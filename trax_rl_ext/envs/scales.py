"""Finds out, from a little random play, whether a task's numbers are far from 1."""

import contextlib
import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import spaces
from trax_rl_ext.envs.making import Env

_N_STEPS = 200
# The default networks and learning rates cope with what lies between these.
_USUAL_SPREAD, _USUAL_OBSERVATION, _USUAL_REWARDS = 1e-3, 50.0, (1e-2, 100.0)
_ROUNDING = 1e-7


class UnusualScales(NamedTuple):
    """Which of a task's numbers are too large or too small to be learned from as they are."""

    observations: bool = False
    rewards: bool = False


def unusual_scales(make_env: Callable[[], Env]) -> UnusualScales:
    """Plays the same random actions whenever it is called."""
    try:
        with contextlib.closing(make_env()) as env:
            features, rewards = _random_play(env)
    except Exception:  # Training meets the same fault, and says where it lies.
        return UnusualScales()
    with np.errstate(all="ignore"):
        spreads, sizes = features.std(axis=0), np.sqrt(np.mean(features**2, axis=0))
        is_unusual = (sizes > _USUAL_OBSERVATION) | (
            (spreads > _ROUNDING) & (spreads < _USUAL_SPREAD)
        )
        least, most = _USUAL_REWARDS
        return UnusualScales(
            bool(is_unusual.any()),
            bool(0 < np.abs(rewards).max() < least or np.sqrt(np.mean(rewards**2)) > most),
        )


def _random_play(env: Env) -> tuple[np.ndarray, np.ndarray]:
    """Returns the observations' vectors of floats, [T, n], and the rewards, [T]."""
    space, actions = env.observation_space, copy.deepcopy(env.action_space)
    is_read = [
        isinstance(leaf, Box) and len(leaf.shape) < 2 and leaf.dtype.kind == "f"
        for leaf in spaces.leaves(space)
    ]
    actions.seed(0)
    env.reset(seed=0)
    features, rewards = [], []
    for _ in range(_N_STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.sample())
        parts = zip(spaces.observation_leaves(space, observation), is_read, strict=True)
        features.append(np.concatenate([[], *(np.ravel(x) for x, read in parts if read)]))
        rewards.append(np.asarray(reward).item())
        if terminated or truncated:
            env.reset()
    return np.array(features, float), np.array(rewards, float)
