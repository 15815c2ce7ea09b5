"""All trainers, and one way to give any of them the settings that they name differently."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from trax_rl_ext import layers as tl
from trax_rl_ext import trainers

VPG = trainers.PolicyGradientTrainer
SEPARATE = [trainers.A2CTrainer, trainers.PPOTrainer, trainers.AWRTrainer]
JOINT = [trainers.A2CJointTrainer, trainers.PPOJointTrainer, trainers.AWRJointTrainer]
WITH_CRITIC = [*SEPARATE, *JOINT]
ON_STORED_ACTIONS = [VPG, *WITH_CRITIC]
DQN, SAMPLING_AWR = trainers.DQNTrainer, trainers.SamplingAWRTrainer
PQN, CROSSQ, IQL = trainers.PQNTrainer, trainers.CrossQTrainer, trainers.IQLTrainer
Q_NETWORKS = [DQN, PQN]
CONTINUOUS = [trainers.SACTrainer, trainers.TD3Trainer, trainers.MPOTrainer, CROSSQ, IQL]
REPLAY = [DQN, *CONTINUOUS]
TRPO, MAML = trainers.TRPOTrainer, trainers.MAMLTrainer
TRAINERS = [*ON_STORED_ACTIONS, TRPO, SAMPLING_AWR, *REPLAY, PQN, MAML]
# Trainers of one family differ only in their loss.
FAMILIES = [VPG, trainers.PPOTrainer, trainers.AWRJointTrainer]
ALL_FAMILIES = [*FAMILIES, SAMPLING_AWR, DQN, trainers.SACTrainer]

_PER_UPDATE = ("optimizer", "lr_schedule", "batch_size", "train_steps_per_epoch")
_EVALS = ("evals_per_epoch", "eval_steps")


def for_each(classes, quick=None):
    """Runs a test once for each trainer, as `cls`. Given `quick`, the others are marked slow."""
    return pytest.mark.parametrize("cls", [_case(cls, quick) for cls in classes])


def on_both_paths(classes, quick):
    """The same with a `backend`. `quick` has the trainers for each backend."""
    cases = [_case(cls, quick[backend], backend) for cls in classes for backend in quick]
    return pytest.mark.parametrize(("cls", "backend"), cases)


def _case(cls, quick, *more):
    marks = [] if quick is None or cls in quick else [pytest.mark.slow]
    return pytest.param(cls, *more, marks=marks, id="-".join([cls.__name__[:-7], *more]))


def is_joint(cls):
    return issubclass(cls, trainers.ActorCriticJointTrainer)


def is_separate(cls):
    return issubclass(cls, trainers.ActorCriticTrainer) or cls in CONTINUOUS


def policy_update(cls):
    """Returns the name of the update that trains the policy."""
    return "joint" if is_joint(cls) else "value" if cls in Q_NETWORKS else "policy"


def choice(cls):
    """Returns the action space of the probes that suits this trainer."""
    return probes.BLEND if cls in CONTINUOUS else probes.TWO_ACTIONS


def updates(cls):
    return ["value", "policy"] if is_separate(cls) else [policy_update(cls)]


def make(cls, task, body=None, **settings):
    """Makes a trainer whose networks are heads on `body()`, and linear but for a Q critic's.

    `batch_size`, `evals_per_epoch` and the like apply to each of its updates.
    """
    return cls(task, **_arguments(cls, body, **settings))


def _arguments(cls, body=None, **settings):
    policy, value, joint = (
        functools.partial(model, body=body)
        for model in (rl.models.Policy, rl.models.Value, rl.models.PolicyAndValue)
    )
    if is_separate(cls):
        named = {
            "policy_model": policy,
            "value_model": functools.partial(value, inject_actions_dim=16),
        }
    elif cls is MAML:
        named = {"policy_model": policy, "value_model": value, "baseline": "critic"}
        named |= {"n_tasks_per_epoch": 2, "n_eval_tasks": 2}
    elif cls in Q_NETWORKS:
        named = {"value_body": body or (list)}
    else:
        named = {"joint_model": joint} if is_joint(cls) else {"model_fn": policy}
    for name, setting in settings.items():
        if (is_separate(cls) or cls is MAML) and name in (*_PER_UPDATE, *_EVALS):
            named |= {f"policy_{name}": setting, f"value_{name}": setting}
        elif cls in Q_NETWORKS and name in (*_PER_UPDATE, *_EVALS):
            named[f"value_{name}"] = setting
        elif cls is VPG and name == "eval_steps":
            named["n_eval_batches"] = setting
        elif is_joint(cls) and name in _EVALS:
            named[f"supervised_{name}"] = setting
        elif is_joint(cls) and name == "advantage_normalization":
            named["normalize_advantages"] = setting
        else:
            named[name] = setting
    return named


def small(cls, **settings):
    """Returns the arguments of a trainer with short epochs."""
    sizes = {"n_interactions_per_epoch": 64, "batch_size": 16, "train_steps_per_epoch": 3}
    sizes |= {"n_warmup_interactions": 64, "buffer_size": 200} if cls in REPLAY else {}
    return _arguments(cls, **sizes | {"n_eval_episodes": 2} | settings)


def make_small(cls, task=None, **settings):
    """Makes such a trainer, on CartPole or Pendulum unless a task is given."""
    env = "Pendulum-v1" if cls in CONTINUOUS else "CartPole-v1"
    return cls(task or rl.RLTask(env, n_envs=4, max_steps=12), **small(cls, **settings))


def train(trainer, n_epochs=1, **options):
    trainer.run(n_epochs, show_progress=False, **options)
    return trainer


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


def latest(trainer, tag):
    return trainer.history[tag][-1][1]


def have_same_weights(first, second):
    """Whether all weights of the first trainer are exactly those of the second."""
    ours, theirs = first.weights, second.weights
    equal = jax.tree.map(np.array_equal, ours, {path: theirs[path] for path in ours})
    return all(jax.tree.leaves(equal))


class Spy:
    """A metric that keeps the fields which it is shown, one dictionary for each batch."""

    def __init__(self, *names):
        self._seen = []

        def keep(*arrays):
            self._seen.append(dict(zip(names, map(np.array, arrays), strict=True)))

        def forward(arrays):
            jax.debug.callback(keep, *(arrays if len(names) > 1 else [arrays]), ordered=True)
            return 0.0

        self.layer = tl.Serial(tl.Select(names), tl.PureLayer(forward, n_in=len(names)))

    @property
    def batches(self):
        """All but the batch of zeros with which a trainer checks its terms."""
        return self._seen[1:]


def linear_q_critic(body=list):
    """Has one kernel, whose rows are for the body's output and then for the action."""
    return tl.Serial(body(), tl.Concatenate(), tl.Dense(1))
