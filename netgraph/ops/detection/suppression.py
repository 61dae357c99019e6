"""The ops that choose among overlapping boxes. Their outputs' sizes depend on the data."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.export import Exporter
from netgraph.ir.operator import HostOperator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, INT64, TensorType, common_dtype, require, require_shape
from netgraph.kernels.jit import inline, kernel
from netgraph.ops.detection.boxes import BoxOperator, moved_boxes, moved_side
from netgraph.ops.detection.to_onnx import detections, proposals
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.small_inputs import int64, one_integer, one_number

_HARD, _LINEAR, _GAUSSIAN = range(3)


class _Rule(NamedTuple):
    """What a kept box does to the score of one that it overlaps."""

    one: int
    threshold: float
    most: int
    method: int = _HARD
    sigma: float = 1.0
    least_score: float = 0.0


@inline
def _overlap(boxes: Any, a: int, b: int, one: int) -> float:
    """Intersection over union."""
    shared, first, second = 1.0, 1.0, 1.0
    for side in range(2):
        low_a, high_a = boxes[4 * a + side], boxes[4 * a + side + 2]
        low_b, high_b = boxes[4 * b + side], boxes[4 * b + side + 2]
        shared *= max(min(high_a, high_b) - max(low_a, low_b) + one, 0.0)
        first *= high_a - low_a + one
        second *= high_b - low_b + one
    return shared / (first + second - shared)


@kernel
def _suppress_in_place(
    start: int, stop: int, boxes: Any, scores: Any, order: Any, kept: Any, rule: _Rule
) -> None:
    """`order` starts best first. The `kept[0]` boxes that survive end at its front."""
    done = 0
    while done < stop and done < rule.most:
        if rule.method != _HARD:
            for at in range(done + 1, stop):
                if scores[order[at]] > scores[order[done]]:
                    order[at], order[done] = order[done], order[at]
        best = order[done]
        done += 1
        left = done
        for at in range(done, stop):
            other = order[at]
            overlap = _overlap(boxes, best, other, rule.one)
            if rule.method == _GAUSSIAN:
                scores[other] *= math.exp(-overlap * overlap / rule.sigma)
            elif rule.method == _LINEAR and overlap > rule.threshold:
                scores[other] *= 1 - overlap
            if rule.method == _HARD and overlap > rule.threshold:
                continue
            if rule.method == _HARD or not scores[other] < rule.least_score:
                order[left] = other
                left += 1
        stop = left
    kept[0] = done


def _best_first(scores: np.ndarray) -> np.ndarray:
    """A NaN ranks first, so that it reaches the output."""
    return np.argsort(np.where(np.isnan(scores), -np.inf, -scores), kind="stable")


def _suppress(boxes: np.ndarray, scores: np.ndarray, rule: _Rule) -> tuple[np.ndarray, np.ndarray]:
    """The rows that survive, best first, and their new scores."""
    scores, order, kept = scores.copy(), _best_first(scores), np.zeros(1, np.int64)
    _suppress_in_place(len(order), np.ascontiguousarray(boxes), scores, order, kept, rule)
    return order[: kept[0]], scores[order[: kept[0]]]


def _suppress_reference(boxes: np.ndarray, scores: np.ndarray, rule: _Rule) -> tuple[Any, Any]:
    scores, left, kept = scores.copy(), np.arange(len(scores)), list[int]()
    areas = (boxes[:, 2:] - boxes[:, :2] + rule.one).prod(1)
    while left.size and len(kept) < rule.most:
        best = left[scores[left].argmax()]
        kept.append(best)
        left = left[left != best]
        ends = np.minimum(boxes[left, 2:], boxes[best, 2:])
        shared = (ends - np.maximum(boxes[left, :2], boxes[best, :2]) + rule.one).clip(0).prod(1)
        overlap = shared / (areas[left] + areas[best] - shared)
        if rule.method == _HARD:
            left = left[~(overlap > rule.threshold)]
            continue
        linear = np.where(overlap > rule.threshold, 1 - overlap, 1)
        scores[left] *= linear if rule.method == _LINEAR else np.exp(-(overlap**2) / rule.sigma)
        left = left[scores[left] >= rule.least_score]
    return np.array(kept, int), scores[kept]


@kernel
def _move_each(
    start: int, stop: int, boxes: Any, deltas: Any, size: Any, moved: Any, one: int
) -> None:
    for box in range(start, stop):
        for side in range(2):
            at = 4 * box + side
            ends = moved_side(boxes[at], boxes[at + 2], deltas[at], deltas[at + 2], size[side], one)
            moved[at], moved[at + 2] = ends


def _move(boxes: np.ndarray, deltas: np.ndarray, size: np.ndarray, one: int) -> np.ndarray:
    moved = np.empty(boxes.shape, boxes.dtype)
    _move_each(len(boxes), *map(np.ascontiguousarray, (boxes, deltas, size)), moved, one)
    return moved


def _require_floats(inputs: Sequence[Any]) -> None:
    require(all(isinstance(each, np.ndarray) for each in inputs), "it takes dense tensors only")
    common_dtype([TensorType(each.shape, each.dtype) for each in inputs])


def _limit(count: int) -> int:
    """Caffe2 takes a count that is not positive to mean all."""
    return count if count > 0 else np.iinfo(np.int64).max


def _random_boxes(rng: np.random.Generator, *shape: int) -> np.ndarray:
    corner = rng.uniform(0, 20, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(8, 30, (*shape, 2))], -1).astype("f4")


@register("GenerateProposals")
class GenerateProposals(BoxOperator, HostOperator):
    """The regions that a region proposal network likes best.

    The (A, 4) anchors are repeated at each cell of the (N, A, H, W) scores, `1 / spatial_scale`
    apart. Each image's best `pre_nms_topN` move by their deltas, as in BBoxTransform. Those under
    `min_size` go, and so do those that overlap a better one by more than `nms_thresh`. At most
    `post_nms_topN` are left.
    """

    spatial_scale: float = 1 / 16
    pre_nms_topN: int = 6000
    post_nms_topN: int = 300
    nms_thresh: float = 0.7
    min_size: float = 16.0
    signature = "scores, deltas, im_info, anchors -> rois, probabilities"

    def __post_init__(self) -> None:
        if not self.spatial_scale > 0:
            raise NetError(f"spatial_scale must be positive, not {self.spatial_scale}")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        _require_floats(inputs)
        scores, deltas, info, anchors = inputs
        require(scores.ndim == 4, "scores must have shape [images, anchors, height, width]")
        images, count, height, width = scores.shape
        require_shape("deltas", deltas, (images, 4 * count, height, width))
        require_shape("im_info", info, (images, 3))
        require_shape("anchors", anchors, (count, 4))
        return self._propose(inputs, _move, _suppress)

    def reference(self, *inputs: Any) -> Any:
        return self._propose(inputs, moved_boxes, _suppress_reference)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return proposals(self, onnx, inputs)

    def _propose(
        self, inputs: Sequence[Any], move: Callable, suppress: Callable
    ) -> tuple[Any, Any]:
        all_scores, all_deltas, info, anchors = inputs
        one, dtype = int(self.legacy_plus_one), anchors.dtype
        rule = _Rule(one, self.nms_thresh, _limit(self.post_nms_topN))
        rois, probabilities = [np.empty((0, 5), dtype)], [np.empty(0, dtype)]
        for image, (height, width, scale) in enumerate(info):
            grid = all_scores[image].transpose(1, 2, 0)
            best = _best_first(grid.ravel())[: _limit(self.pre_nms_topN)]
            row, column, anchor = np.unravel_index(best, grid.shape)
            offsets = (np.stack([column, row] * 2, 1) / self.spatial_scale).astype(dtype)
            deltas = all_deltas[image].reshape(len(anchors), 4, *grid.shape[:2])
            size = np.array([width, height])
            boxes = move(anchors[anchor] + offsets, deltas[anchor, :, row, column], size, one)
            sides = boxes[:, 2:] - boxes[:, :2] + one
            bad = ((sides < self.min_size * scale) | (boxes[:, :2] + sides / 2 >= size)).any(1)
            kept, scores = suppress(boxes[~bad], grid[row, column, anchor][~bad], rule)
            rois.append(np.insert(boxes[~bad][kept], 0, image, axis=1).astype(dtype))
            probabilities.append(scores)
        return np.concatenate(rois), np.concatenate(probabilities)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        scores, deltas = rng.random((2, 3, 3, 4), "f4"), rng.random((2, 12, 3, 4), "f4") - 0.5
        info, anchors = np.array([[48, 64, 1], [40, 60, 0.5]], "f4"), _random_boxes(rng, 3)
        yield Sample(
            scores, deltas, info, anchors, pre_nms_topN=30, post_nms_topN=9, nms_thresh=0.3
        )
        yield Sample(scores[:0], deltas[:0], info[:0], anchors)
        yield Sample(scores, deltas, info, anchors[:2], error="anchors must have shape")


@register("BoxWithNMSLimit")
class BoxWithNMSLimit(BoxOperator, HostOperator):
    """The final detections, by image, then class, then falling score.

    For each class but the background, boxes that score above `score_thresh` are kept unless they
    overlap a better one by more than `nms`. Soft NMS lowers their scores instead. Each image keeps
    its best `detections_per_im`. `keeps` gives each detection's row within its image, and
    `keeps_size` counts them by image and class.
    """

    score_thresh: float = 0.05
    nms: float = 0.3
    detections_per_im: int = 100
    soft_nms_enabled: bool = False
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    soft_nms_sigma: float = 0.5
    soft_nms_min_score_thres: float = 0.001
    cls_agnostic_bbox_reg: bool = False
    input_boxes_include_bg_cls: bool = True
    output_classes_include_bg_cls: bool = True
    signature = (
        "scores, boxes, batch_splits? -> scores, boxes, classes, batch_splits?, keeps?, keeps_size?"
    )

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        _require_floats(inputs)
        scores, boxes, *splits = inputs
        require(scores.ndim >= 2 and math.prod(scores.shape[2:]) == 1, "scores must be a matrix")
        rows, classes = scores.shape[:2]
        per_row = 1 if self.cls_agnostic_bbox_reg else classes - 1 + self.input_boxes_include_bg_cls
        require(
            boxes.shape[:2] == (rows, 4 * per_row) and math.prod(boxes.shape[2:]) == 1,
            f"boxes must have shape [{rows}, {4 * per_row}]",
        )
        for counts in splits:
            whole = counts.ndim == 1 and ((counts >= 0) & (counts == np.floor(counts))).all()
            require(whole and counts.sum() == rows, f"batch_splits must share out the {rows} rows")
        return self._detect(inputs, _suppress)

    def reference(self, *inputs: Any) -> Any:
        return self._detect(inputs, _suppress_reference)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return detections(self, onnx, inputs)

    def _detect(self, inputs: Sequence[Any], suppress: Callable) -> tuple[Any, ...]:
        (rows, classes), dtype = inputs[0].shape[:2], inputs[0].dtype
        scores = inputs[0].reshape(rows, classes)
        boxes = inputs[1].reshape(rows, inputs[1].shape[1] // 4, 4)
        counts = inputs[2].astype(int) if len(inputs) > 2 else np.array([rows])
        layout = [("score", dtype), ("box", dtype, 4), ("class", int), ("row", INT32)]
        found, sizes = [np.empty(0, layout)], np.zeros((len(counts), classes), INT32)
        for image, (stop, count) in enumerate(zip(np.cumsum(counts), counts, strict=True)):
            part = slice(stop - count, stop)
            found.append(self._in_image(scores[part], boxes[part], layout, suppress))
            sizes[image] = np.bincount(found[-1]["class"], minlength=classes)
        kept = np.concatenate(found)
        labels = (kept["class"] - (not self.output_classes_include_bg_cls)).astype(dtype)
        return kept["score"], kept["box"], labels, sizes.sum(1).astype(dtype), kept["row"], sizes

    def _in_image(
        self, scores: np.ndarray, boxes: np.ndarray, layout: Any, suppress: Callable
    ) -> np.ndarray:
        soft = _GAUSSIAN if self.soft_nms_method == "gaussian" else _LINEAR
        rule = _Rule(
            int(self.legacy_plus_one),
            self.nms,
            _limit(self.detections_per_im),
            soft if self.soft_nms_enabled else _HARD,
            self.soft_nms_sigma,
            self.soft_nms_min_score_thres,
        )
        found = [np.empty(0, layout)]
        for label in range(1, scores.shape[1]):
            column = label - (not self.input_boxes_include_bg_cls)
            (rows,) = np.nonzero(~(scores[:, column] <= self.score_thresh))
            own = boxes[rows, 0 if self.cls_agnostic_bbox_reg else column]
            kept, new_scores = suppress(own, scores[rows, column], rule)
            part = np.empty(len(kept), layout)
            part["score"], part["box"] = new_scores, own[kept]
            part["class"], part["row"] = label, rows[kept]
            found.append(part)
        detections = np.concatenate(found)
        return detections[np.sort(_best_first(detections["score"])[: rule.most])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        scores, boxes = rng.random((12, 3), "f4"), _random_boxes(rng, 12, 3).reshape(12, 12)
        yield Sample(scores, boxes, np.array([5, 7], "f4"), detections_per_im=4, outputs=6)
        yield Sample(scores, boxes, soft_nms_enabled=1, soft_nms_min_score_thres=0.2)
        yield Sample(scores, boxes, soft_nms_enabled=1, soft_nms_method="gaussian")
        yield Sample(scores[:0], boxes[:0], outputs=4)
        yield Sample(scores, boxes, np.array([5, 8], "f4"), error="share out the 12 rows")


@register("NonMaxSuppression")
class NonMaxSuppression(ExportedAsIs, HostOperator):
    """(image, class, box) for the `most` best boxes of each image and class

    A box must score above `least`, and overlap no better one by more than `overlap`. It is two
    opposite corners or, with `center_point_box`, its centre and its size.
    """

    center_point_box: bool = False
    signature = "boxes, scores, most, overlap, least -> selected"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        _require_floats(inputs[:2])
        boxes, scores = inputs[:2]
        require(scores.ndim == 3, "scores must have shape [images, classes, boxes]")
        require_shape("boxes", boxes, (len(scores), scores.shape[2], 4))
        return [self._select(inputs, _suppress)]

    def reference(self, *inputs: Any) -> Any:
        return self._select(inputs, _suppress_reference)

    def _select(self, inputs: Sequence[Any], suppress: Callable) -> np.ndarray:
        (boxes, scores, *limits), roles = inputs, ("most", "overlap", "least")
        require(all(isinstance(each, np.ndarray) for each in limits), "it takes dense tensors only")
        most = one_integer("most", limits[0]) if limits[0].size else 0
        overlap, least = (
            one_number(role, each) if each.size else default
            for role, each, default in zip(roles[1:], limits[1:], (0, math.nan), strict=True)
        )
        require(0 <= overlap <= 1, f"overlap must be from 0 to 1, not {overlap}")
        a, b = boxes[..., :2], boxes[..., 2:]
        a, b = (a - b / 2, a + b / 2) if self.center_point_box else (a, b)
        boxes = np.concatenate([np.minimum(a, b), np.maximum(a, b)], -1)
        found, rule = [np.empty((0, 3), INT64)], _Rule(0, float(overlap), most)
        for image, label in np.ndindex(scores.shape[:2]):
            (rows,) = np.nonzero(~(scores[image, label] <= least))
            kept = rows[suppress(boxes[image, rows], scores[image, label, rows], rule)[0]]
            found.append(np.stack(np.broadcast_arrays(image, label, kept), 1))
        return np.concatenate(found)

    def gradient(self, back: Backward) -> None:
        pass

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:2], *unless_empty(onnx, inputs[2:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        boxes, scores = _random_boxes(rng, 2, 12), rng.random((2, 3, 12), "f4")
        limits = int64(4), *np.array([[0.3], [0.2]], "f4")
        yield Sample(boxes, scores, *limits)
        yield Sample(boxes[:0], scores[:0], *limits, center_point_box=1)
        yield Sample(boxes[:1], scores, *limits, error="boxes must have shape")
