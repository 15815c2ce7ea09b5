"""What TRPO and MAML share in order to take trust region steps."""

import dataclasses

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Fraction, Positive, Size
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers.terms import Reading


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class TrustRegionSettings:
    """The settings of trainers that take trust region steps."""

    max_kl: Positive = 0.01
    """The bound on each step's mean KL, on its batch."""
    cg_iterations: Size = 10
    cg_damping: Positive = 0.1
    n_backtracks: Count = 10
    """How often a step may be shortened before it is given up."""
    backtrack_ratio: Fraction = 0.8

    def trust_region_step(
        self, distribution: Distribution, policy: tl.Network, other: core.GradientStep
    ) -> core.StepRule:
        """Returns the rule for `policy`. `other` steps the weights that losses own."""
        natural = NaturalGradient(distribution, self.cg_damping, self.cg_iterations)
        return core.TrustRegionStep(
            natural, self.max_kl, self.n_backtracks, self.backtrack_ratio, policy.paths, other
        )


def refuse_moving(policy: tl.Network, update: core.Update, harm: str, advice: str) -> None:
    """Raises `UsageError` if the critic's update would train a layer of the policy."""
    trained = [*update.networks, *(term.network for term in update.objective.losses.values())]
    theirs = {layer for network in trained for layer in network.layer.walk()}
    # A network's first layer is its encoder, which has no weights.
    shared = [x.name for x in policy.layer.sublayers[1].walk() if x in theirs and x.has_variables]
    if shared:
        raise UsageError(
            f"The policy shares {', '.join(shared)} with the value update, whose steps would "
            f"{harm}. Give the critic and its extra losses layers of their own, or {advice}."
        )


def ExactKL(distribution: Distribution, *more: tl.Layer) -> tl.Layer:
    """Returns the term ⟨KL(π_old ‖ π)⟩, followed by `more` layers."""
    names = ["dist_inputs", "old_dist_inputs", "mask"]
    return Reading(names, losses.KLDivergence(distribution), *more)
