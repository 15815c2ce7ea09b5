"""Trust region steps, which TRPO and MAML take."""

import dataclasses

from trax_rl_ext import core
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Fraction, Positive, Size


@dataclasses.dataclass(frozen=True)
class TrustRegionSettings:
    """The size of a step, and how it is searched for."""

    max_kl: Positive = 0.01
    """The bound on each step's mean KL, on its batch."""
    cg_iterations: Size = 10
    cg_damping: Positive = 0.1
    n_backtracks: Count = 10
    """How often a step may be shortened before it is given up."""
    backtrack_ratio: Fraction = 0.8

    def step_rule(self, actor: core.Actor, other: core.GradientStep) -> core.StepRule:
        """Returns the rule for the actor's network. `other` steps the weights that losses own."""
        natural = core.NaturalGradient(actor.distribution, self.cg_damping, self.cg_iterations)
        search = self.max_kl, self.n_backtracks, self.backtrack_ratio
        return core.TrustRegionStep(natural, *search, actor.network.paths, other)


def refuse_moving(algorithm: core.Algorithm, harm: str, advice: str) -> None:
    """Raises `UsageError` if another update than the policy's would train one of its layers."""
    for update in [x for x in algorithm.updates if x is not algorithm.policy_update]:
        trained = [*update.networks, *(term.network for term in update.objective.losses.values())]
        theirs = {layer for network in trained for layer in network.layer.walk()}
        if shared := [
            x.name for x in algorithm.actor.model.walk() if x in theirs and x.has_variables
        ]:
            raise UsageError(
                f"The policy shares {', '.join(shared)} with the {update.name} update, whose steps "
                f"would {harm}. Give the critic and its extra losses layers of their own, or "
                f"{advice}."
            )
