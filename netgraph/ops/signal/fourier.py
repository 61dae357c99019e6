"""Fourier transforms. A last axis of 2 holds real and imaginary parts, and one of 1 is real."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT64,
    INT64,
    TensorType,
    common_dtype,
    inverse_permutation,
    normalize_axis,
    require,
    require_shape,
)
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.extents import with_extent
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.gathering import take
from netgraph.ops.shaping.slicing import Surround, cut
from netgraph.ops.small_inputs import int64, one_integer
from netgraph.primitives import elementwise, iota, reshape, transpose


def _transform_line(line: int, work: Any, y: Any, roots: Any, n: int) -> None:
    """Stockham's FFT: a pass for each prime factor of `n`, between the two halves of `work`.

    A pass joins `radix` transforms of length `done` into one. `rest` of those are then left.
    """
    source, target, done, rest, radix = 4 * line * n, (4 * line + 2) * n, 1, n, 2
    while rest > 1:
        while rest % radix:
            radix = radix + 1 if radix * radix < rest else rest
        rest //= radix
        for frequency in range(done * radix):
            first = source + 2 * (frequency % done) * radix * rest
            for at in range(rest):
                real, imaginary, root = 0.0, 0.0, 0
                for part in range(radix):
                    read = first + 2 * (part * rest + at)
                    a, b, c, s = work[read], work[read + 1], roots[2 * root], roots[2 * root + 1]
                    real += a * c - b * s
                    imaginary += a * s + b * c
                    root += frequency * rest
                    root -= n if root >= n else 0
                write = target + 2 * (frequency * rest + at)
                work[write], work[write + 1] = real, imaginary
        source, target, done = target, source, done * radix
    for at in range(2 * n):
        y[2 * line * n + at] = work[source + at]


class _Transform(Operator):
    """Each line of X[..., n, 2], given the n roots of unity. It works in float64."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, roots), (y,) = inputs, outputs
        lines, n = math.prod(x.shape[:-2]), x.shape[-2]
        work = emit.temporary([lines, 2, 2 * n], FLOAT64)
        emit.map(lambda each: cast(each, FLOAT64), [x.reshape(lines, 2 * n)], [work[:, 0]])
        emit.for_each(_transform_line, lines, work, y, roots, n, cost=30 * n)


def _unit_circle(turns: Any) -> tuple[Any, Any]:
    """The cosine and sine of up to half a turn. A GPU's own need local memory in float64."""
    quarter = turns * (math.pi / 2)
    c: Any = 1
    s: Any = 1
    for k in range(18, 0, -2):
        c = 1 - quarter * quarter * c * (1 / (k * (k - 1)))
        s = 1 - quarter * quarter * s * (1 / (k * (k + 1)))
    s = s * quarter
    for _ in range(2):
        c, s = (c - s) * (c + s), 2 * c * s
    return c, s


def _resized(graph: Graph, x: Value, length: int, parts: int) -> Value:
    """The last two axes, cut or filled up with zeros."""
    x = cut(graph, x, [*[slice(None)] * (x.ndim - 2), slice(length), slice(parts)])
    after = (*[0] * (x.ndim - 2), length - x.shape[-2], parts - x.shape[-1])
    return graph.apply(Surround(before=(0,) * x.ndim, after=after), x, graph.constant(0, x.dtype))


