"""Quantized ONNX ops, against ONNX Runtime."""

import numpy as np
import pytest

from netgraph.onnx import backend, onnxruntime_blobs
from tests.onnx.models import assert_close, exported_from_ops, floats, import_model, onnx, parse

_rng = np.random.default_rng(0)
X, R = _rng.integers(0, 256, (2, 2, 8, 4, 8), np.uint8)
WEIGHTS = {
    "xs": np.float32(0.02), "xz": np.uint8(120), "ys": np.float32(0.05), "yz": np.uint8(100),
    "r": R, "row": R[0, 0], "mask": R > 128, "f": floats(4, 8), "fb": floats(8),
    "w": _rng.integers(-64, 64, (8, 8), np.int8), "k": _rng.integers(-64, 64, (8, 8, 3, 3), np.int8),
    "ws": np.linspace(0.002, 0.004, 8, dtype=np.float32), "wz": np.zeros(8, np.int8),
    "b": _rng.integers(-9000, 9000, 8, np.int32), "long": floats(3, 40), "scales": floats(16),
    "nibbles": _rng.integers(0, 256, (8, 2, 16), np.uint8), "zeros": R[0, 0, 0],
}  # fmt: skip
_ONE, _TWO = "(x, xs, xz, ys, yz)", "(x, xs, xz, r, ys, xz, ys, yz)"
NODES = [
    "QLinearConv<pads=[1,1,1,1]>(x, xs, xz, k, ws, wz, ys, yz, b)",
    "QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)",
    f"com.microsoft.QLinearAdd{_TWO}",
    f"com.microsoft.QLinearMul{_TWO}",
    f"com.microsoft.QLinearSigmoid{_ONE}",
    f"com.microsoft.QLinearLeakyRelu<alpha=0.3>{_ONE}",
    f"com.microsoft.QLinearSoftmax<axis=1, opset=13>{_ONE}",
    f"com.microsoft.QLinearGlobalAveragePool<channels_last=1>{_ONE}",
    f"com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>{_ONE}",
    "com.microsoft.QLinearConcat<axis=1>(ys, yz, x, xs, xz, r, ys, xz)",
    "com.microsoft.QLinearWhere(mask, x, xs, xz, r, ys, xz, ys, yz)",
    "com.microsoft.QGemm<transB=1, alpha=0.5>(row, xs, xz, w, ws, wz, b, ys, yz)",
    "com.microsoft.MatMulIntegerToFloat(x, w, xs, ws, xz, wz, fb)",
    "com.microsoft.DynamicQuantizeMatMul(f, w, ws, wz, fb)",
    "com.microsoft.MatMulNBits<K=40, N=8, bits=4, block_size=32>(long, nibbles, scales, zeros)",
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.split("(")[0].split("<")[0])
def test_imported_and_exported_again(node):
    kind = "uint8" if "ys" in node else "float"
    model = parse(f"(uint8[2,8,4,8] x) => ({kind}[] y) {{y = {node}}}", **WEIGHTS)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    inputs = {"x": X}
    expected, (actual,) = onnxruntime_blobs(model, inputs)["y"], backend.prepare(model).run(inputs)
    again = onnxruntime_blobs(exported_from_ops(import_model(model), inputs), inputs)["y"]
    for each in (actual, again):
        if kind == "float":
            assert_close(each, expected)
        else:  # a tie may round either way
            assert (each.shape, each.dtype) == (expected.shape, expected.dtype)
            assert np.abs(each.astype(int) - expected).max() <= 1
            assert np.mean(each != expected) < 0.1
