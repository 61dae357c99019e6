"""A few rows times weights, at the speed of memory. It reads the panels of the GEMM tile."""

import functools
from collections.abc import Sequence
from typing import Any

from netgraph.ir.buffer import Buffer
from netgraph.ir.sizes import table
from netgraph.ir.types import ceil_div
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.lanes import I64, Lanes, prefetch
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop
from netgraph.kernels.product import Panels
from netgraph.kernels.target import CACHE_LINE, lanes_of
from netgraph.kernels.tile import Destination, TileShape
from netgraph.kernels.vector import Pointer

MOST_ROWS = 4
_STREAMS = 4
"""A panel is read at this many places at once, since one stream does not fill a core's bandwidth."""
_BYTES_AHEAD = 1024
_NS_PER_BYTE = 0.05


def _emit_sums(b: Any, shape: TileShape, x: Any, row_step: Any, panel: Any, terms: Any) -> Any:
    vector, itemsize = Lanes(b, lanes_of(shape.dtype)), shape.weight_dtype.itemsize
    zero = vector.constant(0, shape.dtype)
    rows = [b.gep(x, [b.mul(row_step, I64(row))]) for row in range(shape.rows)]
    sums = [[cgutils.alloca_once_value(b, zero) for _ in range(shape.vectors)] for _ in rows]

    def add_term(term: Any) -> None:
        start = b.gep(panel, [b.mul(term, I64(shape.columns))])
        for byte in range(0, shape.columns * itemsize, CACHE_LINE):
            prefetch(b, b.gep(start, [I64((byte + _BYTES_AHEAD) // itemsize)]))
        weights = shape.load_weights(vector, start)
        for row, slots in zip(rows, sums, strict=True):
            value = vector.load_one(b.gep(row, [term]), shape.dtype)
            for slot, weight in zip(slots, weights, strict=True):
                b.store(vector.fma(value, weight, b.load(slot), shape.dtype), slot)

    length = b.udiv(terms, I64(_STREAMS))
    with loop(b, length) as term:
        for stream in range(_STREAMS):
            add_term(b.add(term, b.mul(length, I64(stream))))
    with loop(b, terms, b.mul(length, I64(_STREAMS))) as term:
        add_term(term)
    return [[b.load(slot) for slot in slots] for slots in sums]


@functools.cache
def _gemv_kernel(shape: TileShape, finish: CompiledEpilogue) -> Kernel:
    width = shape.columns

    @intrinsic
    def multiply_panel(
        typing: Any, x: Any, row_step: Any, panel: Any, terms: Any, pointers: Any, row_strides: Any,
        column: Any, columns: Any,
    ) -> Any:  # fmt: skip
        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            destination = Destination(b, shape, finish, (*values[4:6], I64(0), *values[6:]))
            destination.prefetch(I64(shape.rows))
            destination.store(_emit_sums(b, shape, *values[:4]), I64(shape.rows))

        whole = types.int64
        return types.none(x, whole, panel, whole, pointers, row_strides, whole, whole), lower

    def gemv(
        start: int, stop: int, x: Pointer, row_step: int, panels: Pointer, terms: int, columns: int,
        pointers: Any, row_strides: Pointer,
    ) -> None:  # fmt: skip
        for column in range(start * width, stop * width, width):
            panel, left = panels + column * terms, columns - column
            multiply_panel(x, row_step, panel, terms, pointers, row_strides, column, left)

    return kernel(gemv)


def few_rows_times_panels(
    emit: Launcher,
    shape: TileShape,
    x: Buffer,
    panels: Panels,
    finish: CompiledEpilogue,
    outputs: Sequence[Buffer],
) -> None:
    """`x` is [rows, terms] with contiguous rows, and `outputs` are as for `product.multiply`."""
    (rows, terms), columns = x.shape, outputs[-1].shape[-1]
    emit.launch(
        _gemv_kernel(shape._replace(rows=int(rows), weights=panels.buffer.dtype), finish),
        ceil_div(columns, shape.columns),
        *(x, x.strides[0], panels.buffer, terms, columns, tuple(outputs)),
        table(each.strides[-2] for each in outputs),
        cost=terms * shape.columns * panels.buffer.dtype.itemsize * _NS_PER_BYTE,
        flush_denormals=True,
    )
