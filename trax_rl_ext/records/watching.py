"""Keeps the fingerprints of a run's settings, and learns which of their parts are state."""

import sys
from collections.abc import Mapping
from typing import Any

from trax_rl_ext.records.bytecode import digest
from trax_rl_ext.records.config_notes import Version
from trax_rl_ext.records.fingerprints import SEPARATOR, Fingerprint, fingerprint

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

# By key and path, how state began in this process. A later seed's version must not show its growth.
_first_states: dict[str, dict[str, Fingerprint]] = {}


class Watch:
    """What changes while a run trains is state, such as a log that is known by several names."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._fingerprints = self._at_start = self._now()
        self.versions = {key: version(_as_at_first(key, x)) for key, x in self._at_start.items()}

    def start(self) -> None:
        """Marks the start of training. What the user has changed before it is no state."""
        self._at_start = self._now()

    def fingerprints(self) -> dict[str, Fingerprint]:
        """Returns them as they were at first, without the state that has shown itself since."""
        kept = dict(self._fingerprints)
        for key, now in self._now().items():
            for path, text in self._at_start[key].items():
                if path in kept[key] and now.get(path) != text:
                    state, kept[key] = _split(kept[key], path)
                    _first_states.setdefault(key, {}).setdefault(path, state)
        self._fingerprints = kept
        return kept

    def _now(self) -> dict[str, Fingerprint]:
        return {key: fingerprint(value) for key, value in self._values.items()}


def version(parts: Fingerprint) -> Version:
    """Returns one digest, which the seeds of an experiment share."""

    def is_seed(path: str) -> bool:
        is_function = f"{path}{SEPARATOR}defaults" in parts
        return "seed" in path.rpartition(SEPARATOR)[2].lower() and not is_function

    shared = [(path, text) for path, text in parts.items() if not is_seed(path)]
    return Version(digest(sorted(shared))[:8], PYTHON)


def _as_at_first(key: str, parts: Fingerprint) -> Fingerprint:
    for path, state in _first_states.get(key, {}).items():
        if path and path in parts:
            parts = _split(parts, path)[1] | state
    return parts


def _split(parts: Fingerprint, path: str) -> tuple[Fingerprint, Fingerprint]:
    """Returns the part at a path with all inside it, and the others."""
    inside = {k: v for k, v in parts.items() if (k + SEPARATOR).startswith(path + SEPARATOR)}
    return inside, {k: v for k, v in parts.items() if k not in inside}
