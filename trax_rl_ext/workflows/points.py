"""Makes and checks the trainer of each point of a sweep, so that none sees another's values."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gin
import jax

from trax_rl_ext.config import gin_tables, validation
from trax_rl_ext.config.gin_tables import is_shipped
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime import members
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows import idle_bindings
from trax_rl_ext.workflows.sweeps import Choice
from trax_rl_ext.workflows.train import configuration_errors, train_rl

_PLAN = [field.name for field in dataclasses.fields(Plan)]

_logger = logging.getLogger(__name__)


class Point(NamedTuple):
    """One choice of settings, and the runs that have it."""

    trainer: Trainer
    """Made for one device and without a folder. Each run gets a copy."""
    plan: Plan
    runs: Sequence[tuple[int, str | None]]
    """The seed and the folder of each."""
    choice: Choice
    bound: dict[str, Any]
    """The swept values that may change the program, as gin holds them."""
    read_later: frozenset[str]
    """Those of their keys that making the trainer has not used, though the user's code may."""
    in_vain: dict[str, str | None]
    """For each of their keys, why the trainer has no use for the value, if it has none."""
    suppliers: dict[str, set[str]]
    """For each swept key, the bindings from which its parameter has had a value."""
    sees_seed: bool
    """Whether the trainer is the user's own, whose code may look at the seed."""
    configure: Callable[[], Any]
    """Puts its settings in force."""


def points(
    choices: Sequence[Choice],
    folders: Sequence[str | None],
    seeds: range,
    vary: Callable[[Sequence[str]], None],
    is_tracked: bool = False,
) -> Iterator[Point]:
    """Yields one for each choice, or for each of its seeds if the trainer is the user's own."""
    keys = list(choices[0].values)
    of_program = [key for key in keys if key.removeprefix("train_rl.") not in _PLAN]
    for choice, folder in zip(choices, folders, strict=True):
        configure = functools.partial(vary, choice.bindings)
        configure()
        runs = [(seed, below(folder, f"seed_{seed}" if len(seeds) > 1 else "")) for seed in seeds]
        arguments = gin.get_bindings(train_rl)
        plan = Plan(**{name: arguments[name] for name in _PLAN if name in arguments})
        bound = {key: gin.query_parameter(in_gin(key)) for key in of_program}
        sees_seed = not _is_ours(arguments.get("trainer"))
        for share in [[run] for run in runs] if sees_seed else [runs]:
            forget_traces(keys)
            trainer = make_member(share[0][0], share)
            if folder is not None or is_tracked:
                trainer._subject  # noqa: B018  # What gin has supplied is known only now.
            supplied = {key: validation.bindings_that_supplied(key) for key in keys}
            in_vain = {key: idle_bindings.reason_in_vain(key, trainer) for key in of_program}
            unused = (key for key in of_program if key not in supplied[key])
            read_later = frozenset(key for key in unused if not validation.is_read_at_once(key))
            uses = read_later, in_vain, supplied
            yield Point(trainer, plan, share, choice, bound, *uses, sees_seed, configure)


def refuse_idle_sweeps(made: Sequence[Point]) -> None:
    """Raises `UsageError` for a swept setting that no trainer takes, or has a use for."""
    _check_reach({k: set().union(*(x.suppliers[k] for x in made)) for k in made[0].suppliers})
    for key in made[0].bound:
        # No trainer objects to a default.
        chosen = [x for x in made if not gin_tables.is_default(key, x.bound[key])]
        if chosen and all(reasons := [x.in_vain[key] for x in chosen]):
            raise UsageError(f"{key} would have no effect {reasons[0]}. Vary a setting in use.")


def make_member(seed: Any, runs: Sequence[tuple[int, str | None]]) -> Trainer:
    """Makes the trainer that gin is configured for, without tracing its layers."""
    gin_tables.forget_singletons()
    with members.being_made([folder for _, folder in runs]), configuration_errors():
        trainer = train_rl(None, seed, dry_run=True)
    if type(trainer).run_until is not Trainer.run_until:
        raise UsageError(
            f"{type(trainer).__name__} has its own run_until, which runs that train together "
            "never call. Train them one by one, without --n_seeds and --sweep."
        )
    return trainer


@contextlib.contextmanager
def saying_each_thing_once() -> Iterator[None]:
    """What the trainer of one run has to say, that of every other would repeat."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        n_before = len(said)
        said.add(record.getMessage())
        return len(said) > n_before

    names = (name for name in logging.root.manager.loggerDict if name.startswith("trax_rl_ext."))
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, list(names)):
            logger.addFilter(is_new)
            stack.callback(logger.removeFilter, is_new)
        yield


def forget_traces(swept: Sequence[str]) -> None:
    """The user's code may have read a swept value inside a function that JAX traces only once."""
    if not all(map(is_shipped, swept)):
        jax.clear_caches()


def in_gin(key: str) -> str:
    """Returns the key of a binding or of a macro as gin's functions take it."""
    return key if "." in key else f"%{key}"


def below(folder: str | None, name: str) -> str | None:
    """Joins a path or a URL, if there is one, and a name, if there is one."""
    return f"{folder}/{name}" if folder and name else folder


def _is_ours(make: Any) -> bool:
    return inspect.isclass(make) and make.__module__.startswith("trax_rl_ext.")


def _check_reach(winners: dict[str, set[str]]) -> None:
    for key, found in winners.items():
        others = " and ".join(sorted(found - {key}))
        if key not in found and validation.is_read_at_once(key):
            cause = f", since {others} is bound too" if others else ""
            raise UsageError(
                f"No run uses {key}{cause}, so all of its values would give the same run. Vary a "
                "setting that is in use."
            )
        if others and "/" not in key:
            _logger.warning("The sweep of %s leaves %s as it is bound.", key, others)
