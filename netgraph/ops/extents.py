"""Arithmetic on shapes that many ops share."""

import math
from collections.abc import Collection

from netgraph.ir.types import Shape, normalize_axis


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with `extents`, which may be none, in place of an axis that is not negative."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def matrix_shape(shape: Shape, axis: int) -> tuple[int, int]:
    """The rows and columns of a tensor whose axes from `axis` on are flattened into one."""
    axis = normalize_axis(axis, len(shape))
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def folded_shape(shape: Shape, axes: Collection[int], keepdims: bool = True) -> Shape:
    """What a reduction over `axes`, none negative, leaves."""
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keepdims or at not in axes)


def count_over(shape: Shape, axes: Collection[int]) -> int:
    """The divisor of a mean over `axes`. At least 1, so that a mean of nothing is 0."""
    return max(math.prod(shape[axis] for axis in axes), 1)
