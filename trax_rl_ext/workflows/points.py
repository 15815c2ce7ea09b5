"""Makes and checks the trainer of each point of a sweep, so that none sees another's values."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gin
import jax

from trax_rl_ext import engine
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.config_text import is_shipped
from trax_rl_ext.trainers import Trainer, together
from trax_rl_ext.trainers.plan import Plan
from trax_rl_ext.workflows import strictness
from trax_rl_ext.workflows.sweeps import Choice
from trax_rl_ext.workflows.train import configuration_errors, train_rl

_logger = logging.getLogger(__name__)


def points(
    choices: Sequence[Choice],
    folders: Sequence[str | None],
    seeds: range,
    vary: Callable[[Sequence[str]], None],
) -> Iterator[together.Point]:
    """Yields one for each choice, or for each of its seeds if the trainer is the user's own."""
    keys = list(choices[0].values)
    # The user's code may read these at any time, even inside a function that JAX has traced once.
    own_keys = [key for key in keys if not is_shipped(key)]
    forget = jax.clear_caches if own_keys else lambda: None
    winners: dict[str, set[str]] = {key: set() for key in keys}
    for choice, folder in zip(choices, folders, strict=True):
        apply = functools.partial(vary, choice.bindings)
        apply()
        runs = [(seed, below(folder, f"seed_{seed}" if len(seeds) > 1 else "")) for seed in seeds]
        gin.config._SINGLETONS.clear()
        bound = gin.get_bindings(train_rl)
        plan = Plan(**{x.name: bound[x.name] for x in dataclasses.fields(Plan) if x.name in bound})
        shares = [runs] if _is_ours(bound.get("trainer")) else [[run] for run in runs]
        for share in shares:
            forget()
            template = _template(seed=share[0][0])
            for key in keys:
                winners[key] |= strictness.bindings_that_supplied(key)
            epoch = None
            if len(choices) * len(shares) > 1 and all(map(strictness.is_supplied, own_keys)):
                forget()
                gin.config._OPERATIVE_CONFIG.clear()
                epoch = together.traced_epoch(template)
                if any(map(strictness.is_supplied, own_keys)):
                    epoch = None  # An evaluation would read it again, between other points' work.
            yield together.Point(template, plan, share, choice.values, epoch, apply, forget)
    _check_reach(winners)


def below(folder: str | None, name: str) -> str | None:
    """Joins a path or a URL, if there is one, and a name, if there is one."""
    return f"{folder}/{name}" if folder and name else folder


def _template(seed: int) -> Trainer:
    with jax.default_device(engine.Placement.current().devices[0]), configuration_errors():
        template = train_rl(None, seed, dry_run=True)
    if type(template).run_until is not Trainer.run_until:
        raise UsageError(
            f"{type(template).__name__} has its own run_until, which runs that train together "
            "never call. Train them one by one, without --n_seeds and --sweep."
        )
    template._config  # noqa: B018  # What gin has supplied is known only now.
    return template


def _is_ours(make: Any) -> bool:
    """Whether one trainer can stand for all seeds. The user's code may look at the seed."""
    return inspect.isclass(make) and make.__module__.startswith("trax_rl_ext.")


def _check_reach(winners: dict[str, set[str]]) -> None:
    for key, found in winners.items():
        others = " and ".join(sorted(found - {key}))
        if key not in found and strictness.is_read_at_once(key):
            cause = f", since {others} is bound too" if others else ""
            raise UsageError(
                f"No run uses {key}{cause}, so all points of that sweep would be the same. Sweep "
                "a setting that is in use."
            )
        if others and "/" not in key:
            _logger.warning("The sweep of %s leaves %s as it is bound.", key, others)
