"""Trax's agents: this package's trainers, with Trax's names, defaults and members."""

from trax_rl_ext.compat.agents.actor_critic import (
    A2C,
    AWR,
    PPO,
    ActorCriticAgent,
    AdvantageBasedActorCriticAgent,
    LoopAWR,
    SamplingAWR,
)
from trax_rl_ext.compat.agents.base import Agent
from trax_rl_ext.compat.agents.dqn import DQN
from trax_rl_ext.compat.agents.joint import A2CJoint, ActorCriticJointAgent, AWRJoint, PPOJoint
from trax_rl_ext.compat.agents.policy_only import (
    ExpertIteration,
    PolicyAgent,
    PolicyGradient,
    sharpened_network_policy,
)

__all__ = [
    "A2C",
    "AWR",
    "DQN",
    "PPO",
    "A2CJoint",
    "AWRJoint",
    "ActorCriticAgent",
    "ActorCriticJointAgent",
    "AdvantageBasedActorCriticAgent",
    "Agent",
    "ExpertIteration",
    "LoopAWR",
    "PPOJoint",
    "PolicyAgent",
    "PolicyGradient",
    "SamplingAWR",
    "sharpened_network_policy",
]
