"""Real batches of an update, drawn without any effect on training."""

import functools
import itertools
from collections.abc import Iterator

import jax

from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.drivers import Driver
from trax_rl_ext.core.fields import Context, Fields
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.update import Update

_PLANS_AT_ONCE = 64


def preview_fields(
    driver: Driver, algorithm: Algorithm, update: Update, state: TrainState
) -> Iterator[Fields]:
    """Yields batches without end, from the buffer and one more epoch of the present policy."""
    state = driver.placement.gather(state)
    experience = jax.jit(algorithm.experience_after)(state, driver.preview(state))
    state, experience = jax.device_put((state._replace(buffer=()), experience))
    batches = update.draw(state, experience)
    key_of = functools.partial(jax.random.fold_in, state.key_for("preview"))
    for round_ in itertools.count():
        for index, plan in enumerate(batches.plan(key_of(round_), _PLANS_AT_ONCE)):
            key = jax.random.fold_in(key_of(round_), index)
            context = Context.of(state, batches.take(plan), key)
            yield update.objective.fields(context)
