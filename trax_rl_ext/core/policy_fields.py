"""The fields that follow from a policy."""

from typing import Any

from trax_rl_ext import layers as tl
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.fields import Fields
from trax_rl_ext.distributions import Distribution, Gaussian, Mixed
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack
from trax_rl_ext.shapes import Array
from trax_rl_ext.spaces import Space, action_parts


def policy_fields(actor: Actor, action_space: Space) -> dict[str, Any]:
    """Returns `dist_inputs`, `log_probs`, `entropy` and the like, for `Update.fields`."""
    network, distribution = actor.network, actor.distribution
    derivations: dict[str, Any] = {
        "executed_actions": lambda f: action_parts(action_space, f["actions"]),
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


def basic_fields(trained: tl.Network, distribution: Distribution) -> dict[str, Any]:
    """Returns those that every update has: `actions`, and the `features` of its first network."""

    def features(fields: Fields) -> Array:
        actions = [fields["actions"]] if trained.layer.n_in == 2 else []
        return features_of(fields.result_of(trained, *actions))

    return {"actions": lambda f: distribution.to_action(f["raw_actions"]), "features": features}


def features_of(result: tl.Result) -> Array:
    """Returns the output of the model's body."""
    if "features" not in result.exposed:
        raise UsageError(
            "the field 'features' is the output of the model's body, and this model has none. "
            "Give the model a body=, or wrap those layers in models.Body."
        )
    return result.exposed["features"]


def _next_dist_inputs(fields: Fields, network: tl.Network) -> Array:
    result = fields.call(network, fields["next_observations"], is_by_rows=True)
    if result.variables.memory:
        raise UsageError(
            "the field 'next_greedy_actions' needs a policy without memory. With one, compare "
            "greedy_actions along the time axis, where 'starts' is false."
        )
    return as_stack(result.outputs)[0]
