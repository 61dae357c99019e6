"""Counting how often each small integer code occurs: the heart of every histogram."""

from collections.abc import Sequence
from typing import Any

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.sizes import larger, smaller
from netgraph.ir.types import INT32, INT64, ceil_div
from netgraph.kernels.tally import WINDOW

_CODES_PER_PART, _MOST_PARTIAL_COUNTS = 2048, 1 << 18


def _count_part(part: int, codes: Any, size: int, length: int, tables: Any, buckets: int) -> None:
    for bucket in range(buckets):
        tables[part * buckets + bucket] = 0
    for at in range(length):
        index = part * length + at
        if index < size and codes[index] >= 0:
            tables[part * buckets + codes[index]] += 1


def count_codes(
    emit: Emitter, code_of: ScalarFunction, operands: Sequence[Buffer], counts: Buffer
) -> None:
    """`counts[c]` = how many of the int32 `code_of(*operands)` are c. Negative codes are left out.

    The other operands broadcast to the first.
    """
    codes = emit.temporary(operands[0].shape, INT32)
    emit.map(code_of, operands, [codes])
    count_values(emit, codes, counts)


def count_values(emit: Emitter, codes: Buffer, counts: Buffer) -> None:
    """`counts[c]` = how many of the contiguous integers are c."""
    buckets = counts.size
    parts = larger(1, smaller(codes.size // _CODES_PER_PART, _MOST_PARTIAL_COUNTS // buckets))
    length, tables = ceil_div(codes.size, parts), emit.temporary([parts, buckets], INT64)
    emit.for_each(
        _count_part, parts, codes, codes.size, length, tables, buckets, cost=length + buckets
    )
    emit.reduce("sum", lambda n: cast(n, counts.dtype), [tables], counts.reshape(1, buckets))


def thread_tables(emit: Any, buckets: int) -> tuple[Any, Buffer]:
    """Zeroed counts for each CPU thread: as a kernel's scratch, and as [threads, buckets]."""
    scratch = emit.scratch(ceil_div(buckets, WINDOW) * WINDOW, INT64)
    emit.fill(scratch.buffer, 0)
    return scratch, scratch.buffer.reshape(emit.threads, scratch.buffer.size // emit.threads)[
        :, :buckets
    ]
