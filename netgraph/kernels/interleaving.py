"""Several launches as one, so that each finds its work item still in the cache from the last."""

import contextlib
from collections.abc import Iterator

from netgraph.ir.sizes import estimate
from netgraph.ir.types import INT64
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.signature import Table
from netgraph.kernels.vector import Pointer
from netgraph.kernels.walker import ADDRESS, ARGS, FLUSH, ROW_WORDS, address_of, call_row


@kernel
def _interleave(
    start: int, stop: int, row: Pointer, rows: Pointer, stride: int, count: int, steps: Pointer
) -> None:
    """A step is its kernel, whether it flushes denormals, a number of arguments, and those."""
    thread = (address_of(row) - address_of(rows)) // stride
    for item in range(start, stop):
        step = steps
        for _ in range(count):
            row[ADDRESS], row[FLUSH], row[ARGS] = step[0], step[1], address_of(step + 3)
            call_row(row, item, item + 1, thread)
            step = step + (3 + step[2])


@contextlib.contextmanager
def interleaved(emit: Launcher, items: int) -> Iterator[None]:
    """One thread takes an item through all the launches made in the block, in order.

    Each must have that many items, read only the same item of the earlier ones, and not signal.
    """
    first = len(emit.launches)
    yield
    steps, emit.launches[first:] = emit.launches[first:], []
    if any(estimate(each.items) != estimate(items) or each.callback for each in steps):
        raise ValueError("these launches cannot be interleaved")
    words = [(each.callee, each.flush_denormals, len(each.words), *each.words) for each in steps]
    row, cost = emit.scratch(ROW_WORDS, INT64), sum(each.cost for each in steps) / estimate(items)
    emit.launch(
        _interleave, items, row, row.buffer, row.stride, len(steps), Table(tuple(words)), cost=cost
    )
