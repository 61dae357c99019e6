"""The normalizations, activations and products that ONNX Runtime's transformer optimizer writes."""

import functools
from collections.abc import Sequence
from typing import Any

from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32, FLOAT64, INT32, computed_as
from netgraph.onnx._node import Node, converts

_EPSILON = 1e-12


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: Node) -> None:
    node.require(inputs=[0, 1])
    node.ignore("stash_type")
    (x, scale), dtype = node.inputs[:2], node.dtype(1)
    args = {"axis": node.get("axis", -1), "epsilon": node.get("epsilon", 1e-5)}
    node.declare(0, dtype, node.shape())
    if dtype == node.dtype() and not node.output(1):
        return node.emit("RMSNormalization", [x, scale], node.outputs[:1], **args)
    wide = FLOAT64 if FLOAT64 in (dtype, node.dtype()) else FLOAT32
    results = [node.temporary(name) for name in ("normalized", "inverse")]
    node.emit("RMSNormalization", [node.cast(x, wide), node.cast(scale, wide)], results, **args)
    node.declare(1, FLOAT32)
    for result, output, wanted in zip(results, node.outputs, (dtype, FLOAT32), strict=False):
        node.emit("Cast", [result], [output], to=CODE_OF_DTYPE[wanted])


def _sum(node: Node, terms: Sequence[str], output: int) -> str:
    """The sum of the terms that are given, which is this output if the node has it."""
    *rest, last = filter(None, terms)
    total = node.output(output) or node.temporary("sum")
    node.emit("Add", [functools.reduce(functools.partial(node.step, "Add"), rest), last], [total])
    return total


def _layer_norm(node: Node, x: str, gamma: str, beta: str) -> None:
    beta = beta or node.step("ConstantFill", gamma, like_input=True)
    args = {"axis": -1, "epsilon": node.get("epsilon", _EPSILON), "elementwise_affine": True}
    node.emit("LayerNorm", [x, gamma, beta], node.outputs[:1], **args)


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_norm(node: Node) -> None:
    node.require(inputs=[0, 1, 2])
    if node.output(1) or node.output(2):
        node.refuse("with its statistics as outputs")
    (x, skip, gamma), is_simplified = node.inputs[:3], "Simplified" in node.op_type
    total = _sum(node, [x, node.input(3 if is_simplified else 4), skip], 3)
    if is_simplified:
        epsilon = node.get("epsilon", _EPSILON)
        node.emit("RMSNormalization", [total, gamma], node.outputs[:1], epsilon=epsilon)
    else:
        _layer_norm(node, total, gamma, node.input(3))
    for output in (0, 3):
        node.declare(output, node.dtype(), node.shape())


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(node: Node) -> None:
    node.require(inputs=[0, 2, 3, 5, 6])
    node.ignore("mask_index_type")
    ids, segments, words, places, kinds, gamma, beta, mask, positions = map(node.input, range(9))
    positions = positions or node.step("Range", node.step("Shape", ids, axes=[1]))
    pairs = (words, ids), (places, positions), (kinds, segments)
    rows = [node.step("Gather", *pair, wrap_indices=False) for pair in pairs if all(pair)]
    _layer_norm(node, _sum(node, rows, 2), gamma, beta)
    if node.output(1):
        flags = (
            node.step("EQ", mask, node.constant(1, node.dtype(7)))
            if mask
            else node.step("LT", ids, ids)
        )
        node.emit(
            "ReduceSum", [node.cast(flags, INT32)], node.outputs[1:2], axes=[1], keepdims=False
        )
    shape = (*(node.shape() or ("", "")), (node.shape(2) or ("",))[-1])
    node.declare(0, node.dtype(2), shape)
    node.declare(1, INT32, shape[:1])
    node.declare(2, node.dtype(2), shape)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node) -> None:
    node.require(inputs=[0])
    x = node.step("Add", *node.inputs[:2]) if node.input(1) else node.inputs[0]
    node.emit("Gelu", [x], fast_gelu=node.op_type == "FastGelu")
    node.declare(0, node.dtype(), node.shape())


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> None:
    node.require(inputs=[0])
    x, alpha = node.inputs[0], node.get("alpha", 1.702)
    if alpha == 1:
        node.emit("Swish", [x])
    else:
        node.emit("Mul", [x, node.step("Sigmoid", node.step("Scale", x, scale=alpha))])
    node.declare(0, node.dtype(), node.shape())


@converts("com.microsoft.FusedMatMul")
def fused_matmul(node: Node) -> None:
    node.require(inputs=[0, 1])
    sides, alpha = node.inputs[:2], node.get("alpha", 1.0)
    for at, side in enumerate("AB"):
        if node[f"transBatch{side}"]:
            if (rank := node.rank(at)) is None:
                return node.refuse(f"with transBatch{side}, where the rank is not known")
            sides[at] = node.step("Transpose", sides[at], axes=[*range(1, rank - 1), 0, rank - 1])
    flips = {"trans_a": node["transA"], "trans_b": node["transB"]}
    args: dict[str, Any] = flips | {"broadcast": True, "scalar_product": True}
    if alpha == 1:
        return node.emit("BatchMatMul", sides, **args)
    # The product may pass the largest float16 where the result does not.
    wide = computed_as(node.dtype())
    sides = sides if wide == node.dtype() else [node.cast(each, wide) for each in sides]
    node.declare(0, node.dtype())
    node.emit_and_cast("Scale", [node.step("BatchMatMul", *sides, **args)], wide, scale=alpha)
