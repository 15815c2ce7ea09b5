"""`trax.fastmath`, which was a switch between back ends, as plain JAX."""

import contextlib
import enum
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Tree


class Backend(enum.Enum):
    """Only the first exists here."""

    JAX = "jax"
    TFNP = "tensorflow-numpy"
    NUMPY = "numpy"


def set_backend(name: Backend | str | None) -> None:
    """Raises `UsageError` for any but JAX."""
    if name not in (Backend.JAX, "jax", None):
        raise UsageError(f"The only back end here is JAX, not {name}. Remove that choice.")


@contextlib.contextmanager
def use_backend(name: Backend | str) -> Iterator[None]:
    """The same, as a context."""
    set_backend(name)
    yield


def cond(pred: Any, *args: Any, **kwargs: Any) -> Any:
    """`lax.cond`, which also takes an operand for each branch by name."""
    if "true_operand" not in kwargs:
        return jax.lax.cond(pred, *args, **kwargs)
    given = types.SimpleNamespace(**kwargs)
    return jax.lax.cond(
        pred,
        lambda: given.true_fun(given.true_operand),
        lambda: given.false_fun(given.false_operand),
    )


def _updater(method: str) -> Callable[..., Any]:
    return lambda array, index, values: getattr(jnp.asarray(array).at[index], method)(values)


def _nested_stack(trees: list[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays, axis), *trees)


def _taken_from(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


_RANDOM = _taken_from(jax.random, "split fold_in uniform randint normal bernoulli")

CONTENTS: dict[str, Any] = {
    "Backend": Backend,
    "backend_name": lambda: "jax",
    "is_backend": lambda backend: backend is Backend.JAX,
    "set_backend": set_backend,
    "use_backend": use_backend,
    "numpy": jnp,
    "random": types.SimpleNamespace(get_prng=jax.random.PRNGKey, **_RANDOM),
    "cond": cond,
    "index_update": _updater("set"),
    **{f"index_{method}": _updater(method) for method in ("add", "min", "max")},
    "nested_map": lambda f, obj: jax.tree.map(f, obj),
    "nested_map_multiarg": jax.tree.map,
    "nested_stack": _nested_stack,
    "tree_leaves": jax.tree.leaves,
    "global_device_count": jax.device_count,
    "remat": jax.checkpoint,
    "sigmoid": jax.nn.sigmoid,
    "disable_jit": lambda: jax.config.update("jax_disable_jit", True),
    **_taken_from(jax, "jit vmap pmap grad value_and_grad vjp device_count local_device_count"),
    **_taken_from(jax.scipy.special, "logsumexp expit erf"),
    **_taken_from(jax.lax, "scan map fori_loop stop_gradient top_k sort_key_val lt psum"),
    **_taken_from(jax.lax, "dynamic_slice dynamic_slice_in_dim dynamic_update_slice"),
    **_taken_from(jax.lax, "dynamic_update_slice_in_dim"),
}
