"""Reads gin files for gin: finds what they include, within limits, and notes every statement."""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from gin import config_parser

from trax_rl_ext.config import gin_tables
from trax_rl_ext.errors import UsageError

Binding = config_parser.BindingStatement
Import = config_parser.ImportStatement
Include = config_parser.IncludeStatement

MOST_CHARACTERS = 1_000_000
MOST_FILES = 200

_PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package once it is installed, and beside it in a checkout.
SHIPPED = (_PACKAGE if (_PACKAGE / "gin_configs").is_dir() else _PACKAGE.parent) / "gin_configs"

FLAGS, SWEEP, STORED = "--config", "--sweep", "the run"
"""The origins of statements that are from none of the user's files."""


class Mention(NamedTuple):
    """A macro or a configurable, as a value names it."""

    sign: str
    name: str
    is_called: bool = False

    def __repr__(self) -> str:
        return self.sign + self.name + "()" * self.is_called


class Statement(NamedTuple):
    """A binding, or the definition of a macro."""

    key: str
    mentions: list[Mention]
    place: str
    origin: tuple[Path | str, ...] = (FLAGS,)
    """Its file, after those that include that."""

    @property
    def file(self) -> Path | None:
        """The file that it stands in, if that is one of the user's or a shipped one."""
        return self.origin[-1] if isinstance(self.origin[-1], Path) else None


class _Mentions(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Mention:
        return Mention("@", name, evaluate)

    def macro(self, name: str) -> Mention:
        return Mention("%", name)


def parse(text: str | io.StringIO) -> Iterator[Any]:
    """Yields gin's statements of all kinds, with a `Mention` for each name in a value."""
    return iter(config_parser.ConfigParser(text, _Mentions()))


def statements_in(
    text: str, source: str, origin: Sequence[Path | str] = (FLAGS,)
) -> list[Statement]:
    """Returns those of one text, without any that it includes. It binds and imports nothing."""
    statements = []
    for found in parse(text):
        if isinstance(found, Binding):
            values = jax.tree.leaves(found.value, is_leaf=lambda x: isinstance(x, Mention))
            statements.append(
                Statement(
                    key_of(found),
                    [value for value in values if isinstance(value, Mention)],
                    source.replace("{line}", str(found.location.line_num)),
                    tuple(origin),
                )
            )
    return statements


def parse_binding(text: str) -> tuple[str, Any]:
    """Returns the key and the value of one binding. The value's `repr` is in gin's language."""
    found = list(parse(text))
    if len(found) != 1 or not isinstance(found[0], Binding):
        raise SyntaxError("it must be one binding.")
    return key_of(found[0]), found[0].value


def key_of(binding: Any) -> str:
    """Returns all that stands before the equals sign."""
    name = ".".join(filter(None, [binding.selector, binding.arg_name]))
    return "/".join(filter(None, [binding.scope, name]))


class Reader:
    """Looks for an included file beside the one that includes it, and then in `folders`."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.statements: list[Statement] = []
        self.texts: list[tuple[str, str]] = []
        """Each file as it was written, with its name for messages."""
        self.translate: Callable[[str, str], str] = lambda text, source: text
        self._folders = folders
        self._open_files: list[Path] = []
        self._n_files = self._n_characters = 0

    def imports_in(self, text: str) -> set[str]:
        """Returns the modules that a text and all that it includes import. It imports none."""
        return Reader(self._folders)._imports_in(io.StringIO(text))

    def _imports_in(self, text: io.StringIO) -> set[str]:
        modules = set()
        for found in parse(text):
            if isinstance(found, Import):
                modules.add(found.module)
            elif isinstance(found, Include):
                # Gin's own reading reports a missing file or a cycle, and knows the line.
                path = self._find(found.filename)
                if path and not self._is_open(path):
                    with self.opened(found.filename) as included:
                        modules |= self._imports_in(included)
        return modules

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Lets gin read through this, before its own readers."""
        remove = gin_tables.add_first_reader(self.opened, self._find)
        try:
            yield
        finally:
            remove()

    def _is_open(self, path: Path) -> bool:
        return any(path.samefile(other) for other in self._open_files)

    def _find(self, name: str) -> Path | None:
        beside = [path.parent for path in self._open_files[-1:]]
        paths = (folder / Path(name).expanduser() for folder in [*beside, *self._folders])
        return next((path for path in paths if path.is_file()), None)

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[io.StringIO]:
        path = self._find(name) or Path(name)
        if self._is_open(path):
            cycle = " includes ".join(other.name for other in [*self._open_files, path])
            raise UsageError(f"The includes form a cycle: {cycle}. Remove one of them.")
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MOST_CHARACTERS + 1)
        except UnicodeError as error:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        self._n_files, self._n_characters = self._n_files + 1, self._n_characters + len(text)
        if self._n_characters > MOST_CHARACTERS or self._n_files > MOST_FILES:
            raise UsageError(
                f"With {path}, the config is past the limit of {MOST_CHARACTERS:,} characters in "
                f"{MOST_FILES} files. Keep large data in a module that the config imports."
            )
        self.texts.append((text, source := f"{path}, line {{line}}"))
        named = io.StringIO(text := self.translate(text, source))
        named.name = str(path)  # For gin's messages.
        self._open_files.append(path)
        origin = [file.resolve() for file in self._open_files]
        try:
            yield named
        finally:
            self._open_files.pop()
        self.statements += statements_in(text, source, origin)
