"""Trees of arrays as flat maps by name, which is how they are stored and compared."""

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
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}


def fill(template: Tree, arrays: Mapping[str, Any], advice: str) -> Tree:
    """Returns `template` with the stored arrays as its leaves, if names and shapes agree."""

    def describe(source: Mapping[str, Any], name: str) -> str:
        return shapes.describe(source[name]) if name in source else "nothing"

    wanted = named_arrays(template)
    differences = [
        f"\n  {name}: stored {describe(arrays, name)}, needed {describe(wanted, name)}"
        for name in {**wanted, **arrays}
        if describe(arrays, name) != describe(wanted, name)
    ]
    if differences:
        raise RunFolderError(
            f"The checkpoint does not fit in {len(differences)} arrays, such as:"
            f"{''.join(differences[:3])}\n{advice}"
        )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def sha256(tree: Tree) -> str:
    """Returns a digest of the names and values of a tree's arrays."""
    digest = hashlib.sha256()
    for name, array in named_arrays(tree).items():
        digest.update(name.encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()
