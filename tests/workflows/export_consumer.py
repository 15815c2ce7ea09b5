"""Runs an export as a stranger would: from its own description, and without this package or JAX.

Arguments: the export, and an .npz of its observations and of `starts`, each [time, row, ...].
"""

import json
import sys
from pathlib import Path

import numpy as np


def open_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    description = session.get_modelmeta().custom_metadata_map["trax_rl_ext"]
    return description, lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def open_saved_model(path):
    import tensorflow as tf

    signature = tf.saved_model.load(str(path)).signatures["serving_default"]
    description = (path / "assets.extra/trax_rl_ext.json").read_text("utf-8")
    return description, lambda inputs: signature(**{k: tf.constant(x) for k, x in inputs.items()})


def play(path, arrays):
    text, run = open_saved_model(path) if path.is_dir() else open_onnx(path)
    inputs, outputs = (json.loads(text)[side] for side in ("inputs", "outputs"))
    starts, actions = arrays["starts"], []
    memory = {
        port["name"]: np.zeros((starts.shape[1], *port["shape"]), port["dtype"])
        for port in inputs
        if port["name"].startswith("memory")
    }
    given = {
        port["name"]: starts if port["name"] == "starts" else arrays[f"arr_{index}"]
        for index, port in enumerate(inputs)
        if port["name"] not in memory
    }
    for time in range(len(starts)):
        results = run({name: x[time] for name, x in given.items()} | memory)
        memory = {name: np.asarray(results[f"next_{name}"]) for name in memory}
        actions.append([results[x["name"]] for x in outputs if x["name"].startswith("action")])
    np.savez(f"{path}.actions.npz", *map(np.array, zip(*actions, strict=True)))


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["trax_rl_ext", "jax", "gymnasium"]))  # Importing them fails.
    play(Path(sys.argv[1]), np.load(sys.argv[2]))
