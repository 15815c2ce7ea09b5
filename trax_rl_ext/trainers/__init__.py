"""The shipped algorithms. Each is settings and one `declare`, written with public parts alone."""

from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.a2c import A2CJointTrainer, A2CTrainer
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer, AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.awr import AWRJointTrainer, AWRTrainer
from trax_rl_ext.trainers.crossq import CrossQTrainer
from trax_rl_ext.trainers.dqn import DQNTrainer
from trax_rl_ext.trainers.iql import IQLTrainer
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer
from trax_rl_ext.trainers.maml import MAMLTrainer
from trax_rl_ext.trainers.mpo import MPOTrainer
from trax_rl_ext.trainers.policy_gradient import PolicyGradientTrainer
from trax_rl_ext.trainers.ppo import PPOJointTrainer, PPOTrainer
from trax_rl_ext.trainers.pqn import PQNTrainer
from trax_rl_ext.trainers.sac import SACTrainer
from trax_rl_ext.trainers.sampling_awr import SamplingAWRTrainer
from trax_rl_ext.trainers.td3 import TD3Trainer
from trax_rl_ext.trainers.trpo import TRPOTrainer

__all__ = [
    "A2CJointTrainer",
    "A2CTrainer",
    "AWRJointTrainer",
    "AWRTrainer",
    "ActorCriticJointTrainer",
    "ActorCriticTrainer",
    "AdvantageBasedActorCriticTrainer",
    "CrossQTrainer",
    "DQNTrainer",
    "IQLTrainer",
    "MAMLTrainer",
    "MPOTrainer",
    "PPOJointTrainer",
    "PPOTrainer",
    "PQNTrainer",
    "PolicyGradientTrainer",
    "SACTrainer",
    "SamplingAWRTrainer",
    "TD3Trainer",
    "TRPOTrainer",
    "Trainer",
    "common",
]
