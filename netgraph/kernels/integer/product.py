"""Shares an integer product or convolution out as work items: a block of rows by a panel."""

import functools
import itertools
import math
from typing import Any, NamedTuple

from netgraph.ir import sizes
from netgraph.ir.buffer import Buffer, dense_strides
from netgraph.ir.emitter import Epilogue
from netgraph.ir.expr import Expr, fma
from netgraph.ir.formula import trace
from netgraph.ir.types import INT32, INT64, ceil_div
from netgraph.ir.window import Window
from netgraph.kernels.epilogue import CompiledEpilogue, apply_epilogue, compile_epilogue
from netgraph.kernels.integer.packing import pack
from netgraph.kernels.integer.tile import (
    BLOCK,
    ENDS,
    LANES,
    MOST_VECTORS,
    RECORD,
    ROWS,
    STEP,
    Packed,
    Runs,
    tile_function,
)
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.lanes import I64, Lanes, prefetch
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop
from netgraph.kernels.patches import padded
from netgraph.kernels.strided import ONE_FOR_A_ROW, VECTORS
from netgraph.kernels.target import CACHE_LINE, VECTOR_BYTES
from netgraph.kernels.vector import Pointer

_BLOCK_ROWS = 64
_FINISHED_ROWS = 16
"""The epilogue takes this many rows at a time, so that its work on scalars is shared."""
_NS_PER_MULTIPLY_ADD = 0.5 / VECTOR_BYTES


class _Pixels(NamedTuple):
    """A row is a position in [images, planes, height, width]. Its window starts by `steps`."""

    total: int
    extents: tuple[int, ...]
    steps: tuple[int, ...]


class _Work(NamedTuple):
    blocks: int
    panels: int
    by_panel: int
    """Whether neighbouring items share their panel, rather than their rows."""
    group_panels: int
    group_filters: int
    group_step: int
    row_strides: Any


@inline
def _locate_rows(pixels: _Pixels, first: int, count: int, offsets: Pointer) -> None:
    """The last is repeated to fill a tile."""
    (planes, height, width), steps = pixels.extents, pixels.steps
    rest, column = divmod(first, width)
    rest, row = divmod(rest, height)
    image, plane = divmod(rest, planes)
    for at in range(count):
        offsets[at] = image * steps[0] + plane * steps[1] + row * steps[2] + column * steps[3]
        column += 1
        if column == width:
            column, row = 0, row + 1
            if row == height:
                row, plane = 0, plane + 1
                if plane == planes:
                    plane, image = 0, image + 1
    for at in range(count, count + ROWS):
        offsets[at] = offsets[count - 1]


@functools.cache
def _epilogue_functions(finish: CompiledEpilogue, width: int) -> tuple[Any, Any]:
    """Two intrinsics on some rows of a panel: one prefetches the operands, and one finishes sums."""
    dtypes = (*finish.formula.input_dtypes[1:], *finish.formula.output_dtypes)

    def rows_of(b: Any, pointers: Any, row_strides: Any) -> Any:
        members = cgutils.unpack_tuple(b, pointers)
        strides = [b.load(b.gep(row_strides, [I64(at)])) for at in range(len(members))]
        triples = list(zip(members, strides, (*finish.kinds, VECTORS), strict=True))
        return lambda row: [p if k.shared else b.gep(p, [b.mul(row, s)]) for p, s, k in triples]

    @intrinsic
    def fetch(typing: Any, pointers: Any, row_strides: Any, row: Any, column: Any) -> Any:
        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            at_row = rows_of(b, *values[:2])
            for row in range(ROWS):
                starts = at_row(b.add(values[2], I64(row)))
                for at, kind in enumerate((*finish.kinds, VECTORS)):
                    for column in range(
                        0, width * (kind == VECTORS), CACHE_LINE // dtypes[at].itemsize
                    ):
                        place = b.gep(starts[at], [b.add(values[3], I64(column))])
                        prefetch(b, place, cache_level=2, write=at == len(finish.kinds))

        return types.none(pointers, row_strides, types.int64, types.int64), lower

    @intrinsic
    def apply(
        typing: Any, pointers: Any, row_strides: Any, sums: Any, row: Any, rows: Any, column: Any,
        columns: Any,
    ) -> Any:  # fmt: skip
        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            sums, first_row, rows, first_column, columns = values[2:]
            # Two registers at once, since an epilogue is one long chain of dependent steps.
            vector = Lanes(b, math.gcd(width, 2 * LANES))
            at_row = rows_of(b, *values[:2])

            def finish_vector(column: Any, mask: Any) -> None:
                place = b.add(first_column, column)
                shared = finish.shared(vector, at_row(I64(0)), place, mask) | scalars
                with loop(b, rows) as row:
                    total = vector.load(b.gep(sums, [b.add(b.mul(row, I64(width)), column)]), INT32)
                    finish.emit(vector, total, at_row(b.add(first_row, row)), place, mask, shared)

            scalars = {
                at: vector.load_one(at_row(I64(0))[at], dtypes[at])
                for at, kind in enumerate(finish.kinds)
                if kind == ONE_FOR_A_ROW._replace(shared=True)
            }
            vector.each_vector(columns, finish_vector)

        return types.none(pointers, row_strides, sums, *[types.int64] * 4), lower

    return fetch, apply


