"""Tensor types, and the checks that shape rules are written with."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from netgraph.errors import InputError, NetError
from netgraph.ir.sizes import extents
from netgraph.proto import TensorProto

Shape = tuple[int, ...]

BOOL, UINT8, INT32, INT64 = np.dtype(bool), np.dtype("u1"), np.dtype("i4"), np.dtype("i8")
FLOAT16, FLOAT32, FLOAT64 = np.dtype("f2"), np.dtype("f4"), np.dtype("f8")
FLOATS = (FLOAT32, FLOAT64)
INDICES = (INT32, INT64)
INTEGERS = tuple(np.dtype(code) for code in ("i4", "i8", "i1", "i2", "u1", "u2", "u4", "u8"))
NUMBERS = FLOATS + INTEGERS
MAX_RANK = 32

BFLOAT16, FLOAT8_E8M0 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e8m0fnu)
HALVES = (FLOAT16, BFLOAT16)
# The keys are ONNX's codes. Each element takes a byte.
_SMALL_FLOATS: dict[int, np.dtype] = {
    17: np.dtype(ml_dtypes.float8_e4m3fn),
    18: np.dtype(ml_dtypes.float8_e4m3fnuz),
    19: np.dtype(ml_dtypes.float8_e5m2),
    20: np.dtype(ml_dtypes.float8_e5m2fnuz),
    23: np.dtype(ml_dtypes.float4_e2m1fn),
    24: FLOAT8_E8M0,
    27: np.dtype(ml_dtypes.float6_e2m3fn),
    28: np.dtype(ml_dtypes.float6_e3m2fn),
}
_SMALL_INTEGERS: dict[int, np.dtype] = {
    21: np.dtype(ml_dtypes.uint4),
    22: np.dtype(ml_dtypes.int4),
    25: np.dtype(ml_dtypes.uint2),
    26: np.dtype(ml_dtypes.int2),
}
SMALL_FLOATS, SMALL_INTEGERS = tuple(_SMALL_FLOATS.values()), tuple(_SMALL_INTEGERS.values())
COMPACT = frozenset(HALVES + SMALL_FLOATS + SMALL_INTEGERS)
"""The dtypes that are only stored: arithmetic on them is done in `computed_as`."""

# The dtypes that Caffe2 lacks take codes far from its own.
DTYPE_OF_CODE: dict[int, np.dtype] = {
    TensorProto.FLOAT: FLOAT32,
    TensorProto.INT32: INT32,
    TensorProto.BOOL: BOOL,
    TensorProto.UINT8: UINT8,
    TensorProto.INT8: np.dtype("i1"),
    TensorProto.UINT16: np.dtype("u2"),
    TensorProto.INT16: np.dtype("i2"),
    TensorProto.INT64: INT64,
    TensorProto.FLOAT16: FLOAT16,
    TensorProto.DOUBLE: FLOAT64,
    101: np.dtype("u4"),
    102: np.dtype("u8"),
    116: BFLOAT16,
    **{100 + code: dtype for code, dtype in (_SMALL_FLOATS | _SMALL_INTEGERS).items()},
}
CODE_OF_DTYPE = {dtype: code for code, dtype in DTYPE_OF_CODE.items()}
ANY_DTYPE = tuple(DTYPE_OF_CODE.values())


def dtype_of_code(code: int) -> np.dtype:
    """The dtype that a `TensorProto.DataType` stands for."""
    if code not in DTYPE_OF_CODE:
        raise NetError(f"data type {code} is not a numeric type that netgraph supports")
    return DTYPE_OF_CODE[code]


def is_float(dtype: np.dtype) -> bool:
    """NumPy's `kind` does not say so of bfloat16 and the floats of one byte."""
    return dtype.kind == "f" or dtype == BFLOAT16 or dtype in SMALL_FLOATS


def computed_as(dtype: np.dtype) -> np.dtype:
    """float32 or int32 for a compact dtype, which holds all its values; or else the dtype itself."""
    if dtype not in COMPACT:
        return dtype
    return INT32 if dtype in SMALL_INTEGERS else FLOAT32


def stored_as(dtype: np.dtype) -> np.dtype:
    """Kernels hold a compact dtype as its bits."""
    return np.dtype(f"u{dtype.itemsize}") if dtype in COMPACT else dtype


class Span(NamedTuple):
    """A `range` whose numbers may be `Size`s."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> "Span":
        return cls(start, max(ceil_div(stop - start, step), 0), step)

    @classmethod
    def of(cls, part: slice, extent: int) -> "Span":
        """The positions that a slice takes of an axis."""
        step = 1 if part.step is None else part.step
        low, high = (0, extent) if step > 0 else (-1, extent - 1)

        def clamped(at: int | None, default: int) -> int:
            if at is None:
                return default
            return max(at + extent, low) if at < 0 else min(at, high)

        first, last = (low, high) if step > 0 else (high, low)
        return cls.between(clamped(part.start, first), clamped(part.stop, last), step)


class ValuesUnknown(Exception):
    """A shape depends on data that does not exist yet. The planner ends its segment here."""


class TensorType:
    """A shape and a dtype.

    A tensor that is not dense (a sparse matrix) is a run of bytes with an `encoding`, which says
    how to read them. Only ops that set `reads_encoded` are given one.
    """

    __slots__ = ("dtype", "encoding", "shape")

    def __init__(self, shape: Iterable[int], dtype: DTypeLike, encoding: Hashable = None) -> None:
        self.shape: Shape = extents(shape)
        self.dtype: np.dtype = np.dtype(dtype)
        self.encoding: Any = encoding

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def key(self) -> tuple[Shape, np.dtype, Hashable]:
        return self.shape, self.dtype, self.encoding

    def like(
        self, shape: Iterable[int] | None = None, dtype: DTypeLike | None = None
    ) -> "TensorType":
        """A dense type that differs from this one only as given."""
        return TensorType(
            self.shape if shape is None else shape, self.dtype if dtype is None else dtype
        )

    def values(self) -> np.ndarray:
        """The contents, for a rule whose output shape depends on them. Plans then follow them."""
        raise ValuesUnknown

    def sizes(self) -> list[int]:
        """`values` as a flat list, in which an integer may be a `Size`: plans need not follow it."""
        return self.values().ravel().tolist()

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.encoding is None else str(self.encoding)


def require(condition: object, complaint: str) -> None:
    """Refuse an input. The caller of the rule adds the op, the blobs and their shapes."""
    if not condition:
        raise InputError(complaint)


def require_dtype(role: str, tensor: TensorType, allowed: Sequence[np.dtype]) -> None:
    if tensor.dtype not in allowed:
        raise InputError(f"{role} must be {' or '.join(map(str, allowed))}, not {tensor.dtype}")


def require_shape(role: str, tensor: TensorType, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise InputError(f"{role} must have shape {list(shape)}, not {list(tensor.shape)}")


def require_scalar(role: str, tensor: TensorType, allowed: Sequence[np.dtype] = FLOATS) -> None:
    require_dtype(role, tensor, allowed)
    require(tensor.size == 1, f"{role} must hold one value, not {tensor.size}")


def common_dtype(tensors: Sequence[TensorType], allowed: Sequence[np.dtype] = FLOATS) -> np.dtype:
    """The one dtype that all of `tensors` must share."""
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.dtype != dtype:
            raise InputError(f"the inputs must share a dtype, but mix {dtype} and {tensor.dtype}")
    require_dtype("the input", tensors[0], allowed)
    return dtype


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """NumPy's broadcasting rule."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise InputError(f"shapes {listed} cannot be broadcast together")
    return tuple(result)


def inverse_permutation(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
