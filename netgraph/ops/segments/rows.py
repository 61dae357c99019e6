"""Kernels that read chosen rows of a table. Their indices must have been checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.computation import Computation
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, fma, maximum, where
from netgraph.ir.sizes import varies
from netgraph.ir.types import FLOATS, INT64
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.vector import (
    Pointer,
    lane_sum,
    lanes,
    like,
    load,
    prefetch,
    splat,
    store,
)
from netgraph.ops.segments.checks import row_width
from netgraph.primitives import Iota

_ROWS_AHEAD = 8


class _Terms(NamedTuple):
    """Term `k` is `weights[k * weight_step] * table[indices[k]]`."""

    table: Any
    width: int
    indices: Any
    term_count: int
    weights: Any
    weight_step: int


def _sum_one_column(item: int, terms: _Terms, offsets: Any, zero: Any, sums: Any) -> None:
    segment, column, total = item // terms.width, item % terms.width, zero
    for k in range(offsets[segment], offsets[segment + 1]):
        value = terms.table[terms.indices[k] * terms.width + column]
        total += terms.weights[k * terms.weight_step] * value
    sums[item] = total


@inline
def _sum_four_vectors(terms: _Terms, first: int, last: int, column: int, sums: Pointer) -> None:
    step, table = lanes(sums), terms.table + column
    a = b = c = d = splat(sums, 0)
    for k in range(first, last):
        upcoming = table + terms.indices[min(k + _ROWS_AHEAD, terms.term_count - 1)] * terms.width
        for part in range(4):
            prefetch(upcoming, part * step)
        row, weight = table + terms.indices[k] * terms.width, terms.weights[k * terms.weight_step]
        a, b = fma(load(row, 0), weight, a), fma(load(row, step), weight, b)
        c, d = fma(load(row, 2 * step), weight, c), fma(load(row, 3 * step), weight, d)
    store(sums, column, a)
    store(sums, column + step, b)
    store(sums, column + 2 * step, c)
    store(sums, column + 3 * step, d)


@inline
def _sum_one_vector(terms: _Terms, first: int, last: int, column: int, sums: Pointer) -> None:
    table, left, total = terms.table + column, terms.width - column, splat(sums, 0)
    for k in range(first, last):
        prefetch(table, terms.indices[min(k + _ROWS_AHEAD, terms.term_count - 1)] * terms.width)
        row = load(table, terms.indices[k] * terms.width, left)
        total = fma(row, terms.weights[k * terms.weight_step], total)
    store(sums, column, total, left)


@kernel
def _sum_segments(start: int, stop: int, terms: _Terms, offsets: Pointer, sums: Pointer) -> None:
    step = lanes(sums)
    wide = terms.width - terms.width % (4 * step)
    for segment in range(start, stop):
        first, last, row = offsets[segment], offsets[segment + 1], sums + segment * terms.width
        for column in range(0, wide, 4 * step):
            _sum_four_vectors(terms, first, last, column, row)
        for column in range(wide, terms.width, step):
            _sum_one_vector(terms, first, last, column, row)


@inline
def _term_before(terms: _Terms, k: Any, last: Any) -> Any:
    """Term `k` of rows of one number, or 0 from `last` on. It takes no branch."""
    safe = min(k, last - 1)
    return where(k < last, terms.weights[safe] * terms.table[terms.indices[safe]], 0)


@kernel
def _sum_numbers(start: int, stop: int, terms: _Terms, offsets: Pointer, sums: Pointer) -> None:
    """Four terms at a time: no sum waits for another, and the loop's length is easier to predict."""
    table, indices, weights = terms.table, terms.indices, terms.weights
    for segment in range(start, stop):
        k, last = np.int64(offsets[segment]), np.int64(offsets[segment + 1])
        a = b = c = d = like(sums, 0)
        while k + 4 < last:
            a = fma(weights[k], table[indices[k]], a)
            b = fma(weights[k + 1], table[indices[k + 1]], b)
            c = fma(weights[k + 2], table[indices[k + 2]], c)
            d = fma(weights[k + 3], table[indices[k + 3]], d)
            k += 4
        if k < last:
            a, b = fma(weights[k], table[indices[k]], a), b + _term_before(terms, k + 1, last)
            c, d = c + _term_before(terms, k + 2, last), d + _term_before(terms, k + 3, last)
        sums[segment] = (a + b) + (c + d)


