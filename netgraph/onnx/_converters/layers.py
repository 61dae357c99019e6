"""Normalizations, softmax and dropout."""

import numpy as np

from netgraph.ir.types import INT64
from netgraph.onnx._node import Node, converts


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> None:
    node.emit(node.op_type, axis=node["axis"], flatten=node.version < 13)


@converts("BatchNormalization")
def batch_norm(node: Node) -> None:
    if node["spatial"] == 0:
        node.refuse("with spatial=0")
    if any(node.outputs[3:]):
        node.refuse("with the saved statistics of opsets before 14")
    x, *vectors = (
        name if node.dtype(at) == node.dtype() else node.cast(name, node.dtype())
        for at, name in enumerate(node.inputs)
    )
    y, args, momentum = node.outputs[0], node.attributes("epsilon"), node["momentum"]
    if is_vector := node.rank() == 1:  # it has one channel
        x, y = node.step("ExpandDims", x, dims=[1]), node.temporary("column")
    if node["training_mode"] or any(node.outputs[1:]):
        node.emit("SpatialBN", [x, *vectors], [y, *[""] * 4], **args)
        _running_statistics(node, x, momentum)
    else:
        node.emit("SpatialBN", [x, *vectors], [y], is_test=True, **args)
    if is_vector:
        node.emit("Squeeze", [y], node.outputs[:1], dims=[1])


def _running_statistics(node: Node, x: str, momentum: float) -> None:
    """SpatialBN's own take the unbiased variance, and ONNX's the biased one."""
    planes = node.step("OnnxReshape", x, node.constant([0, 0, -1], INT64))
    moments = [node.temporary(name) for name in ("mean", "variance")]
    node.emit("Moments", [planes], moments, axes=[0, 2], keepdims=False)
    for at, moment in enumerate(moments, 1):
        old = node.step("Scale", node.inputs[2 + at], scale=momentum)
        new = node.step("Scale", node.cast(moment, node.dtype(2 + at)), scale=1 - momentum)
        node.emit("Add", [old, new], [node.output(at)])


@converts("InstanceNormalization")
def instance_norm(node: Node) -> None:
    node.emit("InstanceNorm", epsilon=node["epsilon"])


@converts("GroupNormalization")
def group_norm(node: Node) -> None:
    node.ignore("stash_type")
    (x, *affine), groups = node.inputs, node["num_groups"]
    if node.version < 21:  # the scale and the bias are per group
        channels = node.step("Gather", node.step("Shape", x), node.constant(1, INT64))
        size = node.step("Div", channels, node.constant(groups, INT64))
        group_of_channel = node.step("Div", node.step("Range", channels), size)
        affine = [node.step("Gather", each, group_of_channel) for each in affine]
    node.emit("GroupNorm", [x, *affine], group=groups, epsilon=node["epsilon"])


@converts("LayerNormalization")
def layer_norm(node: Node) -> None:
    node.ignore("stash_type")
    if node.dtype() != np.float32 and any(node.outputs[1:]):
        node.refuse(f"on {node.dtype()}, with its statistics as outputs")
    (x, scale, bias), (y, mean, inverse) = map(node.input, range(3)), map(node.output, range(3))
    args, shape = node.attributes("axis", "epsilon"), node.shape()
    statistics = [node.temporary(name) for name in ("mean", "std")] if mean or inverse else []
    if bias and _has_normalized_shape(node, 1) and _has_normalized_shape(node, 2):
        node.emit("LayerNorm", outputs=[y, *statistics], elementwise_affine=True, **args)
    else:
        normal = node.temporary("normalized")
        node.emit("LayerNorm", [x], [normal, *statistics], **args)
        last = (
            ("Add", [node.step("Mul", normal, scale), bias]) if bias else ("Mul", [normal, scale])
        )
        node.emit(*last, [y])
    if statistics and shape is None:
        node.refuse("with its statistics as outputs, where the input's rank is not known")
    elif statistics and shape:
        # LayerNorm leaves one axis of extent 1 for the normalized ones. ONNX leaves them all.
        kept = args["axis"] % len(shape)
        keepdims = node.constant([0] * kept + [1] * (len(shape) - kept), INT64)
        node.emit("Reshape", [statistics[0], keepdims], [mean])
        node.emit("Reciprocal", [node.step("Reshape", statistics[1], keepdims)], [inverse])


def _has_normalized_shape(node: Node, index: int) -> bool:
    """Whether the scale or the bias needs no broadcasting."""
    axis, rank, shape = node["axis"], node.rank(), node.shape(index)
    count = -axis if axis < 0 else rank and rank - axis
    known = shape is not None and all(isinstance(n, int) and n > 1 for n in shape)
    return known and len(shape or ()) == count


@converts("LpNormalization")
def lp_normalization(node: Node) -> None:
    if node["p"] not in (1, 2):
        node.refuse(f"with p={node['p']}")
    (x,), zero = node.inputs, node.constant(0, node.dtype())
    norm = node.step("ReduceL1" if node["p"] == 1 else "ReduceL2", x, axes=[node["axis"]])
    # Caffe2's Normalize would also change the result for a norm that is small but not 0.
    divisor = node.step("Where", node.step("EQ", norm, zero), node.constant(1, node.dtype()), norm)
    node.emit("Div", [x, divisor])
