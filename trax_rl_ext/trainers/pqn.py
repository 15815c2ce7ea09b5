"""Parallelised Q-learning (Gallici et al. 2025): no replay and no target network."""

import functools

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import advantages, core, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Flag, Fraction, Group, Size, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common


class _GreedyCritic(core.StateCritic):
    """Values a state by its best allowed action."""

    def value_of(self, run: core.Runner, actions: Array | None = None) -> Array:
        return run(self.network).outputs.max(axis=-1)


@gin.configurable
@settings
class PQNTrainer(Trainer):
    """Regresses Q(s, a) on the λ-returns of max Q, in a few passes over each epoch's steps.

    The targets come from the weights that acted. Layer norms in the body keep that stable.
    """

    lambda_: Fraction = 0.8
    """Exploratory actions do not cut the trace (Peng and Williams 1996)."""
    normalize_rewards: Flag | None = None
    """Whether Q is in units of the usual discounted return. None: unless it has a `value_head`."""
    max_slice_length: Size | None = None
    """Consecutive steps in each row of a batch: by default 1, or 16 if the body has memory."""
    network_settings = Group(common.QNetworkSettings)
    value_steps = Group(common.StepSettings, "value_", train_steps_per_epoch=16)

    missing_from = staticmethod(common.too_many_actions)

    def __post_init__(self) -> None:
        if self.normalize_rewards is None:  # A head's range is given in the units of the rewards.
            self.normalize_rewards = self.network_settings.value_head is None
        super().__post_init__()

    def declare(self, build: core.Builder) -> core.Algorithm:
        networks, gamma = self.network_settings, self.task.gamma
        choice, pair = networks.choice(build), common.make_value_head(networks.value_head)
        heads = models.QHeads([networks.head(choice.n_inputs, networks.dueling)])
        actor = networks.actor(build, models.build_layer("value_body", networks.value_body), heads)
        network = actor.network
        estimator = functools.partial(advantages.td_lambda, lambda_=self.lambda_)
        targets = core.Targets(
            _GreedyCritic(network),
            gamma,
            estimator,
            normalizes_rewards=bool(self.normalize_rewards),
        )

        def next_predictions(ahead: core.Fields) -> Array:
            result = ahead.frozen(network)
            return common.of_actions(result, choice.mode(result.outputs), "predictions")[:, :, 0]

        error = pair.error if pair else tl.Serial(losses.L2Error(), tl.Scale(0.5), name="HalfL2")
        update = self.value_steps.update(
            "value",
            [network],
            aliases=["policy", "value"],
            prepare=[targets],
            losses={"value_loss": losses.TDLoss(error)},
            metrics=common.value_metrics("q_values"),
            fields={
                **common.q_network_fields(network),
                "q_values": lambda f: f["ensemble_q_values"][..., 0],
                "td_errors": lambda f: f["ensemble_q_values"] - f["returns"][..., None],
                "discounts": lambda f: jnp.where(f["terminated"], 0.0, gamma),
                "bootstrap_predictions": lambda f: jax.lax.stop_gradient(f.ahead(next_predictions)),
            },
        )

        def value_of(run: core.Runner, actions: Array) -> Array:
            return common.of_actions(run(network), choice.to_point(actions))[..., 0]

        explore, schedule = networks.exploration(n_decay_steps=30_000)
        return core.Algorithm(
            actor,
            common.SliceSettings(self.max_slice_length).buffer(build, on_policy=True),
            [update],
            acting=[explore],
            schedules={explore: lambda state: schedule(state.n_interactions)},
            value_of=value_of,
            value_unit=targets.unit,
        )
