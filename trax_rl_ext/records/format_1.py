"""Reads the checkpoints of format 1, which Orbax wrote."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_rl_ext.records.arrays import Arrays, sha256

FACTS = "facts/metadata"
_STATISTICS = re.compile(r"envs|.*:state:\w+/Encoder\.0/(.*/)?Normalize\.\d+:\d:\d")


def read(folder: Path, items: Sequence[str]) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Returns a checkpoint's facts and these items, or raises if they fail their checksums."""
    facts = json.loads((folder / FACTS).read_bytes())
    stored_digest, text = facts.pop("sha256"), json.dumps(facts, sort_keys=True)
    if stored_digest != sha256({"facts": np.frombuffer(text.encode(), np.uint8)}):
        raise ValueError("its facts do not match their checksum")
    found = {}
    for item in items:
        stored, contents = _restore(folder / item), facts["items"][item]
        found[item] = {name: np.asarray(stored[str(i)]) for i, name in enumerate(contents["names"])}
        if sha256(found[item]) != contents["sha256"]:
            raise ValueError(f"its {item} does not match its checksum")
    return facts, found


def with_statistics_of_wrappers(stored: Arrays, wanted: Mapping[str, Any]) -> Arrays:
    """Adds the statistics of Gymnasium's two normalisers as they begin. Format 1 has none."""
    added = {
        name: np.full(x.shape, name.endswith(":1:0"), x.dtype)  # That entry is a variance.
        for name, x in wanted.items()
        if _STATISTICS.fullmatch(name)
    }
    return added | stored


def _restore(path: Path) -> Any:
    import orbax.checkpoint as ocp  # Slow to import.

    host = jax.process_index()  # Orbax must not wait for other hosts, which never join in.
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(host, {host})}
    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**alone), **alone)
    with tempfile.TemporaryDirectory() as plain, reader:
        # Orbax takes brackets in a path for a pattern.
        (link := Path(plain, "item")).symlink_to(path.absolute(), target_is_directory=True)
        return reader.restore(link)
