"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import numpy as np
import pytest

from netgraph.ir.origin import ONNX_SOURCE
from netgraph.monitor import diagnose
from netgraph.onnx import backend, export_model, import_model, onnxruntime_blobs
from netgraph.workspace import Workspace

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


def parse(graph, opset=18, functions="", **weights):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "mine" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(actual, expected, name=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    scale = np.abs(expected.astype(float)).max(initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(actual, expected, 0, 1e-4 * scale, err_msg=name)


def assert_agrees(model, *feeds):
    """Imported, and then exported again, the model gives what ONNX Runtime makes of it."""
    prepared, exported = backend.prepare(model), exported_from_ops(import_model(model), feeds[0])
    onnx.checker.check_model(exported, full_check=True)
    for inputs in feeds:
        expected, again = onnxruntime_blobs(model, inputs), onnxruntime_blobs(exported, inputs)
        for output, actual in zip(model.graph.output, prepared.run(inputs), strict=True):
            assert_close(actual, expected[output.name], output.name)
            assert_close(again[output.name], expected[output.name], f"{output.name}, exported")


def faults(net, inputs):
    space = Workspace()
    for name, value in inputs.items():
        space.feed_blob(name, value)
    return [(each.blob, each.op_name) for each in diagnose(net, space) if each.is_fault]


def exported_from_ops(net, inputs):
    """As if a modifier had touched every node."""
    clone = net.Clone("clone")
    for at, arg in enumerate(clone.Proto().arg):
        if arg.name == ONNX_SOURCE:
            del clone.Proto().arg[at]
    return export_model(clone, inputs)
