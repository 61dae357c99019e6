"""Elementwise, checking and folding kernels over strided buffers, generated from a formula."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir import expr, sizes
from netgraph.ir.emitter import Reduction
from netgraph.ir.formula import Formula
from netgraph.ir.sizes import varies
from netgraph.ir.types import ceil_div
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.lanes import I1, I32, I64, Lanes
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop
from netgraph.kernels.target import lanes_of

Axis = tuple[int, tuple[int, ...]]
"""An extent, and each buffer's stride along it."""

COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": expr.maximum,
    "min": expr.minimum,
}
_FOLD_ACCUMULATORS = 4


def identity(kind: Reduction, dtype: np.dtype) -> Any:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype.kind == "f":
        return math.inf if kind == "min" else -math.inf
    if dtype.kind == "b":
        return kind == "min"
    return np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min


class Blocks(NamedTuple):
    """A work item is one block of rows by columns, at one position on the outer axes."""

    rows: int
    columns: int
    block_rows: int
    block_columns: int
    rank: int
    table: Any
    """Strides of a column, then of a row, then an extent and strides per axis of items."""


def blocks(
    outer: Sequence[Axis],
    rows: Axis,
    columns: Axis,
    block: tuple[int, int],
    steps: Sequence[Sequence[int]] = (),
) -> tuple[int, Blocks]:
    """The number of items, and their layout. `steps` overrides the strides between blocks."""
    counts = [ceil_div(axis[0], size) for axis, size in zip((rows, columns), block, strict=True)]
    steps = steps or [
        [s * size for s in axis[1]] for axis, size in zip((rows, columns), block, strict=True)
    ]
    item_axes = [(counts[1], steps[1]), (counts[0], steps[0]), *reversed(outer)]
    table = [*columns[1], *rows[1]]
    for extent, strides in item_axes:
        table += [extent, *strides]
    items = math.prod(extent for extent, _ in item_axes)
    return items, Blocks(rows[0], columns[0], *block, len(item_axes), sizes.table(table))


class Access(NamedTuple):
    """How a kernel reaches the columns of a buffer."""

    form: Literal["vectors", "one for a row", "gathered"]
    shared: bool = False
    """All rows have the same values. Only an epilogue makes use of that."""


VECTORS, ONE_FOR_A_ROW, GATHERED = Access("vectors"), Access("one for a row"), Access("gathered")
AccessKinds = tuple[Access, ...]


def access_kinds(column_strides: Sequence[int]) -> AccessKinds:
    by_stride = {1: VECTORS, 0: ONE_FOR_A_ROW}
    return tuple(GATHERED if varies(n) else by_stride.get(n, GATHERED) for n in column_strides)


