"""Gin files that were written for another library, which are translated as they are read."""

from collections.abc import Callable, Collection
from typing import Protocol

from trax_rl_ext.config import gin_tables


class Translator(Protocol):
    """Reads the texts of one configuration."""

    def translate(self, text: str, source: str) -> str:
        """Returns a text in this package's names, with every statement on the line it was on."""

    def finish(self) -> None:
        """Completes and checks the configuration, once gin has all of it."""


FORMATS: dict[str, Callable[[], Translator]] = {}
"""By the package that such a file imports."""


def format_of(modules: Collection[str]) -> Callable[[], Translator] | None:
    """Returns the translator for files with these imports, or None for this package's own."""
    packages = {module.partition(".")[0] for module in modules}
    return next((FORMATS[name] for name in FORMATS if name in packages), None)


def foreign_format() -> Callable[[], Translator] | None:
    """Returns the translator of the configuration that gin holds, if it needed one."""
    return format_of(gin_tables.imported_modules())
