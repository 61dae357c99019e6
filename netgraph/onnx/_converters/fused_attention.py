"""The attention ops that ONNX Runtime's optimizer and its model builder write."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from netgraph.ir.types import INT32, INT64
from netgraph.onnx._converters.shapes import sliced
from netgraph.onnx._node import Node, converts

_SWAP_HEADS_AND_STEPS = [0, 2, 1, 3]


def _split_heads(node: Node, x: str, heads: int) -> str:
    """[batch, length, heads * size] as [batch, heads, length, size]."""
    apart = node.step("OnnxReshape", x, node.constant([0, 0, heads, -1], INT64))
    return node.step("Transpose", apart, axes=_SWAP_HEADS_AND_STEPS)


def _attend(
    node: Node, q: str, k: str, v: str, mask: str, bias: str, starts: str = "", **args: Any
) -> None:
    """Write the first output, with the heads joined again."""
    inputs = [
        *(q, k, v),
        mask or node.constant([], INT32),
        bias or node.constant([], node.dtype()),
        starts or node.constant([], INT64),
    ]
    y = node.step("ScaledDotProductAttention", *inputs, scale=node["scale"] or None, **args)
    steps = node.step("Transpose", y, axes=_SWAP_HEADS_AND_STEPS)
    node.emit("OnnxReshape", [steps, node.constant([0, 0, -1], INT64)], node.outputs[:1])
    node.declare(0, node.dtype(), (*(node.shape() or ("", ""))[:2], ""))


def _masking(node: Node) -> dict[str, Any]:
    return {"causal": node["unidirectional"], "mask_value": node.get("mask_filter_value", -1e4)}


def _split(node: Node, x: str, axis: int, sizes: Sequence[int] | None = None) -> list[str]:
    parts = [node.temporary(name) for name in ("query", "key", "value")]
    node.emit("Split", [x], parts, axis=axis, split=sizes)
    return parts


def _extent(node: Node, x: str, axis: int) -> str:
    return node.step("Shape", x, axes=[axis])


def _refuse_extras(node: Node, inputs: Mapping[int, str], outputs: Mapping[int, str]) -> None:
    for names, given in ((inputs, node.input), (outputs, node.output)):
        for at, name in names.items():
            if given(at):
                node.refuse(f"with {name}")


def _refuse_flags(node: Node, *names: str) -> None:
    for name in names:
        if node[name] not in (None, 0, -1, "NONE"):
            node.refuse(f"with {name}")


@converts("com.microsoft.Attention")
def attention(node: Node) -> None:
    node.require(inputs=[0, 1], attributes=["num_heads"])
    node.ignore("rotary_embedding_dim")
    _refuse_flags(node, "do_rotary", "past_present_share_buffer")
    x, weights, bias, mask, past, score_bias = map(node.input, range(6))
    projected = node.step("BatchMatMul", x, weights, broadcast=True)
    projected = node.step("Add", projected, bias) if bias else projected
    parts = _split(node, projected, 2, node["qkv_hidden_sizes"] or None)
    q, k, v = (_split_heads(node, each, node["num_heads"]) for each in parts)
    if past:
        earlier = (
            node.step("Gather", past, node.constant(at, INT64), dense_gradient=True)
            for at in (0, 1)
        )
        k, v = (node.step("Concat", *pair, axis=2) for pair in zip(earlier, (k, v), strict=True))
    if node.output(1):
        node.emit("Concat", [k, v], node.outputs[1:2], axis=0, add_axis=True)
        node.declare(1, node.dtype(), (2, *[""] * 4))
    _attend(node, q, k, v, mask, score_bias, **_masking(node))


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> None:
    node.require(inputs=[0], attributes=["num_heads"])
    _refuse_extras(node, {8: "past_sequence_length", 9: "cache_indirection"}, {3: "the output qk"})
    if not (node.input(1) and node.input(2)):
        return node.refuse("with packed keys and values")
    q, k, v, bias, mask, score_bias, *pasts = map(node.input, range(8))
    has_heads = node.rank(1) == 4  # they were made earlier, with their bias
    if bias:
        width = _extent(node, q, 2)
        rest = node.step("Sub", _extent(node, bias, 0), node.step("Add", width, width))
        biases = [node.temporary("bias") for _ in range(3)]
        node.emit("Split", [bias, node.step("Concat", width, width, rest, axis=0)], biases, axis=0)
        q = node.step("Add", q, biases[0])
        if not has_heads:
            k, v = (node.step("Add", *pair) for pair in zip((k, v), biases[1:], strict=True))
    q, presents = _split_heads(node, q, node["num_heads"]), []
    for at, (new, past) in enumerate(zip((k, v), pasts, strict=True), 1):
        parts = [
            *filter(None, [past]),
            new if has_heads else _split_heads(node, new, node["num_heads"]),
        ]
        presents.append(node.output(at) or node.temporary("present"))
        node.emit("Concat", parts, presents[-1:], axis=2)
        node.declare(at, node.dtype(), [""] * 4)
    starts = ""
    if node["unidirectional"]:  # queries follow the past, but a single one sees every key
        past = _extent(node, pasts[0], 2) if pasts[0] else node.constant([0], INT64)
        several = node.step("GT", _extent(node, q, 2), node.constant(1, INT64))
        starts = node.step("Where", several, past, _extent(node, presents[0], 2))
    _attend(node, q, presents[0], presents[1], mask, score_bias, starts, **_masking(node))


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> None:
    node.require(inputs=[0, 5, 6], attributes=["num_heads", "kv_num_heads"])
    _refuse_flags(node, "smooth_softmax", "qk_output", "sliding_window_cache")
    _refuse_flags(node, "k_quant_type", "v_quant_type", "kv_cache_bit_width")
    extras = {11: "head_sink", 12: "k_scale", 13: "v_scale", 16: "query_seqlens"}
    _refuse_extras(node, extras, {3: "the output qk"})
    heads = [node["num_heads"], *[node["kv_num_heads"]] * 2]
    if node.input(1) and node.input(2):
        q, k, v = map(functools.partial(_split_heads, node), node.inputs, heads)
    else:
        q, k, v = _split(node, _split_heads(node, node.inputs[0], sum(heads)), 1, heads)
    last = node.cast(node.step("FlattenToVec", node.inputs[5]), INT64)
    lengths = node.step("Add", last, node.constant(1, INT64))
    # A prompt is padded on the right, and starts at 0 even where it is shorter than the batch.
    starts = node.step("Relu", node.step("Sub", lengths, _extent(node, q, 2)))
    q, k = (_positioned(node, x, side, starts) for x, side in ((q, "q"), (k, "k")))
    total = node.cast(node.step("FlattenToVec", node.inputs[6]), INT64)
    k, v = (_cached(node, new, at, starts, total) for at, new in enumerate((k, v), 1))
    args = {
        "causal": node.get("causal", 1),
        "window": max(node.get("local_window_size", -1), 0),
        "softcap": node["softcap"],
    }
    _attend(node, q, k, v, lengths, node.input(10), starts, **args)


def _positioned(node: Node, x: str, side: str, starts: str) -> str:
    """Queries or keys, after the normalization and the rotation that the node asks for."""
    epsilon = node.get(f"{side}_norm_epsilon", node.get("qk_norm_epsilon", 1e-6))
    if weight := node.input(14 if side == "q" else 15):
        x = node.step("RMSNormalization", x, weight, epsilon=epsilon)
    interleaved, (cos, sin, positions) = node["rotary_interleaved"], map(node.input, (7, 8, 9))
    if not node["do_rotary"]:
        return x
    node.require(inputs=[7, 8])
    return node.step("RotaryEmbedding", x, positions or starts, cos, sin, interleaved=interleaved)


def _cached(node: Node, new: str, output: int, starts: str, total: str) -> str:
    """Write the cache, which grows to `total` if it is shorter, and return that much of it."""
    zero, steps, one = (node.constant([n], INT64) for n in (0, 2, 1))
    past = node.input(2 + output) or node.step("OnnxSlice", new, zero, zero, steps, one)
    growth = node.step("Relu", node.step("Sub", total, _extent(node, past, 2)))
    pads = node.step("Concat", zero, growth, axis=0)
    room = node.step("Pad", past, pads, node.constant([], node.dtype()), steps)
    present = node.output(output) or node.temporary("present")
    node.emit("TensorScatter", [room, new, starts], [present], axis=2)
    node.declare(output, node.dtype(), [""] * 4)
    return node.step("OnnxSlice", present, zero, total, steps, one)


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> None:
    node.require(inputs=[0, 1, 2, 3])
    node.ignore("scale")  # as ONNX Runtime does
    _refuse_flags(node, "is_packed_batching")
    tables = node.inputs[2:4]
    if size := node["rotary_embedding_dim"]:
        tables = [
            node.step("OnnxSlice", *sliced(node, each, 0, size // 2, axis=1)) for each in tables
        ]
    node.emit(
        "RotaryEmbedding", node.inputs[:2] + tables, **node.attributes("num_heads", "interleaved")
    )
    node.declare(0, node.dtype(), node.shape())
