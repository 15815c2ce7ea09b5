"""Further vector environments like one that the user has made."""

import contextlib
import copy
import functools
import inspect
import io
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from trax_rl_ext.envs.copying import copy_env, is_rebuilt
from trax_rl_ext.envs.making import Env


def copier(env: VectorEnv) -> Callable[[], VectorEnv] | None:
    """Returns the function that makes copies of `env` as it is now, or None if nothing can."""
    core = env.unwrapped
    with contextlib.suppress(Exception):
        _Probe().dump(env)
        return functools.partial(copy_env, copy_env(env))
    if (remake := _remaker(core)) is not None:
        with contextlib.suppress(Exception):
            _Probe(but=core).dump(env)
            wrappers = copy.deepcopy(env, {id(core): core})
            return lambda: copy.deepcopy(wrappers, {id(core): remake()})
    return None


def _remaker(core: Any) -> Callable[[], VectorEnv] | None:
    if type(core) in (AsyncVectorEnv, SyncVectorEnv):
        # In this process, since forking one in which JAX has begun can hang.
        made: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()
        makers = [functools.partial(_new, make, made) for make in core.env_fns]
        return functools.partial(
            SyncVectorEnv,
            makers,
            observation_mode=core.observation_mode,
            autoreset_mode=core.autoreset_mode,
        )
    if core.spec is not None and "vectorization_mode" in core.spec.kwargs:
        return functools.partial(gymnasium.make_vec, core.spec)
    return None


def _new(make: Callable[[], Env], made: "weakref.WeakValueDictionary[int, Env]") -> Env:
    """A function that returns one and the same environment serves subprocesses, but no loop."""
    env = make()
    if id(env.unwrapped) in made:
        return copy_env(env)
    made[id(env.unwrapped)] = env.unwrapped
    return env


class _Probe(pickle.Pickler):
    """Visits all that a deep copy would, and raises for what holds a resource.

    Trying the copy is no test: that of a pipe succeeds, and closes the original's when it is freed.
    """

    def __init__(self, but: Any = None) -> None:
        super().__init__(io.BytesIO())
        self._but = but

    def persistent_id(self, value: Any) -> int | None:
        is_shared = inspect.isclass(value) or inspect.isfunction(value)
        is_copied = isinstance(value, np.ndarray | jax.Array) or is_rebuilt(value)
        if is_shared or is_copied or value is self._but:
            return 0
        if hasattr(type(value), "__del__") and not isinstance(value, VectorEnv):
            raise TypeError(f"{type(value).__name__} holds a resource")
        return None
