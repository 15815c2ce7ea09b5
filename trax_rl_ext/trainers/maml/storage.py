"""What a checkpoint keeps of a meta-trained policy, and how it is rebuilt from that."""

import dataclasses
from typing import Any

from trax_rl_ext import layers as tl
from trax_rl_ext import serialization
from trax_rl_ext.core import HierarchicalActor
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.stored_policy import StoredPolicy, describe_part
from trax_rl_ext.trainers.maml.baselines import on_body
from trax_rl_ext.trainers.maml.inner_loop import AdaptationSettings, InnerLoop
from trax_rl_ext.trainers.maml.policy import MetaPolicy, Protocol
from trax_rl_ext.trainers.terms import Extras, Terms

_ENTRY = "adaptation"


def describe(
    protocol: Protocol, value_model: tl.Layer | None, extra_losses: Extras | None, n_starts: int
) -> dict[str, Any]:
    """Returns, as JSON, what a policy's description needs to be that of a `MetaPolicy`."""
    inner_loop = protocol.inner_loop
    names = [field.name for field in dataclasses.fields(AdaptationSettings)]
    description = {
        "settings": {name: getattr(inner_loop.settings, name) for name in names},
        "gamma": inner_loop.gamma,
        "sizes": [protocol.n_episodes, protocol.horizon, protocol.n_tasks_at_once],
        "n_initializations": n_starts,
        "inner_losses": sorted(_inner(extra_losses)),
    }
    if value_model is not None:
        ours, theirs = (network.layer.sublayers[0] for network in inner_loop.actor.networks)
        description["value_model"] = describe_part(value_model)
        description["value_encoder"] = None if theirs is ours else serialization.describe(theirs)
    return {_ENTRY: description}


def is_meta_trained(stored: StoredPolicy) -> bool:
    """Whether `rebuild` applies."""
    return _ENTRY in stored.description


def rebuild(
    stored: StoredPolicy,
    model: LayerSource | None,
    distribution: Distribution | None,
    value_model: LayerSource | None,
    extra_losses: Extras | None,
    low_level: TrainedPolicy | None,
) -> MetaPolicy:
    """Returns the stored policy. The other arguments are those of `load_policy`."""
    description, paths = stored.description[_ENTRY], tl.Paths()
    settings = AdaptationSettings(**description["settings"])
    if sorted(_inner(extra_losses)) != description["inner_losses"]:
        raise UsageError(
            f"The policy in {stored.output_dir} adapts with the extra losses "
            f"{description['inner_losses']}, which are your own code and so are not stored. Call "
            "load_policy(output_dir, extra_losses=...) with those that it was trained with."
        )
    actor = stored.actor(paths, model, distribution, low_level)
    if "value_model" in description:
        encoder, policy_model, *_ = actor.network.layer.sublayers
        if description["value_encoder"] is not None:
            encoder = serialization.rebuild(description["value_encoder"])
        source = value_model or stored.rebuild(description["value_model"], "value_model")
        critic = build_layer("value_model", source)
        critic = on_body(policy_model, critic) if settings.baseline == "value_head" else critic
        network = tl.Network(tl.Serial(encoder, critic), "value", paths)
        actor = dataclasses.replace(actor, followers=(network,))

    observation_space, action_space = stored.both_spaces
    choices = actor.latent_space if isinstance(actor, HierarchicalActor) else action_space
    terms = Terms(paths, actor.distribution, _inner(extra_losses), None)
    inner_loop = InnerLoop(settings, description["gamma"], actor, observation_space, choices, terms)
    starts = stored.filled([inner_loop.blank_variables()] * description["n_initializations"])
    protocol = Protocol(inner_loop, *description["sizes"])
    return MetaPolicy(protocol, starts, observation_space, action_space)


def _inner(extra_losses: Extras | None) -> Extras:
    return {key: x for key, x in (extra_losses or {}).items() if key.startswith("inner/")}
