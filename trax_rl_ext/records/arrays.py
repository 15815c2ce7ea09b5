"""Trees of arrays as flat maps by name, which is how they are stored and compared."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.shapes import Tree

Arrays = dict[str, np.ndarray]


def named_arrays(tree: Tree) -> dict[str, Any]:
    """Returns the leaves of a tree, each under its path."""
    leaves, layout = jax.tree.flatten(tree)
    return dict(zip(_names(layout), leaves, strict=True))


def plain_arrays(tree: Tree) -> Arrays:
    """Returns `named_arrays` on the host, with each random key as its numbers."""
    return {name: np.asarray(_plain(leaf)) for name, leaf in named_arrays(tree).items()}


def fill(template: Tree, arrays: Mapping[str, Any], advice: str) -> Tree:
    """Returns `template` with the stored arrays as its leaves, if names and shapes agree."""
    wanted = named_arrays(template)
    found = {name: _like(wanted.get(name), array) for name, array in arrays.items()}

    def kind(source: Mapping[str, Any], name: str) -> Any:
        return (source[name].shape, source[name].dtype) if name in source else None

    def describe(source: Mapping[str, Any], name: str) -> str:
        return shapes.describe(source[name]) if name in source else "nothing"

    differences = [
        f"\n  {name}: stored {describe(found, name)}, needed {describe(wanted, name)}"
        for name in wanted | found
        if kind(found, name) != kind(wanted, name)
    ]
    if differences:
        raise RunFolderError(
            f"The checkpoint does not fit in {len(differences)} arrays, such as:"
            f"{''.join(differences[:3])}\n{advice}"
        )
    return jax.tree.unflatten(jax.tree.structure(template), [found[name] for name in wanted])


def sha256(tree: Tree) -> str:
    """Returns a digest of the names and values of a tree's arrays."""
    digest = hashlib.sha256()
    for name, array in plain_arrays(tree).items():
        digest.update(name.encode())
        digest.update(bytes_of(array))
    return digest.hexdigest()


def bytes_of(array: np.ndarray) -> memoryview:
    """Returns an array's values in row-major order, without a copy if they lie that way."""
    return array.ravel().view(np.uint8).data


@functools.lru_cache(maxsize=16)  # A population has the same names for each of its runs.
def _names(layout: Any) -> list[str]:
    leaves = jax.tree.leaves_with_path(jax.tree.unflatten(layout, range(layout.num_leaves)))
    return [jax.tree_util.keystr(path, simple=True, separator=":") for path, _ in leaves]


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if shapes.is_key(leaf) else leaf


def _like(wanted: Any, stored: Any) -> Any:
    is_key = shapes.is_key(wanted) and stored.dtype == np.uint32
    return jax.random.wrap_key_data(stored, dtype=wanted.dtype) if is_key else stored
