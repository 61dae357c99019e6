"""The vector layer for hand-written CPU kernels.

Inside a kernel, a buffer is a pointer: index it, or add to it. `load` gives a vector as wide as
the CPU's registers. Vectors have Python's operators and every function of `ir.expr`; a scalar
beside a vector takes its dtype. Those functions, and any marked `@traced`, take scalars too, and
then keep float32 arithmetic in float32.

    for at in range(0, count, lanes(x)):
        store(y, at, exp(load(x, at, count - at)) * 0.5, count - at)
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from netgraph.ir import expr
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.types import BOOL
from netgraph.kernels import lanes as llvm
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.lazy import Module, declare, intrinsic, numba, types
from netgraph.kernels.target import lanes_of

Function = TypeVar("Function", bound=Callable[..., Any])
Vec = Any
Pointer = Any
vector_types: Any = Module("netgraph.kernels.vector_types")


def dtype_of(kind: Any) -> np.dtype:
    """The element dtype of a Numba vector, pointer or scalar type."""
    if isinstance(kind, vector_types.VectorType):
        return kind.element
    scalar = kind.dtype if isinstance(kind, types.CPointer) else types.unliteral(kind)
    return vector_types.as_dtype(scalar)


def vector_type(like: Any) -> Any:
    if isinstance(like, vector_types.VectorType):
        return like
    return vector_types.VectorType(dtype_of(like), lanes_of(dtype_of(like)))


def _register_traced(function: ScalarFunction) -> None:
    vector_types.register_traced(function)


def traced(function: Function) -> Function:
    """Let kernels call a function of `Expr`s, on vectors or scalars. It is inlined, and compiles fast."""
    return declare(function, _register_traced)


@intrinsic
def lanes(typing: Any, like: Any) -> Any:
    """The width of a vector, or of the vectors that a pointer loads."""
    return types.int64(like), lambda *_: I64(vector_type(like).width)


@intrinsic
def like(typing: Any, model: Any, value: Any) -> Any:
    """A scalar converted to the dtype of a pointer, vector or scalar."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Lanes(builder, 0).cast(values[1], dtype_of(value), dtype_of(model))

    return numba.from_dtype(dtype_of(model))(model, types.unliteral(value)), lower


@intrinsic
def splat(typing: Any, model: Any, value: Any) -> Any:
    """A vector like a pointer's or another vector, with `value` in every lane."""
    kind = vector_type(model)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = Lanes(builder, 0).cast(values[1], dtype_of(value), kind.element)
        return Lanes(builder, kind.width).splat(scalar)

    return kind(model, types.unliteral(value)), lower


def load(pointer: Pointer, at: int, count: int = ...) -> Vec:
    """The vector at `pointer[at]`. With `count`, at most that many elements are read; the rest are 0."""
    raise NotImplementedError("only kernels can call this")


def store(pointer: Pointer, at: int, value: Vec, count: int = ...) -> None:
    """Write a vector to `pointer[at]`. With `count`, at most that many elements are written."""
    raise NotImplementedError("only kernels can call this")


@intrinsic
def first_lanes(typing: Any, model: Any, count: Any) -> Any:
    """The mask of a vector's first `count` lanes."""
    width = vector_type(model).width

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fewer = builder.icmp_signed("<", values[1], I64(width))
        return Lanes(builder, width).below(builder.select(fewer, values[1], I64(width)))

    return vector_types.VectorType(BOOL, width)(model, types.int64), lower


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    return types.boolean(mask), lambda _, builder, __, values: Lanes(builder, mask.width).any(
        values[0]
    )


def _across_lanes(combine: ScalarFunction) -> Any:
    @intrinsic
    def fold(typing: Any, vector: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return Lanes(builder, vector.width).fold(combine, values[0], vector.element)

        return numba.from_dtype(vector.element)(vector), lower

    return fold


lane_sum = _across_lanes(lambda a, b: a + b)
lane_max = _across_lanes(expr.maximum)
lane_min = _across_lanes(expr.minimum)


@intrinsic
def prefetch(typing: Any, pointer: Any, at: Any) -> Any:
    """Start loading `pointer[at]` into the cache. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        llvm.prefetch(builder, builder.gep(values[0], [values[1]]))

    return types.none(pointer, types.int64), lower
