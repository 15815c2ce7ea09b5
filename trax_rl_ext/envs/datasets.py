"""Recorded episodes in Minari's format, as one long row of steps."""

import dataclasses
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext import shapes, spaces
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.shapes import Tree

_PACKAGES = "'minari[hdf5]' pillow"
_METADATA = "metadata.json"
_FOLDER_VARIABLE = "MINARI_DATASETS_PATH"


class Episode(NamedTuple):
    """Raw elements of the spaces. There is one more observation than there are steps."""

    observations: list[Any]
    actions: list[Any]
    rewards: list[float]
    terminated: bool


@dataclasses.dataclass(frozen=True)
class Recording:
    """Episodes end to end. Each has a last place, which holds only its final observation."""

    observations: Tree
    actions: np.ndarray
    """As they are stored, in the environment's units."""
    rewards: np.ndarray
    terminated: np.ndarray
    lengths: np.ndarray
    """The steps of each episode."""

    @classmethod
    def load(cls, dataset: Any, task: RLTask) -> "Recording":
        """Reads a Minari dataset, or that of an id or a folder, whose spaces are the task's."""
        opened = _open(dataset) if isinstance(dataset, str | os.PathLike) else dataset
        if not hasattr(opened, "iterate_episodes"):
            raise UsageError(f"dataset must be Minari's, or its id or folder, but is {dataset!r}.")
        for name in ("observation_space", "action_space"):
            theirs, ours = getattr(opened, name), getattr(task, name)
            if not spaces.are_alike(theirs, ours):  # Bounds change between versions, harmlessly.
                raise UsageError(
                    f"The dataset's {name} is {theirs}, but that of {task.env_name} is {ours}. Set "
                    "RLTask.env to the environment that it was recorded in."
                )
        parts = [_columns(episode, task) for episode in opened.iterate_episodes() if len(episode)]
        if not parts:
            raise UsageError(f"The dataset {opened.id} has no steps. Record some episodes first.")
        # A dataset is often sorted by quality, and a buffer may hold only a part of it.
        shuffled = [parts[index] for index in np.random.default_rng(0).permutation(len(parts))]
        return cls(*jax.tree.map(lambda *columns: np.concatenate(columns), *shuffled))


def record(dataset_id: str, task: RLTask, episodes: Sequence[Episode]) -> None:
    """Adds episodes to the local Minari dataset with this id, which is made if it is new."""
    minari = import_extra("minari", "A dataset", _PACKAGES)

    if folder := os.environ.get(_FOLDER_VARIABLE):  # Minari cannot write below a relative one.
        os.environ[_FOLDER_VARIABLE] = os.path.abspath(folder)

    def stacked(elements: list[Any]) -> Any:
        return jax.tree.map(lambda *parts: np.stack(parts), *elements)

    buffers = []
    for observations, actions, rewards, terminated in episodes:
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        ends = {"terminations": is_last & terminated, "truncations": is_last & (not terminated)}
        arrays = {"observations": stacked(observations), "actions": stacked(actions)}
        buffers.append(minari.data_collector.EpisodeBuffer(rewards=rewards, **arrays, **ends))
    both_spaces = {name: getattr(task, name) for name in ("observation_space", "action_space")}
    if (minari.storage.get_dataset_path(dataset_id) / "data").exists():
        existing = _open_folder(minari.storage.get_dataset_path(dataset_id) / "data")
        if any(getattr(existing, name) != space for name, space in both_spaces.items()):
            raise UsageError(f"{dataset_id} has other spaces than {task.env_name}. Give a new id.")
        existing.update_dataset_from_buffer(buffers)
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # It asks for an author, a link and more.
        minari.create_dataset_from_buffers(
            dataset_id,
            buffers,
            description=f"Episodes of {task.env_name}.",
            jpeg_encoding=False,
            **both_spaces,
        )


def check_id(dataset_id: str) -> None:
    """Raises `UsageError` unless a dataset can have this id."""
    ids = import_extra("minari.dataset.minari_dataset", "A dataset", _PACKAGES)
    try:
        ids.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise UsageError(
            f"{dataset_id!r} is no id of a Minari dataset. Write one like 'cartpole/mixed-v0'."
        ) from None


def _open(name: str | os.PathLike[str]) -> Any:
    minari = import_extra("minari", "A dataset", _PACKAGES)
    path, store = Path(name).expanduser(), minari.storage.get_dataset_path()
    for folder in (path / "data", path, store / name / "data"):
        if (folder / _METADATA).is_file():
            return _open_folder(folder)
    raise UsageError(
        f"{name} is neither a dataset's folder nor the id of one in {store}. Record it with "
        "`trax-rl evaluate --record`, or fetch it with `minari download`."
    )


def _open_folder(folder: Path) -> Any:
    minari = import_extra("minari", "A dataset", _PACKAGES)
    try:
        entries = set(json.loads((folder / _METADATA).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"Cannot read {folder / _METADATA}: {error}. Restore a copy.") from error
    if not entries >= {"observation_space", "action_space"}:
        raise UsageError(
            f"The dataset in {folder} does not state its spaces, and to find them Minari would run "
            "the code that it names. If you trust it, pass minari.MinariDataset(folder) in Python."
        )
    return minari.MinariDataset(folder)


def _columns(episode: Any, task: RLTask) -> tuple[Tree, ...]:
    n_steps = len(episode)
    try:
        elements = [shapes.index(episode.observations, t) for t in range(n_steps + 1)]
        observations = spaces.stack_observations(task.observed_space, elements)
        actions = [
            spaces.element_to_action(task.action_space, shapes.index(episode.actions, t), True)
            for t in range(n_steps)
        ]
        if not (np.isfinite(episode.rewards).all() and np.isfinite(actions).all()):
            raise UsageError("Its rewards and actions must be finite.")
    except UsageError as error:
        raise UsageError(f"Episode {episode.id} of the dataset cannot be used: {error}") from error
    terminated = np.array([*[False] * (n_steps - 1), episode.terminations[-1], False], bool)
    rewards = np.append(episode.rewards, 0).astype(np.float32)
    return observations, np.array([*actions, actions[-1]]), rewards, terminated, np.array([n_steps])
