"""Ops that draw random numbers. A node's seed fixes them, but to other values than ONNX Runtime's."""

import zlib
from typing import Any

import numpy as np

from netgraph.ir.types import BOOL, CODE_OF_DTYPE, FLOAT32, FLOAT64, INT64
from netgraph.onnx._node import Node, converts


def _uniform(node: Node, like: str, dtype: np.dtype, **args: Any) -> str:
    return node.step(
        "UniformFill", like, dtype=CODE_OF_DTYPE[dtype], random_seed=_seed(node), **args
    )


def _seed(node: Node) -> int | None:
    seed = node["seed"]
    return None if seed is None else zlib.crc32(repr(seed).encode())


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(node: Node) -> None:
    node.ignore("dtype")
    if "Normal" in node.op_type:
        op_type, args = "GaussianFill", {"mean": node["mean"], "std": abs(node["scale"])}
    else:
        op_type, args = "UniformFill", {"min": node["low"], "max": node["high"]}
    dtype = FLOAT64 if node.output_dtype() == FLOAT64 else FLOAT32
    args |= {"dtype": CODE_OF_DTYPE[dtype], "shape": node["shape"] or None}
    node.emit_and_cast(op_type, node.inputs, dtype, random_seed=_seed(node), **args)


@converts("Bernoulli")
def bernoulli(node: Node) -> None:
    node.ignore("dtype")
    draws = _uniform(node, node.inputs[0], dtype=FLOAT64)
    node.emit_and_cast("LT", [draws, node.cast(node.inputs[0], FLOAT64)], BOOL)


@converts("Multinomial")
def multinomial(node: Node) -> None:
    """The class whose score is the highest once Gumbel noise is added."""
    node.ignore("dtype")
    (x,), count = node.inputs, node["sample_size"]
    draws = _uniform(node, x, dtype=FLOAT64, extra_shape=[count])
    minus_noise = node.step("Log", node.step("Negative", node.step("Log", draws)))
    scores = node.step("Sub", node.step("ExpandDims", node.cast(x, FLOAT64), dims=[2]), minus_noise)
    node.emit_and_cast("ArgMax", [scores], INT64, axis=1, keepdims=False)


@converts("Dropout")
def dropout(node: Node) -> None:
    node.ignore("ratio", "seed")
    x, ratio, training = node.inputs[0], node.value(1), node.value(2)
    if not node.input(2) or (training is not None and not training.any()):
        node.emit("Dropout", [x], node.outputs[:1], is_test=True)
        if node.output(1):
            keep = node.constant(1, bool if node.version >= 10 else node.dtype())
            node.emit("Expand", [keep, node.step("Shape", x)], node.outputs[1:])
    elif training is not None and (not node.input(1) or (ratio is not None and ratio.size == 1)):
        share = 0.5 if ratio is None else float(ratio.item())
        outputs = [node.output(0), node.output(1)]
        node.emit("Dropout", [x], outputs, ratio=share, random_seed=_seed(node))
    else:
        _dropout_by_inputs(node)


def _dropout_by_inputs(node: Node) -> None:
    x, ratio = node.inputs[0], node.input(1) or node.constant(0.5, FLOAT32)
    share = node.step("Mul", node.cast(ratio, FLOAT32), node.cast(node.inputs[2], FLOAT32))
    mask = node.output(1) or node.temporary("mask")
    node.emit("GE", [_uniform(node, x, dtype=FLOAT32), share], [mask])
    kept = node.step("Sub", node.constant(1, FLOAT32), share)
    gain = node.step("Div", node.cast(mask, FLOAT32), kept)
    node.emit("Mul", [x, node.cast(gain, node.dtype())], node.outputs[:1])
