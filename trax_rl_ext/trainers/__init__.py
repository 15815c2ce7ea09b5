"""Trainers. Each declares its networks and updates; one engine runs them all."""

from trax_rl_ext.trainers.a2c import A2CJointTrainer, A2CTrainer
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer, AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.awr import AWRJointTrainer, AWRTrainer
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer
from trax_rl_ext.trainers.policy_gradient import PolicyGradientTrainer
from trax_rl_ext.trainers.ppo import PPOJointTrainer, PPOTrainer

__all__ = [
    "A2CJointTrainer",
    "A2CTrainer",
    "AWRJointTrainer",
    "AWRTrainer",
    "ActorCriticJointTrainer",
    "ActorCriticTrainer",
    "AdvantageBasedActorCriticTrainer",
    "PPOJointTrainer",
    "PPOTrainer",
    "PolicyGradientTrainer",
    "Trainer",
]
