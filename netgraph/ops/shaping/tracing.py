"""The gradient of any op that only moves or repeats its first input's elements.

The op is run again on the elements' numbers, which shows where each output came from.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INDICES, INT64, TensorType, common_dtype, require_dtype, require_shape
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.gathering import add_back
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64
from netgraph.primitives import elementwise, iota, reshape


def send_back(back: Backward, others: Sequence[str] | None = None) -> None:
    """`others` replace the op's other inputs. A 0 in its output must mean no element."""
    numbers = back.add("NumberElements", [back.x[0]], [back.temporary("numbers")])
    inputs = [numbers, *(back.x[1:] if others is None else others)]
    sources = back.add(back.op.type, inputs, [back.temporary("sources")], inherit=True)
    back.add("MovedElementsGradient", [back.dy(), sources, back.x[0]], [back.dx()])


@register("NumberElements")
class NumberElements(Operator):
    """Y = 1, 2, 3, ... in the shape of X, as int64"""

    shape_only = (0,)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(dtype=INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        return [reshape(graph, elementwise(graph, lambda at: at + 1, iota(graph, x.size)), x.shape)]

    def reference(self, x: Any) -> Any:
        return np.arange(1, x.size + 1).reshape(x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3))
        yield Sample(floats(rng, 0))


@register("MovedElementsGradient")
class MovedElementsGradient(Operator):
    """dX = zeros in the shape of X, with each of dY added to the element that `sources` numbers

    The elements are numbered from 1, and 0 is none of them.
    """

    signature = "dY, sources, X -> dX"
    shape_only = (2,)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, sources, x = inputs
        require_dtype("sources", sources, INDICES)
        require_shape("dY", dy, sources.shape)
        return [x.like(dtype=common_dtype([dy]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, sources, x = inputs
        sums = add_back(graph, dy, in_range(graph, "source", sources, 0, x.size + 1), 0, x.size + 1)
        return [reshape(graph, cut(graph, sums, [slice(1, None)]), x.shape)]

    def reference(self, dy: Any, sources: Any, x: Any) -> Any:
        sums = np.zeros(x.size + 1, dy.dtype)
        np.add.at(sums, sources, dy)
        return sums[1:].reshape(x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy, x = floats(rng, 4), floats(rng, 2, 3)
        yield Sample(dy, int64(6, 0, 1, 6), x)
        yield Sample(dy[:0], int64(), x)
        yield Sample(dy, int64(7, 0, 1, 6), x, error="source 7 is out of range")
