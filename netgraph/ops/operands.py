"""Small inputs that stand in for arguments: axes, counts and bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.types import require
from netgraph.ops.small_inputs import contents, distinct_axes, integer_list


def optional_integers(role: str, tensor: Any) -> list[int]:
    """An empty tensor of any dtype gives no integers."""
    return integer_list(role, tensor) if tensor.size else []


def one_number(role: str, tensor: Any) -> Any:
    require(tensor.size == 1, f"{role} must be one number, not of shape {list(tensor.shape)}")
    return contents(tensor).item()


def ordered_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Distinct axes in the order given, none negative."""
    distinct_axes(axes, rank)
    return [axis % rank for axis in axes]


def along(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """`values` shaped to broadcast from `axis` on, in a tensor of this rank."""
    return values.reshape(values.shape + (1,) * (rank - axis - values.ndim))


def int64(*values: int) -> np.ndarray:
    """Such an input, for samples."""
    return np.array(values, np.int64)
