"""The named fields that losses and metrics read."""

from typing import Any

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.core import Fields
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.distributions import Distribution, Gaussian, Mixed
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack
from trax_rl_ext.layers.network import Result
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import Space, action_parts
from trax_rl_ext.trajectory import Trajectory


def stored_fields(experience: Trajectory) -> dict[str, Tree]:
    """Returns the fields that come straight from experience."""
    return {
        "observations": experience.observations,
        "next_observations": experience.next_observations,
        "raw_actions": experience.actions,
        "rewards": experience.rewards,
        "terminated": experience.terminated,
        "truncated": experience.truncated,
        "dones": experience.dones,
        "starts": experience.starts,
        "mask": experience.mask.astype(jnp.float32),
        "old_dist_inputs": experience.dist_inputs,
        "_memory": experience.memory,
    }


def policy_fields(network: tl.Network, distribution: Distribution, space: Space) -> Derivations:
    """Returns how the fields of a policy follow from the stored ones."""
    derivations: dict[str, Any] = {
        "actions": lambda f: distribution.to_action(f["raw_actions"]),
        "executed_actions": lambda f: action_parts(space, f["actions"]),
        "dist_inputs": lambda f: as_stack(f.result_of(network).outputs)[0],
        "log_probs": lambda f: distribution.log_prob(f["dist_inputs"], f["raw_actions"]),
        "old_log_probs": lambda f: distribution.log_prob(f["old_dist_inputs"], f["raw_actions"]),
        "entropy": lambda f: distribution.entropy(f["dist_inputs"]),
    }
    if isinstance(distribution, Gaussian | Mixed):
        derivations["greedy_actions"] = lambda f: distribution.to_action(
            distribution.mode(f["dist_inputs"])
        )
        derivations["next_greedy_actions"] = lambda f: distribution.to_action(
            distribution.mode(_next_dist_inputs(f, network))
        )
    return derivations


def _next_dist_inputs(fields: Fields, network: tl.Network) -> Array:
    result = fields.call(network, fields["next_observations"], is_by_rows=True)
    if result.variables.memory:
        raise UsageError(
            "the field 'next_greedy_actions' needs a policy without memory. With one, compare "
            "greedy_actions along the time axis, where 'starts' is false."
        )
    return as_stack(result.outputs)[0]


def body_fields(network: tl.Network) -> Derivations:
    """Returns the field `features` of the network that an update trains."""

    def features(fields: Fields) -> Array:
        actions = [fields["actions"]] if network.layer.n_in == 2 else []
        return features_of(fields.result_of(network, *actions))

    return {"features": features}


def features_of(result: Result) -> Array:
    """Returns the output of the model's body."""
    if "features" not in result.exposed:
        raise UsageError(
            "the field 'features' is the output of the model's body, and this model has none. "
            "Give the model a body=, or wrap those layers in models.Body."
        )
    return result.exposed["features"]


def advantage_fields(epsilon: float) -> Derivations:
    """Returns the field `normalized_advantages`, which is normalised within each batch."""
    return {
        "normalized_advantages": lambda f: tl.masked_normalize(f["advantages"], f["mask"], epsilon)
    }
