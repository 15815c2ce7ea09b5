"""The comments of `config.gin`, which say what gin's language cannot."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_VERSION = re.compile(r"^# Version of (\S+): (\w+), by Python (\S+)$", re.MULTILINE)
_UNBOUND = re.compile(r"^# Gin does not know (\S+) = (.*)$", re.MULTILINE)


class Version(NamedTuple):
    """A digest of the code and the values behind a setting."""

    digest: str
    python: str


class Notes(NamedTuple):
    """What a run knows of the user's own code."""

    versions: Mapping[str, Version]
    unbound: Mapping[str, str]
    """The settings of classes that are no configurables."""

    def text(self) -> str:
        """Returns the comments."""
        lines = [f"Gin does not know {key} = {text}" for key, text in sorted(self.unbound.items())]
        for key, version in sorted(self.versions.items()):
            lines.append(f"Version of {key}: {version.digest}, by Python {version.python}")
        return "".join(f"# {line}\n" for line in lines)


def read_notes(text: str) -> Notes:
    """Returns the notes in the text of a `config.gin`."""
    text = text.replace("\r\n", "\n")
    versions = {key: Version(digest, python) for key, digest, python in _VERSION.findall(text)}
    return Notes(versions, dict(_UNBOUND.findall(text)))
