"""The one GEMM microkernel: a few rows by a few vectors, held in registers for the whole sum.

Rows and runs of the sum are reached through tables of offsets, so the same code is a matrix
product, a convolution of any size or stride, and the gradient of either.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.formula import COSTLY
from netgraph.ir.types import ceil_div
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.lanes import I8, I64, Lanes, prefetch
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop, opaque
from netgraph.kernels.strided import VECTORS
from netgraph.kernels.target import (
    CACHE_LINE,
    HAS_CHEAP_MASKS,
    VECTOR_BYTES,
    VECTOR_REGISTERS,
    lanes_of,
)

# Rows for each number of vectors, as registers allow, and the share of peak that such a tile reaches.
TILES = (
    {4: (6, 1.0), 5: (5, 0.98), 3: (8, 0.97), 2: (8, 0.85), 1: (8, 0.5)}
    if VECTOR_REGISTERS == 32
    else {2: (6, 1.0), 3: (4, 0.95), 1: (8, 0.6)}
)
_STEPS_PREFETCHED = 8
_UNROLLED = 4 if VECTOR_REGISTERS < 32 else 2
# Narrower vectors go through a panel slowly enough for the processor's own prefetcher.
_TAKES_WHOLE_LINES = VECTOR_BYTES == CACHE_LINE
_STEPS_PER_FETCH = 1 if _TAKES_WHOLE_LINES else 2


class TileShape(NamedTuple):
    rows: int
    vectors: int
    dtype: np.dtype
    streams: bool = True
    """Whether the panels are large enough to be worth prefetching."""
    contiguous: bool = True
    """Whether `Sum.a_step` is 1."""
    packed: bool = True
    """Whether `Sum.b_step` is the tile's width."""
    fetches: int = 1
    """How many times a step prefetches `upcoming` and moves it on."""
    weights: np.dtype | None = None
    """The dtype of the panels, if it is narrower. They are widened as they are loaded."""

    @property
    def weight_dtype(self) -> np.dtype:
        return self.dtype if self.weights is None else self.weights

    def load_weights(self, vector: Lanes, start: Any) -> list[Any]:
        """One term of a panel."""
        places = [vector.builder.gep(start, [I64(j * vector.width)]) for j in range(self.vectors)]
        stored = self.weight_dtype
        return [vector.cast(vector.load(each, stored), stored, self.dtype) for each in places]

    @property
    def columns(self) -> int:
        return self.vectors * lanes_of(self.dtype)


def choose_tile(rows: int, columns: int, dtype: np.dtype, vectors: int = 0) -> TileShape:
    """The tile that wastes the least on padding."""

    def cost(vectors: int) -> float:
        height, speed = TILES[vectors]
        width, tiles = vectors * lanes_of(dtype), ceil_div(rows, height)
        return ceil_div(columns, width) * width * max(rows, tiles * (height - 1)) / speed

    vectors = vectors or min(TILES, key=cost)
    return TileShape(TILES[vectors][0], vectors, dtype)


class Sum(NamedTuple):
    """`a[row + taps[t] + k * a_step] * b[(t * depth + k) * b_step + column]`, over all t and k."""

    taps: Any
    tap_count: int
    depth: int
    a_step: int
    b_step: int


RESUMES, PAUSES, COLD = 1, 2, 4
"""A tile's flags. Between the chunks of a long sum its totals wait in memory. A cold output is
not likely to be in cache, and is prefetched."""


def _has(b: Any, flags: Any, flag: int) -> Any:
    return b.icmp_unsigned("!=", b.and_(flags, I64(flag)), I64(0))


