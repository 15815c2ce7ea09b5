"""`Workers`: a pool whose environments are shared out among subprocesses."""

import contextlib
import importlib
import signal
import traceback
from collections.abc import Sequence
from typing import Any

import cloudpickle
import gin
import gymnasium
import jax
import numpy as np
import psutil

from trax_rl_ext.envs.pools import Columns, Stepped, in_this_process
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import Error, UsageError, WorkerError

_SECONDS_TO_CLOSE = 5


class Workers:
    """Gives the same steps as one process would."""

    def __init__(self, task: RLTask, n_envs: int, n_workers: int) -> None:
        # Unlike the standard library's, its processes neither fork JAX nor rerun the user's script.
        from loky.backend import get_context

        context, recipe = get_context("loky"), _recipe(task)
        shares = np.array_split(np.arange(n_envs), min(n_workers, n_envs))
        self._bounds = [int(share[0]) for share in shares] + [n_envs]
        self._pipes: list[Any] = []
        self._processes = []
        for share in shares:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve,
                args=(theirs, recipe, len(share)),
                env={"JAX_PLATFORMS": "cpu"},
                daemon=True,
            )
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def __len__(self) -> int:
        return self._bounds[-1]

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Columns:
        return list(self._call("reset", indices, seeds))

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        return Stepped._make(self._call("step", indices, actions))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(_SECONDS_TO_CLOSE)
            if process.is_alive():
                psutil.Process(process.pid).kill()

    def _call(self, method: str, indices: np.ndarray, values: np.ndarray | None) -> Sequence[Any]:
        cuts, busy = np.searchsorted(indices, self._bounds), []
        try:
            for number, pipe in enumerate(self._pipes):
                rows = slice(cuts[number], cuts[number + 1])
                if len(own := indices[rows] - self._bounds[number]):
                    pipe.send((method, own, None if values is None else values[rows]))
                    busy.append(pipe)
            answers = [pipe.recv() for pipe in busy]
        except (EOFError, OSError) as error:
            raise WorkerError(
                "An environment's process has died. With RLTask.n_workers = 0 you may see why."
            ) from error
        for answer in answers:
            if isinstance(answer, Error):
                raise answer
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)


def _recipe(task: RLTask) -> bytes:
    """Returns all that a new process needs to make the task's environments."""
    spec = gymnasium.registry.get(task.env_name)
    modules = {gin.get_configurable(name).__module__ for _, name in gin.config._CONFIG}
    try:
        return cloudpickle.dumps((task.recipe(), spec, modules - {"__main__"}, gin.config_str()))
    except Exception as error:
        raise UsageError(
            f"Cannot send {task.env_name} to a worker ({error}). Make it, and its wrappers, in "
            "functions that a module defines, or set RLTask.n_workers = 0."
        ) from error


def _serve(pipe: Any, recipe: bytes, n_envs: int) -> None:
    """Answers until the trainer's end of the pipe closes, however its process ends."""
    # These reach the whole group, and the trainer needs the rest of its epoch before it saves.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    pool = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, *arguments = pipe.recv()
            try:
                pool = pool or in_this_process(_task(recipe), n_envs)
                answer = getattr(pool, method)(*arguments)
            except Error as error:
                answer = error
            except Exception:
                answer = WorkerError(
                    f"An environment raised in a worker:\n{traceback.format_exc()}"
                )
            pipe.send(answer)
    if pool is not None:
        pool.close()


def _task(recipe: bytes) -> RLTask:
    make, spec, modules, config = cloudpickle.loads(recipe)
    for module in modules:  # Gin would skip the bindings of what is not yet imported.
        importlib.import_module(module)
    gin.parse_config(config, skip_unknown=True)
    if spec is not None:
        gymnasium.registry.setdefault(spec.id, spec)
    return make()
