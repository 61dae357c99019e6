"""What a quantized tensor stands for, and how much of it was clipped."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from netgraph.ir.encoding import Encoded, Quantization
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import OPERATORS, parse_quietly, register
from netgraph.ir.sizes import larger
from netgraph.ir.types import FLOAT32, INT32, UINT8, TensorType, is_float, require
from netgraph.ops.quantized.linear import DequantizeLinear, Scaled
from netgraph.ops.quantized.tensors import Int8Operator, int8_sample, require_int8
from netgraph.ops.statistics.printing import Periodic
from netgraph.primitives import elementwise, reduce, reshape
from netgraph.primitives.quantizing import dequantize, parts_of
from netgraph.proto import OperatorDef


class Parameters(NamedTuple):
    """What RealValues needs besides the tensor: more inputs, and its arguments."""

    blobs: Sequence[str] = ()
    args: dict[str, int] = {}


def quantization_of(op: OperatorDef, output: int) -> Parameters | None:
    """None unless this output of the op is quantized."""
    if output or op.type not in OPERATORS:
        return None
    if op.type == "QuantizeLinear":
        parsed: Any = parse_quietly(op)
        return Parameters(op.input[1:], {"axis": parsed.axis, "block_size": parsed.block_size})
    if op.type == "DynamicQuantizeLinear":
        return Parameters(op.output[1:])
    return Parameters() if issubclass(OPERATORS[op.type], Int8Operator) else None


def _ends(dtype: np.dtype) -> tuple[float, float]:
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return float(limits.min), float(limits.max)


@register("RealValues")
class RealValues(Scaled, Periodic):
    """Y = X dequantized to float32; clipped = the share of X that is at an end of its range

    An end that stands for 0, as after a ReLU, does not count. X is an Int8 blob, or comes with
    the inputs and arguments of DequantizeLinear.
    """

    signature = "X, scale?, zero_point? -> Y, clipped"
    reads_encoded = True

    def __post_init__(self) -> None:
        Scaled.__post_init__(self)
        Periodic.__post_init__(self)

    def _dequantizer(self) -> DequantizeLinear:
        return DequantizeLinear(axis=self.axis, block_size=self.block_size)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        if len(inputs) == 1:
            require_int8("X", inputs[0], (UINT8, INT32))
        else:
            require(all(x.encoding is None for x in inputs), "with a scale, it takes dense tensors")
            self._dequantizer().infer(inputs)
        return [inputs[0].like(dtype=FLOAT32), TensorType((), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        given = parts_of(graph, x) if x.encoding else (x, *self.parameters(graph, inputs, x.dtype))
        (q, _, zero), (low, high) = given, _ends(x.dtype)

        def at_an_end(q: Any, zero: Any) -> Any:
            level = cast(q, FLOAT32)
            return cast(((level == low) | (level == high)) & (q != zero), INT32)

        count = reshape(graph, reduce(graph, "sum", range(x.ndim), q, zero, of=at_an_end), ())
        share = elementwise(graph, lambda n: cast(n, FLOAT32) / larger(x.size, 1), count)
        return [dequantize(graph, *given), share]

    def reference(self, x: Any, scale: Any = None, zero: Any = None) -> Any:
        if isinstance(x, Encoded):
            x, scale, zero = map(np.asarray, x.encoding.decode(x.data))
        steps = x.astype(FLOAT32) - self.spread_array(zero, x)
        clipped = np.isin(x.astype(FLOAT32), _ends(x.dtype)) & (steps != 0)
        return steps * self.spread_array(scale, x), np.float32(clipped.sum() / max(x.size, 1))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([0, 0, 255, 7], np.uint8), np.float32(0.5), np.uint8(0))
        yield Sample(Encoded(np.array([[0, 9, 255]], np.uint8), Quantization(0.25, 9)))
        yield Sample(int8_sample(rng, 0))
        yield Sample(np.array([1], np.uint8), error="must be an Int8 blob")
