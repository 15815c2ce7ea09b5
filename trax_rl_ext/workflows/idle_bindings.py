"""Refuses bindings that a run would drop, unless the user has overridden what they were for."""

import collections
import dataclasses
import inspect
import logging
from collections.abc import Collection, Sequence
from typing import Any

from trax_rl_ext import hyperparams
from trax_rl_ext.config import gin_tables, user_modules, validation
from trax_rl_ext.config.config_formats import foreign_format
from trax_rl_ext.config.reading import SHIPPED, SWEEP, Statement
from trax_rl_ext.optimizers import Optimizer
from trax_rl_ext.records.trainer_config import NOT_BOUND
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows import unused_code

_TRAINER = "train_rl.trainer"
# People leave these alone, so a file with all of them is a copy of a run's `config.gin`.
_OF_A_RECORD = {"RLTask.use_action_mask", "RLTask.info_keys", "RLTask.n_workers"}

_logger = logging.getLogger(__name__)


def without_effect(idle: Sequence[str], trainer: Trainer, callback: Any = None) -> list[str]:
    """Returns those unused keys that will stay unused, and any that the trainer took in vain."""
    idle = [x for x in idle if not x.startswith("discover.")]  # Such a file also serves to train.
    keys = [x for x in idle if validation.is_read_at_once(x) or _is_trainers(x)]
    if not foreign_format():
        keys += unused_code.never_read([x for x in idle if x not in keys], trainer, callback)
        in_vain = {k: v for k, v in gin_tables.bound().items() if reason_in_vain(k, trainer)}
        # Every run's config.gin states the defaults.
        keys += [k for k, v in in_vain.items() if not (k in keys or gin_tables.is_default(k, v))]
    return keys


def refuse_dropped(idle: Sequence[str], trainer: Trainer, callback: Any = None) -> None:
    """Raises `UsageError` for one of these unused keys, or names those that may stay unused."""
    if not (keys := without_effect(idle, trainer, callback)):
        return
    if foreign_format():
        _warn(_in_brief(keys))
        return
    in_python = validation.bound_in_python()
    # A caller that passes `train_rl` an argument overrides its binding, as a later file would.
    passed = [key for key in keys if key.startswith("train_rl.")]
    overrides = {key: x for key, x in in_python.items() if not _is_swept(key)}
    overrides |= dict.fromkeys({_TRAINER, "train_rl.task"}.intersection(passed))
    if _TRAINER not in gin_tables.bound():
        overrides[_TRAINER] = None
    for key in sorted(set(keys) - set(passed), key=lambda key: ("." not in key, key)):
        statement = None if key in in_python else validation.statement_of(key)
        if not (_is_swept(key) or (statement and _may_stay(key, statement, overrides, trainer))):
            raise validation.mistake(key, f"{key} would have no effect{_cause(key, trainer)}.")
    places = {key: validation.statement_of(key) for key in keys if not _is_swept(key)}
    places = {key: x for key, x in places.items() if not _is_stored_default(key, x)}
    _warn([key + (f" ({x.place})" if x else "") for key, x in places.items()])


def refuse_dropped_by_evaluation(idle: Sequence[str]) -> None:
    """Raises `UsageError` for an unused `--config`. A file may well hold a whole training."""
    read_apart = (".eval_task", "train_rl.task", _TRAINER)
    for key in filter(validation.is_read_at_once, idle):
        statement = validation.statement_of(key)
        is_flag = statement is not None and statement.file is None
        if is_flag and not (key.endswith(read_apart) or foreign_format()):
            raise validation.mistake(key, f"{key} has no effect on an evaluation. Leave it out.")


def _is_trainers(key: str) -> bool:
    owner = gin_tables.owner_of(key)
    return inspect.isclass(owner) and issubclass(owner, Trainer)


def reason_in_vain(key: str, trainer: Trainer) -> str | None:
    """Returns why the trainer has taken a binding, but has no use for it."""
    if _is_replaced_rate(key, trainer):
        return "beside a schedule, which sets the rate itself"
    if not (trainer._builder.idle_settings and _is_trainers(key)):
        return None
    is_own = isinstance(trainer, gin_tables.owner_of(key))
    return trainer._builder.idle_settings.get(key.rpartition(".")[2]) if is_own else None


def _is_replaced_rate(key: str, trainer: Trainer) -> bool:
    """Whether a binding gives the rate only of optimisers that also have a schedule."""
    if not (key.endswith(".learning_rate") and validation.is_supplied(key)):
        return False
    if type(rate := gin_tables.resolved(key)) not in (int, float):
        return False
    has_schedules = []
    for name in (x.name for x in dataclasses.fields(trainer) if x.name.endswith("optimizer")):
        source = getattr(trainer, name, None)
        with gin_tables.unrecorded():
            made = source() if callable(source) else source
        if isinstance(made, Optimizer) and hyperparams.surely(made.learning_rate == rate):
            schedule = getattr(trainer, name.removesuffix("optimizer") + "lr_schedule", None)
            has_schedules.append(schedule is not None)
    return bool(has_schedules) and all(has_schedules)


