"""Loads the policy of a run."""

from collections.abc import Sequence
from pathlib import Path

from trax_rl_ext import layers as tl
from trax_rl_ext.core import ExtraTerms
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.runtime.starting import foreign_format
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers.maml import storage


def load_policy(
    output_dir: str | Path,
    model: LayerSource | None = None,
    distribution: Distribution | None = None,
    *,
    best: bool = False,
    top: Sequence[tl.Layer] = (),
    value_model: LayerSource | None = None,
    extra_losses: ExtraTerms | None = None,
    low_level: TrainedPolicy | None = None,
) -> TrainedPolicy:
    """Returns the policy of a run's newest checkpoint. No code is run from the folder.

    Args:
        output_dir: the run folder, wherever it is now.
        model: needed if the model has layers of your own: what the trainer was given as its
            `policy_model`, `joint_model`, `model_fn` or `value_body`.
        distribution: needed if that is a class of your own.
        best: whether to take the policy with the best evaluation instead.
        top: needed if layers of your own follow the model, as acting layers do: those, in order.
        value_model: needed for a meta-trained policy, if its critic has layers of your own.
        extra_losses: needed for a meta-trained policy that has losses under `inner/`.
        low_level: needed for a meta-trained policy whose low level has layers of your own.
    """
    if foreign := foreign_format(str(output_dir)):
        raise UsageError(
            f"{output_dir} was written by {foreign.package}, which stores no description of the "
            "model. Make the trainer that it had, with init_from=output_dir, and call to_policy()."
        )
    stored = StoredPolicy.read(output_dir, best)
    if stored.is_meta_trained:
        return storage.rebuild(stored, model, distribution, value_model, extra_losses, low_level)
    if value_model or extra_losses or low_level:
        raise UsageError(
            f"The policy in {output_dir} was not meta-trained, so it has no use for value_model, "
            "extra_losses or low_level. Leave them out."
        )
    return stored.to_policy(model, distribution, top)
