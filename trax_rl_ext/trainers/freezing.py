"""`frozen`: which layers training leaves as they are."""

import fnmatch
from collections.abc import Sequence

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

Frozen = Sequence[str | tl.Layer]


def frozen_paths(frozen: Frozen, paths: tl.Paths) -> frozenset[str]:
    """Returns the paths of these layers, or of those that match these patterns, and all below."""
    if not isinstance(frozen, list | tuple):
        raise UsageError(f"frozen must be a list, such as ['policy/*Body*'], but is {frozen!r}.")
    found: set[str] = set()
    for item in frozen:
        layers = [layer for layer, path in paths.items() if _matches(item, layer, path)]
        below = {paths[part] for layer in layers for part in layer.walk() if part.has_variables}
        if not below:
            known = "\n  ".join(path for layer, path in paths.items() if layer.has_variables)
            raise UsageError(
                f"frozen has {item!r}, which is no layer of this trainer with weights or state. "
                f"Give one of those layers, or a pattern with * for some of their paths:\n  {known}"
            )
        found |= below
    return frozenset(found)


def _matches(item: object, layer: tl.Layer, path: str) -> bool:
    return fnmatch.fnmatchcase(path, item) if isinstance(item, str) else item is layer
