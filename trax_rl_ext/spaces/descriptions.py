"""Which spaces are supported, when two are alike, and how one is stored as JSON."""

from typing import Any

import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import nests
from trax_rl_ext.spaces.masks import Masked
from trax_rl_ext.spaces.nests import Space


def check_spaces(observation_space: Space, action_space: Space) -> None:
    """Raises `UsageError` for spaces that no trainer can train on."""
    for kind, space in (("observation", observation_space), ("action", action_space)):
        if not _is_supported(space):
            raise UsageError(
                f"The {kind} space {space} is not supported by any trainer. All take Box, "
                "Discrete, MultiDiscrete, MultiBinary, and any Tuple or Dict of those that is not "
                f"empty. gymnasium.wrappers.Transform{kind.title()} can turn it into one."
            )


def _is_supported(space: Space) -> bool:
    if isinstance(space, spaces.Dict) and len(set(map(type, space))) > 1:
        return False  # Its keys have no order.
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return len(space) > 0 and all(map(_is_supported, nests.parts(space).values()))
    return isinstance(space, nests.ARRAY_SPACES)


def are_alike(first: Space, second: Space) -> bool:
    """Whether two spaces differ at most in the bounds and the precision of their Boxes."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return (
            first.shape == second.shape
            and np.dtype(first.dtype).kind == np.dtype(second.dtype).kind
        )
    if isinstance(first, Masked) and isinstance(second, Masked):
        return first.is_apart == second.is_apart and are_alike(first.space, second.space)
    if isinstance(first, spaces.Tuple | spaces.Dict) and type(first) is type(second):
        ours, theirs = nests.parts(first), nests.parts(second)
        return list(ours) == list(theirs) and all(map(are_alike, ours.values(), theirs.values()))
    return first == second


def describe_space(space: Space) -> dict[str, Any]:
    """Returns `space` as JSON, for `rebuild_space`."""
    if isinstance(space, spaces.Box):
        return {
            "type": "Box",
            "low": _compact(space.low),
            "high": _compact(space.high),
            "shape": space.shape,
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.Discrete):
        # Older releases of Gymnasium take no dtype, so name it only where it was chosen.
        dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "type": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": space.n}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [describe_space(item) for item in space.spaces]}
    if isinstance(space, spaces.Dict):
        items = [[key, describe_space(item)] for key, item in space.spaces.items()]
        return {"type": "Dict", "items": items}
    if isinstance(space, Masked):
        return {
            "type": "Masked",
            "of": describe_space(space.space),
            "sizes": space.sizes,
            "source": space.source,
        }
    raise UsageError(f"The space {space} is not supported.")


def rebuild_space(description: dict[str, Any]) -> Space:
    """Returns the space that `describe_space` described."""
    match description:
        case {"type": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype}:
            low, high = (np.full(shape, np.array(bound, dtype)) for bound in (low, high))
            return spaces.Box(low, high, tuple(shape), np.dtype(dtype).type)
        case {"type": "Discrete", "n": n, "start": start, **options}:
            return spaces.Discrete(n, start=start, **options)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, dtype, start=start)
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape)
        case {"type": "Tuple", "items": items}:
            return spaces.Tuple([rebuild_space(item) for item in items])
        case {"type": "Dict", "items": items}:
            return spaces.Dict([(key, rebuild_space(item)) for key, item in items])
        case {"type": "Masked", "of": inner, "sizes": sizes, "source": source}:
            return Masked(rebuild_space(inner), sizes, source)
    raise UsageError(f"Cannot rebuild a space from {description}. Upgrade trax_rl_ext.")


def _compact(bounds: np.ndarray) -> Any:
    """An image has one bound for all its pixels, so store it once."""
    if not bounds.size:
        return 0
    if np.all(bounds == bounds.flat[0]):
        bounds = np.asarray(bounds.flat[0])
    # JSON has no infinity.
    return np.where(np.isinf(bounds), bounds.astype(str), bounds.astype(object)).tolist()
