"""The parts that the shipped algorithms share. Each class of settings goes into a `Group`."""

from trax_rl_ext.trainers.common import hooks
from trax_rl_ext.trainers.common.awr import AWRSettings
from trax_rl_ext.trainers.common.networks import NetworkSettings, make_distribution, with_actions
from trax_rl_ext.trainers.common.q_network import (
    QNetworkSettings,
    of_actions,
    q_network_fields,
    too_many_actions,
)
from trax_rl_ext.trainers.common.q_policy import (
    PolicyTurnSettings,
    action_radii,
    critics_update,
    squashed_gaussian,
    unbounded_actions,
)
from trax_rl_ext.trainers.common.recent import SliceSettings, StepSettings
from trax_rl_ext.trainers.common.replay import ReplaySettings
from trax_rl_ext.trainers.common.sampled_critic import SampledCritic, SampledCriticSettings
from trax_rl_ext.trainers.common.td import Bootstrap, TDSettings, td_fields
from trax_rl_ext.trainers.common.trust_region import TrustRegionSettings, refuse_moving
from trax_rl_ext.trainers.common.values import (
    AnyCritic,
    CriticSettings,
    critic_fields,
    make_value_head,
    value_loss,
    value_metrics,
    value_scale,
)

__all__ = [
    "AWRSettings",
    "AnyCritic",
    "Bootstrap",
    "CriticSettings",
    "NetworkSettings",
    "PolicyTurnSettings",
    "QNetworkSettings",
    "ReplaySettings",
    "SampledCritic",
    "SampledCriticSettings",
    "SliceSettings",
    "StepSettings",
    "TDSettings",
    "TrustRegionSettings",
    "action_radii",
    "critic_fields",
    "critics_update",
    "hooks",
    "make_distribution",
    "make_value_head",
    "of_actions",
    "q_network_fields",
    "refuse_moving",
    "squashed_gaussian",
    "td_fields",
    "too_many_actions",
    "unbounded_actions",
    "value_loss",
    "value_metrics",
    "value_scale",
    "with_actions",
]
