"""Reading the small inputs that shapes depend on: sizes, axes and counts."""

from collections.abc import Collection
from typing import Any

import numpy as np

from netgraph.ir.types import (
    INTEGERS,
    TensorType,
    normalize_axis,
    require,
)


def contents(tensor: Any) -> np.ndarray:
    """The values of a small input that shapes depend on: a tensor type or, in references, an array."""
    return tensor.values() if isinstance(tensor, TensorType) else tensor


def integer_list(role: str, tensor: Any, most: int = 1 << 16) -> list[int]:
    require(
        tensor.dtype in INTEGERS and tensor.ndim <= 1 and tensor.size <= most,
        f"{role} must be a short list of integers",
    )
    return contents(tensor).ravel().tolist()


def one_integer(role: str, tensor: Any) -> int:
    require(tensor.dtype in INTEGERS and tensor.size == 1, f"{role} must be one integer")
    return contents(tensor).item()


def distinct_axes(axes: Collection[int], rank: int) -> list[int]:
    """The axes in order, none negative."""
    found = sorted({normalize_axis(axis, rank) for axis in axes})
    require(len(found) == len(axes), f"an axis is named twice in {list(axes)}")
    return found
