"""The settings of trainers with a policy and a critic that may share their first layers."""

from collections.abc import Callable, Sequence

from trax_rl_ext import layers as tl
from trax_rl_ext import models, optimizers
from trax_rl_ext.checks import Count, Flag
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource
from trax_rl_ext.trainers.settings import settings


@settings
class TwoNetworks(Trainer):
    """Builds the policy's network, and the critic's model on any layers that it shares."""

    policy_model: LayerSource = models.MLPPolicy
    policy_optimizer: OptimizerSource = optimizers.Adam
    policy_lr_schedule: ScheduleSource = None
    value_model: LayerSource | None = None
    """None means `MLPValue`, or with `n_shared_layers` a `Value` on the policy's first layers."""
    n_shared_layers: Count = 0
    """How many of the first top-level layers are the same in both models, and trained by both."""
    share_optimizer_state: Flag = False
    """Whether the shared layers have one set of optimiser slots, instead of one for each update."""

    def _policy_network(self) -> tl.Network:
        distribution = self._policy_dist
        model = build_layer("policy_model", self.policy_model, policy_distribution=distribution)
        return self._binder.policy("policy_model", model, distribution)

    def _critic_model(
        self, network: tl.Network, adapt: Callable[[LayerSource], LayerSource] = lambda x: x
    ) -> tl.Layer:
        """Builds the value model, with its first layers replaced by those of the policy."""
        policy, n_shared = network.layer.sublayers[1], self.n_shared_layers
        if n_shared == 0:
            return build_layer("value_model", adapt(self.value_model or models.MLPValue))
        value = build_layer("value_model", adapt(self.value_model or models.Value))
        if self.value_model is None:
            value = tl.Serial(policy.sublayers[:-1][:n_shared], value, name="Critic")
        n_alike = 0
        if isinstance(policy, tl.Serial) and isinstance(value, tl.Serial):
            for ours, theirs in zip(policy.sublayers[:-1], value.sublayers[:-1], strict=False):
                if repr(ours) != repr(theirs):
                    break
                n_alike += 1
        if n_shared > n_alike:
            names = [[layer.name for layer in model.sublayers] for model in (policy, value)]
            raise UsageError(
                f"n_shared_layers is {n_shared}, but before their heads the two models begin with "
                f"only {n_alike} top-level layers that are alike (policy: {names[0]}, value: "
                f"{names[1]}). Lower it, or give both models the same first layers."
            )
        return tl.Serial(policy.sublayers[:n_shared], value.sublayers[n_shared:], name=value.name)

    def _paths_with_shared_slots(
        self, policy: tl.Network, critics: Sequence[tl.Network]
    ) -> frozenset[str]:
        if not self.share_optimizer_state:
            return frozenset()
        if set(policy.layer.sublayers[1].walk()).isdisjoint(critics[0].layer.walk()):
            raise UsageError("share_optimizer_state needs shared layers. Set n_shared_layers.")
        return policy.paths & paths_of(critics)
