"""The base of trainers that have the setting `policy_distribution`."""

from trax_rl_ext import distributions
from trax_rl_ext.checks import Factory
from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import Space
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.settings import settings


@settings
class StochasticPolicyTrainer(Trainer):
    """A trainer whose policy's distribution is the user's choice."""

    policy_distribution: Factory = distributions.trainable_distribution
    """A function from the action space to the distribution over it."""

    @property
    def _choices(self) -> Space:
        """The space that the policy's distribution is over."""
        return self.task.action_space

    def _make_distribution(self) -> distributions.Distribution:
        source = self.policy_distribution
        made = source if isinstance(source, type) else source(self._choices)
        if not isinstance(made, distributions.Distribution):
            raise UsageError(
                "policy_distribution must be a function from the action space to a distribution, "
                f"such as create_distribution, but gives {made!r}. To change the default one, "
                "bind its options, as in Gaussian.std = 0.3."
            )
        return made
