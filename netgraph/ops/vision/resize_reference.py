"""Resize's reference: ONNX's definition, one output position at a time, in exact fractions."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from netgraph.ir.types import Shape

_HALF = Fraction(1, 2)


def _exact(value: Any) -> Fraction:
    """The simple fraction that a float32 stands for, such as 3/5 for 0.6."""
    simple = Fraction(float(value)).limit_denominator(1000)
    return simple if np.float32(float(simple)) == np.float32(value) else Fraction(float(value))


def _coordinate(op: Any, at: int, old: int, new: int, scale: Fraction, roi: Any) -> Fraction:
    centred = (at + _HALF) / scale - _HALF
    match op.coordinate_transformation_mode:
        case "half_pixel_symmetric":
            return centred + (old - new / scale) / 2
        case "pytorch_half_pixel" if new == 1:
            return Fraction(0)
        case "align_corners":
            return Fraction(at * (old - 1), max(new - 1, 1))
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn" if scale != 1:  # as in ONNX Runtime, other axes stay
            return centred + _HALF
        case "tf_crop_and_resize":
            share = Fraction(at, new - 1) if new > 1 else _HALF
            return (roi[0] * (1 - share) + roi[1] * share) * (old - 1)
    return centred


def _nearest(op: Any, x: Fraction) -> int:
    if op.nearest_mode in ("floor", "ceil") or x % 1 == _HALF:
        return math.floor(x) if op.nearest_mode.endswith("floor") else math.ceil(x)
    return round(x)


def _weight(op: Any, d: float) -> float:
    a = op.cubic_coeff_a
    if op.mode == "linear" or d >= 2:
        return max(1 - d, 0)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)


def _line(op: Any, old: int, new: int, scale: Fraction, roi: Any) -> tuple[np.ndarray, np.ndarray]:
    matrix, outside = np.zeros((new, old)), np.zeros(new, bool)
    for at in range(new if old else 0):
        x = _coordinate(op, at, old, new, scale, roi)
        crops = op.coordinate_transformation_mode == "tf_crop_and_resize"
        outside[at] = crops and not 0 <= x <= old - 1
        if op.mode == "nearest":
            weights = {_nearest(op, x): 1.0}
        else:
            width = 1 / scale if op.antialias and scale < 1 else 1
            near = range(math.floor(x - 2 * width), math.ceil(x + 2 * width) + 1)
            kept = (i for i in near if 0 <= i < old or not op.exclude_outside)
            weights = {i: _weight(op, float(abs(i - x) / width)) for i in kept}
        for source, weight in weights.items():
            matrix[at, min(max(source, 0), old - 1)] += weight / (sum(weights.values()) or 1)
    return matrix, outside


def lines(
    op: Any, shape: Shape, roi: np.ndarray, scales: np.ndarray, sizes: np.ndarray
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each axis, the [new, old] matrix of weights, and which outputs are extrapolated."""
    axes = [axis % len(shape) for axis in op.axes or range(len(shape))]
    old = [shape[axis] for axis in axes]
    if scales.size:
        factors = [_exact(each) for each in scales.ravel()]
        new = [int(np.float32(n) * each) for n, each in zip(old, scales.ravel(), strict=True)]
    else:
        new = sizes.ravel().tolist()
        factors = [Fraction(m, n) if n else Fraction(1) for m, n in zip(new, old, strict=True)]
        if op.keep_aspect_ratio_policy != "stretch":
            factor = (min if op.keep_aspect_ratio_policy == "not_larger" else max)(factors)
            factors, new = [factor] * len(old), [math.floor(n * factor + _HALF) for n in old]
    crops = roi.size and op.coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = roi.reshape(2, -1).T if crops else [(0, 1)] * len(axes)
    return {
        axis: _line(op, old[at], new[at], factors[at], [_exact(each) for each in bounds[at]])
        for at, axis in enumerate(axes)
    }
