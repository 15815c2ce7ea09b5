"""What Trax renamed between 2020 and its release 1.4.1."""

RENAMED = {
    "RLTrainer": "Agent",
    "PolicyTrainer": "PolicyAgent",
    "PolicyGradientTrainer": "PolicyAgent",
    "ActorCriticTrainer": "ActorCriticAgent",
    "AdvantageBasedActorCriticTrainer": "AdvantageBasedActorCriticAgent",
    "ActorCriticJointTrainer": "ActorCriticJointAgent",
    **{f"{name}Trainer": name for name in ("A2C", "PPO", "AWR", "SamplingAWR")},
    **{f"{name}JointTrainer": f"{name}Joint" for name in ("A2C", "PPO", "AWR")},
    "PureMLP": "MLP",
    "MultifactorSchedule": "multifactor",
    "discount_gae": "gae",
}
"""The names of 2020, and those of 1.4.1 for the same."""
