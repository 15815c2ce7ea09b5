"""Checkpoints: named arrays and JSON, written atomically by Orbax. Nothing is pickled."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.shapes import Tree

FORMAT_VERSION = 1
_N_KEPT = 2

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


class Checkpoints:
    """A folder with the latest checkpoints, each in a subfolder named for its epoch.

    A checkpoint has `facts` in JSON and several items of arrays, which can be read separately.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def latest(self) -> int | None:
        """Returns the epoch of the newest complete checkpoint, if there is one."""
        # Orbax gives a subfolder its plain number only once the save is complete.
        return max((int(p.name) for p in self._path.glob("*") if p.name.isdecimal()), default=None)

    def save(self, epoch: int, facts: dict[str, Any], **items: Tree) -> None:
        """Writes a checkpoint, and removes all but the newest."""
        facts = {"format_version": FORMAT_VERSION, **facts, "arrays": {}}
        advice = "Free some space or fix the permissions; earlier checkpoints are whole."
        with self._orbax("write", advice) as ocp:
            parts = {}
            for item, tree in items.items():
                arrays = {k: np.asarray(v) for k, v in named_arrays(jax.device_get(tree)).items()}
                facts["arrays"][item] = list(arrays)
                # Numbered, since Orbax turns keys into file names.
                parts[item] = ocp.args.StandardSave(
                    {str(number): array for number, array in enumerate(arrays.values())}
                )
            parts["facts"] = ocp.args.JsonSave(facts)
            options = ocp.CheckpointManagerOptions(
                max_to_keep=_N_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
            )
            with ocp.CheckpointManager(self._path.absolute(), options=options) as manager:
                if not manager.save(epoch, args=ocp.args.Composite(**parts)):
                    raise RunFolderError(
                        f"Another run has saved epoch {manager.latest_step()} in {self._path}, so "
                        f"epoch {epoch} cannot follow. Give each run its own output_dir."
                    )

    def load(self, item: str) -> tuple[dict[str, Any], Arrays]:
        """Returns the facts of the newest checkpoint, and one of its items."""
        epoch = self.latest()
        if epoch is None:
            raise RunFolderError(
                f"There is no checkpoint in {self._path.parent}. Give the output_dir of a run that "
                "has saved one (with several seeds, one of its seed_K folders)."
            )
        folder = self._path.absolute() / str(epoch)
        advice = "If the newest is damaged, delete its subfolder to use the one before."
        with self._orbax("read", advice) as ocp:
            with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
                facts = reader.restore(folder / "facts")
            if facts["format_version"] > FORMAT_VERSION:
                raise RunFolderError(
                    f"The checkpoints in {self._path} have format {facts['format_version']}, but "
                    f"this release reads up to {FORMAT_VERSION}. Upgrade trax_rl_ext."
                )
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
                stored = reader.restore(folder / item)
            names = facts["arrays"][item]
            return facts, {name: np.asarray(stored[str(i)]) for i, name in enumerate(names)}

    @contextlib.contextmanager
    def _orbax(self, action: str, advice: str) -> Iterator[Any]:
        import orbax.checkpoint as ocp  # Slow to import, and a run without a folder never needs it.

        try:
            yield ocp
        except (OSError, ValueError, KeyError) as error:
            raise RunFolderError(
                f"Cannot {action} the checkpoints in {self._path}: {str(error)[:300]}\n{advice}"
            ) from error
