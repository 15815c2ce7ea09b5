"""Checkpoints: named arrays and JSON, written atomically by Orbax. Nothing is pickled."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.arrays import Arrays, named_arrays, sha256
from trax_rl_ext.shapes import Tree

FORMAT_VERSION = 1
_UNFINISHED = ".orbax-checkpoint-tmp"

_logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """What was read of one, and has passed its checksums."""

    number: int
    facts: dict[str, Any]
    items: dict[str, Arrays]


class Checkpoints:
    """A folder with the latest `n_kept` checkpoints, each in a subfolder named for its number.

    A checkpoint has `facts` in JSON and several items of arrays, which can be read separately.
    """

    def __init__(self, path: Path, run_name: str, n_kept: int) -> None:
        self.path = path
        self._run_name = run_name
        self._name = f"{run_name}/{path.name}"
        self._n_kept = n_kept

    def numbers(self) -> list[int]:
        """Returns those of the complete checkpoints, newest first."""
        # Orbax gives a subfolder its plain number only once the save is complete.
        return sorted(int(p.name) for p in self.path.glob("*") if p.name.isdecimal())[::-1]

    def save(self, number: int, facts: dict[str, Any], **items: Tree) -> None:
        """Writes a checkpoint, and only then removes the oldest."""
        import orbax.checkpoint as ocp  # Slow to import, and a run without a folder never needs it.

        parts, contents = {}, {}
        for item, tree in items.items():
            arrays = {k: np.asarray(v) for k, v in named_arrays(jax.device_get(tree)).items()}
            contents[item] = {"names": list(arrays), "sha256": sha256(arrays)}
            # Numbered, since Orbax turns keys into file names.
            parts[item] = ocp.args.StandardSave({str(i): x for i, x in enumerate(arrays.values())})
        facts = {"format_version": FORMAT_VERSION, **facts, "items": contents}
        parts["facts"] = ocp.args.JsonSave(facts | {"sha256": _digest(facts)})
        try:
            self._remove_unfinished()
            with _writer(list(items)) as writer:
                writer.save(self.path.absolute() / str(number), args=ocp.args.Composite(**parts))
            for old in self.numbers()[self._n_kept :]:
                (self.path / str(old)).rename(self.path / f"{old}{_UNFINISHED}")
        except (OSError, ValueError) as error:
            raise RunFolderError(
                f"Cannot write a checkpoint in {self.path}: {_brief(error)}\nFree some space or "
                "fix the permissions, and run the same again. Earlier checkpoints are whole."
            ) from error
        finally:
            self._remove_unfinished()

    def load(self, *items: str) -> Checkpoint:
        """Returns these items of the newest checkpoint in which they are whole."""
        damage: list[str] = []
        for number in self.numbers():
            try:
                checkpoint = self._read(number, items)
            except (RunFolderError, MemoryError):
                raise
            except Exception as error:  # Damaged bytes can fail a reader in any way.
                damage.append(f"{self._name}/{number} is damaged ({_brief(error)}).")
            else:
                if damage:
                    _logger.warning("%s Using the earlier checkpoint %d.", " ".join(damage), number)
                return checkpoint
        if damage:
            raise RunFolderError(
                "\n".join([*damage, "None is left. Restore a copy, or give a new output_dir."])
            )
        raise RunFolderError(
            f"There is no checkpoint in {self._run_name}. Give the output_dir of a run that has "
            "saved one (with several seeds, one of its seed_K folders)."
        )

    def _read(self, number: int, items: tuple[str, ...]) -> Checkpoint:
        import orbax.checkpoint as ocp

        folder = self.path.absolute() / str(number)
        with _reader(ocp.JsonCheckpointHandler) as reader:
            facts = reader.restore(folder / "facts")
        if facts["format_version"] > FORMAT_VERSION:
            raise RunFolderError(
                f"The checkpoints in {self._name} have format {facts['format_version']}, but this "
                f"release reads up to {FORMAT_VERSION}. Upgrade trax_rl_ext."
            )
        if facts.pop("sha256") != _digest(facts):
            raise ValueError("its facts do not match their checksum")
        read = {}
        for item in items:
            with _reader(ocp.PyTreeCheckpointHandler) as reader:
                stored = reader.restore(folder / item)
            names = facts["items"][item]["names"]
            read[item] = {name: np.asarray(stored[str(i)]) for i, name in enumerate(names)}
            if sha256(read[item]) != facts["items"][item]["sha256"]:
                raise ValueError(f"its {item} does not match its checksum")
        return Checkpoint(number, facts, read)

    def _remove_unfinished(self) -> None:
        for path in self.path.glob(f"*{_UNFINISHED}*"):
            shutil.rmtree(path, ignore_errors=True)


def _on_this_host() -> dict[str, Any]:
    """Returns the option that keeps Orbax from waiting for other hosts, which never join in."""
    import orbax.checkpoint as ocp

    host = jax.process_index()
    return {"multiprocessing_options": ocp.options.MultiprocessingOptions(host, {host})}


def _reader(handler: Any) -> Any:
    import orbax.checkpoint as ocp

    return ocp.Checkpointer(handler(**_on_this_host()), **_on_this_host())


def _writer(items: list[str]) -> Any:
    import orbax.checkpoint as ocp
    from orbax.checkpoint._src.handlers import composite_checkpoint_handler

    alone, registry = _on_this_host(), ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add("facts", ocp.args.JsonSave, ocp.JsonCheckpointHandler(**alone))
    for item in items:
        registry.add(item, ocp.args.StandardSave, ocp.StandardCheckpointHandler(**alone))
    options = composite_checkpoint_handler.CompositeOptions(**alone)
    handler = ocp.CompositeCheckpointHandler(composite_options=options, handler_registry=registry)
    return ocp.Checkpointer(handler, **alone)


def _digest(facts: dict[str, Any]) -> str:
    return sha256({"facts": np.frombuffer(json.dumps(facts, sort_keys=True).encode(), np.uint8)})


def _brief(error: Exception) -> str:
    """TensorStore appends its source locations, and the reason comes after a long path."""
    text = str(error).partition(" [")[0].partition("\n")[0]
    return text if len(text) <= 200 else f"{text[:60]} … {text[-130:]}"
