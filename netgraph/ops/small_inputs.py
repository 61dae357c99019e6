"""Reading the small inputs that shapes depend on: sizes, axes and counts."""

from collections.abc import Collection, Sequence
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


def numbers_in(tensor: Any) -> list[Any]:
    """Like `contents`, but an integer may be a `Size`."""
    return tensor.sizes() if isinstance(tensor, TensorType) else tensor.ravel().tolist()


def integer_list(role: str, tensor: Any, most: int = 1 << 16) -> list[int]:
    require(
        tensor.dtype in INTEGERS and tensor.ndim <= 1 and tensor.size <= most,
        f"{role} must be a short list of integers",
    )
    return numbers_in(tensor)


def one_integer(role: str, tensor: Any) -> int:
    require(tensor.dtype in INTEGERS and tensor.size == 1, f"{role} must be one integer")
    return numbers_in(tensor)[0]


def distinct_axes(axes: Collection[int], rank: int) -> list[int]:
    """The axes in order, none negative."""
    found = sorted({normalize_axis(axis, rank) for axis in axes})
    require(len(found) == len(axes), f"an axis is named twice in {list(axes)}")
    return found


def optional_integers(role: str, tensor: Any) -> list[int]:
    """An empty tensor of any dtype gives no integers."""
    return integer_list(role, tensor) if tensor.size else []


def one_number(role: str, tensor: Any) -> Any:
    require(tensor.size == 1, f"{role} must be one number, not of shape {list(tensor.shape)}")
    return numbers_in(tensor)[0]


def ordered_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Distinct axes in the order given, none negative."""
    distinct_axes(axes, rank)
    return [axis % rank for axis in axes]


def int64(*values: int) -> np.ndarray:
    """Such an input, for samples."""
    return np.array(values, np.int64)
