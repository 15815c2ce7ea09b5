"""Gin files that were written for another library, which are translated as they are read."""

from collections.abc import Callable, Collection
from typing import Protocol

import gin


class Translator(Protocol):
    """Reads the texts of one configuration."""

    def translate(self, text: str, source: str) -> str:
        """Returns a text in this package's names, with every statement on the line it was on."""

    def finish(self) -> None:
        """Completes and checks the configuration, once gin has all of it."""


DIALECTS: dict[str, Callable[[], Translator]] = {}
"""By the package that such a file imports."""


def dialect_of(modules: Collection[str]) -> Callable[[], Translator] | None:
    """Returns that of a configuration with these imports, unless it is this package's own."""
    packages = {module.partition(".")[0] for module in modules}
    return next((DIALECTS[name] for name in DIALECTS if name in packages), None)


def dialect_in_force() -> Callable[[], Translator] | None:
    """Returns that of the configuration which gin holds."""
    return dialect_of([statement.module for statement in gin.config._IMPORTS])
