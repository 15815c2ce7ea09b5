"""Translates Trax's gin files, of 2020 and of 1.4.1, into the names that gin knows here."""

import contextlib
import inspect
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gin
import jax

from trax_rl_ext.compat import importing, scope
from trax_rl_ext.compat.old_names import RENAMED
from trax_rl_ext.config import config_formats, gin_tables, reading
from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.trainers import Trainer

_OF_TASK = """initial_trajectories dm_suite random_starts time_limit timestep_to_np
    num_stacked_frames n_replay_epochs"""
_MOVED = {
    "train_rl.light_rl_trainer": "train_rl.trainer",
    "train_rl.light_rl_agent": "train_rl.trainer",
    "gae.gae_lambda": "gae.lambda_",
    **{f"RLTask.{name}": f"TraxTask.{name}" for name in _OF_TASK.split()},
}
_OF_EARLIEST_TRAINERS = """env_name max_timestep clip_rewards rendered_env resize resize_dims
    trainer_class trajectory_dump_dir num_actions train_batch_size eval_batch_size"""
# Trax writes these into an output directory's config.gin. They configure its own machinery.
_MACHINERY = """backend TrainTask EvalTask DotProductCausalAttention ConfigurableAttention
    SplitIntoHeads MergeHeads Adafactor.weight_decay_n_steps PositionalEncoding CausalAttention
    multifactor.history"""
_DEFAULTS = {"trainer": "@PolicyGradient", "task": "@TraxTask", "report_every": 1, "eval_every": 1}
_N_EPOCHS = 10_000

_logger = logging.getLogger(__name__)


def install() -> None:
    """Makes Trax's modules import from here, and gin read Trax's files, for the whole process."""
    if not importing.is_installed():
        importing.stand_in_for_trax()
        _translate_for_plain_gin()


class TraxTranslator:
    """Translates one configuration. Making one calls `install`, for the modules that it imports."""

    def __init__(self) -> None:
        install()
        self._has_own_modules = False
        self._idle: list[str] = []
        self._unknown: list[tuple[type[Trainer], str, str]] = []

    def translate(self, text: str, source: str) -> str:
        lines = [""] * (text.count("\n") + 1)
        for statement in reading.parse(text):
            number = statement.location.line_num
            place = source.replace("{line}", str(number))
            try:
                lines[number - 1] = self._statement(statement, place)
            except UsageError as error:
                raise UsageError(f"In {place}: {error}") from None
        return "\n".join(lines)

    def finish(self) -> None:
        bound = gin.get_bindings("train_rl", resolve_references=False)
        defaults = _DEFAULTS | ({} if "n_interactions" in bound else {"n_epochs": _N_EPOCHS})
        gin.parse_config([f"train_rl.{k} = {v}" for k, v in defaults.items() if k not in bound])
        trainer = gin_tables.resolved("train_rl.trainer")
        for owner, parameter, place in self._unknown:
            if inspect.isclass(trainer) and issubclass(trainer, owner):
                advice = suggestion(parameter, [*_parameters(owner), *owner._aliases])
                raise UsageError(f"In {place}: {owner.__name__} has no {parameter!r}.{advice}")
            _logger.warning(
                "In %s: %s has no %r, but is not in use.", place, owner.__name__, parameter
            )
        if self._idle:
            named = ", ".join(dict.fromkeys(self._idle))
            _logger.warning("These bindings of Trax's have no effect here: %s.", named)

    def _statement(self, statement: Any, place: str) -> str:
        match statement:
            case reading.Import(module=module):
                if module.split(".")[0] == "trax":
                    return "import trax.rl"  # A name that is unknown fails where it is used.
                self._has_own_modules = True
                return statement.format()
            case reading.Include(filename=name):
                return f"include {name!r}"
            case reading.Binding(scope=scopes, selector=owner, arg_name=parameter):
                key = self._key(owner, parameter, statement.value, place) if parameter else owner
                if key is None:
                    return ""
                value = jax.tree.map(
                    lambda x: _reference(x, self._has_own_modules),
                    statement.value,
                    is_leaf=_is_leaf,
                )
                return f"{scopes}/{key} = {value!r}".lstrip("/")
        return ""  # The heading of a block, whose bindings follow by themselves.

    def _key(self, owner: str, parameter: str, value: Any, place: str) -> str | None:
        """Returns the key to bind instead, or None if there is nothing to bind."""
        name = owner.rpartition(".")[2]
        name = RENAMED.get(name, name)
        if {name, f"{name}.{parameter}"} & {*_MACHINERY.split()}:
            self._idle.append(f"{name}.{parameter}")
            return None
        if name == "train_rl" and parameter in ("light_rl", *_OF_EARLIEST_TRAINERS.split()):
            if parameter == "light_rl" and value:
                return None
            if parameter in ("light_rl", "trainer_class"):
                raise scope.out_of_scope(f"train_rl.{parameter} = {value!r}")
            self._idle.append(f"train_rl.{parameter}")
            return None
        selector = _selector(owner, self._has_own_modules)
        key, cls = f"{selector}.{parameter}", _ours(selector)
        if not (inspect.isclass(cls) and issubclass(cls, Trainer)):
            return _MOVED.get(key, key)
        if (own := cls._aliases.get(parameter, parameter)) in _parameters(cls):
            return f"{selector}.{own}"
        self._unknown.append((cls, parameter, place))
        return None


def _translate_for_plain_gin() -> None:
    """Lets `gin.parse_config_file` read a file that imports trax."""

    def is_traxs(name: str) -> bool:
        modules = os.path.isfile(name) and reading.Reader([Path()]).imports_in(f"include {name!r}")
        return config_formats.format_of(modules or ()) is TraxTranslator

    @contextlib.contextmanager
    def translated(name: str) -> Iterator[io.StringIO]:
        reader, translator = reading.Reader([Path()]), TraxTranslator()
        reader.translate = translator.translate
        with reader.installed(), reader.opened(name) as text:
            yield text
        translator.finish()

    gin_tables.add_first_reader(translated, is_traxs)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, reading.Mention)


def _reference(value: Any, may_be_the_users: bool) -> Any:
    if not _is_leaf(value) or value.sign != "@":
        return value
    *scopes, selector = value.name.split("/")
    return value._replace(name="/".join([*scopes, _selector(selector, may_be_the_users)]))


def _selector(given: str, may_be_the_users: bool) -> str:
    """Returns ours for one of Trax's. Any other, such as the user's, stays as it is."""
    from trax_rl_ext.compat.modules import MODULES

    module, _, name = given.rpartition(".")
    is_traxs = module.split(".")[0] == "trax"
    if module and not is_traxs and not any(known.endswith(f".{module}") for known in MODULES):
        return given
    if module:
        scope.refuse_if_out_of_scope(given)
    matches = gin_tables.selectors(name := RENAMED.get(name, name))
    if ours := list(filter(gin_tables.is_ours, matches)):
        return gin_tables.shortest(ours[0]) if module else name
    if not (matches or may_be_the_users):
        scope.refuse_if_out_of_scope(given)
    if is_traxs:
        raise UsageError(f"Trax's {given} has no counterpart here. Bind a function of your own.")
    return given


def _ours(selector: str) -> Any:
    matches = gin_tables.selectors(selector)
    is_ours = len(matches) == 1 and gin_tables.is_ours(matches[0])
    return gin_tables.configurable(matches[0]) if is_ours else None


def _parameters(cls: type) -> list[str]:
    return list(inspect.signature(cls).parameters)
