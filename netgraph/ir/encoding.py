"""Blobs that are not dense arrays, held as bytes and a note of how to read them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from netgraph.ir.types import FLOAT32, INT32, UINT8, require


class Encoding(Protocol):
    """Hashable: plans are keyed by it, as by a shape."""

    def __hash__(self) -> int: ...

    def decode(self, data: np.ndarray) -> Any:
        """What a fetch returns. `data` is a copy."""


class Encoded(NamedTuple):
    data: np.ndarray
    """One axis of uint8; or, with a `Quantization`, the integers in their own shape."""
    encoding: Encoding


class Int8Tensor(NamedTuple):
    """A blob of Caffe2's Int8 ops, as it is fetched and fed. `data` is uint8, or int32 for a bias."""

    data: np.ndarray
    scale: float
    zero_point: int

    def toarray(self) -> np.ndarray:
        """The real values."""
        return np.asarray((self.data.astype(FLOAT32) - self.zero_point) * np.float32(self.scale))


class Quantization(NamedTuple):
    scale: float
    zero_point: int

    def decode(self, data: np.ndarray) -> Int8Tensor:
        return Int8Tensor(data, *self)


def _encode_int8(value: Any) -> Encoded | None:
    if not isinstance(value, Int8Tensor):
        return None
    data, scale, zero_point = np.asarray(value.data), float(value.scale), int(value.zero_point)
    require(data.dtype in (UINT8, INT32), f"An Int8 blob holds uint8 or int32, not {data.dtype}.")
    require(
        0 < scale < np.inf and 0 <= zero_point <= 255,
        "An Int8 blob needs a positive scale, and a zero point from 0 to 255.",
    )
    return Encoded(data, Quantization(scale, zero_point))


ENCODERS: list[Callable[[Any], Encoded | None]] = [_encode_int8]
"""Each is offered whatever is fed that is not an array, and returns None if it is not its kind."""
