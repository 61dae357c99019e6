"""Convolution, pooling and resizing."""

from typing import Any

import numpy as np

from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32, FLOAT64, is_float
from netgraph.onnx._node import Node, converts
from netgraph.ops.windows import SAME, SAME_LOWER, VALID

_LEGACY_PADS = {"NOTSET": None, "VALID": VALID, "SAME_UPPER": SAME, "SAME_LOWER": SAME_LOWER}


def window_arguments(node: Node) -> dict[str, Any]:
    auto_pad = node["auto_pad"] or "NOTSET"
    if auto_pad not in _LEGACY_PADS:
        node.refuse(f"with auto_pad {auto_pad}")
    sizes = node.attributes("strides", "dilations", "pads")
    return sizes | {"kernels": node["kernel_shape"], "legacy_pad": _LEGACY_PADS.get(auto_pad)}


def _require_image(node: Node) -> None:
    if node.rank() not in (None, 3, 4, 5):
        node.refuse(f"on a tensor of rank {node.rank()}")


@converts("Conv")
def conv(node: Node) -> None:
    _require_image(node)
    node.emit("Conv", group=node["group"], **window_arguments(node))


@converts("ConvTranspose")
def conv_transpose(node: Node) -> None:
    _require_image(node)
    args = window_arguments(node) | {"adjs": node["output_padding"], "group": node["group"]}
    wanted, legacy_pad = node["output_shape"], args.pop("legacy_pad")
    if wanted or legacy_pad in (SAME, SAME_LOWER):
        kernel = args["kernels"] or (node.shape(1) or ("",) * 3)[2:]
        # Without an output shape, Y is `stride` times X's size, so the pads are those for 1 pixel.
        size = (node.shape() or ("",) * 3)[2:] if wanted else (1,) * len(kernel)
        if not all(isinstance(n, int) for n in (*kernel, *size)):
            return node.refuse("with automatic padding, where the sizes are not known")
        strides, dilations, adjs = (
            np.array(args[name] or [default] * len(kernel))
            for name, default in (("strides", 1), ("dilations", 1), ("adjs", 0))
        )
        lists = size, strides, dilations, adjs, (wanted or kernel)[-len(kernel) :]
        if any(len(each) != len(kernel) for each in lists):
            return node.refuse("with attributes that do not match the kernel's rank")
        whole = (np.array(size) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 + adjs
        excess = whole - (wanted[-len(kernel) :] if wanted else strides)
        cut = np.maximum(excess, 0)
        before = (cut + (legacy_pad != SAME)) // 2
        args |= {"pads": [*before, *(cut - before)], "adjs": adjs + cut - excess}
    node.emit("ConvTranspose", **args)


def _pool_window(node: Node) -> dict[str, Any]:
    _require_image(node)
    args, ceil_mode = window_arguments(node), node["ceil_mode"]
    # With automatic padding, ONNX's formulas for rounding up and down give the same size.
    return args | {"ceil_mode": None if args["legacy_pad"] else ceil_mode or None}


@converts("AveragePool")
def average_pool(node: Node) -> None:
    args = node.attributes("count_include_pad") | _pool_window(node)
    if args["count_include_pad"] and args["ceil_mode"] and max(args["dilations"] or [1]) > 1:
        # ONNX's reference counts the taps that rounding up adds, and ONNX Runtime does not.
        # Undilated windows come from PyTorch, which settles it the second way.
        node.refuse("with dilations, ceil_mode and count_include_pad, on which runtimes disagree")
    node.emit("AveragePool", **args)


@converts("MaxPool")
def max_pool(node: Node) -> None:
    x, window, storage_order = node.inputs[0], _pool_window(node), node["storage_order"]
    if is_float(node.dtype()):
        node.emit("MaxPool", [x], node.outputs[:1], **window)
    else:
        x = node.step("Cast", x, to=CODE_OF_DTYPE[FLOAT32])
        pooled = node.step("MaxPool", x, **window)
        node.emit("Cast", [pooled], node.outputs[:1], to=CODE_OF_DTYPE[node.dtype()])
    if node.output(1):
        node.emit("MaxPoolIndices", [x], node.outputs[1:], storage_order=storage_order, **window)


@converts("LpPool")
def lp_pool(node: Node) -> None:
    node.emit("LpPool", p=node["p"], **_pool_window(node))


@converts("GlobalLpPool")
def global_lp_pool(node: Node) -> None:
    _require_image(node)
    node.emit("LpPool", p=node["p"], global_pooling=True)


@converts("DeformConv")
def deform_conv(node: Node) -> None:
    inputs = [*node.inputs[:3], node.operand("", 4, node.dtype())]
    args = window_arguments(node) | node.attributes("group", "offset_group")
    if not node.input(3):
        return node.emit("DeformConv", inputs, **args)
    y = node.step("DeformConv", *inputs, **args)
    node.emit("Add", [y, node.inputs[3]], broadcast=True, axis=1)


@converts("GridSample")
def grid_sample(node: Node) -> None:
    inputs, dtype = node.inputs, node.dtype()
    if dtype != node.dtype(1):
        inputs, dtype = [node.cast(each, FLOAT64) for each in inputs], FLOAT64
    mode, args = node["mode"].removeprefix("bi"), node.attributes("padding_mode", "align_corners")
    node.emit_and_cast("GridSample", inputs, dtype, mode=mode, **args)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> None:
    rank = node.rank()
    if rank in (None, 3, 4, 5):
        node.emit(node.op_type.removeprefix("Global"), global_pooling=True)
    else:
        op_type = "ReduceMax" if "Max" in node.op_type else "ReduceMean"
        node.emit(op_type, axes=range(2, rank or 0), noop_with_empty_axes=True)


@converts("Resize", "Upsample")
def resize(node: Node) -> None:
    if node.version >= 11:
        operands = [node.operand("", at, dtype) for at, dtype in ((1, "f4"), (2, "f4"), (3, "i8"))]
        args = node.attributes(
            "mode",
            "coordinate_transformation_mode",
            "nearest_mode",
            "keep_aspect_ratio_policy",
            "axes",
            "antialias",
            "cubic_coeff_a",
            "exclude_outside",
            "extrapolation_value",
        )
    else:
        scales = node.operand("scales", 1, FLOAT32)
        operands = [node.constant([], FLOAT32), scales, node.constant([], np.int64)]
        mode = node["mode"]
        args = {
            "mode": "linear" if mode == "bilinear" else mode,
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": _old_rounding(node) if mode == "nearest" else None,
        }
    node.emit("Resize", [node.inputs[0], *operands], **args)


def _old_rounding(node: Node) -> str:
    """Opset 10 rounds down on the axes that grow, and up on those that shrink."""
    scales = node.value(1)
    if node.op_type == "Upsample" or (scales is not None and (scales >= 1).all()):
        return "floor"
    if scales is None or (scales > 1).any():
        node.refuse("of opset 10, unless its scales are constant and all grow or all shrink")
    return "ceil"
