"""Compares the settings of a run with those that its checkpoint was trained with."""

import ast
import json
from typing import Any, NamedTuple


class InForce(NamedTuple):
    """The settings that decide what a run learns."""

    texts: dict[str, str]
    """By their keys in gin, with macros filled in."""
    chosen: list[str]
    """The keys that were bound. Any other may only be a default of something that ran earlier."""

    def changes_from(self, old: "InForce") -> list[str]:
        """Describes each setting that differs."""
        changes = []
        for key in sorted({*old.texts, *self.texts}):
            before, now = old._text(key), self._text(key)
            if before is None or now is None:
                differs = key in old.chosen or key in self.chosen
            else:
                differs = _value(before) != _value(now)
            if differs:
                changes.append(f"{key} was {before or 'not set'}, and is {now or 'not set'}")
        return changes

    def _text(self, key: str) -> str | None:
        """A key under a scope has the value of the one without, unless it has its own."""
        return self.texts.get(key, self.texts.get(key.rpartition("/")[2]))


def _value(text: str) -> Any:
    """So that 1 equals 1.0, and a tuple the list."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, ValueError):
        return text
