"""Reads a run's `config.gin` as data, so that it can name no code that the user has not."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trax_rl_ext.config import (
    config_formats,
    gin_tables,
    loading,
    reading,
    user_modules,
    validation,
)
from trax_rl_ext.config.gin_tables import is_shipped
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records import members, own_parts, watching
from trax_rl_ext.records.config_notes import Notes, read_notes
from trax_rl_ext.records.fingerprints import fingerprint
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows.train import train_rl

# An id may name these, which are this package's dependencies and extras.
_EXTRAS = ("gymnasium", "ale_py", "envpool", "gymnax", "popgym", "trax_rl_ext")
# Only training reads a dataset, which may be large or gone.
_FOR_TRAINING = (".dataset", ".n_offline_epochs")


class StoredConfig(NamedTuple):
    """The file of a run."""

    path: Path
    statements: list[Any]
    notes: Notes

    @classmethod
    def read(cls, path: Path) -> "StoredConfig":
        """Parses it, and binds and imports nothing. A missing file counts as an empty one."""
        if not path.is_file():
            return cls(path, [], read_notes(""))
        with loading.blamed_on(str(path)), reading.Reader([Path()]).opened(str(path)) as file:
            text = file.getvalue()
            return cls(path, list(reading.parse(file)), read_notes(text))

    @property
    def missing_modules(self) -> list[str]:
        """Those of the user's that the run had, and that are not imported."""
        values = [x.value for x in self.statements if _is_binding(x)]
        envs = [x.value for x in self.statements if _is_binding(x) and x.arg_name == "env"]
        of_ids = user_modules.modules_of_ids(values)
        names = {
            *(x.module for x in self.statements if isinstance(x, reading.Import)),
            *user_modules.modules_of_ids(envs),
            *filter(user_modules.can_be_imported, of_ids),
        }
        ours = (*config_formats.FORMATS, "trax_rl_ext", "__gin__")
        return sorted(x for x in names if _is_foreign(x) and x.partition(".")[0] not in ours)

    def advice(self) -> str:
        """Returns the flags that give the run's modules."""
        return own_parts.import_advice(self.missing_modules)

    @contextlib.contextmanager
    def loaded(self, config_files: Sequence[str | Path], bindings: Sequence[str]) -> Iterator[None]:
        """Replaces gin's configuration by this, and then these. A failure names what to import."""
        try:
            loading.load_over_run(self.path, self._harmless_text(), config_files, bindings)
            self._refuse_unnamed_code()
            yield
            self._check_environments()
        except ValueError as error:  # Also gin's, when a value has a name that it does not know.
            cause = str(error).partition("\n\n")[0].partition("\n  In call to")[0]
            if self.missing_modules and "--import=" not in cause:
                raise UsageError(f"{cause}\n{self.advice()}") from error
            if cause.startswith("No configurable matching reference"):
                raise UsageError(
                    f"{cause} It is your own code. Add --import=MODULE (in Python: imports=[...]) "
                    "with the module that defines it."
                ) from error
            raise

    def _harmless_text(self) -> str:
        """Returns the bindings, each on the line it was on, and no import but that of a format."""
        lines: dict[int, str] = {}
        for statement in self.statements:
            number = statement.location.line_num
            if isinstance(statement, reading.Include):
                raise UsageError(
                    f"In {self.path}, line {number}: a run's config includes no file. Remove that "
                    "line, and give the file with --config_file if you trust it."
                )
            if isinstance(statement, reading.Import):
                if (package := statement.module.partition(".")[0]) in config_formats.FORMATS:
                    lines[number] = f"import {package}"
            elif _is_binding(statement):
                key = reading.key_of(statement)
                if not (key.endswith(_FOR_TRAINING) and is_shipped(key)):
                    lines[number] = f"{key} = {statement.value!r}"
        return "\n".join(lines.get(n + 1, "") for n in range(max(lines, default=0)))

    def _refuse_unnamed_code(self) -> None:
        for key, value in gin_tables.bound().items():
            if not self._binds(key):
                continue
            # Any text may reach `gymnasium.make`, by a macro or as another function's argument.
            for module in filter(_is_foreign, user_modules.modules_of_ids([value])):
                if key.endswith(".env") or user_modules.can_be_imported(module):
                    raise UsageError(f"{key} names the module {module}.")
            # As an environment, a trainer could be given a dataset, and `train_rl` a folder.
            for name in gin_tables.names_in(value, "@"):
                if _trains(name) and not _chooses_only_the_trainer(key):
                    raise validation.mistake(key, f"{key} must not be @{name}. Remove that line.")

    def _check_environments(self) -> None:
        """A module that was not imported may have registered a well-known id anew."""
        for key, value in gin_tables.bound().items() if self.missing_modules else ():
            stored = self.notes.versions.get(key)
            found = stored and self._binds(key) and members.registration(value)
            if stored and found and watching.version(fingerprint(found)).digest != stored.digest:
                raise UsageError(f"{value} is not the environment that it was in training.")

    def _binds(self, key: str) -> bool:
        """Whether the value in force is this file's."""
        statement = validation.statement_of(key)
        return statement is None or statement.origin == (reading.STORED,)


def _trains(name: str) -> bool:
    named = gin_tables.configurable(name)
    return named is train_rl or (inspect.isclass(named) and issubclass(named, Trainer))


def _chooses_only_the_trainer(key: str) -> bool:
    users = {k for k, v in gin_tables.bound().items() if key in gin_tables.names_in(v, "%")}
    return (users or {key}) == {"train_rl.trainer"}


def _is_binding(statement: Any) -> bool:
    return isinstance(statement, reading.Binding)


def _is_foreign(module: str) -> bool:
    return module not in _EXTRAS and sys.modules.get(module) is None
