"""The box ops in standard ONNX. Every image goes through the same nodes, so the batch stays free."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.types import BOOL, FLOAT32, INT32, INT64

LARGEST_GROWTH = math.log(1000 / 16)
_ALL = np.iinfo(INT64).max


class _Nodes:
    """`n.Add(x, 1.0)` adds a node. A float becomes a constant of one dtype, and an int an int64."""

    def __init__(self, onnx: Exporter, like: str) -> None:
        self.onnx, self.dtype = onnx, onnx.type_of(like).dtype

    def _value(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        is_real = np.asarray(given).dtype.kind == "f"
        return self.onnx.constant(given, self.dtype if is_real else INT64)

    def __getattr__(self, op_type: str) -> Any:
        return lambda *inputs, **args: self.onnx.node(op_type, *map(self._value, inputs), **args)

    def pick(self, x: str, at: int | list[int]) -> str:
        """Along the last axis."""
        return self.Gather(x, at, axis=-1)

    def count_up_to(self, x: str, axis: int) -> str:
        return self.Range(0, self.Gather(self.Shape(x), axis), 1)

    def best(self, scores: str, most: int) -> list[str]:
        """The scores and their positions, along the last axis. A count below 1 means all."""
        k = self.Min(self.Shape(scores, start=-1), [most if most > 0 else _ALL])
        return self.onnx.nodes("TopK", scores, k, outputs=2)

    def moved(self, boxes: str, deltas: str, size: str, one: float) -> tuple[str, str]:
        """The two corners of each box. `size` is (width, height)."""
        low, high = self.pick(boxes, [0, 1]), self.pick(boxes, [2, 3])
        lengths = self.Add(self.Sub(high, low), one)
        centres = self.Add(low, self.Mul(lengths, self.Add(self.pick(deltas, [0, 1]), 0.5)))
        growth = self.Exp(self.Min(self.pick(deltas, [2, 3]), LARGEST_GROWTH))
        halves, limit = self.Mul(self.Mul(lengths, 0.5), growth), self.Sub(size, one)
        low, high = self.Sub(centres, halves), self.Sub(self.Add(centres, halves), one)
        return self.Max(self.Min(low, limit), 0.0), self.Max(self.Min(high, limit), 0.0)

    def suppressed(self, boxes: str, scores: str, op: Any, most: int, *thresholds: float) -> str:
        """ONNX's boxes do not include their last pixel."""
        one = float(op.legacy_plus_one)
        given = self.Add(boxes, [0.0, 0.0, one, one]), scores
        limits = (self.onnx.constant([each], FLOAT32) for each in thresholds)
        narrowed = (self.Cast(each, to=FLOAT32) for each in given)
        return self.NonMaxSuppression(*narrowed, [most if most > 0 else 2**31 - 1], *limits)

    def counts(self, is_counted: str, axis: int, dtype: np.dtype) -> str:
        """ONNX Runtime 1.25 passes over a negative axis of an empty tensor."""
        total = self.ReduceSum(self.Cast(is_counted, to=INT64), [axis], keepdims=0)
        return self.Cast(total, to=dtype)


def box_transform(op: Any, onnx: Exporter, inputs: Sequence[str]) -> list[str]:
    rois, deltas, info = inputs
    n, classes = _Nodes(onnx, rois), onnx.type_of(deltas).shape[1] // 4
    if onnx.type_of(rois).shape[1] == 5:
        images = n.Cast(n.pick(rois, 0), to=INT64)
    else:
        images = n.Expand(0, n.Shape(rois, end=1))
    own = n.Unsqueeze(n.Gather(info, images), [1])
    scale = n.pick(own, [2])
    size = n.Floor(n.Add(n.Div(n.pick(own, [1, 0]), scale), 0.5))
    boxes = n.Div(n.Unsqueeze(n.pick(rois, [-4, -3, -2, -1]), [1]), scale)
    steps = n.Div(n.Reshape(deltas, [0, classes, 4]), list(map(float, op.weights)))
    moved = n.Concat(*n.moved(boxes, steps, size, float(op.legacy_plus_one)), axis=-1)
    splits = n.counts(n.Equal(n.Unsqueeze(n.count_up_to(info, 0), [1]), images), 1, n.dtype)
    return [n.Reshape(n.Mul(moved, scale) if op.apply_scale else moved, [0, 4 * classes]), splits]


