"""Regions and boxes."""

from netgraph.ir.types import FLOAT32, INT64
from netgraph.onnx._node import Node, converts


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> None:
    limits = node.operand("", 2, INT64), node.operand("", 3, FLOAT32), node.operand("", 4, FLOAT32)
    node.emit(
        "NonMaxSuppression", [*node.inputs[:2], *limits], **node.attributes("center_point_box")
    )


@converts("RoiAlign")
def roi_align(node: Node) -> None:
    (x, boxes, images), mode = node.inputs, node["mode"]
    coordinates = node.get("coordinate_transformation_mode", "output_half_pixel")
    if mode not in ("avg", "max") or coordinates not in ("half_pixel", "output_half_pixel"):
        node.refuse(f"with the modes {mode} and {coordinates}")
    column = node.step("ExpandDims", node.cast(images, node.dtype()), dims=[1])
    node.emit(
        "RoIAlign" if mode == "avg" else "RoIAlignMax",
        [x, node.step("Concat", column, boxes, axis=1)],
        pooled_h=node["output_height"],
        pooled_w=node["output_width"],
        aligned=coordinates == "half_pixel",
        **node.attributes("sampling_ratio", "spatial_scale"),
    )


@converts("MaxRoiPool")
def max_roi_pool(node: Node) -> None:
    if len(size := node["pooled_shape"]) != 2:
        return node.refuse(f"with the pooled_shape {size}")
    args = {"pooled_h": size[0], "pooled_w": size[1], "spatial_scale": node["spatial_scale"]}
    node.emit("RoIPool", is_test=True, **args)
