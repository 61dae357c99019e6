"""Steps that many gradients share."""

from collections.abc import Sequence

import numpy as np

from netgraph.errors import GradientError
from netgraph.ir.backward import Backward
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import Shape, broadcast_shapes
from netgraph.primitives import elementwise, reduce, reshape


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


def dy_or_zeros(back: Backward, index: int) -> str:
    """The gradient of one of several outputs, which may have none."""
    if back.has_dy(index):
        return back.dy(index)
    zeros = back.temporary(f"zeros_{index}")
    return back.add("ConstantFill", [back.y[index]], [zeros], like_input=True)


def reaches_side_result(back: Backward, index: int) -> bool:
    """Whether an output that Caffe2's rule passes over has a gradient to be reckoned with."""
    return back._follows_side_results and back.has_dy(index)


def refuse_gradients_from(back: Backward, first: int) -> None:
    """For side results, such as a saved mean, whose gradients would else be dropped in silence."""
    for index in range(first, len(back.y)):
        if reaches_side_result(back, index):
            name = back.y[index]
            raise GradientError(f"its output {name!r} can be watched, but not differentiated")
