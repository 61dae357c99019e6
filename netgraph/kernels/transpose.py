"""Copies that change which axis is contiguous, a square of vectors at a time."""

import functools
from collections.abc import Sequence
from typing import Any

from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.lazy import intrinsic, types
from netgraph.kernels.strided import advance, locate_block
from netgraph.kernels.vector import Pointer, dtype_of, lanes, vector_type


def transposed(vector: Lanes, rows: Sequence[Any]) -> list[Any]:
    """A square of vectors, transposed by interleaving its halves again and again."""
    width, half = vector.width, vector.width // 2
    low = [lane // 2 + lane % 2 * width for lane in range(width)]
    picks = (low, [pick + half for pick in low])
    for _ in range(width.bit_length() - 1):
        rows = [
            vector.shuffle(rows[at], rows[at + half], each) for at in range(half) for each in picks
        ]
    return list(rows)


@intrinsic
def transpose_square(
    typing: Any,
    source: Any,
    source_stride: Any,
    target: Any,
    target_stride: Any,
    rows: Any,
    columns: Any,
) -> Any:
    """`target[c * target_stride + r] = source[r * source_stride + c]`, for up to a vector of each."""
    dtype, width = dtype_of(source), vector_type(source).width

    def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
        source, source_stride, target, target_stride, rows, columns = values
        vector = Lanes(b, width)

        def line(base: Any, stride: Any, at: Any) -> Any:
            return b.gep(base, [b.mul(at, stride)])

        def clamped(at: int, count: Any) -> Any:
            return b.select(b.icmp_signed("<", I64(at), count), I64(at), b.sub(count, I64(1)))

        full = b.and_(*(b.icmp_signed(">=", count, I64(width)) for count in (rows, columns)))
        with b.if_else(full) as (whole, part):
            with whole:
                loaded = [
                    vector.load(line(source, source_stride, I64(at)), dtype) for at in range(width)
                ]
                for at, value in enumerate(transposed(vector, loaded)):
                    vector.store(line(target, target_stride, I64(at)), value, dtype)
            with part:
                read, written = vector.below(columns), vector.below(rows)
                loaded = [
                    vector.load(line(source, source_stride, clamped(at, rows)), dtype, read)
                    for at in range(width)
                ]
                for at, value in enumerate(transposed(vector, loaded)):
                    with b.if_then(b.icmp_signed("<", I64(at), columns)):
                        vector.store(line(target, target_stride, I64(at)), value, dtype, written)

    return types.none(source, types.int64, target, *[types.int64] * 3), lower


@kernel
def transpose(start: int, stop: int, source: Pointer, target: Pointer, layout: Any) -> None:
    """`layout` is a `strided.Blocks` whose columns are contiguous in `source` and rows in `target`."""
    target_stride, source_stride = layout.table[1], layout.table[2]
    for item in range(start, stop):
        (read, written), rows, columns = locate_block((source, target), layout, item)
        for column in range(0, columns, lanes(source)):
            for row in range(0, rows, lanes(source)):
                transpose_square(
                    read + (row * source_stride + column),
                    source_stride,
                    written + (column * target_stride + row),
                    target_stride,
                    rows - row,
                    columns - column,
                )


@functools.cache
def interleave_kernel(rows: int) -> Kernel:
    """`transpose` for a few rows that end up side by side: colour planes, or shuffled groups."""

    @intrinsic
    def interleave(typing: Any, source: Any, stride: Any, target: Any, columns: Any) -> Any:
        dtype, width = dtype_of(source), vector_type(source).width

        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            source, stride, target, columns = values
            vector = Lanes(b, width)

            def body(column: Any, mask: Any) -> None:
                starts = [b.add(column, b.mul(I64(row), stride)) for row in range(rows)]
                loaded = [vector.load(b.gep(source, [start]), dtype, mask) for start in starts]
                for part in range(rows):
                    places, value = range(part * width, (part + 1) * width), loaded[0]
                    picks = [place // rows for place in places]
                    for row in range(1, rows):
                        taken = [
                            width + p // rows if p % rows == row else k
                            for p, k in zip(places, picks, strict=True)
                        ]
                        value, picks = vector.shuffle(value, loaded[row], taken), list(range(width))
                    at = b.add(b.mul(column, I64(rows)), I64(part * width))
                    written = mask and vector.below(b.sub(b.mul(columns, I64(rows)), at))
                    vector.store(b.gep(target, [at]), value, dtype, written)

            vector.each_vector(columns, body)

        return types.none(source, types.int64, target, types.int64), lower

    def interleave_rows(
        start: int, stop: int, source: Pointer, target: Pointer, layout: Any, stride: int
    ) -> None:
        for item in range(start, stop):
            (read, written), count, columns = locate_block((source, target), layout, item)
            for line in range(count):
                here = advance((read, written), layout.table + 2, line)
                interleave(here[0], stride, here[1], columns)

    return kernel(interleave_rows)
