"""Gymnasium's wrappers with running statistics, which each new copy would begin anew."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import vector

from trax_rl_ext.envs.making import Env, chain
from trax_rl_ext.envs.own_rewards import BatchMeter, RewardMeter
from trax_rl_ext.errors import UsageError

_ENCODERS_CLIP = 10
# These pass the numbers of an observation on, at most in other places, and do not read them.
_INDIFFERENT = (
    gymnasium.Wrapper,
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    RewardMeter,
    wrappers.Autoreset,
    wrappers.DelayObservation,
    wrappers.FrameStackObservation,
    wrappers.HumanRendering,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.StickyAction,
    wrappers.TimeLimit,
    gymnasium.vector.VectorWrapper,
    gymnasium.vector.VectorActionWrapper,
    gymnasium.vector.VectorRewardWrapper,
    BatchMeter,
    vector.DictInfoToList,
    vector.NormalizeReward,
    vector.RecordEpisodeStatistics,
)
_RESHAPING = (wrappers.FlattenObservation, wrappers.ReshapeObservation)
_RESHAPING += (vector.FlattenObservation, vector.ReshapeObservation)  # type: ignore[assignment]


def hand_over_observations(env: Env | VectorEnv, name: str) -> bool:
    """Makes `NormalizeObservation` pass observations on, and returns whether there was one.

    The policy's encoder then does its work, with statistics that all copies share and that are
    saved. A wrapper whose statistics are frozen is a fixed function, and stays.
    """
    links, kinds = chain(env), _wrappers_for(env)
    found = [x for x in links if _is_running(x, kinds.NormalizeObservation)]
    if not found:
        return False
    for link in links[links.index(found[-1]) :: -1]:
        if (link in found and _acts_as(link, kinds.NormalizeObservation)) or _only_clips(link):
            vars(link)["observation" if kinds is wrappers else "observations"] = _as_floats
        elif not (type(link) in _RESHAPING or any(_acts_as(link, cls) for cls in _INDIFFERENT)):
            raise UsageError(
                f"In {name}, {type(link).__name__} may depend on what NormalizeObservation gives, "
                "whose statistics would differ in evaluation and be missing from the saved policy. "
                "Make NormalizeObservation itself the last wrapper, or remove it and set the "
                "trainer's normalize_observations = True."
            )
    return True


def reward_normalizers(env: Env | VectorEnv) -> list[Any]:
    """Returns each `NormalizeReward` whose statistics run, from the outermost."""
    return [x for x in chain(env) if _is_running(x, _wrappers_for(env).NormalizeReward)]


def reward_statistics(env: Env | VectorEnv) -> np.ndarray:
    """Returns [normalisers, 3]: the mean, variance and count of each."""
    moments = [x.return_rms for x in reward_normalizers(env)]
    return np.array([(x.mean, x.var, x.count) for x in moments], np.float32).reshape(-1, 3)


def restore_reward_statistics(env: Env | VectorEnv, statistics: np.ndarray) -> None:
    """Undoes `reward_statistics`. A count of 0 stands for none, and leaves a normaliser alone."""
    for wrapper, row in zip(reward_normalizers(env), statistics.astype(np.float64), strict=True):
        if row[2]:
            wrapper.return_rms.mean, wrapper.return_rms.var, wrapper.return_rms.count = row


def _wrappers_for(env: Env | VectorEnv) -> Any:
    return vector if isinstance(env, VectorEnv) else wrappers


def _is_running(link: Any, cls: type) -> bool:
    return isinstance(link, cls) and vars(link).get("_update_running_mean", True)


def _acts_as(link: Env, cls: type) -> bool:
    methods = ("step", "reset", "observation", "observations")
    return all(getattr(type(link), name, None) is getattr(cls, name, None) for name in methods)


def _only_clips(link: Any) -> bool:
    """Whether it does what the encoder does after normalising, as in CleanRL's recipe."""
    if type(link) is not _wrappers_for(link).TransformObservation:
        return False
    shape = link.env.observation_space.shape or ()
    ramp = np.linspace(0.5, 1, int(np.prod(shape)), dtype=np.float32).reshape(shape)
    probes = [size * ramp for size in (-1e4, -12, -1, 0, 0.1, 3, 12, 1e4)]
    return all(
        np.array_equal(link.func(x.copy()), x.clip(-_ENCODERS_CLIP, _ENCODERS_CLIP)) for x in probes
    )


def _as_floats(observation: Any) -> np.ndarray:
    return np.asarray(observation).astype(np.float32, casting="same_kind")
