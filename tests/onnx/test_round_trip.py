"""Every op's samples, exported: ONNX Runtime must agree with the reference. Select one with -k."""

import numpy as np
import pytest

from netgraph.errors import InputError, NetError, RunError
from netgraph.ir.operator import Effect, Operator
from netgraph.ir.registry import OPERATORS, parse_operator
from netgraph.ir.types import TensorType
from netgraph.onnx import export_model, onnxruntime_blobs
from netgraph.proto import NetDef
from netgraph.runtime.shapes import infer_ops
from tests.ops.calls import NAMES, assert_matches, calls_of, reference_outputs, run_guarded

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


def is_exportable(call):
    dense = all(isinstance(each, np.ndarray | np.generic) for each in call.sample.inputs)
    return call.sample.error is None and dense and all(each.size for each in call.sample.inputs[:1])


MAPPED = [name for name in NAMES if OPERATORS[name].to_onnx is not Operator.to_onnx]
CALLS = [call for name in MAPPED for call in calls_of(name) if is_exportable(call)]


def takes(op, arrays):
    types = {name: TensorType(x.shape, x.dtype) for name, x in arrays.items()}
    try:
        return next(infer_ops(NetDef(op=[op]), types, arrays)).outputs[0] is not None
    except InputError:
        return False


def check_in_onnx_runtime(model, op, arrays):
    if op.type == "DFT":
        pytest.importorskip("onnxruntime", "1.28")  # 1.26 gets the inverse of one side wrong
    try:
        blobs = onnxruntime_blobs(
            model, {each.name: arrays[each.name] for each in model.graph.input}
        )
    except RunError as error:
        if "NOT_IMPLEMENTED" in str(error):
            pytest.skip("ONNX Runtime has no kernel for this dtype")
        raise
    blobs |= {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    expected = reference_outputs(op, arrays)
    for name in {"y0"} | (expected.keys() & blobs.keys()):
        assert_matches(
            blobs[name], expected[name], name, Effect.RANDOM in parse_operator(op).effects
        )


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_export(call):
    op, arrays = call.op(), {name: np.asarray(x) for name, x in call.inputs.items()}
    if op.type == "MatMulInteger":  # without VNNI, ONNX Runtime saturates on larger bytes
        arrays["x0"] = arrays["x0"] // 2
    inputs = dict(list(arrays.items())[:1])
    try:
        model = export_model(NetDef(op=[op]), inputs, arrays)
    except NetError as error:
        assert "no ONNX mapping" in str(error)
        return
    onnx.checker.check_model(model, full_check=True)
    check_in_onnx_runtime(model, op, arrays)

    if inputs and arrays["x0"].ndim > 1:
        larger = arrays | {"x0": np.concatenate([arrays["x0"], arrays["x0"][::-1]])}
        try:
            if takes(op, larger):
                check_in_onnx_runtime(model, op, larger)
        except RunError:  # then the values of another input must rule this batch out
            with pytest.raises(InputError):
                run_guarded(op, larger)