@functools.cache
def _product_kernel(vectors: int, finish: CompiledEpilogue) -> Kernel:
    tile, width = tile_function(vectors), vectors * LANES
    fetch, apply = _epilogue_functions(finish, width)
    tiles_per_panel = vectors * BLOCK * 4 // CACHE_LINE  # that it takes to prefetch one

    def integer_product(
        start: int, stop: int, x: Pointer, x_zero: Pointer, pixels: _Pixels, runs: Runs,
        packed: Packed, pointers: Any, work: _Work, offsets: Pointer, sums: Pointer,
    ) -> None:  # fmt: skip
        share = runs.number * runs.steps * (CACHE_LINE // 4)
        for item in range(start, stop):
            block, panel = divmod(item, work.panels)
            if work.by_panel:
                panel, block = divmod(item, work.blocks)
            first, (group, part) = block * _BLOCK_ROWS, divmod(panel, work.group_panels)
            count = min(pixels.total - first, _BLOCK_ROWS)
            _locate_rows(pixels, first, count, offsets)
            data, column = x + group * work.group_step, group * work.group_filters + part * width
            columns = min(work.group_filters - part * width, width)
            following = packed.blocks + packed.records[panel * RECORD + ENDS + vectors - 1] * BLOCK
            for low in range(0, count, _FINISHED_ROWS):
                rows = min(count - low, _FINISHED_ROWS)
                for row in range(low, low + rows, ROWS):
                    fetch(pointers, work.row_strides, first + row, column)
                    upcoming = following + row // ROWS % tiles_per_panel * share
                    result = sums + (row - low) * width
                    tile(data, offsets + row, x_zero, runs, packed, panel, upcoming, result)
                apply(pointers, work.row_strides, sums, first + low, rows, column, columns)

    return kernel(integer_product)


def _cheapened(finish: CompiledEpilogue) -> CompiledEpilogue:
    """With reciprocals and fused multiply-adds. Or the epilogue takes longer than a short sum."""

    def is_shared(x: Expr) -> bool:
        if x.op == "input":
            return (VECTORS, *finish.kinds)[x.detail].shared
        return all(map(is_shared, x.operands))

    def times(x: Expr, factor: Expr) -> Expr:
        """The factor joins those that all rows share, if there is one in each term."""
        if x.op == "mul" and is_shared(x.operands[1]):
            return x.operands[0] * (x.operands[1] * factor)
        if x.op == "fma" and is_shared(x.operands[1]):
            return fma(x.operands[0], x.operands[1] * factor, times(x.operands[2], factor))
        return x * factor

    def rewritten(*inputs: Expr) -> Expr:
        made: list[Expr] = []
        for step in finish.formula.steps:
            operands, is_real = tuple(made[at] for at in step.operands), step.dtype.kind == "f"
            if step.op == "input":
                made.append(inputs[step.detail])
            elif step.op == "div" and is_real and is_shared(operands[1]):
                made.append(times(operands[0], 1 / operands[1]))
            elif step.op == "add" and is_real and "mul" in (each.op for each in operands):
                product, other = sorted(operands, key=lambda each: each.op != "mul")
                made.append(fma(*product.operands, other))
            else:
                detail = step.constant if step.op == "const" else step.detail
                made.append(Expr(step.op, step.dtype, operands, detail))
        return made[finish.formula.results[0]]

    return finish._replace(formula=trace(rewritten, finish.formula.input_dtypes))


def _with_slack(emit: Launcher, x: Buffer) -> Buffer:
    """A copy that a step may read past the end of."""
    copy = emit.temporary([x.size + STEP], x.dtype).strided(x.shape, dense_strides(x.shape))
    emit.copy(x, copy)
    return copy


def _windows(
    emit: Launcher, x: Buffer, x_zero: Buffer, window: Window | None, groups: int
) -> tuple[Buffer, _Pixels, Runs]:
    depth, rows = x.shape[-1] // groups, math.prod(x.shape[:-1])
    if window is None:
        x = emit.dense(x) if x.try_reshape((rows, depth)) is None else x
        x = x.reshape(rows, depth)
        x = _with_slack(emit, x) if depth < STEP else x
        pixels = _Pixels(rows, (1, 1, rows), (0, 0, 0, x.strides[0]))
        return x, pixels, Runs(sizes.table([0]), 1, depth, ceil_div(depth, STEP))
    x = padded(emit, x, window, x_zero.reshape())
    kernel = list(window.kernel)
    if window.dilations[-1] == 1 and x.strides[-2] == depth:
        depth, kernel[-1] = depth * kernel[-1], 1
    x = _with_slack(emit, x) if depth < STEP else x
    tap_steps = [n * d for n, d in zip(x.strides[1:-1], window.dilations, strict=True)]
    offsets = [
        sum(at * step for at, step in zip(tap, tap_steps, strict=True))
        for tap in itertools.product(*map(range, kernel))
    ]
    steps = [n * s for n, s in zip(x.strides[1:-1], window.strides, strict=True)]
    pixels = _Pixels(
        x.shape[0] * math.prod(window.output),
        window.with_rank(3).output,
        (x.strides[0], *[0] * (3 - len(steps)), *steps),
    )
    return x, pixels, Runs(sizes.table(offsets), len(offsets), depth, ceil_div(depth, STEP))


def _choose_vectors(filters: int) -> int:
    """A narrower panel loads more for each product, but may hold less padding."""

    def cost(vectors: int) -> float:
        return ceil_div(filters, vectors * LANES) * (vectors + 0.3)

    return min(range(MOST_VECTORS, 0, -1), key=cost)


def multiply(
    emit: Launcher,
    x: Buffer,
    x_zero: Buffer,
    w: Buffer,
    w_zero: Buffer,
    y: Buffer,
    window: Window | None,
    groups: int,
    epilogue: Epilogue | None,
) -> None:
    """`x` is uint8 with channels last, `w` is [filters, terms], and there is at least one term."""
    filters, rows = y.shape[-1], math.prod(y.shape[:-1])
    fused = compile_epilogue(emit, epilogue, y, (rows, filters), INT32)
    if fused is None:
        result = emit.temporary(y.shape, INT32)
        multiply(emit, x, x_zero, w, w_zero, result, window, groups, None)
        return apply_epilogue(emit, epilogue, result, y)
    (finish, outputs), channels = fused, x.shape[-1] // groups
    x, pixels, runs = _windows(emit, x, x_zero, window, groups)
    vectors = _choose_vectors(filters // groups)
    group_panels = ceil_div(filters // groups, vectors * LANES)
    work = _Work(
        blocks=ceil_div(rows, _BLOCK_ROWS),
        panels=groups * group_panels,
        by_panel=sizes.less(x.size, w.size),
        group_panels=group_panels,
        group_filters=filters // groups,
        group_step=channels,
        row_strides=sizes.table(each.strides[0] for each in outputs),
    )
    item_size = min(sizes.estimate(rows), _BLOCK_ROWS) * vectors * LANES
    emit.launch(
        _product_kernel(vectors, _cheapened(finish)),
        work.blocks * work.panels,
        *(x, x_zero, pixels, runs, pack(emit, w, w_zero, groups, runs, vectors)),
        tuple(outputs),
        work,
        emit.scratch(_BLOCK_ROWS + ROWS, INT64),
        emit.scratch(_FINISHED_ROWS * vectors * LANES, INT32),
        cost=item_size * (w.shape[1] + 32) * _NS_PER_MULTIPLY_ADD,
        flush_denormals=True,
    )
