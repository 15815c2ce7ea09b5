"""What a checkpoint keeps of a meta-trained policy, and how it is rebuilt from that."""

import dataclasses
from typing import Any

from trax_rl_ext import core, models
from trax_rl_ext import layers as tl
from trax_rl_ext.core import ExtraTerms, meta
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.meta_policy import MetaPolicy
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.settings import LayerSource
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers.maml.baselines import on_body
from trax_rl_ext.trainers.maml.inner_loop import AdaptationSettings, InnerLoop

_ENTRY = "adaptation"


def describe(
    settings: AdaptationSettings,
    gamma: float,
    infos: meta.InfoLayout,
    protocol: meta.HeldOutProtocol,
    value_model: tl.Layer | None,
    extra_losses: ExtraTerms | None,
    n_starts: int,
) -> dict[str, Any]:
    """Returns, as JSON, what a policy's description needs to be that of a `MetaPolicy`."""
    description = {
        "settings": dataclasses.asdict(settings),
        "gamma": gamma,
        "sizes": [protocol.n_episodes, protocol.horizon, protocol.n_tasks_at_once],
        "n_initializations": n_starts,
        "inner_losses": sorted(_inner(extra_losses)),
    }
    if infos.keys:  # An inner loss may read them.
        description["infos"] = dataclasses.astuple(infos)
    if value_model is not None:
        ours, theirs = (network.layer.sublayers[0] for network in protocol.actor.networks)
        description["value_model"] = StoredPolicy.recipe_of(value_model)
        description["value_encoder"] = None if theirs is ours else StoredPolicy.recipe_of(theirs)
    return {_ENTRY: description}


def rebuild(
    stored: StoredPolicy,
    model: LayerSource | None,
    distribution: Distribution | None,
    value_model: LayerSource | None,
    extra_losses: ExtraTerms | None,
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
            encoder = stored.rebuild(description["value_encoder"], "value_model")
        source = value_model or stored.rebuild(description["value_model"], "value_model")
        critic = models.build_layer("value_model", source)
        critic = on_body(policy_model, critic) if settings.baseline == "value_head" else critic
        network = tl.Network(tl.Serial(encoder, critic), "value", paths)
        actor = dataclasses.replace(actor, followers=(network,))

    observation_space, action_space = stored.both_spaces
    choices = actor.latent_space if isinstance(actor, core.HierarchicalActor) else action_space
    terms = core.Terms(paths, actor.distribution, _inner(extra_losses))
    inner_loop = InnerLoop(settings, description["gamma"], actor, observation_space, choices, terms)
    protocol = meta.HeldOutProtocol(actor, inner_loop.in_use(), *description["sizes"])
    keys, shapes, prior_keys = description.get("infos", ((), (), ()))
    infos = meta.InfoLayout(tuple(keys), tuple(map(tuple, shapes)), tuple(prior_keys))
    blank = protocol.blank_variables(observation_space, infos)
    starts = stored.filled([blank] * description["n_initializations"])
    return MetaPolicy(protocol, starts, observation_space, action_space)


def _inner(extra_losses: ExtraTerms | None) -> ExtraTerms:
    return {key: x for key, x in (extra_losses or {}).items() if key.startswith("inner/")}
