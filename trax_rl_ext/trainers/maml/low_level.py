"""The frozen policy beneath a hierarchical one."""

from typing import Any

from gymnasium.spaces import Box, Tuple, flatdim

from trax_rl_ext import spaces
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.stored_policy import StoredPolicy


def load(source: Any) -> TrainedPolicy:
    """Returns the policy that the setting `low_level` is, or whose run folder it names."""
    if isinstance(source, TrainedPolicy):
        return source
    if not isinstance(source, str):
        raise UsageError(f"MAMLTrainer.low_level must be a run folder or a policy: {source!r}.")
    if not StoredPolicy.exists(source):
        raise UsageError(
            f"MAMLTrainer.low_level is {source}, which holds no checkpoint. Train the low level "
            "first. For navigation: trax-rl train --config_file=sac_subgoal_navigation "
            f"--output_dir={source}"
        )
    stored = StoredPolicy.read(source)
    if stored.is_meta_trained:
        raise UsageError(
            f"MAMLTrainer.low_level must be a run of another trainer: {source} is not."
        )
    return stored.to_policy()


def latent_space(policy: TrainedPolicy, task: RLTask) -> spaces.Space:
    """Returns the part of the low level's observations that follows the task's own."""
    if not spaces.are_alike(policy.action_space, task.action_space):
        raise UsageError(
            f"MAMLTrainer.low_level acts in {policy.action_space}, but {task.env_name} takes "
            f"actions in {task.action_space}. Train it on the same actions."
        )
    if any(isinstance(x.observed_space, spaces.Masked) for x in (policy, task)):
        raise UsageError(
            "A hierarchy cannot honour an action mask, since the latent is chosen first. Leave "
            "MAMLTrainer.low_level out, or set RLTask.use_action_mask = False for both levels."
        )
    both, size = policy.observation_space, flatdim(task.observation_space)
    if isinstance(both, Tuple) and len(both) == 2:
        if spaces.are_alike(both[0], task.observation_space) and isinstance(
            both[1], spaces.ARRAY_SPACES
        ):
            return both[1]
    elif isinstance(both, Box) and len(both.shape) == 1 and both.shape[0] > size:
        return Box(both.low[size:], both.high[size:], dtype=both.dtype.type)
    raise UsageError(
        f"MAMLTrainer.low_level observes {both}, but it must observe {task.observation_space} and "
        f"then a latent: as a Tuple of the two, or as one vector of more than {size} numbers."
    )
