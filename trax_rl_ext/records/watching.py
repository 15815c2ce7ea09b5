"""Keeps the fingerprints of a run's settings, and learns which of their parts are state."""

import sys
from collections.abc import Mapping
from typing import Any

from trax_rl_ext.records.bytecode import digest
from trax_rl_ext.records.config_notes import Version
from trax_rl_ext.records.fingerprints import SEPARATOR, Fingerprint, fingerprint

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Watch:
    """What changes while a run trains is state, such as a log that is known by several names."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._fingerprints = self._at_start = self._now()
        self.versions = {key: version(parts) for key, parts in self._fingerprints.items()}

    def start(self) -> None:
        """Marks the start of training. What the user has changed before it is no state."""
        self._at_start = self._now()

    def fingerprints(self) -> dict[str, Fingerprint]:
        """Returns them as they were at first, without the state that has shown itself since."""
        self._fingerprints = {
            key: _without_changes(self._fingerprints[key], self._at_start[key], now)
            for key, now in self._now().items()
        }
        return self._fingerprints

    def _now(self) -> dict[str, Fingerprint]:
        return {key: fingerprint(value) for key, value in self._values.items()}


def version(parts: Fingerprint) -> Version:
    """Returns one digest, which the seeds of an experiment share."""
    shared = {k: v for k, v in parts.items() if "seed" not in k.rpartition(SEPARATOR)[2].lower()}
    return Version(digest(shared)[:8], PYTHON)


def _without_changes(parts: Fingerprint, before: Fingerprint, now: Fingerprint) -> Fingerprint:
    changed = tuple(path + SEPARATOR for path, text in before.items() if now.get(path) != text)
    return {path: x for path, x in parts.items() if not (path + SEPARATOR).startswith(changed)}
