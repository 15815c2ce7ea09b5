"""Lets a stored run keep a default that a new run would no longer get."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from trax_rl_ext.records.folder import RunFolder

_Value = TypeVar("_Value")


def default_for(
    folders: Iterable[str | Path | None], setting: str, value: _Value, earlier: _Value
) -> _Value:
    """Returns `value`, unless the first run in these folders has `earlier`, or no such setting."""
    if value == earlier:
        return value
    stored = (RunFolder(x, only_policy=True).checkpoints for x in folders if x is not None)
    for checkpoints in (x for x in stored if x.numbers()):
        facts = checkpoints.load().facts
        texts = facts["settings"]["texts"]
        # A subclass's settings are under the name of the class that declares them.
        keys = [f"{facts['identity']['trainer']}.{setting}"]
        keys += [key for key in texts if key.endswith(f"Trainer.{setting}")]
        text = next((texts[key] for key in keys if key in texts), repr(earlier))
        return earlier if text == repr(earlier) else value
    return value
