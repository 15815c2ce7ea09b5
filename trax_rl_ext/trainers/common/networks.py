"""A policy and a critic that may share their first layers."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from trax_rl_ext import core, distributions, models, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Flag, LayerSource
from trax_rl_ext.trainers.common.values import HeadSource, make_value_head


def make_distribution(source: Any, space: spaces.Space) -> distributions.Distribution:
    """Returns the distribution over `space` that the setting `policy_distribution` makes."""
    made = source if isinstance(source, type) else source(space)
    if not isinstance(made, distributions.Distribution):
        raise UsageError(
            "policy_distribution must be a function from the action space to a distribution, "
            f"such as create_distribution, but gives {made!r}. To change the default one, "
            "bind its options, as in Gaussian.std = 0.3."
        )
    return made


def with_actions(source: LayerSource) -> LayerSource:
    """Returns a value model's source, with `inject_actions` set if it has that argument."""
    function: Callable[..., Any] = source
    takes_it = models.takes_argument(source, "inject_actions")
    return functools.partial(function, inject_actions=True) if takes_it else source


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    """The models of a policy and of its critics."""

    policy_model: LayerSource = models.MLPPolicy
    value_model: LayerSource | None = None
    """None means `MLPValue`, or with `n_shared_layers` a `Value` on the policy's first layers."""
    value_head: HeadSource = None
    """One from `value_heads`, to predict a distribution. `value_model` then gives its outputs."""
    n_shared_layers: Count = 0
    """How many of the first top-level layers are the same in both models, and trained by both."""
    share_optimizer_state: Flag = False
    """Whether the shared layers have one set of optimiser slots, instead of one for each update."""

    def critic_model(
        self, actor: core.Actor, adapt: Callable[[LayerSource], LayerSource] = lambda x: x
    ) -> tl.Layer:
        """Builds the value model with any head, and with its first layers those of the policy."""
        if (pair := make_value_head(self.value_head)) is None:
            return self._shared_model(actor, adapt)

        def widened(source: Any) -> LayerSource:
            if not models.takes_argument(source, "n_outputs"):
                return adapt(source)
            return functools.partial(cast(Any, adapt(source)), n_outputs=pair.n_outputs)

        return tl.Serial(self._shared_model(actor, widened), pair.head, name="Value")

    def _shared_model(
        self, actor: core.Actor, adapt: Callable[[LayerSource], LayerSource]
    ) -> tl.Layer:
        policy, n_shared = actor.model, self.n_shared_layers
        if n_shared == 0:
            return models.build_layer("value_model", adapt(self.value_model or models.MLPValue))
        value = models.build_layer("value_model", adapt(self.value_model or models.Value))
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

    def q_ensemble(self, build: core.Builder, actor: core.Actor, size: int) -> core.QEnsemble:
        """Returns so many Q critics, each with a value model of its own."""
        layers = [self.critic_model(actor, with_actions) for _ in range(size)]
        if isinstance(self.value_model, tl.Layer) and size > 1:
            raise UsageError(
                "value_model must be a function (in gin: @name, without brackets), which is called "
                "once for each critic. A layer that is already made would be all of them."
            )
        return core.QEnsemble([build.q_critic(f"value_{i}", x) for i, x in enumerate(layers)])

    def shared_paths(self, actor: core.Actor, critics: Sequence[tl.Network]) -> frozenset[str]:
        """Returns the paths of the layers for which both updates keep one optimiser state."""
        if not self.share_optimizer_state:
            return frozenset()
        if set(actor.model.walk()).isdisjoint(critics[0].layer.walk()):
            raise UsageError("share_optimizer_state needs shared layers. Set n_shared_layers.")
        return actor.network.paths & {path for critic in critics for path in critic.paths}
