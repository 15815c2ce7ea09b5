"""Finds a wrapper of the user's whose observations depend on those of earlier episodes.

Such statistics would begin anew in each copy, in evaluation and on resuming, and a saved policy
would lack them. The probe shows made-up episodes to copies of the wrapper, so no simulator runs.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from trax_rl_ext.envs.making import Env, chain
from trax_rl_ext.errors import UsageError

_N_STEPS = 4
# What these keep is known, or they keep nothing.
_LIBRARIES = ("gymnasium", "ale_py", "popgym", "trax_rl_ext")
_OF_ANY_WRAPPER = {*vars(gymnasium.Wrapper(gymnasium.Env())), "_saved_kwargs", "step"}
_STATISTIC = re.compile("mean|var|std|rms|moment|stat(s|istic)|norm|avg|average", re.IGNORECASE)


def refuse_running_statistics(env: Env, name: str) -> None:
    """Raises `UsageError` if there is such a wrapper."""
    for link in chain(env)[:-1]:
        is_users = type(link).__module__.partition(".")[0] not in _LIBRARIES
        if is_users and _may_hold_statistics(link) and _remembers(link):
            raise UsageError(
                f"In {name}, what {type(link).__name__} gives depends on earlier episodes, so it "
                "would differ in each copy, in evaluation and beside the saved policy. Clear its "
                "state in reset, or give it fixed statistics, or remove it and set the trainer's "
                "normalize_observations = True."
            )


def _may_hold_statistics(wrapper: Any) -> bool:
    """Any other is left alone, since it may count or log the steps that it sees."""
    own = {name: value for name, value in vars(wrapper).items() if name not in _OF_ANY_WRAPPER}
    if isinstance(wrapper, gymnasium.ObservationWrapper):
        return bool(own)
    has_floats = any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in own.values())
    return has_floats or any(map(_STATISTIC.search, own))


def _remembers(wrapper: Any) -> bool:
    try:
        space = copy.deepcopy(wrapper.env.observation_space)
        space.seed(0)
        one, other, last = ([space.sample() for _ in range(_N_STEPS + 1)] for _ in range(3))
        first, again, second = (_shown(wrapper, past, last) for past in (one, one, other))
        # Noise from another source than the seed differs after the same past too.
        return data_equivalence(first, again, True) and not data_equivalence(first, second, True)
    except Exception:  # It needs the real environment, or cannot be copied.
        return False


def _shown(wrapper: Any, *episodes: Sequence[Any]) -> list[Any]:
    """Returns what a copy of the wrapper makes of the last of these episodes."""
    stand_in = _StandIn(wrapper.env)
    kept = {id(link): link for link in chain(wrapper.env)} | {id(wrapper.env): stand_in}
    clone = copy.deepcopy(wrapper, kept)
    actions = copy.deepcopy(wrapper.action_space)
    actions.seed(0)
    for episode in episodes:
        stand_in.observations = copy.deepcopy(episode)
        shown = [copy.deepcopy(clone.reset(seed=0)[0])]
        while len(stand_in.observations) > 1 and len(shown) <= _N_STEPS:
            shown.append(copy.deepcopy(clone.step(actions.sample())[0]))
    return shown


class _StandIn(gymnasium.Env[Any, Any]):
    """Shows given observations. It has none of the real environment's other members."""

    def __init__(self, env: Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.observations: Sequence[Any] = ()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.observations[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.observations = self.observations[1:] or self.observations
        return self.observations[0], 0.0, len(self.observations) == 1, False, {}
