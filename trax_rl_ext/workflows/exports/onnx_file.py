"""The ONNX format: one file, which holds its description as metadata."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.workflows.exports.interface import PRODUCER, Port
from trax_rl_ext.workflows.exports.onnx_graph import Node
from trax_rl_ext.workflows.exports.onnx_translation import translate
from trax_rl_ext.workflows.exports.program import Program
from trax_rl_ext.workflows.exports.verification import Runner

RUNTIME = "onnxruntime"

# The oldest that have all the operators in use, so that old runtimes read the file too.
_OPSET, _IR_VERSION = 18, 8
_MAX_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.


def write(program: Program, path: Path) -> None:
    """Writes a file that passes ONNX's own checker."""
    onnx, interface = _onnx(), program.interface
    graph = translate(program.traced, interface.inputs, interface.outputs)
    if sum(array.nbytes for array in graph.constants.values()) > _MAX_BYTES:
        raise UsageError("The weights exceed an ONNX file's 2 GB. Use --format=saved_model.")
    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            [_node(node) for node in graph.nodes],
            "policy",
            [_value_info(port) for port in interface.inputs],
            [_value_info(port) for port in interface.outputs],
            [onnx.numpy_helper.from_array(x, name) for name, x in graph.constants.items()],
        ),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name=PRODUCER,
        doc_string=interface.usage,
    )
    onnx.helper.set_model_props(model, {PRODUCER: interface.to_json()})
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UsageError(
            f"ONNX cannot express the policy: {str(error).strip()}\nUse --format=saved_model."
        ) from error
    path.write_bytes(model.SerializeToString())


def is_replaceable(path: Path) -> bool:
    """Whether what lies there is an earlier export."""
    model = _onnx().ModelProto()
    if not path.is_file() or path.stat().st_size >= 2**31:
        return False
    try:
        model.ParseFromString(path.read_bytes())
    except importlib.import_module("google.protobuf.message").DecodeError:
        return False
    return model.producer_name == PRODUCER and PRODUCER in [x.key for x in model.metadata_props]


def load(path: Path) -> Runner | None:
    """Returns what runs the file, or None if the runtime is not installed."""
    try:
        runtime = importlib.import_module(RUNTIME)
    except ModuleNotFoundError:
        return None
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _onnx() -> ModuleType:
    return import_extra("onnx", needed_by="An export to ONNX", package=f"onnx {RUNTIME}")


def _node(node: Node) -> Any:
    helper = _onnx().helper
    attributes = {
        name: helper.np_dtype_to_tensor_dtype(x) if isinstance(x, np.dtype) else x
        for name, x in node.attributes.items()
    }
    return helper.make_node(node.operator, node.inputs, [node.output], **attributes)


def _value_info(port: Port) -> Any:
    helper = _onnx().helper
    element_type = helper.np_dtype_to_tensor_dtype(port.dtype)
    shape = ["batch", *map(int, port.shape)]
    return helper.make_tensor_value_info(port.name, element_type, shape, port.meaning)
