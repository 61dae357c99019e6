"""Intrinsics that take a tile to the points where it is multiplied, and back."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from netgraph.ir.formula import trace
from netgraph.ir.types import FLOAT32
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop
from netgraph.kernels.target import lanes_of
from netgraph.kernels.winograd.schemes import Line, Scheme

_RUN = 64  # channels


def _transform(
    vector: Lanes, line: Line, size: int, load: Callable[[int, int], Any]
) -> Iterator[Any]:
    """Both axes, in row order. Loading a column at a time keeps more of it in registers."""
    dtypes = [FLOAT32] * size
    columns = [
        vector.evaluate(line, [load(i, j) for i in range(size)], dtypes) for j in range(size)
    ]
    for row in zip(*columns, strict=True):
        yield from vector.evaluate(line, row, dtypes)


def _emit_scatter(b: Any, line: Line, size: int, values: Any) -> None:
    """One axis at a time, over a run of channels, so that few cache lines are in use at once."""
    image, zeros, place, geometry, target, point_stride = values
    top, left = cgutils.unpack_tuple(b, place)
    height, width, channels, row_step, pixel_step = cgutils.unpack_tuple(b, geometry)
    vector, dtypes = Lanes(b, lanes_of(FLOAT32)), [FLOAT32] * size
    span = len(trace(line, dtypes).results)
    between = cgutils.alloca_once(b, vector.type(FLOAT32), size=span * size * _RUN // vector.width)
    between = b.bitcast(between, target.type)

    def down(j: Any, first: Any, count: Any) -> None:
        column, sources = b.add(left, j), []
        for row in (b.add(top, I64(i)) for i in range(size)):
            inside = b.and_(b.icmp_unsigned("<", row, height), b.icmp_unsigned("<", column, width))
            pixel = b.add(b.add(b.mul(row, row_step), b.mul(column, pixel_step)), first)
            sources.append(b.select(inside, b.gep(image, [pixel]), zeros))
        results = b.gep(between, [b.mul(j, I64(_RUN))])

        def body(at: Any, mask: Any) -> None:
            loaded = [vector.load(b.gep(source, [at]), FLOAT32, mask) for source in sources]
            for i, value in enumerate(vector.evaluate(line, loaded, dtypes)):
                vector.store(b.gep(results, [b.add(at, I64(i * size * _RUN))]), value, FLOAT32)

        vector.each_vector(count, body)

    def across(i: Any, first: Any, count: Any) -> None:
        sources = b.gep(between, [b.mul(i, I64(size * _RUN))])
        points = [b.mul(b.add(b.mul(i, I64(span)), I64(j)), point_stride) for j in range(span)]
        targets = [b.gep(target, [b.add(point, first)]) for point in points]
        with loop(b, count, step=vector.width) as at:
            places = [b.gep(sources, [b.add(at, I64(j * _RUN))]) for j in range(size)]
            results = vector.evaluate(line, [vector.load(p, FLOAT32) for p in places], dtypes)
            for each, value in zip(targets, results, strict=True):
                vector.store(b.gep(each, [at]), value, FLOAT32)

    with loop(b, channels, step=_RUN) as first:
        rest = b.sub(channels, first)
        count = b.select(b.icmp_signed("<", rest, I64(_RUN)), rest, I64(_RUN))
        with loop(b, I64(size)) as j:
            down(j, first, count)
        with loop(b, I64(span)) as i:
            across(i, first, count)


@functools.cache
def scatter_function(line: Line, size: int) -> Any:
    """Transforms the patch whose corner is `place`. Whole vectors are stored."""

    @intrinsic
    def scatter(
        typing: Any,
        image: Any,
        zeros: Any,
        place: Any,
        geometry: Any,
        target: Any,
        point_stride: Any,
    ) -> Any:
        signature = types.none(image, zeros, place, geometry, target, types.int64)
        return signature, lambda _, b, __, values: _emit_scatter(b, line, size, values)

    return scatter


def _emit_gather(b: Any, scheme: Scheme, finish: CompiledEpilogue, values: Any) -> Any:
    source, point_stride, pointers, strides, remaining, column = values
    rows, pixels, filters = cgutils.unpack_tuple(b, remaining)
    vector, pointers = Lanes(b, lanes_of(FLOAT32)), cgutils.unpack_tuple(b, pointers)
    steps = [b.load(b.gep(strides, [I64(at)])) for at in range(2 * len(pointers))]
    downs, acrosses = steps[: len(pointers)], steps[len(pointers) :]
    zero = vector.constant(0, FLOAT32)
    taint = cgutils.alloca_once_value(b, zero)  # zero times a value is NaN unless that is finite
    results = cgutils.alloca_once(b, zero.type, size=scheme.tile**2)

    def store(row: Any, pixel: Any, channel: Any, mask: Any) -> None:
        here = [
            b.gep(pointer, [b.add(b.mul(row, down), b.mul(pixel, across))])
            for pointer, down, across in zip(pointers, downs, acrosses, strict=True)
        ]
        value = b.load(b.gep(results, [b.add(b.mul(row, I64(scheme.tile)), pixel)]))
        finish.emit(vector, value, here, b.add(column, channel), mask)

    def body(channel: Any, mask: Any) -> None:
        def load(i: int, j: int) -> Any:
            at = b.add(channel, b.mul(I64(i * scheme.span + j), point_stride))
            return vector.load(b.gep(source, [at]), FLOAT32, mask)

        tile = list(_transform(vector, scheme.output_line, scheme.span, load))
        for at, value in enumerate(tile):
            b.store(value, b.gep(results, [I64(at)]))
        b.store(vector.fma(functools.reduce(b.fadd, tile), zero, b.load(taint), FLOAT32), taint)
        with loop(b, rows) as row:
            for pixel in map(I64, range(scheme.tile)):
                with b.if_then(b.icmp_signed("<", pixel, pixels), likely=True):
                    store(row, pixel, channel, mask)

    vector.each_vector(filters, body)
    return vector.any(b.fcmp_unordered("!=", b.load(taint), zero))


@functools.cache
def gather_function(scheme: Scheme, finish: CompiledEpilogue) -> Any:
    """Stores a tile's `remaining` rows, pixels and filters. True if any was not finite."""

    @intrinsic
    def gather(
        typing: Any,
        source: Any,
        point_stride: Any,
        pointers: Any,
        strides: Any,
        remaining: Any,
        column: Any,
    ) -> Any:
        signature = types.boolean(source, types.int64, pointers, strides, remaining, types.int64)
        return signature, lambda _, b, __, values: _emit_gather(b, scheme, finish, values)

    return gather
