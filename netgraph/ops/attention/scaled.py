"""Scaled dot-product attention, as two matrix products around a softmax."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, tanh, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    BOOL,
    INDICES,
    INT64,
    INTEGERS,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.exporting import unless_empty
from netgraph.ops.extents import with_extent
from netgraph.ops.gradient_steps import sum_to, sum_to_reference
from netgraph.ops.sample_tensors import draws, floats
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64
from netgraph.ops.softmax.ops import Softmax, SoftmaxGradient, reference_log_softmax
from netgraph.primitives import broadcast, elementwise, iota, reshape, transpose
from netgraph.primitives.product import matmul

_HIDDEN = float(np.finfo(np.float32).min)
"""The score of a key that a query may not see. It is finite, so a row of them gives no NaN."""


def _flipped(graph: Graph, x: Value) -> Value:
    return transpose(graph, x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


class _Attending(Operator):
    scale: float | None = None
    softcap: float = 0.0
    causal: bool = False
    window: int = 0
    mask_value: float = _HIDDEN

    def __post_init__(self) -> None:
        if self.window > 0 and not self.causal:
            raise NetError("a window has a meaning only with causal")

    def _scale(self, q: Any) -> float:
        return 1 / math.sqrt(max(q.shape[3], 1)) if self.scale is None else self.scale

    def _result_type(self, inputs: Sequence[TensorType]) -> TensorType:
        q, k, v, mask, bias, starts = inputs
        require(q.ndim == k.ndim == v.ndim == 4, "Q, K and V must be [batch, heads, length, size]")
        (batch, heads, queries, size), (_, shared, keys, _) = q.shape, k.shape
        require(shared and heads % shared == 0, f"{heads} heads cannot share {shared} of K")
        require_shape("K", k, (batch, shared, keys, size))
        require_shape("V", v, (batch, shared, keys, v.shape[3]))
        if mask.size:
            require_dtype("the mask", mask, (*INTEGERS, BOOL))
            forms = [(batch,), (2 * batch,), (batch, keys), (batch, queries, keys)]
            listed = " or ".join(str(list(each)) for each in forms)
            require(mask.shape in forms, f"the mask must have shape {listed}")
        if bias.size:
            scores = (batch, heads, queries, keys)
            require(broadcast_shapes(bias.shape, scores) == scores, "the bias must fit the scores")
        if starts.size:
            require_dtype("starts", starts, INDICES)
            require(
                starts.shape in ((1,), (batch,)), "starts must hold one position, or one an example"
            )
        dtype = common_dtype([q, k, v, bias] if bias.size else [q, k, v])
        return TensorType((batch, heads, queries, v.shape[3]), dtype)

    def _real_keys(self, graph: Graph, mask: Value, batch: int, keys: int) -> Value:
        if mask.ndim > 1:
            flags = reshape(graph, mask, (batch, 1, math.prod(mask.shape[1:-1]), keys))
            return elementwise(graph, lambda flag: cast(flag, INT64) > 0, flags)

        def real(key: Any, end: Any, start: Any = None) -> Any:
            before_end = key < cast(end, INT64)
            return before_end if start is None else before_end & (key >= cast(start, INT64))

        halves = [
            cut(graph, mask, [slice(at * batch, (at + 1) * batch)])
            for at in range(mask.size // batch)
        ]
        return elementwise(
            graph, real, iota(graph, keys), *(reshape(graph, e, (batch, 1, 1, 1)) for e in halves)
        )

    def _addend(self, graph: Graph, inputs: Sequence[Value]) -> Value | None:
        """What the masks and the bias add to the scores."""

        def masked(total: Any, real: Any) -> Any:
            return where(real, total, total + self.mask_value)

        def causal(total: Any, query: Any, key: Any, start: Any) -> Any:
            behind = query + cast(start, INT64) - key
            seen = (behind >= 0) & (behind < self.window) if self.window > 0 else behind >= 0
            return where(seen, total, _HIDDEN)

        q, k, _, mask, bias, starts = inputs
        if not (mask.size or bias.size or self.causal):
            return None
        total = bias if bias.size else graph.constant(0, q.dtype)
        queries = q.shape[2]
        keys = k.shape[2]
        if mask.size:
            total = elementwise(
                graph, masked, total, self._real_keys(graph, mask, q.shape[0], keys)
            )
        if self.causal:
            starts = starts if starts.size else graph.constant(keys - queries, INT64)
            first = reshape(graph, starts, (starts.size, 1, 1, 1))
            total = elementwise(
                graph, causal, total, iota(graph, queries, 1), iota(graph, keys), first
            )
        return reshape(graph, total, (1,) * (4 - total.ndim) + total.shape)

    def _grouped(self, graph: Graph, x: Value, inputs: Sequence[Value]) -> Value:
        """Heads that share their keys get an axis of their own, along which K and V broadcast."""
        heads, shared = inputs[0].shape[1], inputs[1].shape[1]
        if heads == shared:
            return x
        split = (shared, heads // shared) if x.shape[1] == heads else (x.shape[1], 1)
        return reshape(graph, x, with_extent(x.shape, 1, *split))

    def _weights(self, graph: Graph, inputs: Sequence[Value]) -> tuple[Value, Value]:
        """The grouped scores before the masks, and their softmax after them."""
        q, k = (self._grouped(graph, each, inputs) for each in inputs[:2])
        scale, cap = self._scale(inputs[0]), self.softcap
        scores = elementwise(
            graph,
            lambda s: tanh(s * (scale / cap)) * cap if cap else s * scale,
            matmul(graph, q, _flipped(graph, k)),
        )
        masked = scores
        if (addend := self._addend(graph, inputs)) is not None:
            masked = elementwise(graph, operator.add, scores, self._grouped(graph, addend, inputs))
        return scores, graph.apply(Softmax(axis=-1), masked)

    def _reference_weights(self, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        q, k, _, mask, bias, starts = inputs
        scores = np.einsum("nhqd,nhkd->nhqk", q, k.repeat(q.shape[1] // k.shape[1], 1))
        scores = scores * self._scale(q)
        scores = np.tanh(scores / self.softcap) * self.softcap if self.softcap else scores
        added = np.zeros_like(scores) + (bias if bias.size else 0)
        (batch, _, queries, keys), key = scores.shape, np.arange(k.shape[2])
        for n, query in np.ndindex(batch, queries):
            row = added[n, :, query]
            if mask.size and mask.ndim == 1:
                start = mask[batch + n] if len(mask) > batch else 0
                row[:, (key >= mask[n]) | (key < start)] += self.mask_value
            elif mask.size:
                row[:, (mask[n] if mask.ndim == 2 else mask[n, query]) <= 0] += self.mask_value
            if self.causal:
                own = query + (int(starts[n % len(starts)]) if starts.size else keys - queries)
                row[:, (key > own) | (key <= own - self.window) & (self.window > 0)] = _HIDDEN
        return scores, np.exp(reference_log_softmax(scores + added, (3,)))

    @classmethod
    def _calls(cls, rng: np.random.Generator) -> Iterable[tuple[list[Any], dict[str, Any]]]:
        q, k, v, bias = draws(rng, (2, 4, 3, 5), (2, 2, 4, 5), (2, 2, 4, 6), (1, 4, 3, 4))
        yield [q, k, v, int64(4, 3), bias, int64()], {"causal": 1, "window": 3, "softcap": 2.0}
        yield [q[:, :2], k, v, np.array([[1, 0, 1, 1], [1] * 4]), bias[:0], int64()], {}
        yield [q[:0], k[:0], v[:0], int64(), bias[:0], int64()], {}


@register("ScaledDotProductAttention")
class ScaledDotProductAttention(_Attending):
    """Y = softmax(scale * Q @ K.T + bias) @ V, on [batch, heads, length, size]

    K and V may have fewer heads, each shared by a run of Q's. `scale` is 1 / sqrt(size) by default,
    and `softcap` bounds the scores by a tanh. `mask` tells the real keys, as [batch] ends, as those
    followed by starts, or as [batch, keys] or [batch, queries, keys] flags. The others get
    `mask_value` added. If `causal`, a query sees the keys up to its own position, or the last
    `window` of them. The first query is at `starts`, by default where the last one is at the last
    key. An empty tensor stands for an input that is left out.
    """

    signature = "Q, K, V, mask, bias, starts -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self._result_type(inputs)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        y = matmul(graph, self._weights(graph, inputs)[1], self._grouped(graph, inputs[2], inputs))
        return [reshape(graph, y, self._result_type(inputs).shape)]

    def reference(self, *inputs: Any) -> Any:
        q, _, v = inputs[:3]
        return self._reference_weights(*inputs)[1] @ v.repeat(q.shape[1] // v.shape[1], 1)

    def gradient(self, back: Backward) -> None:
        outputs = [back.dx(at) for at in (0, 1, 2, 4)]
        back.add(f"{self.op_type}Gradient", [back.dy(), *back.x], outputs, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (q, k, v), types = inputs[:3], [onnx.type_of(each) for each in inputs]
        mask, bias, starts = unless_empty(onnx, inputs[3:])

        def number(value: float) -> str:
            return onnx.constant(value, types[0].dtype)

        def extent(x: str, axis: int) -> str:
            return onnx.node("Gather", onnx.node("Shape", x), onnx.constant(axis, INT64))

        def shaped(x: str, *shape: int) -> str:
            return onnx.node("Reshape", onnx.node("Cast", x, to=INT64), onnx.constant(shape, INT64))

        zero, one = (onnx.constant(n, INT64) for n in (0, 1))
        query, key = (onnx.node("Range", zero, extent(x, 2), one) for x in (q, k))
        total = bias or number(0)
        if mask and types[3].ndim > 1:
            axes = onnx.constant([1, 2][: 4 - types[3].ndim], INT64)
            real = onnx.node(
                "Greater", onnx.node("Unsqueeze", onnx.node("Cast", mask, to=INT64), axes), zero
            )
        elif mask:
            bounds = shaped(mask, types[3].size // types[0].shape[0], -1, 1, 1, 1)
            real = onnx.node("Less", key, onnx.node("Gather", bounds, zero))
            if types[3].size > types[0].shape[0]:
                begun = onnx.node("GreaterOrEqual", key, onnx.node("Gather", bounds, one))
                real = onnx.node("And", real, begun)
        if mask:
            total = onnx.node(
                "Where", real, total, onnx.node("Add", total, number(self.mask_value))
            )
        if self.causal:
            first = shaped(starts or onnx.node("Sub", extent(k, 2), extent(q, 2)), -1, 1, 1, 1)
            behind = onnx.node("Sub", onnx.node("Add", shaped(query, -1, 1), first), key)
            seen = onnx.node("GreaterOrEqual", behind, zero)
            if self.window > 0:
                near = onnx.node("Less", behind, onnx.constant(self.window, INT64))
                seen = onnx.node("And", seen, near)
            total = onnx.node("Where", seen, total, number(_HIDDEN))
        heads, shared = types[0].shape[1], types[1].shape[1]
        if heads != shared:
            sources = onnx.constant(np.arange(heads) * shared // heads, INT64)
            k, v = (onnx.node("Gather", x, sources, axis=1) for x in (k, v))
        scores = onnx.node("MatMul", q, onnx.node("Transpose", k, perm=[0, 1, 3, 2]))
        scores = onnx.node("Mul", scores, number(self._scale(types[0]) / (self.softcap or 1)))
        if self.softcap:
            scores = onnx.node("Mul", onnx.node("Tanh", scores), number(self.softcap))
        return [onnx.node("MatMul", onnx.node("Softmax", onnx.node("Add", scores, total)), v)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._calls(rng):
            yield Sample(*inputs, **args)
        yield Sample(*inputs, window=2, error="only with causal")
        yield Sample(inputs[0][:, :3], *inputs[1:], error="3 heads cannot share 2")


@register("ScaledDotProductAttentionGradient")
class ScaledDotProductAttentionGradient(_Attending):
    """The gradients of Q, K, V and the bias. The softmax is computed again."""

    signature = "dY, Q, K, V, mask, bias, starts -> dQ, dK, dV, dbias"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs[:2])
        require_shape("dY", inputs[0], self._result_type(inputs[1:]).shape)
        return [inputs[at].like(dtype=inputs[0].dtype) for at in (1, 2, 3, 5)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def uncapped(d: Any, score: Any) -> Any:
            squashed = score / self.softcap if self.softcap else 0
            return d * (1 - squashed * squashed) * self._scale(given[0])

        given, bias = inputs[1:], inputs[5]
        dy, q, k, v = (self._grouped(graph, each, given) for each in inputs[:4])
        scores, weights = self._weights(graph, given)
        d_weights = matmul(graph, dy, _flipped(graph, v))
        d_masked = graph.apply(SoftmaxGradient(axis=-1), weights, d_weights)
        d_scores = elementwise(graph, uncapped, d_masked, scores)
        gradients = [
            matmul(graph, d_scores, k),
            sum_to(graph, k.shape, matmul(graph, _flipped(graph, d_scores), q)),
            sum_to(graph, v.shape, matmul(graph, _flipped(graph, weights), dy)),
        ]
        d_bias = broadcast(graph, graph.constant(0, dy.dtype), bias.shape)
        if bias.size:
            whole = reshape(graph, d_masked, (*given[0].shape[:3], k.shape[-2]))
            d_bias = sum_to(graph, bias.shape, whole)
        return [
            *(reshape(graph, d, x.shape) for d, x in zip(gradients, given, strict=False)),
            d_bias,
        ]

    def reference(self, dy: Any, *given: Any) -> Any:
        (q, k, v), bias, (scores, weights) = given[:3], given[4], self._reference_weights(*given)
        group = q.shape[1] // k.shape[1]

        def shared(d: np.ndarray) -> np.ndarray:
            return d.reshape(*k.shape[:2], group, *d.shape[2:]).sum(2)

        d_weights = dy @ v.repeat(group, 1).swapaxes(2, 3)
        d_masked = weights * (d_weights - (weights * d_weights).sum(3, keepdims=True))
        d_scores = d_masked * self._scale(q) * (1 - (scores / (self.softcap or np.inf)) ** 2)
        return (
            d_scores @ k.repeat(group, 1),
            shared(d_scores.swapaxes(2, 3) @ q),
            shared(weights.swapaxes(2, 3) @ dy),
            sum_to_reference(d_masked, bias.shape) if bias.size else bias.astype(dy.dtype),
        )

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._calls(rng):
            yield Sample(floats(rng, *inputs[0].shape[:3], 6), *inputs, **args)
