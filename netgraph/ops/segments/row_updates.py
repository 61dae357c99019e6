"""A scalar function applied in place to chosen rows of tables, at a cost that follows the rows.

Each row has one owner, which takes its updates in order. So a repeated index needs no atomics,
and gives the same result on any number of threads.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.computation import Computation
from netgraph.ir.emitter import Emitter
from netgraph.ir.formula import Formula, ScalarFunction, trace
from netgraph.ir.types import INT64
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.strided import AccessKinds, access_kinds, advance, block_function
from netgraph.kernels.target import CACHE_LINE
from netgraph.kernels.vector import Pointer, prefetch
from netgraph.ops.segments.checks import row_width

_ROWS_AHEAD, _LINES_AHEAD = 8, 8
_OWNERS_ON_A_GPU = 128


def update_rows(
    emit: Emitter,
    function: ScalarFunction,
    indices: Buffer,
    tables: Sequence[Buffer],
    operands: Sequence[Buffer],
    reports: Sequence[Buffer] = (),
) -> None:
    """`*tables, *reports = function(*tables, *operands)`, for one checked index after another.

    `tables` are taken at the row that the index names. `operands` and `reports` are taken at the
    index's position, except that an operand with one element serves everywhere.
    """
    count, width = indices.size, row_width("the table", tables[0])
    if not (count and width):
        return
    tables = [each.reshape(each.shape[0], width) for each in tables]
    operands, reports = (
        [each.flat().broadcast_to([count * width]).reshape(count, width) for each in group]
        for group in (operands, reports)
    )
    formula = trace(function, [each.dtype for each in (*tables, *operands)])
    emit.include(_UpdateRows(formula=formula, groups=(tables, operands, reports)), [indices], [])


class _UpdateRows(Computation):
    formula: Formula
    groups: Sequence[Sequence[Buffer]]
    """The tables, operands and reports, each as a matrix."""

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        _update_on_cpu(emit, self.formula, inputs[0], *self.groups)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        _update_on_gpu(emit, self.formula, inputs[0], *self.groups)


@functools.cache
def _cpu_kernel(formula: Formula, kinds: AccessKinds) -> Kernel:
    apply, buffers = block_function("map", formula, kinds), len(kinds)
    line = CACHE_LINE // formula.input_dtypes[0].itemsize

    def update_rows(
        start: int, stop: int, indices: Pointer, sizes: Any, tables: Any, pointers: Any, steps: Any
    ) -> None:
        """`steps` has each buffer's stride for a column, a block's row, an index and a position."""
        count, width, owners = sizes
        for owner in range(start, stop):
            for position in range(count):
                upcoming = indices[min(position + _ROWS_AHEAD, count - 1)]
                if upcoming // line & (owners - 1) == owner:
                    for table in tables:
                        for column in range(0, min(width, _LINES_AHEAD * line), line):
                            prefetch(table, upcoming * width + column)
                row = indices[position]
                if row // line & (owners - 1) == owner:  # so owners share no cache line
                    at_row = advance(pointers, steps + 2 * buffers, row)
                    apply(advance(at_row, steps + 3 * buffers, position), steps, 1, width)

    return kernel(update_rows)


def _update_on_cpu(emit: CpuEmitter, formula: Formula, indices: Buffer, *groups: Any) -> None:
    (tables, operands, reports), (formula, constants) = groups, formula.with_constants_as_inputs()
    count, width = indices.size, tables[0].shape[1]
    operands = [
        *operands,
        *(emit.constant(each).broadcast_to([count, width]) for each in constants),
    ]
    buffers, steps = [*tables, *operands, *tables, *reports], []
    for group in (tables, operands, tables, reports):
        for each in group:
            row, column = each.strides
            steps.append((column, 0, row, 0) if group is tables else (column, 0, 0, row))
    table, owners = np.array(steps, INT64).T.ravel(), 1 << (emit.threads.bit_length() - 1)
    emit.launch(
        _cpu_kernel(formula, access_kinds([each[0] for each in steps])),
        owners,
        *(indices, (count, width, owners), tuple(tables), tuple(buffers), table),
        cost=count * (10 + 0.1 * width * len(buffers)) / owners,
        flush_denormals=len(tables) > 1,  # decaying moments would sink into them
    )


@functools.cache
def _gpu_loop(*accesses: Callable[..., Any]) -> Callable[..., None]:
    read_operands, read_tables, write_reports, write_tables = accesses

    def update_rows(item: int, indices: Any, count: int, width: int, args: Any) -> None:
        owner, column = item // width, item % width
        for position in range(count):
            row = indices[position]
            if row % _OWNERS_ON_A_GPU == owner:
                operands = read_operands(args[0], position, column)
                write_reports(args[2], position, column, read_tables(args[1], row, column))
                write_tables(args[3], row, column, operands)

    return update_rows


def _update_on_gpu(emit: Emitter, formula: Formula, indices: Buffer, *groups: Any) -> None:
    from netgraph.kernels.cuda.formulas import reading, writing  # these import numba.cuda
    from netgraph.kernels.cuda.indexing import matrix

    tables, operands, reports = ([matrix(each, 1) for each in group] for group in groups)
    kept, given, width = len(tables), len(operands), groups[0][0].shape[1]
    dtypes = formula.input_dtypes
    accesses = [
        reading(lambda *values: values, operands),
        reading(lambda *values: values, tables),
        writing(reports, lambda *values: formula(*values)[kept:], operands, dtypes[:kept]),
        writing(tables, lambda *v: formula(*v[given:], *v[:given])[:kept], tables, dtypes[kept:]),
    ]
    functions, args = zip(*accesses, strict=True)
    emit.for_each(
        _gpu_loop(*functions), _OWNERS_ON_A_GPU * width, indices, indices.size, width, args
    )
