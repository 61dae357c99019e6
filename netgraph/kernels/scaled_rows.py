"""One row times a matrix that is not in panels. It skips the weights of inputs that are zero."""

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import cast, fma, is_finite
from netgraph.ir.types import INT32, INT64, ceil_div
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.vector import Pointer, lanes, load, splat, store

_STREAMS = 4
_PART_BYTES = 1 << 18
_MOST_PARTS = 16


@kernel
def _add_scaled_rows(
    start: int, stop: int, x: Pointer, weights: Pointer, finite: Pointer, sums: Pointer, used: Pointer,
    terms: int, part_terms: int, columns: int,
) -> None:  # fmt: skip
    for part in range(start, stop):
        total, count = sums + part * columns, 0
        for k in range(part * part_terms, min((part + 1) * part_terms, terms)):
            used[count] = k
            count += x[k] != 0 or not finite[0]  # zero times a NaN or infinite weight is not zero
        for at in range(0, columns, lanes(x)):
            store(total, at, splat(x, 0), columns - at)
        whole = count - count % _STREAMS
        for first in range(0, whole, _STREAMS):
            k0, k1, k2, k3 = used[first], used[first + 1], used[first + 2], used[first + 3]
            w0 = weights + k0 * columns
            w1 = weights + k1 * columns
            w2 = weights + k2 * columns
            w3 = weights + k3 * columns
            x0, x1, x2, x3 = x[k0], x[k1], x[k2], x[k3]
            for at in range(0, columns, lanes(x)):
                left = columns - at
                value = fma(
                    load(w1, at, left), x1, fma(load(w0, at, left), x0, load(total, at, left))
                )
                store(
                    total, at, fma(load(w3, at, left), x3, fma(load(w2, at, left), x2, value)), left
                )
        for first in range(whole, count):
            row, scale = weights + used[first] * columns, x[used[first]]
            for at in range(0, columns, lanes(x)):
                left = columns - at
                store(total, at, fma(load(row, at, left), scale, load(total, at, left)), left)


def row_times_matrix(emit: Launcher, x: Buffer, weights: Buffer, output: Buffer) -> None:
    """`output[1, N] = x[1, K] @ weights[K, N]`."""
    terms, columns = weights.shape
    if not weights.memory.static and weights.strides[0] == 1:
        return emit.reduce("sum", lambda x, w: x * w, [x, weights.T], output.T)
    finite = emit.constant([[0]], INT32)
    if weights.memory.static:
        with emit.once_for_weights(weights):
            weights = emit.dense(weights)
            finite = emit.temporary((1, 1), INT32)
            emit.reduce("min", lambda w: cast(is_finite(w), INT32), [weights], finite)
    part_terms = ceil_div(terms, min(ceil_div(weights.nbytes, _PART_BYTES), _MOST_PARTS))
    sums = emit.temporary((ceil_div(terms, part_terms), columns), x.dtype)
    args = (emit.dense(x), emit.dense(weights), finite, sums, emit.scratch(part_terms + 1, INT64))
    cost = 0.2 * part_terms * columns
    emit.launch(
        _add_scaled_rows,
        sums.shape[0],
        *args,
        terms,
        part_terms,
        columns,
        cost=cost,
        flush_denormals=True,
    )
    emit.reduce("sum", lambda part: part, [sums], output)
