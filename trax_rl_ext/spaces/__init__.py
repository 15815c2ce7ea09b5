"""Conversion between the elements of Gymnasium spaces and the arrays that networks see."""

from trax_rl_ext.spaces.actions import (
    action_parts,
    action_shape,
    batched_actions,
    element_to_action,
    flat_space,
    host_actions,
    traced_action,
)
from trax_rl_ext.spaces.bounds import centre_and_radius, has_range
from trax_rl_ext.spaces.descriptions import are_alike, check_spaces, describe_space, rebuild_space
from trax_rl_ext.spaces.masks import MASK, Masked, unmasked
from trax_rl_ext.spaces.nests import ARRAY_SPACES, Space, choice_sizes, leaves
from trax_rl_ext.spaces.observations import (
    blank_observations,
    observation_leaves,
    observation_signature,
    stack_observations,
)

__all__ = [
    "ARRAY_SPACES",
    "Masked",
    "Space",
    "action_parts",
    "action_shape",
    "are_alike",
    "centre_and_radius",
    "choice_sizes",
    "flat_space",
    "has_range",
    "leaves",
    "unmasked",
]