def _is_swept(key: str) -> bool:
    """A sweep checks its keys over all points, of which some may have no use for them."""
    statement = validation.statement_of(key)
    return statement is not None and statement.place.startswith(SWEEP)


def _may_stay(key: str, statement: Statement, overrides: dict[str, Any], trainer: Trainer) -> bool:
    if statement.file is not None and statement.file.is_relative_to(SHIPPED):
        return True
    if _is_recorded(key, statement, trainer):
        return True
    if _is_trainers(key) and key.rpartition(".")[2] in NOT_BOUND:
        return False
    read = validation.remembered()
    later = [x for x in read if x.origin != statement.origin and _overrules(x, statement, read)]
    if len(statement.origin) > 1 and (later or overrides):  # An included base.
        return True
    if _is_trainers(key) and not isinstance(trainer, gin_tables.owner_of(key)):
        return _TRAINER in overrides or any(validation.are_same(x.key, _TRAINER) for x in later)
    bound = gin_tables.bound()
    changed = [name for name in bound for x in later if validation.are_same(x.key, name)]
    return any(
        _may_displace(name, value, key, read)
        for name, value in ({name: bound[name] for name in changed} | overrides).items()
    )


def _overrules(other: Statement, statement: Statement, read: list[Statement]) -> bool:
    """Whether a statement comes from an including file, or a later file or flag."""
    includes_it = statement.origin[: len(other.origin)] == other.origin
    is_included = other.origin[: len(statement.origin)] == statement.origin
    return includes_it or (not is_included and read.index(other) > read.index(statement))


def _may_displace(name: str, value: Any, key: str, read: Collection[Statement]) -> bool:
    """Whether binding `name` can leave `key` unused. A mere number chooses no other part."""
    is_number = type(value) in (int, float)
    replaces_a_name = any(x.mentions for x in read if validation.are_same(x.key, name))
    return not is_number or replaces_a_name or name.rpartition(".")[2] == key.rpartition(".")[2]


def _is_recorded(key: str, statement: Statement, trainer: Trainer) -> bool:
    """A run's `config.gin` also has the values of whatever ran before it in the same process."""
    if statement.file is None:
        return False
    if user_modules.is_stored_config(statement.file):
        return True
    if not {x.key for x in validation.remembered() if x.file == statement.file} >= _OF_A_RECORD:
        return False
    if "." not in key or isinstance(trainer, gin_tables.owner_of(key) if _is_trainers(key) else ()):
        return True
    return _states_the_default(key)


def _is_stored_default(key: str, statement: Statement | None) -> bool:
    """This package wrote such a line, and nobody expects anything of it."""
    file = statement and statement.file
    return bool(file and user_modules.is_stored_config(file) and _states_the_default(key))


def _states_the_default(key: str) -> bool:
    if (parameter := gin_tables.parameter_of(key)) is None:
        return False
    names = repr(parameter.default), f"@{getattr(parameter.default, '__name__', '')}"
    return repr(gin_tables.bound()[key]) in names


def _cause(key: str, trainer: Trainer) -> str:
    owner, _, parameter = key.rpartition(".")
    used = type(trainer).__name__
    if not owner:
        return ", since no binding in use names this macro. Remove it"
    if reason := reason_in_vain(key, trainer):
        return f" {reason}. Remove it"
    if winners := validation.bindings_that_supplied(key):
        return f", since {' and '.join(sorted(winners))} is bound too. Change that, or remove this"
    if not _is_trainers(key):
        if gin_tables.was_called(gin_tables.owner_of(key)):
            return f", since the code that calls {owner} passes its own {parameter}. Remove it"
        return f", since nothing in this run uses {owner}. Remove it, or name @{owner} in a setting"
    if parameter in NOT_BOUND:
        return f". {NOT_BOUND[parameter]} instead"
    if type(trainer) is not gin_tables.owner_of(key) and hasattr(trainer, parameter):
        return f", since the trainer is {used}. Bind {used}.{parameter} instead"
    if isinstance(trainer, gin_tables.owner_of(key)):
        return f", since the code that makes {used} passes its own {parameter}. Remove it"
    return f", since the trainer is {used}. Remove it, or bind {_TRAINER} = @{owner}"


def _in_brief(keys: Sequence[str]) -> list[str]:
    """Another library's file often has whole sections for other trainers."""
    counts = collections.Counter(owners := [key.rpartition(".")[0] for key in keys])
    wholly_idle = counts.keys() - {key.rpartition(".")[0] for key in gin_tables.supplied()}
    brief = (
        f"{owner}.*" if owner and owner in wholly_idle and counts[owner] > 3 else key
        for owner, key in zip(owners, keys, strict=True)
    )
    return list(dict.fromkeys(brief))


def _warn(names: Sequence[str]) -> None:
    if names:
        _logger.warning("These bindings have no effect on this run: %s.", ", ".join(names))