def _spectrum(graph: Graph, x: Value, n: int, inverse: bool, onesided: bool) -> Value:
    """The transform of length `n` along the last axis but one."""

    def root(at: Any, part: Any, n: Any) -> Any:
        turns = cast(where(2 * at > n, at - n, at), FLOAT64) / cast(n, FLOAT64)
        return where(part == 0, *_unit_circle(turns if inverse else -turns))

    def conjugated(x: Any, at: Any, part: Any, n: Any) -> Any:
        return where((2 * at > n) & (part == 1), -x, x)

    grid = iota(graph, n, 1), iota(graph, 2), graph.constant(n, INT64)
    x = _resized(graph, x, n, 2)
    if inverse and onesided:
        mirrored = elementwise(graph, lambda at, n: minimum(at, n - at), iota(graph, n), grid[2])
        x = elementwise(graph, conjugated, take(graph, x, mirrored, x.ndim - 2), *grid)
    y = graph.apply(_Transform(), x, elementwise(graph, root, *grid))
    if not inverse:
        return _resized(graph, y, n // 2 + 1, 2) if onesided else y
    y = _resized(graph, y, n, 1) if onesided else y
    return elementwise(graph, lambda y, n: y / cast(n, y.dtype), y, grid[2])


def _require_signal(x: TensorType) -> None:
    require(
        x.ndim >= 2 and x.shape[-1] in (1, 2), "the last axis must hold 1 or 2 parts of a number"
    )


def _complex(x: np.ndarray) -> np.ndarray:
    return x @ np.array([1, 1j][: x.shape[-1]])


def _parts(z: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.stack([z.real, z.imag] if z.dtype.kind == "c" else [z], -1).astype(dtype)


@register("DFT")
class DFT(ExportedAsIs):
    """The discrete Fourier transform of X along `axis`, or its `inverse`

    The last axis holds the real and imaginary parts, or the real one alone. X is cut or filled with
    zeros to `length`. A `onesided` spectrum is the first half of a real signal's. The time that
    a line takes grows as its length times the sum of that length's prime factors.
    """

    inverse: bool = False
    onesided: bool = False
    signature = "X, length, axis -> Y"

    def _extents(self, x: Any, length: Any, axis: Any) -> tuple[int, int]:
        """The axis and the signal's length."""
        at = normalize_axis(one_integer("axis", axis) if axis.size else -2, x.ndim)
        require(at < x.ndim - 1, "axis cannot be the last one")
        n = 2 * (x.shape[at] - 1) if self.inverse and self.onesided else x.shape[at]
        n = one_integer("length", length) if length.size else n
        require(n > 0, f"the length cannot be {n}")
        return at, n

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        _require_signal(x)
        axis, n = self._extents(*inputs)
        parts = 1 if self.onesided and self.inverse else 2
        if self.onesided and not self.inverse:
            require(x.shape[-1] == 1, "only a real signal has a one-sided spectrum")
            n = n // 2 + 1
        return [TensorType((*with_extent(x.shape[:-1], axis, n), parts), common_dtype([x]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, (axis, n) = inputs[0], self._extents(*inputs)
        order = [*with_extent(tuple(range(x.ndim - 1)), axis), axis, x.ndim - 1]
        y = _spectrum(graph, transpose(graph, x, order), n, self.inverse, self.onesided)
        return [transpose(graph, y, inverse_permutation(order))]

    def reference(self, x: Any, length: Any, axis: Any) -> Any:
        at, z = (axis.item() if axis.size else -2) % x.ndim, _complex(x)
        transform = getattr(np.fft, "i" * self.inverse + "r" * self.onesided + "fft")
        signal = z.real if self.onesided and not self.inverse else z
        return _parts(transform(signal, length.item() if length.size else None, at), x.dtype)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], *unless_empty(onnx, inputs[1:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, none = floats(rng, 2, 12, 3, 2), int64()
        yield Sample(x, np.array(35), np.array(1), inverse=1)
        yield Sample(x[:, :, 0, :1], none, none, onesided=1)
        yield Sample(x[:, :, 0], none, none, onesided=1, inverse=1)
        yield Sample(x[:0], none, none)
        yield Sample(x, none, none, onesided=1, error="real signal")


@register("STFT")
class STFT(ExportedAsIs):
    """Y[n, t] = the DFT of `window` times the `length` samples of X[n] from `t * step` on

    By default the length is the window's, or else the signal's. X and Y are laid out as in DFT.
    """

    onesided: bool = True
    signature = "X, step, window, length -> Y"

    def _frames(self, x: Any, step: Any, window: Any, length: Any) -> tuple[int, int, int]:
        """Their number, their distance and their length."""
        hop = one_integer("step", step)
        n = one_integer("length", length) if length.size else window.size or x.shape[1]
        require(hop > 0, f"the step cannot be {hop}")
        require(0 < n <= x.shape[1], f"a frame of {n} does not fit in {x.shape[1]} samples")
        return (x.shape[1] - n) // hop + 1, hop, n

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, window = inputs[0], inputs[2]
        if x.ndim != 2:  # PyTorch leaves out the last axis
            require(x.ndim == 3, "X must have shape [batch, samples, 1 or 2]")
            _require_signal(x)
            require(
                not self.onesided or x.shape[2] == 1, "only a real signal has a one-sided spectrum"
            )
        count, _, n = self._frames(*inputs)
        if window.size:
            require_shape("the window", window, [n])
        dtype = common_dtype([x, window] if window.size else [x])
        return [TensorType((x.shape[0], count, n // 2 + 1 if self.onesided else n, 2), dtype)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, window, (count, hop, n) = inputs[0], inputs[2], self._frames(*inputs)
        grid = iota(graph, count, 1), graph.constant(hop, INT64), iota(graph, n)
        samples = elementwise(graph, lambda frame, hop, at: frame * hop + at, *grid)
        frames = take(graph, reshape(graph, x, (*x.shape, 1)[:3]), samples, 1)
        if window.size:
            frames = elementwise(graph, operator.mul, frames, reshape(graph, window, (n, 1)))
        return [_spectrum(graph, frames, n, False, self.onesided)]

    def reference(self, x: Any, step: Any, window: Any, length: Any) -> Any:
        n = length.item() if length.size else window.size or x.shape[1]
        frames = np.lib.stride_tricks.sliding_window_view(_complex(np.atleast_3d(x)), n, 1)
        spectra = np.fft.fft(frames[:, :: step.item()] * (window if window.size else 1))
        return _parts(spectra[..., : n // 2 + 1] if self.onesided else spectra, x.dtype)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:2], *unless_empty(onnx, inputs[2:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, window = floats(rng, 2, 23, 1), floats(rng, 6)
        yield Sample(x, np.array(4), window, int64())
        yield Sample(x[:0], np.array(4), window[:0], np.array(5), onesided=0)
        yield Sample(x, np.array(4), window[:0], np.array(24), error="does not fit in 23")
