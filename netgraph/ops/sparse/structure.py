"""Work on where a sparse matrix's entries are, for its ops' `bind`s."""

from typing import Any

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.types import UINT8
from netgraph.kernels.jit import inline
from netgraph.ops.segments.offsets import segment_ids
from netgraph.ops.sparse.layout import Parts, SparseLayout


def parts_of(sparse: Buffer) -> Parts:
    return sparse.encoding.parts(sparse)


def blank(emit: Emitter, sparse: Buffer) -> Parts:
    """The parts of an output. Its padding is zeroed, so that equal matrices have equal bytes."""
    parts = parts_of(sparse)
    ends = [part.offset for part in parts[1:]] + [sparse.offset + sparse.size]
    for part, end in zip(parts, ends, strict=True):
        emit.fill(part.reinterpret([end - part.offset - part.nbytes], UINT8, part.nbytes), 0)
    return parts


@inline
def first_not_below(ascending: Any, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def _find_row_start(row: int, rows: Any, count: int, offsets: Any) -> None:
    offsets[row] = first_not_below(rows, 0, count, row)


def row_offsets(emit: Emitter, sparse: Buffer) -> Buffer:
    layout, rows = sparse.encoding, parts_of(sparse).rows
    if layout.format == "csr":
        return rows
    with emit.once_for_weights(sparse):
        offsets = emit.temporary([layout.shape[0] + 1], rows.dtype)
        emit.for_each(_find_row_start, offsets.size, rows, layout.count, offsets, cost=40)
    return offsets


def row_indices(emit: Emitter, sparse: Buffer) -> Buffer:
    layout, rows = sparse.encoding, parts_of(sparse).rows
    if layout.format == "coo":
        return rows
    with emit.once_for_weights(sparse):
        return segment_ids(emit, rows, layout.count)


def _sort_by_column(_: int, source: Parts, count: int, width: int, target: Parts) -> None:
    """A counting sort, from a row for each entry to offsets that start as zeros."""
    offsets = target.rows
    for entry in range(count):
        offsets[source.columns[entry]] += 1
    for column in range(width):
        offsets[column + 1] += offsets[column]
    for entry in range(count - 1, -1, -1):
        offsets[source.columns[entry]] -= 1
        place = offsets[source.columns[entry]]
        target.values[place], target.columns[place] = source.values[entry], source.rows[entry]


def transpose_to_csr(emit: Emitter, sparse: Buffer, target: Parts) -> None:
    layout: SparseLayout = sparse.encoding
    source = parts_of(sparse)._replace(rows=row_indices(emit, sparse))
    emit.fill(target.rows, 0)
    emit.for_each(_sort_by_column, 1, source, layout.count, layout.shape[1], target)
