"""What the adapters of all suites need."""

import contextlib
import importlib
import importlib.util
from collections.abc import Collection, Iterator, Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError, import_extra, suggestion


def import_suite(module: str, extra: str) -> ModuleType:
    """Imports a suite, or raises `UsageError` that tells a missing one from a broken one."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        return import_extra(module, f"An id that begins with {extra}/", f"'trax_rl_ext[{extra}]'")
    with blaming_versions(extra):
        return importlib.import_module(module)


@contextlib.contextmanager
def blaming_versions(extra: str) -> Iterator[None]:
    """A suite that uses a name which its libraries lack was written for other versions of them."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"The installed {extra} does not work beside JAX {jax.__version__} and the other "
            f"installed packages: {error!r}. Let pip choose versions that agree, with: pip install "
            f"--upgrade 'trax_rl_ext[{extra}]'"
        ) from error


def refuse_unknown(name: str, known: Collection[str], what: str) -> None:
    """Raises `UsageError` unless the name is one of these."""
    if name not in known:
        advice = suggestion(name, known) or f" It has: {', '.join(sorted(known))}."
        raise UsageError(f"{what} {name!r}.{advice}")


def changed(params: Any, changes: Mapping[str, Any], owner: str) -> Any:
    """Returns a suite's dataclass of parameters with other values."""
    for name in changes:
        refuse_unknown(name, vars(params), f"{owner} has no parameter")
    return params.replace(**changes)


def from_gymnax(space: Any) -> spaces.Space[Any]:
    """Returns Gymnasium's space for one in the style of gymnax."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = np.shape(np.empty(space.shape))  # Some give a number for it.
        low, high = (np.broadcast_to(np.float32(x), shape) for x in (space.low, space.high))
        return spaces.Box(low, high)
    if isinstance(space.spaces, Mapping):
        return spaces.Dict({key: from_gymnax(part) for key, part in space.spaces.items()})
    return spaces.Tuple(map(from_gymnax, space.spaces))
