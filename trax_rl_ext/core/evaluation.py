"""Scores a policy in a task's Gymnasium environment, apart from training."""

import logging

import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.host import HostRollout
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.envs import RLTask, pools

MAX_EPISODE_STEPS = 10_000
"""Where an episode is cut off if the task has no time limit."""

_logger = logging.getLogger(__name__)


def evaluate(
    task: RLTask,
    actor: Actor,
    variables: tl.Variables,
    n_episodes: int,
    temperature: float,
    seed: int,
) -> np.ndarray:
    """Returns the returns of `n_episodes` episodes.

    They are played in rounds of one for each environment, so short ones are not favoured.
    """
    n_envs = min(n_episodes, task.n_envs)
    n_steps = task.max_steps or MAX_EPISODE_STEPS
    returns = np.zeros((-(-n_episodes // n_envs), n_envs))
    has_ended = np.zeros(returns.shape, bool)
    rollout = HostRollout(actor, HostEnvs(task, pools.in_this_process(task, n_envs)))
    try:
        for round_ in range(len(returns)):
            key = np.array([seed, round_])
            for step in rollout.play(variables, key, n_steps, True, temperature):
                returns[round_] += step.logged_rewards
                has_ended[round_] |= step.dones
    finally:
        rollout.close()
    warn_if_cut_off(task, has_ended)
    return returns.ravel()[:n_episodes]


def warn_if_cut_off(task: RLTask, has_ended: np.ndarray) -> None:
    """Says so if episodes met a limit that the user has not chosen."""
    if task.max_steps is None and not has_ended.all():
        _logger.warning(
            "Evaluation cut episodes off after %d steps. Set RLTask.max_steps to choose the limit.",
            MAX_EPISODE_STEPS,
        )
