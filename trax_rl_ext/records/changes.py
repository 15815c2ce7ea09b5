"""Compares the settings of a run with those that its checkpoint was trained with."""

import ast
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trax_rl_ext.records.fingerprints import SEPARATOR, Fingerprint


class InForce(NamedTuple):
    """The settings that decide what a run learns. Format 1 has only the first two fields."""

    texts: dict[str, str]
    """By their keys in gin, with macros filled in."""
    chosen: list[str]
    """The keys that were bound. Any other may only be a default of something that ran earlier."""
    objects: dict[str, Fingerprint] = {}  # noqa: RUF012
    """Of the values from Python, whose texts only describe them."""
    code: dict[str, Fingerprint] = {}  # noqa: RUF012
    """Of the user's code that a text names."""
    python: str | None = None
    """The version that made the fingerprints. Another one compiles the same source otherwise."""
    beyond_format_1: Sequence[str] = ()
    """The keys that format 1 left out, or for which it stored a default that was not in force."""

    def changes_from(self, old: "InForce") -> list[str]:
        """Describes each setting that differs."""
        is_comparable = self.python == old.python
        unknown = set() if old.python else set(self.beyond_format_1) - set(old.chosen)
        changes = []
        for key in sorted({*old.texts, *self.texts, *self.code} - unknown):
            before, now = old._text(key), self._text(key)
            edits = list(_edits(old.code.get(key, {}), self.code.get(key, {}), is_comparable))
            if before is None or now is None:
                differs = key in old.chosen or key in self.chosen
            else:
                differs = _value(before) != _value(now)
            if key in old.objects and key in self.objects:
                edits += _edits(old.objects[key], self.objects[key], is_comparable)
                differs = differs and bool(
                    edits or not (is_comparable or key in self.beyond_format_1)
                )
            if differs:
                changes.append(f"{key} was {before or 'not set'}, and is {now or 'not set'}")
            elif edits:
                changes.append(f"{key}: {'; '.join(edits[:3])}")
        return changes

    def _text(self, key: str) -> str | None:
        """A key under a scope has the value of the one without, unless it has its own."""
        return self.texts.get(key, self.texts.get(key.rpartition("/")[2]))


def _edits(before: Fingerprint, now: Fingerprint, with_digests: bool) -> Iterator[str]:
    for path, text in now.items():
        old = before.get(path, text)
        if old == text or _value(old) == _value(text):
            continue
        names = [name.strip("'") for name in path.split(SEPARATOR) if name and not name.isdigit()]
        part = SEPARATOR.join(names) or "it"
        if "#" not in (old[0], text[0]):
            yield f"{part} was {old}, and is {text}"
        elif with_digests:
            yield f"{part} has been edited"


def _value(text: str) -> Any:
    """So that 1 equals 1.0, and a tuple the list."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, ValueError):
        return text