def proposals(op: Any, onnx: Exporter, inputs: Sequence[str]) -> list[str]:
    all_scores, all_deltas, info, anchors = inputs
    n, one = _Nodes(onnx, anchors), float(op.legacy_plus_one)
    count, width = (n.Gather(n.Shape(all_scores), axis) for axis in (1, 3))
    flat = n.Flatten(n.Transpose(all_scores, perm=[0, 2, 3, 1]))
    scores, best = n.best(flat, op.pre_nms_topN)
    rows = n.Unsqueeze(best, [2])
    deltas = n.Reshape(n.Transpose(all_deltas, perm=[0, 2, 3, 1]), [0, -1, 4])
    cells = n.Div(rows, count)
    column, row = n.Mod(cells, width), n.Div(cells, width)
    offsets = n.Div(
        n.Cast(n.Concat(column, row, column, row, axis=-1), to=n.dtype), op.spatial_scale
    )
    placed = n.Add(n.Gather(anchors, n.Mod(best, count)), offsets)
    own = n.Unsqueeze(info, [1])
    size = n.pick(own, [1, 0])
    low, high = n.moved(placed, n.GatherND(deltas, rows, batch_dims=1), size, one)

    sides = n.Add(n.Sub(high, low), one)
    is_small = n.Less(sides, n.Mul(n.pick(own, [2]), float(op.min_size)))
    is_bad = n.Or(is_small, n.GreaterOrEqual(n.Add(low, n.Mul(sides, 0.5)), size))
    eligible = n.Where(n.Or(n.pick(is_bad, 0), n.pick(is_bad, 1)), -np.inf, scores)
    boxes, limits = n.Concat(low, high, axis=-1), (op.nms_thresh, float(np.finfo(FLOAT32).min))
    found = n.suppressed(boxes, n.Unsqueeze(eligible, [1]), op, op.post_nms_topN, *limits)
    kept, images = n.pick(found, [0, 2]), n.Cast(n.pick(found, [0]), to=n.dtype)
    return [n.Concat(images, n.GatherND(boxes, kept), axis=1), n.GatherND(scores, kept)]


def detections(op: Any, onnx: Exporter, inputs: Sequence[str]) -> list[str]:
    if op.soft_nms_enabled:
        raise NetError("soft NMS has no ONNX mapping")
    n, classes = _Nodes(onnx, inputs[0]), onnx.type_of(inputs[0]).shape[1]
    columns = [label - (not op.input_boxes_include_bg_cls) for label in range(1, classes)]
    per_row = onnx.type_of(inputs[1]).shape[1] // 4
    scores = n.Transpose(n.pick(n.Reshape(inputs[0], [0, classes]), columns))
    boxes = n.Transpose(n.Reshape(inputs[1], [0, per_row, 4]), perm=[1, 0, 2])
    boxes = n.Gather(boxes, [0] * len(columns) if op.cls_agnostic_bbox_reg else columns)
    counts = n.Cast(inputs[2], to=INT64) if inputs[2:] else n.Shape(scores, start=1)
    starts, ends = n.CumSum(counts, 0, exclusive=1), n.CumSum(counts, 0)

    # Each class has boxes of its own, so it takes the place of ONNX's image, and the other way round.
    rows = n.count_up_to(scores, 1)
    has_begun = n.GreaterOrEqual(rows, n.Unsqueeze(starts, [1]))
    is_own = n.And(has_begun, n.Less(rows, n.Unsqueeze(ends, [1])))
    eligible = n.Where(is_own, n.Unsqueeze(scores, [1]), -np.inf)
    found = n.suppressed(boxes, eligible, op, op.detections_per_im, op.nms, op.score_thresh)

    # Those go by class. A row for each image marks its best, and reading that sorts them by image.
    images = n.Unsqueeze(n.count_up_to(counts, 0), [1])
    is_of_image = n.Equal(images, n.pick(found, 1))
    ranked = n.Where(is_of_image, n.GatherND(scores, n.pick(found, [0, 2])), -np.inf)
    best = n.best(ranked, op.detections_per_im)[1]
    marks = n.ScatterElements(
        n.Expand(0, n.Shape(ranked)), best, n.Expand(1, n.Shape(best)), axis=1
    )
    is_kept = n.And(is_of_image, n.Cast(marks, to=BOOL))
    kept = n.Gather(found, n.Gather(n.NonZero(is_kept), 1))

    places, labels = n.pick(kept, [0, 2]), n.Add(n.pick(kept, 0), 1)
    is_of_class = n.Equal(n.Unsqueeze(list(range(classes)), [1]), n.Add(n.pick(found, 0), 1))
    return [
        n.GatherND(scores, places),
        n.GatherND(boxes, places),
        n.Cast(n.Sub(labels, int(not op.output_classes_include_bg_cls)), to=n.dtype),
        n.counts(is_kept, 1, n.dtype),
        n.Cast(n.Sub(n.pick(kept, 2), n.Gather(starts, n.pick(kept, 1))), to=INT32),
        n.counts(n.And(n.Unsqueeze(is_kept, [1]), is_of_class), 2, INT32),
    ]
