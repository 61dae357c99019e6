"""Steps that many ops expand into, besides the primitives that the passes fuse."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from netgraph.errors import InputError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import (
    DTYPE_OF_CODE,
    INT64,
    INTEGERS,
    Shape,
    TensorType,
    broadcast_shapes,
    normalize_axis,
    require,
)
from netgraph.primitives import elementwise, reduce, reshape

ANY_DTYPE = tuple(DTYPE_OF_CODE.values())


class Checked(Operator):
    """A copy of the input, made once `condition` has held for all of it."""

    condition: ScalarFunction
    complaint: Callable[[np.ndarray], str]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def explain(context: Context, values: np.ndarray) -> None:
            raise InputError(self.complaint(values))

        emit.check(self.condition, inputs, explain)
        emit.copy(inputs[0], outputs[0])


def in_range(graph: Graph, role: str, x: Value, low: int, stop: int) -> Value:
    """Integers as int64. The run stops with an error unless `low <= x < stop` everywhere."""

    def complaint(values: np.ndarray) -> str:
        bad = values[(values < low) | (values >= stop)].flat[0]
        return f"{role} {bad} is out of range [{low}, {stop})"

    wide = elementwise(graph, lambda each: cast(each, INT64), x)
    check = Checked(condition=lambda each: (each >= low) & (each < stop), complaint=complaint)
    return graph.apply(check, wide)


def sum_to(
    graph: Graph, shape: Sequence[int], *inputs: Value, of: ScalarFunction = lambda x: x
) -> Value:
    """Undo broadcasting: sum `of(*inputs)` over the axes that `shape` would be repeated along."""
    whole = broadcast_shapes(*(each.shape for each in inputs))
    padded = (1,) * (len(whole) - len(shape)) + tuple(shape)
    axes = [axis for axis, extent in enumerate(whole) if padded[axis] != extent]
    total = reduce(graph, "sum", axes, *inputs, of=of) if axes else elementwise(graph, of, *inputs)
    return reshape(graph, total, shape)


def sum_to_reference(x: np.ndarray, shape: Shape) -> np.ndarray:
    padded = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(tuple(np.flatnonzero(np.equal(padded, 1))), x.dtype).reshape(shape)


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


def dy_or_zeros(back: Backward, index: int) -> str:
    """The gradient of one of several outputs, which may have none."""
    if back.has_dy(index):
        return back.dy(index)
    zeros = back.temporary(f"zeros_{index}")
    return back.add("ConstantFill", [back.y[index]], [zeros], like_input=True)
