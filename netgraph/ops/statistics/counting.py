"""Counting how often each small integer code occurs: the heart of every histogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, where
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.sizes import larger, smaller
from netgraph.ir.types import INT32, INT64, ceil_div
from netgraph.kernels.jit import inline
from netgraph.kernels.lanes import I32, call
from netgraph.kernels.lazy import intrinsic
from netgraph.kernels.target import CACHE_LINE, VECTOR_ISA, lanes_of
from netgraph.kernels.vector import (
    Pointer,
    Vec,
    lane_sum,
    lanes,
    load,
    prefetch,
    splat,
    store,
    traced,
)

WINDOW = 32
"""How many neighbouring codes one call of `tally` counts."""
BLOCK = 252 * lanes_of(np.dtype(np.uint32))
"""The most codes that `tally` takes: a lane's count must fit a byte, and the block the L1 cache."""

_PLANES = 8
_WORDS_PER_LINE = CACHE_LINE // INT32.itemsize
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


def tally_scratch(emit: Any) -> Any:
    return emit.scratch(BLOCK // 2, np.uint32)


@traced
def one_hot(place: Any) -> Any:
    return where(place < WINDOW, 1 << place, 0)


@intrinsic
def _majority(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """The bits that two of the three have. LLVM does not find AVX-512's one instruction for it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, y, z = values
        if VECTOR_ISA == "AVX-512":
            return call(builder, "llvm.x86.avx512.pternlog.d.512", x.type, x, y, z, I32(0xE8))
        return builder.or_(builder.and_(y, z), builder.and_(x, builder.xor(y, z)))

    return a(a, b, c), lower


@inline
def add_bits(total: Vec, a: Vec, b: Vec, carries: Pointer, at: int) -> Vec:
    """A full adder in every bit position. Stores the carry, and returns the sum."""
    store(carries, at, _majority(total, a, b))
    return total ^ (a ^ b)


@inline
def _transpose_bytes(planes: Pointer) -> None:
    """In every byte, bit i of plane j changes places with bit j of plane i."""
    width = lanes(planes)
    for stage in range(3):
        distance = 1 << stage
        mask = 0xFFFFFFFF // ((1 << distance) + 1)  # 0x55555555, 0x33333333, 0x0F0F0F0F
        for plane in range(_PLANES):
            if not plane & distance:
                low, high = load(planes, plane * width), load(planes, (plane + distance) * width)
                changed = ((low >> distance) ^ high) & mask
                store(planes, plane * width, low ^ (changed << distance))
                store(planes, (plane + distance) * width, high ^ changed)


@inline
def count_bits(ones: Vec, carries: Pointer, pairs: int, counts: Pointer) -> int:
    """Add to `counts[i]` how many of the words that went through `add_bits` had bit i set.

    Returns the total. The carries are added in turn, so no count is touched for each value.
    """
    width, nothing = lanes(ones), splat(ones, 0)
    # Plane p holds bit p of every count. The planes take the place of the last carries.
    planes = carries + (BLOCK // 2 - _PLANES * width)
    for level in range(1, _PLANES):
        plane = load(carries, (pairs - 1) * width) if pairs & 1 else nothing
        pairs >>= 1
        for at in range(0, pairs * width, width):
            a, b = load(carries, 2 * at), load(carries, 2 * at + width)
            plane = add_bits(plane, a, b, carries, at)
        store(planes, level * width, plane)
    store(planes, 0, ones)
    _transpose_bytes(planes)
    total = 0
    for bit in range(8):
        four_counts = load(planes, bit * width)
        for byte in range(2):
            two_counts = int(np.int64(lane_sum((four_counts >> (8 * byte)) & 0x00FF00FF)))
            counts[bit + 8 * byte] += two_counts & 0xFFFF
            counts[bit + 8 * byte + 16] += two_counts >> 16
            total += (two_counts & 0xFFFF) + (two_counts >> 16)
    return total


@inline
def tally(
    words: Pointer, size: int, shift: int, base: int, carries: Pointer, counts: Pointer
) -> int:
    """Add to `counts[base + i]` how many of `words >> shift` are `base + i`, for i below WINDOW.

    Returns the total. `size` is an even number of vectors. Meanwhile the next block is fetched.
    """
    width, ones = lanes(words), splat(words, 0)
    for at in range(0, size >> 1, width):
        a, b = load(words, 2 * at), load(words, 2 * at + width)
        for line in range(0, 2 * width, _WORDS_PER_LINE):
            prefetch(words, BLOCK + 2 * at + line)
        ones = add_bits(
            ones, one_hot((a >> shift) - base), one_hot((b >> shift) - base), carries, at
        )
    return count_bits(ones, carries, size // (2 * width), counts + base)
