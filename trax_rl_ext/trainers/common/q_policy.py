"""A Gaussian policy that learns from an ensemble of Q critics, in turns with them."""

import dataclasses
import fractions
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import core, distributions, losses, optimizers, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, OptimizerSource, ScheduleSource, Size
from trax_rl_ext.trainers.common.networks import NetworkSettings, make_distribution
from trax_rl_ext.trainers.common.td import Bootstrap, TDSettings, td_fields


def unbounded_actions(action_space: spaces.Space) -> str | None:
    """Serves as `Trainer.missing_from` for a policy that needs bounds."""
    space = spaces.flat_space(action_space)
    if isinstance(space, Box) and spaces.has_range(space.low, space.high).all():
        return None
    return "a Box with finite bounds, or a Tuple or Dict of those"


def action_radii(action_space: spaces.Space) -> np.ndarray:
    """Returns half the range of each action."""
    space = spaces.flat_space(action_space)
    return spaces.centre_and_radius(space.low, space.high)[1]


def squashed_gaussian(build: core.Builder, source: Any) -> distributions.Gaussian:
    """Returns what `policy_distribution` makes, which must be tanh of one with a learned σ."""
    made = make_distribution(source, build.task.action_space)
    if not (
        isinstance(made, distributions.Gaussian)
        and made.options["squash"]
        and made.options["learn_std"]
    ):
        raise UsageError(
            f"{build.owner} needs a Gaussian with squash = True and a learn_std. Leave "
            "policy_distribution and those two options as they are."
        )
    return made


def critics_update(
    build: core.Builder,
    td: TDSettings,
    networks: NetworkSettings,
    actor: core.Actor,
    critics: core.QEnsemble,
    bootstrap: Callable[[core.Fields], Bootstrap],
    lagging: Sequence[tl.Network],
) -> core.Update:
    """Returns the update in which each critic regresses on r + γ·`bootstrap`."""
    error = td.error(build, networks.value_head)
    if "log_variances" in losses.fields_of_error(error):
        raise UsageError("This td_error needs a variance head, which only DQNTrainer has.")
    fields = core.policy_fields(actor, build.task.action_space)
    del fields["old_log_probs"]  # Nothing of the policy that acted is stored.
    fields |= td_fields(bootstrap, build.task.gamma)
    fields["ensemble_q_values"] = lambda f: critics.each(f.result_of, f["actions"])
    fields["predictions"] = lambda f: critics.predictions(f.result_of, f["actions"])
    shared = networks.shared_paths(actor, critics.networks)
    return td.update(build, critics.networks, error, lagging, shared, fields=fields)


@dataclasses.dataclass(frozen=True)
class PolicyTurnSettings:
    """How the policy steps between the critics' steps."""

    policy_optimizer: OptimizerSource = optimizers.Adam
    policy_lr_schedule: ScheduleSource = None
    policy_batch_size: Size | None = None
    """Steps in a batch. None means as many as in the critic's."""
    policy_delay: Size = 1
    """The critic's steps for each of the policy's."""
    policy_train_steps_per_epoch: Count | None = None
    """The policy's steps in an epoch, which replace `policy_delay`."""

    def update(
        self,
        build: core.Builder,
        actor: core.Actor,
        critics: core.QEnsemble,
        value: core.Update,
        shared_paths: frozenset[str] = frozenset(),
        *,
        fields: core.Derivations,
        **parts: Any,
    ) -> core.Update:
        """Returns the update `policy`. It has the fields of `value`, with the critics frozen."""
        n_steps = fractions.Fraction(value.n_steps) / self.policy_delay
        if self.policy_train_steps_per_epoch is not None:
            build.refuse_changed("policy_delay", "policy_train_steps_per_epoch")
            n_steps = fractions.Fraction(self.policy_train_steps_per_epoch)
        rule = core.gradient_step(
            "policy", self.policy_optimizer, self.policy_lr_schedule, shared_paths=shared_paths
        )
        frozen = {
            "ensemble_q_values": lambda f: critics.each(f.frozen, f["actions"]),
            "predictions": lambda f: critics.predictions(f.frozen, f["actions"]),
        }
        return core.Update(
            "policy",
            [actor.network],
            step_rule=rule,
            n_steps=n_steps,
            batch_size=self.policy_batch_size or value.batch_size,
            fields={k: v for k, v in value.fields.items() if k != "priorities"}
            | frozen
            | dict(fields),
            **parts,
        )
