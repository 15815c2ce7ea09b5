"""`in_stages`: any setting that is only a number can change in the course of a run."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import core
from trax_rl_ext.checks import Count, Real, check
from trax_rl_ext.config import gin_tables, validation
from trax_rl_ext.core import swept
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime import members

_Pick = Callable[[dict[int, float]], Any]


class _Recipe(NamedTuple):
    """How to make a trainer again."""

    task: Callable[[], RLTask]
    trainer: Callable[[RLTask], Any]
    folders: Sequence[Any]
    """Those of its runs, and any that they start from."""


_RECIPE = contextvars.ContextVar[_Recipe | None]("recipe", default=None)
_PICK = contextvars.ContextVar[_Pick | None]("pick", default=None)


@gin.configurable
def in_stages(values: Mapping[int, float]) -> Any:
    """Gives a setting in gin the value that holds at the start of each epoch.

    Args:
        values: each under the count of interactions from which it holds, the first under 0.
            Evaluations and saved policies have the last.
    """
    if not isinstance(values, Mapping) or 0 not in values:
        raise UsageError(
            "in_stages.values must map counts of interactions, from 0 on, to values, as in "
            f"{{0: 0.9, 50_000: 0.99}}, but is {values!r}."
        )
    stages = {
        check("A key of in_stages.values", start, Count): check("in_stages.values", value, Real)
        for start, value in values.items()
    }
    pick = _PICK.get()
    return pick(dict(sorted(stages.items()))) if pick else stages[max(stages)]


def make_trainer(make: Callable[..., Any], make_task: Callable[..., RLTask], **options: Any) -> Any:
    """Returns `make(make_task(), **options)`, which can then follow stages."""
    folders = options.get("output_dir"), options.get("init_from"), *members.folders()
    again = functools.partial(make, output_dir=None, seed=options.get("seed", 0))
    with _setting(_RECIPE, _Recipe(make_task, again, folders)):
        return make(make_task(), **options)


def staged_keys() -> list[str]:
    """Returns the bindings whose values change in stages."""
    return [
        key
        for key, value in gin_tables.bound().items()
        if any(gin_tables.configurable(x) is in_stages for x in gin_tables.names_in(value, "@"))
    ]


def following(driver: core.Driver) -> core.Driver:
    """Returns a driver like this one, which follows any stages that gin has."""
    if _PICK.get() is not None or not (keys := staged_keys()):
        return driver
    named = " and ".join(keys)
    if (recipe := _RECIPE.get()) is None or jax.distributed.is_initialized():
        raise UsageError(
            f"{named} changes in stages, which needs one host, and a trainer that gin makes. Call "
            "rl.workflows.train_rl, or bind a plain number."
        )
    if driver.epoch is None and (unfit := unfit_for_host(keys, recipe.task)):
        raise UsageError(
            f"{unfit[0]} may be read by an environment on the host, which cannot follow stages. "
            "Bind a plain number."
        )
    moment = gin_tables.moment()

    @contextlib.contextmanager
    def remade(pick: _Pick) -> Iterator[core.Driver]:
        with gin_tables.as_of(moment), _setting(_PICK, pick):
            gin_tables.forget_singletons()
            try:
                with (
                    members.being_made(recipe.folders),
                    _silently(),
                    jax.ensure_compile_time_eval(),
                ):
                    trainer = recipe.trainer(recipe.task())
                yield trainer._driver
            finally:
                gin_tables.forget_singletons()

    def use(numbers: Mapping[str, Any], function: Callable[[core.Driver], Any]) -> Any:
        try:
            with remade(lambda stages: _value_at(stages, numbers[swept.CLOCK])) as other:
                return function(other)
        except Exception as error:
            if not (isinstance(error, jax.errors.JAXTypeError) or "Tracer" in str(error)):
                raise
            raise UsageError(
                f"{named} cannot change in stages, which only a number can that decides no shape "
                f"and no branch: {str(error).splitlines()[0]}"
            ) from error

    for pick in (lambda x: min(x.values()), lambda x: max(x.values())):  # Which checks them.
        with remade(pick):
            pass
    return swept.swept(driver, use, {})


def unfit_for_host(keys: Iterable[str], make_task: Callable[[], RLTask]) -> list[str]:
    """Returns those keys that an environment may read. Call it once a trainer has been made."""
    unread = [x for x in keys if not (validation.is_supplied(x) or validation.is_read_at_once(x))]
    with gin_tables.unrecorded():
        gin_tables.forget_supplied()
        make_task()
        of_task = [x for x in keys if validation.is_supplied(x)]
    return [x for x in (*unread, *of_task) if not validation.are_same(x, "RLTask.gamma")]


def _value_at(stages: dict[int, float], n_interactions: Any) -> Any:
    n_begun = (n_interactions >= jnp.array(list(map(float, stages)))).sum()
    return jnp.array(list(stages.values()))[n_begun - 1]


@contextlib.contextmanager
def _silently() -> Iterator[None]:
    """The trainer has said all that it has to say as it was first made."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
