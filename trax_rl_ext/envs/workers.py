"""`Workers`: a pool whose environments are shared out among subprocesses."""

import contextlib
import functools
import multiprocessing
import os
import signal
import traceback
from typing import Any

import jax
import numpy as np
import psutil

from trax_rl_ext import errors
from trax_rl_ext.envs import sending
from trax_rl_ext.envs.pools import in_this_process
from trax_rl_ext.envs.steps import Begun, Stepped, shares
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import Error, WorkerError

_SECONDS_TO_CLOSE = 5


class Workers:
    """Gives the same steps as one process would."""

    is_interrupted = False

    def __init__(self, task: RLTask, n_envs: int, n_workers: int) -> None:
        # Unlike the standard library's, its processes neither fork JAX nor rerun the user's script.
        from loky.backend import get_context

        context, recipe = get_context("loky"), sending.pack(task)
        parts = np.array_split(np.arange(n_envs), min(n_workers, n_envs))
        self._bounds = [int(part[0]) for part in parts] + [n_envs]
        self._pipes: list[Any] = []
        self._processes = []
        for part in parts:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve,
                args=(theirs, recipe, len(part)),
                env={"JAX_PLATFORMS": "cpu"},
                daemon=True,
            )
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def __len__(self) -> int:
        return self._bounds[-1]

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        return self._call("reset", indices, seeds)

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        return Stepped._make(self._call("step", indices, actions))

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        return self._call("reward_statistics", indices)

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        self._call("restore_reward_statistics", indices, statistics)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(_SECONDS_TO_CLOSE)
            if process.is_alive():
                _kill_with_children(psutil.Process(process.pid))

    def _call(self, method: str, indices: np.ndarray, *values: np.ndarray | None) -> Any:
        busy = []
        try:
            for number, arguments in shares(self._bounds, indices, *values):
                self._pipes[number].send((method, *arguments))
                busy.append(self._pipes[number])
            answers = [pipe.recv() for pipe in busy]
        except (EOFError, OSError) as error:
            raise WorkerError(
                "An environment's process has died. With RLTask.n_workers = 0 you may see why."
            ) from error
        for answer in answers:
            if isinstance(answer, Error):
                raise answer
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)


def _kill_with_children(worker: psutil.Process) -> None:
    for process in [*worker.children(recursive=True), worker]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _serve(pipe: Any, recipe: bytes, n_envs: int) -> None:
    """Answers until the trainer's end of the pipe closes, however its process ends."""
    _outlast_signals()
    multiprocessing.current_process().daemon = False  # Or it could start no process of its own.
    pool = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, *arguments = pipe.recv()
            try:
                pool = pool or in_this_process(sending.unpack(recipe), n_envs)
                answer = getattr(pool, method)(*arguments)
            except Error as error:
                answer = _plain(error)
            except Exception:
                answer = WorkerError(
                    f"An environment raised in a worker:\n{traceback.format_exc()}"
                )
            pipe.send(answer)
    if pool is not None:
        pool.close()


def _outlast_signals() -> None:
    """These reach the whole group, and the trainer needs the rest of its epoch before it saves.

    A simulator that an environment starts must still obey them. It would inherit SIG_IGN, and
    after a plain fork a handler too.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        usual = signal.signal(number, lambda *_: None)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=functools.partial(signal.signal, number, usual))


def _plain(error: Error) -> Error:
    """Gin raises again in a subclass of its own making, which cannot be pickled."""
    cls = next(x for x in type(error).__mro__ if getattr(errors, x.__name__, None) is x)
    return cls(str(error))
