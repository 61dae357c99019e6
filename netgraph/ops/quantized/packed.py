"""ONNX Runtime's product with weights of a few bits, packed into bytes."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, UINT8, TensorType, ceil_div, require, require_dtype
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import Pick, elementwise, reshape, transpose
from netgraph.primitives.product import matmul


@register("MatMulNBits")
class MatMulNBits(Operator):
    """Y = A @ W.T + bias, where W[N, K] = (B - zero_points) * scales

    B is uint8 [N, blocks, block_size * bits / 8], with the first weight in a byte's low bits. Each
    block of `block_size` weights along K has a scale and a zero point. Zero points are floats, or
    are packed like B a row at a time. Left out or empty, they are 2 ** (bits - 1).
    """

    signature = "A, B, scales, zero_points?, bias? -> Y"
    K: int
    N: int
    block_size: int
    bits: Literal[2, 4, 8] = 4

    def __post_init__(self) -> None:
        if min(self.K, self.N, self.block_size) < 1 or self.block_size % 8:
            raise NetError("K and N must be positive, and block_size a positive multiple of 8")
        self.blocks, self.per_byte = ceil_div(self.K, self.block_size), 8 // self.bits

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        def require_size(role: str, tensor: TensorType, dtype: np.dtype, per_row: int) -> None:
            require_dtype(role, tensor, [dtype])
            wanted = self.N * per_row
            require(tensor.size == wanted, f"{role} must hold {wanted} values, not {tensor.size}")

        a, b, scales, *rest = inputs
        require_dtype("A", a, [FLOAT32])
        require(a.ndim and a.shape[-1] == self.K, f"A's last axis must have K = {self.K} values")
        require_size("B", b, UINT8, self.blocks * self.block_size // self.per_byte)
        require_size("scales", scales, FLOAT32, self.blocks)
        if rest and rest[0].size and rest[0].dtype == UINT8:
            require_size("zero_points", rest[0], UINT8, ceil_div(self.blocks, self.per_byte))
        elif rest and rest[0].size:
            require_size("zero_points", rest[0], FLOAT32, self.blocks)
        for bias in rest[1:]:
            require_size("bias", bias, FLOAT32, 1)
        return [a.like((*a.shape[:-1], self.N))]

    def _unpacked(self, graph: Graph, packed: Value, count: int) -> Value:
        """[N, count]"""
        shifts = graph.constant(range(0, 8, self.bits), UINT8)
        octets = reshape(graph, packed, (self.N, packed.size // self.N, 1))
        levels = elementwise(graph, lambda x, by: (x >> by) & (2**self.bits - 1), octets, shifts)
        return self._first_columns(graph, levels, count)

    def _first_columns(self, graph: Graph, x: Value, count: int) -> Value:
        rows = reshape(graph, x, (self.N, x.size // self.N))
        return graph.apply(Pick(ranges=(range(self.N), range(count))), rows)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b, scales, *rest = inputs
        per_block = (self.N, self.blocks, 1)
        zeros = graph.constant(2 ** (self.bits - 1), UINT8)
        if rest and rest[0].size:
            packed = rest[0].dtype == UINT8
            zeros = self._unpacked(graph, rest[0], self.blocks) if packed else rest[0]
            zeros = reshape(graph, zeros, per_block)
        levels = self._unpacked(graph, b, self.blocks * self.block_size)
        w = elementwise(
            graph,
            lambda q, zero, scale: (cast(q, FLOAT32) - cast(zero, FLOAT32)) * scale,
            reshape(graph, levels, (self.N, self.blocks, self.block_size)),
            zeros,
            reshape(graph, scales, per_block),
        )
        columns = transpose(graph, self._first_columns(graph, w, self.K), (1, 0))
        y = matmul(graph, reshape(graph, a, (a.size // self.K, self.K)), columns)
        for bias in rest[1:]:
            y = elementwise(graph, lambda y, b: y + b, y, reshape(graph, bias, [self.N]))
        return [reshape(graph, y, (*a.shape[:-1], self.N))]

    def reference(self, a: Any, b: Any, scales: Any, zeros: Any = (), bias: Any = 0) -> Any:
        def unpacked(packed: np.ndarray) -> np.ndarray:
            bits = np.unpackbits(packed, bitorder="little").reshape(self.N, -1, self.bits)
            return bits @ 2.0 ** np.arange(self.bits)

        if not np.size(zeros):
            zeros = np.full(scales.size, 2 ** (self.bits - 1))
        zeros = unpacked(zeros) if zeros.dtype == UINT8 else zeros.reshape(self.N, -1)
        block = np.arange(self.K) // self.block_size
        w = (unpacked(b)[:, : self.K] - zeros[:, block]) * scales.reshape(self.N, -1)[:, block]
        return (a @ w.T + np.ravel(bias)).astype(a.dtype)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        """Standard ONNX has the same weights as a DequantizeLinear in blocks."""
        a, b, scales, *rest = inputs
        given = rest[:1] if rest and onnx.type_of(rest[0]).size else []
        packed: list[Any] = [onnx.value_of(each) for each in (b, *given)]
        if any(each is None or each.dtype != UINT8 for each in packed):
            raise NetError("B and the zero points must be constant integers")
        shifts, dtype = np.arange(0, 8, self.bits), UINT8 if self.bits == 8 else ml_dtypes.uint4
        levels, *zeros = (
            ((np.reshape(x, (self.N, -1, 1)) >> shifts) % 2**self.bits).reshape(self.N, -1)[:, :n]
            for x, n in zip(packed, (self.K, self.blocks), strict=False)
        )
        zero = zeros[0] if zeros else np.full((self.N, self.blocks), 2 ** (self.bits - 1))
        rows = onnx.node("Reshape", scales, onnx.constant([self.N, self.blocks], np.int64))
        w = onnx.node(
            "DequantizeLinear",
            onnx.constant(levels.T.astype(dtype)),
            onnx.node("Transpose", rows),
            onnx.constant(zero.T.astype(dtype)),
            axis=0,
            block_size=self.block_size,
        )
        y = onnx.node("MatMul", a, w)
        return [onnx.node("Add", y, *rest[1:]) if rest[1:] else y]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = floats(rng, 2, 3, 40), rng.integers(0, 256, (5, 3, 8), np.uint8)
        scales, zeros = floats(rng, 5, 3), rng.integers(0, 256, 10, np.uint8)
        sizes: dict[str, Any] = {"K": 40, "N": 5, "block_size": 16}
        yield Sample(a, b, scales, **sizes)
        yield Sample(a, b, scales, zeros, floats(rng, 5), **sizes)
        yield Sample(a[:0], b, scales, **sizes)
        yield Sample(a, b[1:], scales, **sizes, error="B must hold 120 values")
