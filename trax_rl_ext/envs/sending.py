"""Takes a task to another process, with the bindings and ids that its environment depends on."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import gin
import gymnasium

from trax_rl_ext.config import transfer
from trax_rl_ext.envs import copying
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError

_ADVICE = "Make it in a function that a module defines, or set RLTask.n_workers = 0."


def pack(task: RLTask) -> bytes:
    """Returns what `unpack` needs."""
    configuration = transfer.Configuration(_Pickler, _ADVICE)
    specs = [
        transfer.Parcel(name, spec, _Pickler, _ADVICE)
        for name, spec in gymnasium.registry.items()
        if getattr(spec.entry_point, "__module__", None) == "__main__"
    ]
    try:
        recipe = _Pickler.dumps((task.recipe(), gymnasium.registry.get(task.env_name)))
    except Exception as error:
        raise UsageError(
            f"Cannot send {task.env_name} or its wrappers to a worker ({error}). {_ADVICE}"
        ) from error
    return pickle.dumps((configuration, recipe, task.gin_scope, specs))


def unpack(packed: bytes) -> RLTask:
    """Replaces this process's gin configuration, and returns the task."""
    configuration, recipe, scope, specs = pickle.loads(packed)
    configuration.import_modules()
    make, own_spec = pickle.loads(recipe)
    for spec in [*(parcel.open() for parcel in specs), own_spec]:
        if isinstance(spec, gymnasium.envs.registration.EnvSpec):
            gymnasium.registry[spec.id] = spec
    configuration.put_in_force()
    with gin.config_scope(scope):
        return make()


class _Pickler(transfer.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not copying.is_rebuilt(value):
            return super().reducer_override(value)
        with contextlib.closing(copying.build_anew(value)) as new:
            changes = copying.changes_since_made(value, new)
        arguments = (type(value), value._ezpickle_args, value._ezpickle_kwargs)
        return _call, arguments, changes, None, None, copying.apply_changes


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
