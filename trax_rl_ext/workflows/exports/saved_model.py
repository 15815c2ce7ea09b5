"""TensorFlow's SavedModel format: a folder, which holds its description as an extra asset."""

import contextlib
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax.extend import core

from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.workflows.exports.interface import PRODUCER
from trax_rl_ext.workflows.exports.program import Program
from trax_rl_ext.workflows.exports.verification import Runner

RUNTIME = "tensorflow"

_DESCRIPTION = f"assets.extra/{PRODUCER}.json"
_SIGNATURE = "serving_default"
# TensorFlow takes a GPU where it finds one, and then refuses a program that is only for CPUs.
_PLATFORMS = ("cpu", "cuda")


def write(program: Program, path: Path) -> None:
    """Writes a folder with one signature, whose inputs and outputs go by name."""
    tf, interface, traced = _tensorflow(), program.interface, program.traced
    jax2tf = importlib.import_module("jax.experimental.jax2tf")

    def one_row(weights: list[Any], inputs: list[Any]) -> list[Any]:
        return core.jaxpr_as_fun(core.ClosedJaxpr(traced.jaxpr, weights))(*inputs)

    batch = jax2tf.convert(
        jax.vmap(one_row, in_axes=(None, 0)),
        polymorphic_shapes=[None, "batch, ..."],
        with_gradient=False,
        native_serialization_platforms=_PLATFORMS,
    )
    module = tf.Module()
    # As variables, weights do not count towards the graph's limit of 2 GB.
    module.weights = [tf.Variable(np.asarray(x), trainable=False) for x in traced.consts]

    def act(*inputs: Any) -> dict[str, Any]:
        with jax.enable_x64(True), _without_tracebacks():
            outputs = batch(list(module.weights), list(inputs))
        return {port.name: x for port, x in zip(interface.outputs, outputs, strict=True)}

    specs = [tf.TensorSpec((None, *x.shape), x.dtype, x.name) for x in interface.inputs]
    module.__call__ = tf.function(act, input_signature=specs, autograph=False)
    try:
        signature = module.__call__.get_concrete_function()
    except (NotImplementedError, ValueError) as error:
        raise UsageError(
            f"JAX cannot convert the policy for TensorFlow: {error}\nWrite the layer that does "
            "this with plain jax.numpy operations."
        ) from error
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(module, str(path), {_SIGNATURE: signature}, options)
    except tf.errors.OpError as error:  # TensorFlow's kind of OSError.
        raise OSError(error.message) from error
    (path / _DESCRIPTION).parent.mkdir()
    description = interface.to_json(files=sorted({*_files(path), _DESCRIPTION}))
    (path / _DESCRIPTION).write_text(description, "utf-8")


def is_replaceable(path: Path) -> bool:
    """Whether what lies there is an empty folder, or an earlier export with nothing added."""
    if path.is_dir() and not any(path.iterdir()):
        return True
    try:
        written = json.loads((path / _DESCRIPTION).read_bytes())["files"]
        return _files(path) <= set(written)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def load(path: Path) -> Runner:
    """Returns what runs the folder."""
    tf = _tensorflow()
    model = tf.saved_model.load(str(path))

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = model.signatures[_SIGNATURE](**{k: tf.constant(x) for k, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    return run


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """They would put this machine's paths in the model, and TensorFlow warns of each as it runs."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)


def _tensorflow() -> ModuleType:
    return import_extra(RUNTIME, needed_by="An export to a SavedModel")


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
