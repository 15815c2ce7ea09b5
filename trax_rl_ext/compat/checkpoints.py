"""Reads Trax's checkpoints, in the formats of its `Trainer` and of its `Loop`.

Their arrays have no names. They come in the order of the layers, depth first.
"""

import collections
import gzip
import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.models.exploration import EpsilonGreedy
from trax_rl_ext.shapes import Tree

_POLICY_FILES = ("model.pkl.gz", "policy/model.pkl.gz")
_CRITIC_FILE = "value/model.pkl.gz"


class _History:
    """Stands in for the record of metrics, which is not used."""


class _ShapeDtype:
    __slots__ = ("dtype", "shape")

    shape: tuple[int, ...]
    dtype: Any


def _plain_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biufc":  # An array of objects is made of raw pointers.
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


_ALLOWED = {
    "builtins.list": list,
    "collections.defaultdict": collections.defaultdict,
    "numpy.dtype": _plain_dtype,
    # A pickle only passes the class on. Called, it could make an array of any dtype from bytes.
    "numpy.ndarray": object,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    # NumPy has moved these functions since.
    "numpy.core.multiarray.scalar": np.float32(0).__reduce__()[0],
    "numpy.core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
    "trax.shapes.ShapeDtype": _ShapeDtype,
    "trax.supervised.history.History": _History,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (allowed := _ALLOWED.get(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, which is refused since loading it could run code"
            )
        return allowed


class Checkpoint(NamedTuple):
    """What Trax has stored of a model."""

    path: str
    weights: list[np.ndarray]
    state: list[np.ndarray]
    input_signature: Tree

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        """Reads a `model.pkl.gz`, and any file of weights beside it."""
        path = os.path.expanduser(path)
        try:
            with gzip.open(path) as file:
                stored = _Unpickler(file).load()
            weights = stored["flat_weights"]
            if isinstance(weights, int):
                weights = list(_arrays_in(f"{path.removesuffix('pkl.gz')}weights.npy.gz"))
            signature = jax.tree.map(
                lambda x: shapes.ShapeDtype(x.shape, x.dtype), stored.get("input_signature")
            )
            arrays = (
                [_as_stored(x) for x in part] for part in (weights, stored.get("flat_state", []))
            )
            return cls(path, next(arrays), next(arrays), signature)
        except Exception as error:  # Damaged bytes can fail a reader in any way.
            raise RunFolderError(
                f"Cannot read {path} as a checkpoint of Trax 1.4: {error}. Give a whole "
                "model.pkl.gz, with any model.weights.npy.gz beside it."
            ) from error

    def filled(self, kind: str, template: Tree) -> Tree:
        """Returns its "weights" or "state" in the structure and types of `template`."""
        stored, (wanted, layout) = getattr(self, kind), jax.tree.flatten(template)
        found, needed = ([list(np.shape(x)) for x in part] for part in (stored, wanted))
        if found != needed:
            raise RunFolderError(
                f"The model does not fit {self.path}, whose {kind} have the shapes {found}, since "
                f"it needs {needed}. Configure the model that was trained, with its normaliser."
            )
        pairs = zip(stored, wanted, strict=True)
        return jax.tree.unflatten(layout, [jnp.asarray(x, like.dtype) for x, like in pairs])


def _arrays_in(path: str) -> Iterator[np.ndarray]:
    with gzip.open(path) as file:
        while file.peek(1):
            yield np.lib.format.read_array(file, allow_pickle=False)


def _as_stored(array: Any) -> np.ndarray:
    """Trax saves bfloat16 as the integers with the same bits."""
    array = np.asarray(array)
    return array.view(jnp.bfloat16) if array.dtype == np.uint16 else array


class TraxFolders:
    """The output directories of Trax's agents."""

    package = "trax"

    def holds(self, folder: str) -> bool:
        return _policy_file(folder) is not None

    def read(
        self, folder: str, networks: Sequence[tl.Network], variables: tl.Variables
    ) -> tl.Variables:
        acting, *critics = dict.fromkeys(networks)
        critic_file = Path(folder).expanduser() / _CRITIC_FILE
        # The policy comes last, so that any layers which they share are the ones that acted.
        if critics and critic_file.is_file():
            variables = _with_stored(variables, critics[0], critic_file)
        return _with_stored(variables, acting, _policy_file(folder))


def _policy_file(folder: str) -> Any:
    paths = (Path(folder).expanduser() / name for name in _POLICY_FILES)
    return next((path for path in paths if path.is_file()), None)


def _with_stored(variables: tl.Variables, network: tl.Network, path: Path) -> tl.Variables:
    checkpoint, layers = Checkpoint.read(path), list(network.layer.walk())
    encoder = network.layer.sublayers[0]
    ours = [encoder, *(layer for layer in layers if isinstance(layer, EpsilonGreedy))]
    left_out = {part for layer in ours for part in layer.walk()}
    paths = [network.path_of(layer) for layer in dict.fromkeys(layers) if layer not in left_out]
    parts = {}
    for kind in ("weights", "state"):
        old = getattr(variables, kind)
        own = [path for path in paths if path in old]
        filled = checkpoint.filled(kind, [old[path] for path in own])
        parts[kind] = old | dict(zip(own, filled, strict=True))
    return variables._replace(**parts)
