"""Real batches of an update, drawn without any effect on training."""

import functools
import itertools
from collections.abc import Iterator

import jax

from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.drivers import Driver
from trax_rl_ext.core.objective import Context, Fields
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.update import Update

_PLANS_AT_ONCE = 64


def preview_fields(
    driver: Driver, learner: Algorithm, update: Update, state: TrainState
) -> Iterator[Fields]:
    """Yields batches without end, from the buffer and one more epoch of the present policy."""
    state = driver.placement.gather(state)
    new = learner.with_shaped_rewards(state, driver.preview(state).cleared())[1].without_logs()
    _, experience = jax.jit(learner.buffer.add)(state.buffer, new, state.epoch)
    state, experience = jax.device_put((state._replace(buffer=()), experience))
    batches = update.batches(state, experience)
    key_of = functools.partial(jax.random.fold_in, state.key_for("preview"))
    for round_ in itertools.count():
        for index, plan in enumerate(batches.plan(key_of(round_), _PLANS_AT_ONCE)):
            key = jax.random.fold_in(key_of(round_), index)
            context = Context(state.variables, batches.take(plan), key, state.target_weights)
            yield update.objective.fields(context)
