"""The base of ops on two tensors, with NumPy's broadcasting or Caffe2's older rule."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.types import NUMBERS, Shape, TensorType, require
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.sample_tensors import floats, integers


class Broadcasting(Operator):
    """With `broadcast`, B matches A's trailing axes, or those from `axis` on."""

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def __post_init__(self) -> None:
        if self.axis_str:
            if self.axis != -1 or len(self.axis_str) != 1 or self.axis_str not in self.order:
                raise NetError(f"axis_str must be a letter of {self.order!r}, and replaces axis")
            self.axis = self.order.index(self.axis_str)
        if self.axis != -1 and not self.broadcast:
            raise NetError("axis has a meaning only with broadcast=1")

    def shape_of_b(self, a: Shape, b: Shape) -> Shape:
        """The shape with which B broadcasts against A by NumPy's rule."""
        if not self.broadcast:
            return b
        if all(extent == 1 for extent in b):
            return ()
        start = len(a) - len(b) if self.axis == -1 else self.axis
        shape = b + (1,) * (len(a) - len(b) - max(start, 0))
        require(
            0 <= start <= len(a) - len(b)
            and all(have in (1, want) for have, want in zip(shape, a[start:], strict=True)),
            "with broadcast=1, B must match A's "
            + ("trailing axes" if self.axis == -1 else f"axes from {self.axis} on"),
        )
        return shape

    def align(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """`shape_of_b`, for references."""
        return b.reshape(self.shape_of_b(a.shape, b.shape))


class Binary(Broadcasting, Elementwise):
    """The base of C = f(A, B)."""

    signature = "A, B -> C"
    in_place = [(0, 0), (1, 0)]
    dtypes: ClassVar[Sequence[np.dtype]] = NUMBERS
    onnx_type: ClassVar[str] = ""
    """The ONNX op, if its name is not the class's."""
    ufunc: ClassVar[Any]

    def aligned_shapes(self, inputs: Sequence[TensorType]) -> Sequence[Shape]:
        a, b = inputs
        return [a.shape, self.shape_of_b(a.shape, b.shape)]

    def reference(self, a: Any, b: Any) -> Any:
        return self.ufunc(a, self.align(a, b))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        a, b = inputs
        given = onnx.type_of(b).shape
        rank = len(self.shape_of_b(onnx.type_of(a).shape, given))
        if rank > len(given):
            b = onnx.node("Unsqueeze", b, onnx.constant(range(len(given), rank), np.int64))
        elif len(given) > onnx.type_of(a).ndim and self.broadcast:
            b = onnx.node("Squeeze", b)
        return [onnx.node(self.onnx_type or type(self).__name__, a, b)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        away_from_zero = (0.5, 2)
        yield Sample(floats(rng, 3, 1, 19), floats(rng, 2, 19, within=away_from_zero))
        yield Sample(
            floats(rng, 2, 3, 5), floats(rng, 3, within=away_from_zero), broadcast=1, axis=1
        )
        yield Sample(integers(rng, 21), integers(rng, 21, within=(1, 5)))
        yield Sample(floats(rng, 0, 3), floats(rng, 3))
        yield Sample(floats(rng, 2, 3), floats(rng, 2), error="cannot be broadcast")
        yield Sample(floats(rng, 2, 3), floats(rng, 2), broadcast=1, error="trailing axes")
        yield Sample(floats(rng, 2), integers(rng, 2), error="share a dtype")
