"""Products of two matrices, or of two stacks of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import NUMBERS, Shape, TensorType, broadcast_shapes, common_dtype, require
from netgraph.ops.extents import matrix_shape
from netgraph.ops.matmul.dense import as_matrix
from netgraph.ops.matmul.integers import number_product
from netgraph.ops.sample_tensors import draws
from netgraph.primitives import reduce, reshape, transpose
from netgraph.primitives.product import matmul


@register("MatMul")
class MatMul(Operator):
    """Y = A @ B, with each flattened to a matrix at its axis, and transposed if asked.

    A third input gives only the shape of the result. `engine="BLAS"` hands the product to the
    BLAS that NumPy is linked with.
    """

    signature = "A, B, like? -> Y"
    axis_a: int = 1
    axis_b: int = 1
    trans_a: bool = False
    trans_b: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        rows, terms = matrix_shape(inputs[0].shape, self.axis_a)[:: -1 if self.trans_a else 1]
        matched, columns = matrix_shape(inputs[1].shape, self.axis_b)[:: -1 if self.trans_b else 1]
        require(terms == matched, f"cannot multiply {rows} x {terms} by {matched} x {columns}")
        for like in inputs[2:]:
            require(
                like.size == rows * columns, f"a product of {rows} x {columns} does not fit {like}"
            )
        return [
            TensorType(inputs[2].shape if inputs[2:] else (rows, columns), common_dtype(inputs[:2]))
        ]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a = as_matrix(graph, inputs[0], self.axis_a, self.trans_a)
        y = matmul(graph, a, as_matrix(graph, inputs[1], self.axis_b, self.trans_b), self.engine)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, a: np.ndarray, b: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
        a = a.reshape(matrix_shape(a.shape, self.axis_a))
        b = b.reshape(matrix_shape(b.shape, self.axis_b))
        y = (a.T if self.trans_a else a) @ (b.T if self.trans_b else b)
        return y if like is None else y.reshape(like.shape)

    def gradient(self, back: Backward) -> None:
        def product(
            left: tuple[str, int, bool], right: tuple[str, int, bool], of: int, flipped: bool
        ) -> None:
            if flipped:
                left, right = (*right[:2], not right[2]), (*left[:2], not left[2])
            args = {"axis_a": left[1], "trans_a": left[2], "axis_b": right[1], "trans_b": right[2]}
            back.add("MatMul", [left[0], right[0], back.x[of]], [back.dx(of)], **args)  # type: ignore[arg-type]

        dy = (back.dy(), 1, False)
        product(dy, (back.x[1], self.axis_b, not self.trans_b), 0, self.trans_a)
        product((back.x[0], self.axis_a, not self.trans_a), dy, 1, self.trans_b)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        a, b = (
            onnx.node("Flatten", x, axis=axis)
            for x, axis in zip(inputs, (self.axis_a, self.axis_b), strict=False)
        )
        y = onnx.node("Gemm", a, b, transA=int(self.trans_a), transB=int(self.trans_b))
        return [onnx.node("Reshape", y, onnx.node("Shape", inputs[2])) if inputs[2:] else y]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (7, 3), (3, 5)))
        yield Sample(*draws(rng, (3, 2, 4), (5, 6)), axis_a=2, trans_a=1, trans_b=1)
        yield Sample(*draws(rng, (2, 0), (0, 5)))
        yield Sample(*draws(rng, (2, 3), (4, 5)), error="cannot multiply")


def _swap_last(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


class _Batched(Operator):
    trans_a: bool = False
    trans_b: bool = False
    broadcast: bool = False

    def product_type(self, a: TensorType, b: TensorType) -> TensorType:
        require(a.ndim and b.ndim, "A and B need at least one axis")
        left = a.shape[-2:][::-1] if self.trans_a else a.shape[-2:]
        right = b.shape[-2:][::-1] if self.trans_b else b.shape[-2:]
        require(left[-1] == right[0], f"cannot multiply {list(left)} by {list(right)}")
        same_batch = a.shape[:-2] == b.shape[:-2] or min(a.ndim, b.ndim) <= 2
        require(
            self.broadcast or same_batch,
            "A and B differ in their leading axes, and `broadcast` is off",
        )
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *left[:-1], *right[1:])
        return TensorType(shape, common_dtype([a, b], NUMBERS))

    def matrices(self, graph: Graph, a: Value, b: Value) -> tuple[Value, Value]:
        def side(x: Value, transposed: bool, as_vector: Shape) -> Value:
            if x.ndim == 1:
                return reshape(graph, x, as_vector)
            return transpose(graph, x, _swap_last(x.ndim)) if transposed else x

        return side(a, self.trans_a, (1, a.size)), side(b, self.trans_b, (b.size, 1))

    def arrays(self, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        return [
            x.swapaxes(-1, -2) if t and x.ndim > 1 else x
            for x, t in ((a, self.trans_a), (b, self.trans_b))
        ]


@register("BatchMatMul")
class BatchMatMul(_Batched):
    """Y = A @ B over the last two axes, by NumPy's rules. Leading axes differ only with `broadcast`."""

    signature = "A, B -> Y"
    scalar_product: bool = False
    """Give two vectors' product no axes, as NumPy does, instead of one."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        y = self.product_type(*inputs)
        return [y if y.ndim or self.scalar_product else y.like([1])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        y = number_product(graph, *self.matrices(graph, *inputs), self.engine)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        y = np.asarray(np.matmul(*self.arrays(a, b)))
        return y if self.scalar_product else np.atleast_1d(y)

    def gradient(self, back: Backward) -> None:
        back.add(
            "BatchMatMulGradient", [*back.x, back.dy()], [back.dx(0), back.dx(1)], inherit=True
        )

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        ranks = [onnx.type_of(x).ndim for x in inputs]
        sides = [
            onnx.node("Transpose", x, perm=list(_swap_last(rank))) if transposed and rank > 1 else x
            for x, rank, transposed in zip(inputs, ranks, (self.trans_a, self.trans_b), strict=True)
        ]
        y = onnx.node("MatMul", *sides)
        keeps_axis = ranks == [1, 1] and not self.scalar_product
        return [onnx.node("Reshape", y, onnx.constant([1], np.int64)) if keeps_axis else y]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (2, 3, 4), (2, 5, 4)), trans_b=1)
        yield Sample(*draws(rng, (2, 1, 4, 3), (3, 4, 5)), trans_a=1, broadcast=1)
        yield Sample(*draws(rng, (2, 3, 4), (4,)), broadcast=1)
        yield Sample(*rng.integers(-9, 9, (2, 2, 3, 3)))
        yield Sample(*draws(rng, (0, 3, 4), (0, 4, 2)))
        yield Sample(*draws(rng, (2, 3, 4), (1, 4, 2)), error="broadcast")


@register("BatchMatMulGradient")
class BatchMatMulGradient(_Batched):
    """dA = dY @ B.T and dB = A.T @ dY, each summed over the axes that it was broadcast along."""

    signature = "A, B, dY -> dA, dB"
    ignored_args = ["scalar_product"]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        y = self.product_type(*inputs[:2])
        require(y.size == inputs[2].size, f"dY must have shape {list(y.shape)}")
        return inputs[:2]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def flipped(x: Value) -> Value:
            return transpose(graph, x, _swap_last(x.ndim))

        a, b = self.matrices(graph, *inputs[:2])
        dy = reshape(
            graph,
            inputs[2],
            (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]),
        )
        gradients = []
        for x, left, right, transposed in (
            (inputs[0], dy, flipped(b), self.trans_a),
            (inputs[1], flipped(a), dy, self.trans_b),
        ):
            full = (
                matmul(graph, flipped(right), flipped(left))
                if transposed
                else matmul(graph, left, right)
            )
            batch = (1,) * (full.ndim - max(x.ndim, 2)) + x.shape[:-2]
            shared = [axis for axis, extent in enumerate(batch) if extent != full.shape[axis]]
            gradients.append(
                reshape(graph, reduce(graph, "sum", shared, full) if shared else full, x.shape)
            )
        return gradients

    def reference(self, a: np.ndarray, b: np.ndarray, dy: np.ndarray) -> Any:
        left, right = self.arrays(a, b)
        left, right = np.atleast_2d(left), right if right.ndim > 1 else right[:, None]
        dy = dy.reshape((left @ right).shape)
        fulls = self.arrays(dy @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ dy)

        def summed(full: np.ndarray, x: np.ndarray) -> np.ndarray:
            full = full.sum(tuple(range(full.ndim - max(x.ndim, 2))))
            return full.sum(tuple(a for a, n in enumerate(x.shape[:-2]) if n == 1)).reshape(x.shape)

        return summed(fulls[0], a), summed(fulls[1], b)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (2, 1, 4, 3), (3, 4, 5), (2, 3, 3, 5)), trans_a=1, broadcast=1)
        yield Sample(*draws(rng, (0, 3, 4), (4, 2), (0, 3, 2)))
        yield Sample(*draws(rng, (3, 4), (4, 2), (3, 3)), error="dY must")