class _Totals:
    """A tile's sums, and the place in each operand that they have reached."""

    def __init__(self, b: Any, shape: TileShape, values: Any) -> None:
        a, row_offsets, rows, panel, terms, upcoming, self.upcoming_step = values
        self.b, self.shape, self.vector = b, shape, Lanes(b, lanes_of(shape.dtype))
        self.terms = Sum(*cgutils.unpack_tuple(b, terms))
        # Rows past the last repeat it, and are not stored.
        last = b.sub(rows, I64(1))
        clamped = [
            b.select(b.icmp_signed("<", I64(i), rows), I64(i), last) for i in range(shape.rows)
        ]
        self.starts = [opaque(b, b.gep(a, [b.load(b.gep(row_offsets, [row]))])) for row in clamped]
        zero = self.vector.constant(0, shape.dtype)
        self.sums = [
            [cgutils.alloca_once_value(b, zero) for _ in range(shape.vectors)] for _ in clamped
        ]
        self.cursors = [
            cgutils.alloca_once_value(b, value)
            for value in (I64(0), panel, b.bitcast(upcoming, I8.as_pointer()))
        ]

    def resume(self, carried: Any) -> None:
        b, vector = self.b, self.vector
        for at, slot in enumerate(itertools.chain.from_iterable(self.sums)):
            b.store(vector.load(b.gep(carried, [I64(at * vector.width)]), self.shape.dtype), slot)

    def add_all_terms(self) -> list[list[Any]]:
        b, terms = self.b, self.terms
        with loop(b, terms.tap_count) as tap:
            b.store(b.load(b.gep(terms.taps, [tap])), self.cursors[0])
            with loop(b, b.udiv(terms.depth, I64(_UNROLLED))):
                self._add_terms(_UNROLLED)
            with loop(b, b.urem(terms.depth, I64(_UNROLLED))):
                self._add_terms(1)
        return [[b.load(slot) for slot in slots] for slots in self.sums]

    def _add_terms(self, count: int) -> None:
        b, shape, terms = self.b, self.shape, self.terms
        offset, panel, upcoming = (opaque(b, b.load(cursor)) for cursor in self.cursors)
        for step in range(count):
            if shape.streams and step % _STEPS_PER_FETCH == 0:
                steps = I64(min(_STEPS_PER_FETCH, count))
                for _ in range(shape.fetches):
                    prefetch(b, upcoming, cache_level=2)
                    upcoming = b.gep(upcoming, [b.mul(self.upcoming_step, steps)])
            self._add_term(offset, panel)
            offset = (
                b.add(offset, I64(1))
                if shape.contiguous
                else opaque(b, b.add(offset, terms.a_step))
            )
            panel = (
                b.gep(panel, [I64(shape.columns)])
                if shape.packed
                else opaque(b, b.gep(panel, [terms.b_step]))
            )
        for cursor, value in zip(self.cursors, (offset, panel, upcoming), strict=True):
            b.store(value, cursor)

    def _add_term(self, offset: Any, panel: Any) -> None:
        b, shape, vector = self.b, self.shape, self.vector
        weights = shape.load_weights(vector, panel)
        if shape.streams and _TAKES_WHOLE_LINES:
            for column in range(0, shape.columns, CACHE_LINE // shape.weight_dtype.itemsize):
                prefetch(b, b.gep(panel, [I64(column + _STEPS_PREFETCHED * shape.columns)]))
        for start, slots in zip(self.starts, self.sums, strict=True):
            value = vector.load_one(b.gep(start, [offset]), shape.dtype)
            for slot, weight in zip(slots, weights, strict=True):
                b.store(vector.fma(value, weight, b.load(slot), shape.dtype), slot)


class Destination:
    """The operands of the epilogue and the output, at a tile's first row."""

    def __init__(self, b: Any, shape: TileShape, finish: CompiledEpilogue, values: Any) -> None:
        pointers, row_strides, row, self.column, self.columns = values
        self.b, self.shape, self.finish = b, shape, finish
        self.vector = Lanes(b, lanes_of(shape.dtype))
        self.pointers = cgutils.unpack_tuple(b, pointers)
        self.strides = [b.load(b.gep(row_strides, [I64(at)])) for at in range(len(self.pointers))]
        self.pointers = self.at_row(row)

    def at_row(self, row: Any) -> list[Any]:
        b = self.b
        return [b.gep(p, [b.mul(row, s)]) for p, s in zip(self.pointers, self.strides, strict=True)]

    def vector_column(self, j: int) -> Any:
        return self.b.add(self.column, I64(j * self.vector.width))

    def prefetch(self, rows: Any) -> None:
        b = self.b
        with loop(b, rows) as row:
            *operands, output = self.at_row(row)
            for j in range(0, self.shape.vectors, CACHE_LINE // VECTOR_BYTES):
                column = self.vector_column(j)
                for pointer, kind in zip(operands, self.finish.kinds, strict=True):
                    if kind == VECTORS:
                        prefetch(b, b.gep(pointer, [column]), cache_level=2)
                prefetch(b, b.gep(output, [column]), cache_level=2, write=True)

    def set_aside(self, sums: list[list[Any]], place: Any) -> None:
        for at, total in enumerate(itertools.chain.from_iterable(sums)):
            self.vector.store(
                self.b.gep(place, [I64(at * self.vector.width)]), total, self.shape.dtype
            )

    def store(self, sums: list[list[Any]], rows: Any) -> None:
        b, vector, shape = self.b, self.vector, self.shape
        # Where masks are free, the last vector may be partial.
        last = b.sub(self.columns, I64(shape.columns - vector.width))
        masks = [None] * (shape.vectors - 1) + [vector.below(last) if HAS_CHEAP_MASKS else None]
        wide_enough = b.icmp_signed(">=", last, I64(1 if HAS_CHEAP_MASKS else vector.width))
        whole = b.and_(b.icmp_signed("==", rows, I64(len(sums))), wide_enough)
        if any(step.op in COSTLY for step in self.finish.formula.steps):
            whole = whole.type(0)
        with b.if_else(whole, likely=True) as (then, otherwise):
            with then:
                columns = [(self.vector_column(j), mask) for j, mask in enumerate(masks)]
                shared = [self.finish.shared(vector, self.pointers, *each) for each in columns]
                for i, row in enumerate(sums):
                    pointers = self.at_row(I64(i))
                    for total, each, loaded in zip(row, columns, shared, strict=True):
                        self.finish.emit(vector, total, pointers, *each, loaded)
            with otherwise:  # through memory, which keeps the code small
                spilled = cgutils.alloca_once(b, sums[0][0].type, size=len(sums) * shape.vectors)
                self.set_aside(sums, b.bitcast(spilled, self.pointers[-1].type))
                with loop(b, rows) as row:
                    pointers = self.at_row(row)
                    for j in range(shape.vectors):
                        total = b.load(
                            b.gep(spilled, [b.add(b.mul(row, I64(shape.vectors)), I64(j))])
                        )
                        left = b.sub(self.columns, I64(j * vector.width))
                        with b.if_then(b.icmp_signed(">", left, I64(0))):
                            self.finish.emit(
                                vector, total, pointers, self.vector_column(j), vector.below(left)
                            )


@functools.cache
def tile_function(shape: TileShape, finish: CompiledEpilogue) -> Any:
    """The intrinsic for one tile. It also prefetches `upcoming`, which moves by bytes each step."""

    @intrinsic
    def tile(
        typing: Any, a: Any, row_offsets: Any, rows: Any, panel: Any, terms: Any, upcoming: Any,
        upcoming_step: Any, pointers: Any, row_strides: Any, row: Any, column: Any, columns: Any,
        carried: Any, flags: Any,
    ) -> Any:  # fmt: skip
        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            count, destination = values[2], Destination(b, shape, finish, values[7:-2])
            carried, flags = values[-2:]
            pauses = _has(b, flags, PAUSES)
            with b.if_then(_has(b, flags, COLD)):
                destination.prefetch(count)

            def run(height: int) -> None:
                totals = _Totals(b, shape._replace(rows=height), values[:7])
                with b.if_then(_has(b, flags, RESUMES)):
                    totals.resume(carried)
                sums = totals.add_all_terms()
                with b.if_else(pauses) as (pause, end):
                    with pause:
                        destination.set_aside(sums, carried)
                    with end:
                        destination.store(sums, count)

            with b.if_else(b.icmp_signed("==", count, I64(shape.rows))) as branches:
                for branch, height in zip(branches, (shape.rows, shape.rows - 1), strict=True):
                    with branch:
                        run(height)

        whole = types.int64
        args = (
            a,
            row_offsets,
            whole,
            panel,
            terms,
            upcoming,
            whole,
            pointers,
            row_strides,
            whole,
            whole,
            whole,
        )
        return types.none(*args, carried, whole), lower

    return tile
