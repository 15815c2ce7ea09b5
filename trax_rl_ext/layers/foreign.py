"""Modules of Flax and Equinox as layers. Neither library is imported unless it is used."""

import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import shapes
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.layers.base import Layer, as_stack, from_stack
from trax_rl_ext.layers.frame import n_batch_axes, running_frame
from trax_rl_ext.shapes import Array, Tree

_IN_TRAINING = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""The usual names of a module's flag for its mode, with the value of each in training."""

_layers: weakref.WeakValueDictionary[tuple[int, int, int], Layer] = weakref.WeakValueDictionary()


@checked
def FromFlax(module: Any, n_in: Size = 1, n_out: Size = 1) -> Layer:
    """Returns a module of Flax as a layer. It sees the steps along one axis, [B·T, ...].

    Its parameters are the layer's weights, and its other variables the layer's state.

    Args:
        module: one of linen or of NNX, or a function from `nnx.Rngs` to one of NNX. That function
            gives each seed weights of its own, where a module of NNX starts from those it has.
        n_in: how many arrays it takes.
        n_out: how many it returns.
    """
    library = library_of(module)
    if library == "equinox" or not callable(module) or inspect.isclass(module):
        raise UsageError(
            "FromFlax takes a module of linen or NNX, or a function such as lambda rngs: "
            f"MyModule(rngs=rngs), but got {module!r}."
        )
    return _wrapped(_Linen if library == "linen" else _NNX, module, n_in, n_out)


@checked
def FromEquinox(make: Any, n_in: Size = 1, n_out: Size = 1) -> Layer:
    """Returns a module of Equinox as a layer. It sees one step, under `vmap` with the axis "batch".

    Its floating arrays are the layer's weights. It gets a `key` if it takes one, and a `state`
    after its inputs if it has any.

    Args:
        make: a function from a key to the module, or a module that is to start from its weights.
        n_in: how many arrays it takes.
        n_out: how many it returns.
    """
    if library_of(make) in ("linen", "nnx") or not callable(make):
        raise UsageError(
            f"FromEquinox takes a function such as lambda key: MyModule(key=key), but got {make!r}."
        )
    return _wrapped(_Equinox, make, n_in, n_out)


def library_of(value: Any) -> str | None:
    """Returns "linen", "nnx" or "equinox" for a module of that library."""
    for cls in type(value).__mro__:
        package, *rest = cls.__module__.split(".")
        if cls.__name__ == "Module" and package in ("flax", "equinox"):
            return rest[0] if package == "flax" else package
    return None


def wrap_module(value: Any) -> Any:
    """Returns a bare module as a layer, and anything else as it is."""
    if (library := library_of(value)) is None:
        return value
    return FromEquinox(value) if library == "equinox" else FromFlax(value)


def _wrapped(adapter: Callable[[Any], Any], source: Any, n_in: int, n_out: int) -> Layer:
    if library_of(source) is None:  # Each call of a function is another module.
        return ModuleLayer(adapter, source, n_in, n_out)
    key = id(source), n_in, n_out  # The layer keeps the module alive, and so its id.
    return _layers.get(key) or _layers.setdefault(key, ModuleLayer(adapter, source, n_in, n_out))


class ModuleLayer(Layer):
    """Runs a module through an adapter, whose `init` and `apply` are pure functions."""

    def __init__(self, adapter: Callable[[Any], Any], source: Any, n_in: int, n_out: int) -> None:
        self.source, self._make_adapter = source, adapter
        super().__init__(n_in, n_out, name=_adapter_of(self).name)

    @property
    def is_of_equinox(self) -> bool:
        """Whether `FromEquinox` made it."""
        return self._make_adapter is _Equinox

    def init_weights_and_state(self, input_signature: Tree) -> None:
        rows = self._in_rows(shapes.zeros(input_signature))
        self.weights, self.state = _adapter_of(self).init(self.rng, rows)

    def lacks_variables(self) -> bool:
        return False  # A module need not have any.

    def forward(self, inputs: Any) -> Any:
        leading = jax.tree.leaves(inputs)[0].shape[: n_batch_axes(default=1)]
        rows, state, steps = self._in_rows(inputs), self.state or {}, running_frame().steps
        is_training = self.mode == "train"
        if is_training and state and steps is not None:
            sources = _real_in_place_of_padding(steps.mask.ravel())
            rows = jax.tree.map(lambda x: jnp.asarray(x)[sources], rows)
        outputs, state = _adapter_of(self).apply(
            self.weights or {}, state, self.rng, is_training, rows
        )
        if is_training:
            self.state = state
        outputs = jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)
        return outputs if self.n_out == 1 else from_stack(as_stack(outputs))

    def _in_rows(self, inputs: Any) -> tuple[Tree, ...]:
        n_axes = n_batch_axes(default=1)
        stack = (inputs,) if self.n_in == 1 else as_stack(inputs)
        return jax.tree.map(
            lambda x: jnp.reshape(x, (math.prod(x.shape[:n_axes]), *x.shape[n_axes:])), stack
        )


# Apart from the layers, whose attributes say whether a run's code has changed.
_adapters: weakref.WeakKeyDictionary[Layer, Any] = weakref.WeakKeyDictionary()


def _adapter_of(layer: ModuleLayer) -> Any:
    if layer not in _adapters:
        _adapters[layer] = layer._make_adapter(layer.source)
    return _adapters[layer]


