"""Conversion between the elements of Gymnasium spaces and the arrays that networks see."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import ShapeDtype

Space = spaces.Space[Any]

# A Box whose bounds are as wide as its dtype allows has, in effect, none.
_UNBOUNDED = 1e30

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
"""The spaces whose elements are single arrays."""


def check_spaces(observation_space: Space, action_space: Space) -> None:
    """Raises `UsageError` for spaces that cannot be trained on."""
    if not isinstance(action_space, ARRAY_SPACES):
        raise UsageError(
            f"The action space {action_space} is not supported. Use Box, Discrete, MultiDiscrete "
            "or MultiBinary, for example through gymnasium.wrappers.TransformAction."
        )
    describe_space(observation_space)


def are_alike(first: Space, second: Space) -> bool:
    """Whether two spaces differ at most in the bounds and the precision of their Boxes."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return (
            first.shape == second.shape
            and np.dtype(first.dtype).kind == np.dtype(second.dtype).kind
        )
    if isinstance(first, spaces.Tuple) and isinstance(second, spaces.Tuple):
        return len(first) == len(second) and all(map(are_alike, first, second))
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return list(first) == list(second) and all(map(are_alike, first.values(), second.values()))
    return first == second


def observation_signature(space: Space) -> ShapeDtype:
    """Returns the signature of one stored observation."""
    if isinstance(space, ARRAY_SPACES):
        dtype = np.dtype(space.dtype)
        if dtype.itemsize > 4:  # JAX computes in 32 bits. A Box may be too wide for such integers.
            dtype = np.dtype(np.float32 if isinstance(space, spaces.Box) else np.int32)
        return ShapeDtype(space.shape or (), dtype)
    return ShapeDtype((spaces.flatdim(space),), np.float32)


def observation_to_array(space: Space, observation: Any) -> Any:
    """Returns an observation in its stored layout: a Tuple or Dict is flattened."""
    if isinstance(space, ARRAY_SPACES):
        return observation
    return spaces.flatten(space, observation)


def stack_observations(space: Space, observations: Iterable[Any]) -> np.ndarray:
    """Returns raw observations as one batch in their stored layout."""
    signature = observation_signature(space)
    try:
        batch = np.array([observation_to_array(space, x) for x in observations], signature.dtype)
    except (TypeError, ValueError, KeyError, IndexError) as error:
        raise UsageError(
            f"An observation must be an element of {space} ({error}). Note that env.reset() "
            "returns (observation, info)."
        ) from error
    if batch.shape[1:] != signature.shape:
        raise UsageError(
            f"An observation must be an element of {space}, but has shape {batch.shape[1:]}."
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        outside = batch[(batch < space.start) | (batch >= space.start + sizes)]
        if outside.size:
            raise UsageError(f"An observation must be an element of {space}, but is {outside[0]}.")
    return batch


def has_range(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns which dimensions of a Box lie between two different, finite bounds."""
    return (low > -_UNBOUNDED) & (low < high) & (high < _UNBOUNDED)


def centre_and_radius(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns those of each dimension of a Box; 0 and 1 where it has no range."""
    is_bounded = has_range(low, high)
    low, high = np.where(is_bounded, low, -1.0), np.where(is_bounded, high, 1.0)
    return (high + low) / 2, (high - low) / 2


def action_to_element(space: Space, actions: Any) -> Any:
    """Turns NumPy or JAX actions into values of `space`: clips a Box, and adds a `start`."""

    def like_actions(constant: Any) -> np.ndarray:
        return np.broadcast_to(np.asarray(constant, actions.dtype), actions.shape)

    if isinstance(space, spaces.Box):
        clipped = actions.clip(like_actions(space.low), like_actions(space.high))
        return clipped if np.issubdtype(space.dtype, np.floating) else clipped.round()
    return actions + like_actions(getattr(space, "start", 0))


def element_to_action(space: Space, element: Any) -> np.ndarray:
    """Returns one value of `space` as networks see it: counted from 0, if it is discrete."""
    if isinstance(space, spaces.Box):
        element = np.asarray(element, space.dtype)
    if not space.contains(element):
        raise UsageError(f"The action must be an element of {space}, but is {element!r}.")
    return np.asarray(element) - getattr(space, "start", 0)


def host_actions(space: Space, actions: Any) -> np.ndarray:
    """Returns a batch of actions as new NumPy values that pass `space.contains`."""
    # Clipping in float64 keeps bounds that float32 would round outwards.
    return action_to_element(space, np.asarray(actions, np.float64)).astype(space.dtype)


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
    raise UsageError(
        f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, or a "
        "Tuple or Dict of those, for example through gymnasium.wrappers.TransformObservation."
    )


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
    raise UsageError(f"Cannot rebuild a space from {description}. Upgrade trax_rl_ext.")


def _compact(bounds: np.ndarray) -> Any:
    """An image has one bound for all its pixels, so store it once."""
    if not bounds.size:
        return 0
    if np.all(bounds == bounds.flat[0]):
        bounds = np.asarray(bounds.flat[0])
    # JSON has no infinity.
    return np.where(np.isinf(bounds), bounds.astype(str), bounds.astype(object)).tolist()