class _Block:
    """Emits the accesses to one block of each buffer."""

    def __init__(
        self, builder: Any, formula: Formula, kinds: AccessKinds, values: Sequence[Any]
    ) -> None:
        pointers, table, self.rows, self.columns = values
        self.builder, self.formula, self.kinds = builder, formula, kinds
        self.dtypes = formula.input_dtypes + formula.output_dtypes
        self.pointers = cgutils.unpack_tuple(builder, pointers)
        strides = [builder.load(builder.gep(table, [I64(at)])) for at in range(2 * len(kinds))]
        self.column_strides, self.row_strides = strides[: len(kinds)], strides[len(kinds) :]
        widest = max((step.dtype for step in formula.steps), key=lambda dtype: dtype.itemsize)
        self.lanes = Lanes(builder, lanes_of(widest))

    def address(self, buffer: int, row: Any, column: Any) -> Any:
        b = self.builder
        start = b.gep(self.pointers[buffer], [b.mul(row, self.row_strides[buffer])])
        return b.gep(
            start,
            [
                column
                if self.kinds[buffer] == VECTORS
                else b.mul(column, self.column_strides[buffer])
            ],
        )

    def row_scalars(self, row: Any) -> dict[int, Any]:
        return {
            at: self.lanes.load_one(self.address(at, row, I64(0)), dtype)
            for at, dtype in enumerate(self.formula.input_dtypes)
            if self.kinds[at] == ONE_FOR_A_ROW
        }

    def _lane_columns(self, column: Any, mask: Any) -> list[Any]:
        """Lanes past the end repeat the last column."""
        b = self.builder
        wanted = [b.add(column, I64(lane)) for lane in range(self.lanes.width)]
        last = b.sub(self.columns, I64(1))
        return (
            wanted
            if mask is None
            else [b.select(b.icmp_signed("<", c, last), c, last) for c in wanted]
        )

    def load(self, buffer: int, row: Any, column: Any, mask: Any) -> Any:
        dtype = self.dtypes[buffer]
        if self.kinds[buffer] == VECTORS:
            return self.lanes.load(self.address(buffer, row, column), dtype, mask)
        vector = self.lanes.constant(0, dtype)
        for lane, each in enumerate(self._lane_columns(column, mask)):
            element = Lanes(self.builder, 0).load(self.address(buffer, row, each), dtype)
            vector = self.builder.insert_element(vector, element, I32(lane))
        return vector

    def store(self, buffer: int, row: Any, column: Any, value: Any, mask: Any) -> None:
        dtype = self.dtypes[buffer]
        if self.kinds[buffer] == VECTORS:
            return self.lanes.store(self.address(buffer, row, column), value, dtype, mask)
        # Backwards, so that the true last column is written after the lanes that repeat it.
        for lane, each in reversed(list(enumerate(self._lane_columns(column, mask)))):
            element = self.builder.extract_element(value, I32(lane))
            Lanes(self.builder, 0).store(self.address(buffer, row, each), element, dtype)

    def evaluate(self, row: Any, column: Any, mask: Any, scalars: dict[int, Any]) -> list[Any]:
        dtypes = self.formula.input_dtypes
        inputs = [
            scalars[at] if at in scalars else self.load(at, row, column, mask)
            for at in range(len(dtypes))
        ]
        return self.lanes.evaluate(self.formula, inputs, dtypes)

    def each_vector(self, body: Callable[[Any, Any], None], first: Any = None) -> None:
        self.lanes.each_vector(self.columns, body, first)


def _emit_map(block: _Block, _: Any) -> Any:
    with loop(block.builder, block.rows) as row:
        scalars = block.row_scalars(row)

        def body(column: Any, mask: Any) -> None:
            results = block.evaluate(row, column, mask, scalars)
            for at, result in enumerate(results, len(block.formula.input_dtypes)):
                block.store(at, row, column, result, mask)

        block.each_vector(body)
    return I1(0)


def _emit_check(block: _Block, _: Any) -> Any:
    b = block.builder
    failed = cgutils.alloca_once_value(b, block.lanes.constant(False, block.dtypes[-1]))
    with loop(b, block.rows) as row:
        scalars = block.row_scalars(row)

        def body(column: Any, mask: Any) -> None:
            fails = b.not_(block.evaluate(row, column, mask, scalars)[0])
            b.store(b.or_(b.load(failed), fails if mask is None else b.and_(fails, mask)), failed)

        block.each_vector(body)
    return block.lanes.any(b.load(failed))


class _Totals:
    """Several running folds, so that one step need not wait for the last."""

    def __init__(self, block: _Block, kind: Reduction) -> None:
        self.block, self.combine, self.dtype = block, COMBINE[kind], block.dtypes[-1]
        self.neutral = block.lanes.constant(identity(kind, self.dtype), self.dtype)
        self.slots = [
            cgutils.alloca_once_value(block.builder, self.neutral)
            for _ in range(_FOLD_ACCUMULATORS)
        ]

    def add(self, slot: int, value: Any, mask: Any = None) -> None:
        b = self.block.builder
        value = value if mask is None else b.select(mask, value, self.neutral)
        operands = [b.load(self.slots[slot]), value]
        b.store(
            self.block.lanes.evaluate(self.combine, operands, [self.dtype] * 2)[0], self.slots[slot]
        )

    def total(self) -> Any:
        for slot in self.slots[1:]:
            self.add(0, self.block.builder.load(slot))
        return self.block.builder.load(self.slots[0])