class _SumRows(Computation):
    terms: _Terms
    is_weighted: bool

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (offsets,), (sums,), terms = inputs, outputs, self.terms
        zero, cost = sums.dtype.type(0), 2 + terms.term_count / sums.shape[0]
        emit.for_each(_sum_one_column, sums.size, terms, offsets, zero, sums, cost=cost)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (offsets,), (sums,), terms = inputs, outputs, self.terms
        if sums.dtype not in FLOATS:
            return self.bind(emit, inputs, outputs)
        cost = (1 + terms.term_count / sums.shape[0]) * (2 + 0.2 * terms.width)
        summing = _sum_numbers if terms.width == 1 and self.is_weighted else _sum_segments
        emit.launch(summing, sums.shape[0], terms, offsets, sums, cost=cost)


def sum_rows(
    emit: Emitter,
    table: Buffer,
    indices: Buffer,
    offsets: Buffer,
    weights: Buffer | None,
    sums: Buffer,
) -> None:
    """`sums[s]` is the sum of `weights[k] * table[indices[k]]` for `k` from `offsets[s]` to the next."""
    if not sums.size:
        return
    scaling = (weights, 1) if weights else (emit.constant(1, table.dtype), 0)
    terms = _Terms(table, row_width("the table", table), indices, indices.size, *scaling)
    emit.include(_SumRows(terms=terms, is_weighted=bool(weights)), [offsets], [sums])


def counting(emit: Emitter, count: int) -> Buffer:
    if not varies(count):
        return emit.constant(np.arange(count), INT64)
    positions = emit.temporary([count], INT64)
    emit.include(Iota(count=count), [], [positions])
    return positions


def take_rows(
    emit: Emitter, table: Buffer, indices: Buffer, weights: Buffer | None, rows: Buffer
) -> None:
    """`rows[k] = weights[k] * table[indices[k]]`"""
    sum_rows(emit, table, indices, counting(emit, indices.size + 1), weights, rows)


def divide_rows(emit: Emitter, sums: Buffer, sizes: Buffer, means: Buffer) -> None:
    """An empty segment is divided by 1."""
    column = sizes.reshape(sizes.size, *[1] * (sums.ndim - 1))
    emit.map(lambda total, n: total / maximum(cast(n, total.dtype), 1), [sums, column], [means])


def _dot(k: int, a: Any, a_rows: Any, b: Any, b_rows: Any, width: int, dots: Any) -> None:
    dots[k] = 0
    for column in range(width):
        dots[k] += a[a_rows[k] * width + column] * b[b_rows[k] * width + column]


@kernel
def _dots(start: int, stop: int, args: Any) -> None:
    a, a_rows, b, b_rows, width, dots = args
    for k in range(start, stop):
        left, right, total = a + a_rows[k] * width, b + b_rows[k] * width, splat(a, 0)
        for at in range(0, width, lanes(a)):
            total = fma(load(left, at, width - at), load(right, at, width - at), total)
        dots[k] = lane_sum(total)


class _DotRows(Computation):
    width: int

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (dots,) = outputs
        emit.for_each(_dot, dots.size, *inputs, self.width, dots, cost=4 + 0.2 * self.width)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (dots,) = outputs
        emit.launch(_dots, dots.size, (*inputs, self.width, dots), cost=4 + 0.2 * self.width)


def dot_rows(
    emit: Emitter, a: Buffer, a_rows: Buffer, b: Buffer, b_rows: Buffer, dots: Buffer
) -> None:
    """`dots[k] = sum(a[a_rows[k]] * b[b_rows[k]])`, on floats."""
    emit.include(_DotRows(width=row_width("the table", a)), [a, a_rows, b, b_rows], [dots])


def _copy_span(item: int, table: Any, picks: Any, shape: Any, padding: Any, rows: Any) -> None:
    width, span = shape
    row, first = item * span // width, item * span % width
    source = picks[row] * width
    for column in range(first, first + span):
        rows[row * width + column] = table[source + column] if source >= 0 else padding[0]


class _CopyRows(Computation):
    """A work item is one element, or on the CPU a whole row."""

    width: int

    def _copy(self, emit: Emitter, inputs: Sequence[Buffer], rows: Buffer, span: int) -> None:
        table, picks, padding = inputs
        args = table, picks, (self.width, span), padding, rows
        emit.for_each(_copy_span, rows.size // span, *args, cost=8 + 0.2 * span)

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self._copy(emit, inputs, outputs[0], 1)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self._copy(emit, inputs, outputs[0], self.width)


def copy_rows(
    emit: Emitter, table: Buffer, picks: Buffer, rows: Buffer, padding: float = 0
) -> None:
    """Row `k` is row `picks[k]` of the table, of any dtype, or `padding` where that is negative."""
    if rows.size:
        inputs = [table, picks, emit.constant([padding], rows.dtype)]
        emit.include(_CopyRows(width=rows.size // picks.size), inputs, [rows])
