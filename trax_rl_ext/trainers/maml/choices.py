"""Which of `MAMLTrainer`'s settings cannot go together, and which others then have no effect."""

import dataclasses
from typing import Any

from trax_rl_ext import core
from trax_rl_ext.errors import UsageError

_EPOCH_SIZES = ("n_trajectories_per_task", "n_trajectories_per_epoch", "n_interactions_per_epoch")
_OF_A_VALUE_UPDATE = ("optimizer", "lr_schedule", "batch_size", "train_steps_per_epoch")


def refuse_several_epoch_sizes(trainer: Any) -> None:
    """Raises `UsageError` if more than one setting says how much an epoch collects."""
    given = [name for name in _EPOCH_SIZES if getattr(trainer, name) is not None]
    if len(given) > 1:
        raise UsageError(f"MAMLTrainer has {' and '.join(given)}. Set all but one to None.")


def refuse_nonsense(trainer: Any) -> None:
    """Raises `UsageError`, with the reason, for choices that make no sense together."""
    has_head = trainer.baseline == "value_head"
    for is_so, reason in [
        (
            has_head and trainer.outer_step == "trpo",
            "baseline = 'value_head' and outer_step = 'trpo': a trust region measures only the "
            "policy, so it cannot size the value head's step. Use outer_step = 'ppo' or 'a2c', or "
            "baseline = 'critic'",
        ),
        (
            has_head and trainer.inner_step == "natural",
            "baseline = 'value_head' and inner_step = 'natural': the Fisher matrix measures only "
            "the policy, so it cannot size the value head's step. Use another inner_step, or "
            "baseline = 'adapted_critic'",
        ),
        (
            trainer.n_trajectories_per_task == 1
            and trainer.task.max_steps == 1
            and trainer.advantage_normalization,
            "n_trajectories_per_task = 1 and episodes of one step: a single advantage is 0 once "
            "it is normalised, so nothing would be learned. Play more episodes of each task",
        ),
        (
            trainer.save_eval_episodes and not trainer.n_eval_episodes,
            "save_eval_episodes and n_eval_episodes = 0: there would be none to save. Set "
            "n_eval_episodes above 0",
        ),
    ]:
        if is_so:
            raise UsageError(f"MAMLTrainer cannot have both {reason}.")


def refuse_late_changes(algorithm: core.Algorithm) -> None:
    """Raises `UsageError` for the parts of an algorithm that adapting would go without."""
    if algorithm.process or algorithm.acting:
        raise UsageError(
            "MAMLTrainer adapts while it collects, and a saved policy does too, so a reward_layer, "
            "a step of process or an acting layer would come too late. Change the tasks "
            "themselves, or the policy's model."
        )


def idle_settings(trainer: Any) -> list[tuple[str, list[str]]]:
    """Returns (a reason, the settings that have no effect for it), for the choices made."""
    inner, outer, baseline = trainer.inner_step, trainer.outer_step, trainer.baseline
    of_trust_region = [field.name for field in dataclasses.fields(trainer.trust_region_settings)]
    cases = [
        (
            inner != "ppo",
            "unless inner_step is 'ppo'",
            ["inner_n_passes", "inner_n_batches", "inner_epsilon"],
        ),
        (
            inner != "natural",
            "unless inner_step is 'natural'",
            ["inner_cg_iterations", "inner_cg_damping"],
        ),
        (outer != "ppo", "unless outer_step is 'ppo'", ["epsilon", "kl_coeff"]),
        (outer != "trpo", "unless outer_step is 'trpo'", of_trust_region),
        (
            outer == "trpo" and not trainer.extra_losses,
            "on a trust region step",
            ["policy_optimizer", "policy_lr_schedule"],
        ),
        (
            baseline == "linear",
            "with the linear baseline",
            ["value_model", "value_clip", "scale_value_targets"],
        ),
        (
            baseline in ("linear", "value_head"),
            "without a separate critic",
            [f"value_{name}" for name in _OF_A_VALUE_UPDATE],
        ),
        (baseline != "value_head", "unless baseline is 'value_head'", ["value_loss_coeff"]),
        (
            baseline != "adapted_critic",
            "unless baseline is 'adapted_critic'",
            ["value_inner_step_size"],
        ),
        (
            trainer.n_initializations == 1,
            "with one initialisation",
            ["n_epochs_per_initialization", "dominance_temperature"],
        ),
    ]
    return [(reason, names) for is_so, reason, names in cases if is_so]