def _emit_fold_columns(block: _Block, kind: Reduction) -> Any:
    b, width = block.builder, block.lanes.width
    stride = I64(width * _FOLD_ACCUMULATORS)
    unrolled = b.sub(block.columns, b.urem(block.columns, stride))
    with loop(b, block.rows) as row:
        totals, scalars = _Totals(block, kind), block.row_scalars(row)
        with loop(b, unrolled, step=stride.constant) as first:
            for slot in range(_FOLD_ACCUMULATORS):
                totals.add(
                    slot, block.evaluate(row, b.add(first, I64(slot * width)), None, scalars)[0]
                )
        block.each_vector(
            lambda at, mask: totals.add(0, block.evaluate(row, at, mask, scalars)[0], mask),
            unrolled,
        )
        result = block.lanes.fold(totals.combine, totals.total(), totals.dtype)
        Lanes(b, 0).store(block.address(-1, row, I64(0)), result, totals.dtype)
    return I1(0)


def _emit_fold_rows(block: _Block, kind: Reduction) -> Any:
    b, stride = block.builder, I64(_FOLD_ACCUMULATORS)
    unrolled = b.sub(block.rows, b.urem(block.rows, stride))

    def body(column: Any, mask: Any) -> None:
        totals = _Totals(block, kind)

        def add(slot: int, row: Any) -> None:
            totals.add(slot, block.evaluate(row, column, mask, block.row_scalars(row))[0])

        with loop(b, unrolled, step=stride.constant) as first:
            for slot in range(_FOLD_ACCUMULATORS):
                add(slot, b.add(first, I64(slot)))
        with loop(b, block.rows, unrolled) as row:
            add(0, row)
        block.store(-1, I64(0), column, totals.total(), mask)

    block.each_vector(body)
    return I1(0)


_EMITTERS = {
    "map": _emit_map,
    "check": _emit_check,
    "fold_columns": _emit_fold_columns,
    "fold_rows": _emit_fold_rows,
}


@intrinsic
def advance(typing: Any, pointers: Any, strides: Any, count: Any) -> Any:
    """A tuple of pointers, each moved by `count` times its entry in `strides`."""

    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        moved = [
            b.gep(pointer, [b.mul(b.load(b.gep(values[1], [I64(at)])), values[2])])
            for at, pointer in enumerate(cgutils.unpack_tuple(b, values[0]))
        ]
        return context.make_tuple(b, pointers, moved)

    return pointers(pointers, strides, types.int64), lower


@inline
def locate_block(pointers: Any, layout: Blocks, item: int) -> tuple[Any, Any, Any]:
    """The pointers moved to an item's block, and that block's rows and columns."""
    buffers, rest, rows, columns = len(pointers), np.uint64(item), layout.rows, layout.columns
    for axis in range(layout.rank):
        entry = layout.table + (2 * buffers + axis * (buffers + 1))
        position: Any = np.int64(rest % np.uint64(entry[0]))
        rest //= np.uint64(entry[0])
        pointers = advance(pointers, entry + 1, position)
        if axis == 0:
            columns = min(layout.block_columns, columns - position * layout.block_columns)
        elif axis == 1:
            rows = min(layout.block_rows, rows - position * layout.block_rows)
    return pointers, rows, columns


@functools.cache
def block_function(
    action: str, formula: Formula, kinds: AccessKinds, fold: Reduction | None = None
) -> Any:
    """The intrinsic that does one of `_EMITTERS` on a block of inputs, then outputs."""
    emit_block = _EMITTERS[action]

    @intrinsic
    def do_block(typing: Any, pointers: Any, table: Any, rows: Any, columns: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_block(_Block(builder, formula, kinds, values), fold)  # type: ignore[arg-type]

        return types.boolean(pointers, table, types.int64, types.int64), lower

    return do_block


@functools.cache
def strided_kernel(
    action: str, formula: Formula, kinds: AccessKinds, fold: Reduction | None = None
) -> Kernel:
    """The kernel `(pointers, Blocks)` that calls `block_function` on each item."""
    do_block = block_function(action, formula, kinds, fold)

    def strided(start: int, stop: int, pointers: Any, layout: Any) -> bool:
        failed = False
        for item in range(start, stop):
            at, rows, columns = locate_block(pointers, layout, item)
            failed |= do_block(at, layout.table, rows, columns)
        return failed

    strided.__name__ = action
    return kernel(strided)
