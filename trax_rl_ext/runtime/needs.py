"""Lower bounds on what a trainer's settings make a run hold in memory."""

from typing import Any

from trax_rl_ext import buffers, core
from trax_rl_ext.runtime.memory_estimate import Need, Sizes, of_batches

_BYTES_BESIDE_OBSERVATION = 20  # In a slot: an action, a reward, four flags and two indices.


def needs_of(trainer: Any, algorithm: core.Algorithm, epoch: core.EpochShape) -> list[Need]:
    """Returns each with the setting that causes it. Another kind of buffer is not foreseen."""
    sizes, buffer = Sizes.of(algorithm.actor, trainer.task.observed_space), algorithm.buffer
    n_new = epoch.n_envs * epoch.n_steps
    needs = [
        Need("the width of the networks", 2, sizes.weights),  # With their gradients.
        Need("RLTask.n_envs" if epoch.n_steps == 1 else "the size of an epoch", n_new, sizes.step),
    ]
    if isinstance(algorithm, core.meta.MetaAlgorithm):
        _, n_tasks, n_episodes = algorithm.shape
        length, n_copies = n_tasks * epoch.n_steps, n_tasks + algorithm.n_initializations
        needs += of_batches(trainer, sizes, length, length * n_episodes)
        needs.append(Need("n_tasks_per_epoch or n_initializations", n_copies, sizes.weights))
        needs.append(Need("n_eval_episodes", epoch.n_steps * trainer.n_eval_episodes, sizes.step))
    elif isinstance(buffer, buffers.LastEpochs):
        n_kept = buffer.n_epochs * n_new
        setting = "n_replay_epochs" + " or RLTask.n_envs" * (epoch.n_steps == 1)
        needs.append(Need(setting, n_kept - n_new, sizes.step))
        needs += of_batches(trainer, sizes, min(buffer.length, epoch.n_steps), n_kept)
    elif isinstance(buffer, buffers.Replay):
        slot, first = sizes.observation + _BYTES_BESIDE_OBSERVATION, algorithm.updates[0]
        needs.append(Need("buffer_size", buffer.n_slots * epoch.n_envs, slot))
        needs += of_batches(trainer, sizes, length=1, n_in_all=buffer.batch_size)
        if getattr(trainer, "value_train_steps_per_epoch", None) is None:
            n_draws = int(first.n_steps) * buffer.n_pieces(first.batch_size or buffer.batch_size)
            needs.append(Need("updates_per_step or the batch size", n_draws, 4))
    return needs
