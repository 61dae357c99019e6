"""Matrix products on the CPU: which side to pack, and in which order to multiply."""

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.expr import cast
from netgraph.ir.sizes import estimate, known_equal, varies
from netgraph.kernels import gemv
from netgraph.kernels.epilogue import apply_epilogue, compile_epilogue
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.offsets import Offsets
from netgraph.kernels.product import (
    TYPICAL_SIZE,
    Panels,
    Rows,
    Staging,
    batch_offsets,
    multiply,
    pack,
    typical,
)
from netgraph.kernels.scaled_rows import row_times_matrix
from netgraph.kernels.target import lanes_of
from netgraph.kernels.tile import TileShape, choose_tile
from netgraph.kernels.tuning import Choice

_ROWS_WORTH_PACKING = 48
_PANELS_WORTH_TRANSPOSING = 8
Prologue = tuple[int, Epilogue]
"""A side (0 or 1), and a function of it whose operands are single values or, on the left, rows."""


def _batch_offsets(buffer: Buffer, batch: tuple[int, ...], inner_axes: int = 2) -> Offsets:
    return batch_offsets(buffer.broadcast_to((*batch, *buffer.shape[-inner_axes:])), len(batch))


def panels_of(
    emit: Launcher, b: Buffer, tile: TileShape, rows: int, batch: tuple[int, ...]
) -> Panels:
    """`b` is read where it lies if packing it would not pay."""
    columns, step = b.shape[-1], b.strides[-2]
    readable = b.strides[-1] == 1 and known_equal(columns % tile.columns, 0)
    reused = b.memory.static or typical(rows) >= _ROWS_WORTH_PACKING
    if readable and (known_equal(step, tile.columns) or not reused):
        return Panels(b, _batch_offsets(b, batch), tile.columns, step)
    panels = pack(emit, b, tile, b.ndim - 2)
    return panels._replace(batch_offsets=_batch_offsets(panels.buffer, batch, 3))


def _transposing_the_rest_is_cheaper(a: Buffer, b: Buffer) -> bool:
    rows, terms, columns = map(estimate, (*a.shape[-2:], b.shape[-1]))
    needs_transposing = not b.memory.static and b.strides[-1] != 1 and b.strides[-2] == 1
    return (
        needs_transposing
        and rows % lanes_of(a.dtype) == 0
        and terms * columns > 2 * rows * (terms + columns)
    )


def _is_bound_by_memory(a: Buffer, b: Buffer, output: Buffer, rectified: bool) -> bool:
    """A few rows times one matrix of weights. Skipping a rectified row's zeros beats reading panels."""
    rows, columns = output.shape[-2:]
    if not b.memory.static or varies(rows) or output.size != rows * columns or columns == 1:
        return False
    return rows <= gemv.MOST_ROWS and not (rectified and rows == 1 and a.dtype == b.dtype)


def _mapped(emit: Launcher, source: Buffer, function: Epilogue, dtype: np.dtype) -> Buffer:
    result = emit.temporary(source.shape, dtype)
    emit.map(function.function, [source, *function.operands], [result])
    return result


def matmul(
    emit: Launcher,
    a: Buffer,
    b: Buffer,
    output: Buffer,
    epilogue: Epilogue | None = None,
    prologue: Prologue | None = None,
    choice: Choice = Choice(),  # noqa: B008
    rectified: bool = False,
) -> None:
    """`b` may be 16-bit beside float32. `rectified` says that many of `a`'s elements are zeros."""
    *leading, rows, columns = output.shape
    batch, terms = tuple(leading), a.shape[-1]
    if not output.size:
        return
    if not terms:
        return apply_epilogue(emit, epilogue, emit.constant(0, output.dtype), output)
    fused = compile_epilogue(emit, epilogue, output, output.shape)
    streamed = _is_bound_by_memory(a, b, output, rectified)
    single_row = not streamed and output.size == columns and columns > 1
    if b.dtype != a.dtype and (single_row or not b.memory.static):
        b = _mapped(emit, b, Epilogue(lambda w: cast(w, a.dtype)), a.dtype)
    # A few rows take the panels that many would, so that a weight is packed once.
    height = TYPICAL_SIZE if streamed else typical(rows)
    tile = choose_tile(height, typical(columns), output.dtype, choice.vectors)
    swapped = fused is not None and _transposing_the_rest_is_cheaper(a, b)

    if prologue:
        side, source = prologue[0], (a, b)[prologue[0]]
        if source.strides[-1] != 1 or streamed or single_row or swapped or fused is None:
            ready = _mapped(emit, source, prologue[1], source.dtype)
            sides = (a, ready) if side else (ready, b)
            return matmul(emit, *sides, output, epilogue, None, choice, rectified)
    if streamed and fused:
        x, panels = emit.dense(a).reshape(rows, terms), panels_of(emit, b, tile, rows, batch)
        return gemv.few_rows_times_panels(emit, tile, x, panels, *fused)
    if single_row or swapped or fused is None:
        result = emit.temporary((*batch, columns, rows) if swapped else output.shape, output.dtype)
        if single_row:
            row_times_matrix(
                emit, a.reshape(1, terms), b.reshape(terms, columns), result.reshape(1, columns)
            )
        elif swapped:
            matmul(emit, b.T, a.T, result)
            result = emit.dense(result.T)
        else:
            matmul(emit, a, b, result)
        return apply_epilogue(emit, epilogue, result, output)

    if a.strides[-1] != 1 and estimate(columns) >= _PANELS_WORTH_TRANSPOSING * tile.columns:
        a = emit.dense(a)
    left = Rows(
        a,
        _batch_offsets(a, batch),
        Offsets((rows,), (a.strides[-2],)),
        Offsets(),
        terms,
        a.strides[-1],
    )
    staging = prologue and Staging(*prologue, (a, b)[prologue[0]].strides[-2])
    if staging and staging.side:
        right = Panels(b, _batch_offsets(b, batch), 0, 0)
    else:
        right = panels_of(emit, b, tile, rows, batch)
    multiply(emit, tile, left, right, *fused, staging, choice.block)