def _real_in_place_of_padding(is_real: Array) -> Array:
    """A module knows no mask, so padding would enter its batch statistics."""
    rows = jnp.arange(len(is_real))
    (real,) = jnp.nonzero(is_real, size=len(is_real))
    return jnp.where(
        is_real, rows, real[(jnp.cumsum(~is_real) - 1) % jnp.maximum(is_real.sum(), 1)]
    )


def _flags(names: Any, is_training: bool) -> dict[str, bool]:
    return {name: value == is_training for name, value in _IN_TRAINING.items() if name in names}


def _parameters(module: Any) -> Mapping[str, Any]:
    return inspect.signature(type(module).__call__).parameters


class _Linen:
    def __init__(self, module: Any) -> None:
        self._module, self.name = module, type(module).__name__

    def init(self, key: Array, rows: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        module, flags = self._in_mode(is_training=False)
        state = dict(module.init(key, *rows, **flags))
        return state.pop("params", {}), state

    def apply(
        self, weights: Tree, state: Tree, key: Array, is_training: bool, rows: tuple[Tree, ...]
    ) -> tuple[Any, Tree]:
        module, flags = self._in_mode(is_training)
        variables, mutable = {"params": weights, **state}, list(state) if is_training else []
        try:  # Every stream of random numbers falls back on this one.
            return module.apply(variables, *rows, rngs={"params": key}, mutable=mutable, **flags)
        except import_extra("flax.errors", "FromFlax").ModifyScopeVariableError as error:
            raise UsageError(
                "it changes its variables outside training, as a BatchNorm does that never uses "
                "its running averages. Give its __call__ an argument `train`, and pass that on."
            ) from error

    def _in_mode(self, is_training: bool) -> tuple[Any, dict[str, bool]]:
        flags = _flags(_parameters(self._module), is_training)
        fields = _flags(self._module.__dataclass_fields__.keys() - flags.keys(), is_training)
        unset = {name: None for name in flags if name in self._module.__dataclass_fields__}
        return self._module.clone(**fields, **unset), flags


class _NNX:
    def __init__(self, source: Any) -> None:
        self._nnx = nnx = import_extra("flax.nnx", "FromFlax")
        self._make = (lambda _: source) if library_of(source) else source
        blank = source if library_of(source) else nnx.eval_shape(lambda: source(nnx.Rngs(0)))
        if library_of(blank) != "nnx":
            raise UsageError(f"The function of FromFlax must make a module of NNX: {blank!r}.")
        self._graph, *self._blanks = self._split(blank)
        self.name = type(blank).__name__

    def init(self, key: Array, rows: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        _, weights, _, state = self._split(self._make(self._nnx.Rngs(key)))
        return _by_path(weights), _by_path(state)

    def apply(
        self, weights: Tree, state: Tree, key: Array, is_training: bool, rows: tuple[Tree, ...]
    ) -> tuple[Any, Tree]:
        _, blank_streams, _ = self._blanks
        key = key if shapes.is_key(key) else jax.random.wrap_key_data(key)
        streams = {
            path: jax.random.split(jax.random.fold_in(key, index), x.shape)
            if shapes.is_key(x)
            else jnp.zeros(x.shape, x.dtype)
            for index, (path, x) in enumerate(_by_path(blank_streams).items())
        }
        parts = map(_filled, self._blanks, (weights, streams, state))
        module = self._nnx.merge(self._graph, *parts)
        module.train() if is_training else module.eval()
        outputs = module(*rows, **_flags(_parameters(module), is_training))
        new = _by_path(self._split(module)[3])
        return outputs, {path: new[path] for path in state}

    def _split(self, module: Any) -> Any:
        return self._nnx.split(module, self._nnx.Param, self._nnx.RngState, ...)


class _Equinox:
    def __init__(self, source: Any) -> None:
        self._eqx = eqx = import_extra("equinox", "FromEquinox")
        make = (lambda _: source) if library_of(source) else source
        self._make = eqx.nn.make_with_state(make)
        blanks = eqx.filter_eval_shape(self._make, jax.random.PRNGKey(0))
        if library_of(blanks[0]) != "equinox":
            raise UsageError(f"The function of FromEquinox must make a module: {blanks[0]!r}.")
        self._blanks, self._static = eqx.partition(blanks, _is_array)
        self.name = type(blanks[0]).__name__

    def init(self, key: Array, rows: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        module, state = self._eqx.filter(self._make(key), _is_array)
        weights, fixed = self._eqx.partition(module, self._eqx.is_inexact_array)
        return _by_path((weights, None)), _by_path((fixed, state))

    def apply(
        self, weights: Tree, state: Tree, key: Array, is_training: bool, rows: tuple[Tree, ...]
    ) -> tuple[Any, Tree]:
        module, own = self._eqx.combine(_filled(self._blanks, weights | state), self._static)
        module = self._eqx.nn.inference_mode(module, not is_training)
        has_state, takes_key = bool(jax.tree.leaves(own)), "key" in _parameters(module)

        def one(key: Array, *inputs: Tree) -> tuple[Any, Any]:
            options = {"key": key} if takes_key else {}
            return (
                module(*inputs, own, **options) if has_state else (module(*inputs, **options), own)
            )

        keys = jax.random.split(key, shapes.n_rows(rows))
        outputs, own = jax.vmap(one, out_axes=(0, None), axis_name="batch")(keys, *rows)
        return outputs, state | _by_path((None, own))


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def _by_path(tree: Tree) -> dict[str, Array]:
    """Checkpoints and optimisers then see plain dictionaries, whatever a library's containers."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _filled(blank: Tree, arrays: Mapping[str, Array]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(blank), [arrays[x] for x in _by_path(blank)])
