"""A few rows by a few vectors of int32 sums, held in registers while a panel goes by."""

import functools
from typing import Any, NamedTuple

from llvmlite import ir

from netgraph.ir.types import INT32
from netgraph.kernels.lanes import I8, I32, I64, Lanes, call, prefetch
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop, opaque
from netgraph.kernels.target import CACHE_LINE, FEATURES, VECTOR_BYTES, VECTOR_REGISTERS, lanes_of

_WIDE, _FEATURES = VECTOR_BYTES == 64, FEATURES.split(",")
IS_AVAILABLE = ("+avx512bw" if _WIDE else "+avx2") in _FEATURES
HAS_VNNI = ("+avx512vnni" if _WIDE else "+avxvnni") in _FEATURES

LANES = lanes_of(INT32)
ROWS, MOST_VECTORS = 4, 4 if VECTOR_REGISTERS == 32 else 2
STEP = 8
"""The terms of a step. A block holds their weights for one vector of columns."""
BLOCK = 2 * LANES
"""The int32s in a block: a vector of the first four weights of each column, then one of the rest."""
FIRST, GROUP, ENDS = 0, 1, 2
RECORD = ENDS + MOST_VECTORS
"""A panel's record: its first block, how many products it may add in 16 bits, and for each vector
the block at which its extra pieces end."""


class Runs(NamedTuple):
    """The terms of a row: `depth` contiguous bytes at each of `number` offsets."""

    offsets: Any
    number: int
    depth: int
    steps: int
    """In each run. The last overlaps the one before, if need be, so as not to read past the run."""


class Packed(NamedTuple):
    """Each panel has a block per step and vector, and then each vector's extra pieces."""

    blocks: Any
    places: Any
    """For the block of an extra piece: its run, and its first term in that."""
    records: Any
    column_sums: Any


class _Sums:
    def __init__(self, b: Any, starts: list[Any], first_values: list[Any]) -> None:
        self.b, self.vector, self.starts = b, Lanes(b, LANES), starts
        self.slots = [[cgutils.alloca_once_value(b, v) for v in first_values] for _ in starts]

    def add_step(self, offset: Any, blocks: Any, vectors: list[int], group: int) -> None:
        b, vector = self.b, self.vector

        def weight(at: int, half: int) -> Any:
            return vector.load(b.gep(blocks, [I64(at * BLOCK + half * LANES)]), INT32)

        weights = [[weight(at, half) for half in (0, 1)] for at in range(len(vectors))]
        for start, slots in zip(self.starts, self.slots, strict=True):
            if VECTOR_REGISTERS < 32:  # read again for each row, or else a sum has no register
                weights[-1][-1] = weight(len(vectors) - 1, 1)
            words = b.bitcast(b.gep(start, [offset]), I32.as_pointer())
            data = [vector.splat(b.load(b.gep(words, [I64(half)]), align=1)) for half in (0, 1)]
            for j, halves in zip(vectors, weights, strict=True):
                b.store(self._added(b.load(slots[j]), data, halves, group), slots[j])

    def _added(self, total: Any, data: list[Any], weights: list[Any], group: int) -> Any:
        b, bits = self.b, 8 * VECTOR_BYTES
        if HAS_VNNI:
            for pair in zip(data, weights, strict=True):
                total = call(b, f"llvm.x86.avx512.vpdpbusd.{bits}", total.type, total, *pair)
            return total
        octets, words = ir.VectorType(I8, 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
        narrow, wide = (
            ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
            if _WIDE
            else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        )
        pairs = [
            call(b, f"llvm.x86.{narrow}", words, b.bitcast(x, octets), b.bitcast(w, octets))
            for x, w in zip(data, weights, strict=True)
        ]
        for each in [b.add(*pairs)] if group == 4 else pairs:
            total = b.add(
                total, call(b, f"llvm.x86.{wide}", total.type, each, words([1] * 2 * LANES))
            )
            # Or LLVM regroups the sums, and spills them.
            total = b.asm(ir.FunctionType(total.type, [total.type]), "", "=v,0", [total], True)
        return total


def _add_panel(
    sums: _Sums, runs: Runs, packed: Packed, record: Any, upcoming: Any, group: int
) -> None:
    b, vectors = sums.b, list(range(len(sums.slots[0])))

    def word(pointer: Any, at: Any) -> Any:
        return b.load(b.gep(pointer, [at]))

    def block(number: Any) -> Any:
        return b.gep(packed.blocks, [b.mul(number, I64(BLOCK))])

    first, last = word(record, I64(FIRST)), b.sub(runs.depth, I64(STEP))
    last = b.select(b.icmp_signed("<", last, I64(0)), I64(0), last)
    cursors = [cgutils.alloca_once_value(b, each) for each in (block(first), upcoming)]
    with loop(b, runs.number) as run:
        start = word(runs.offsets, run)
        with loop(b, runs.depth, step=STEP) as term:
            blocks, ahead = (opaque(b, b.load(each)) for each in cursors)
            prefetch(b, ahead, cache_level=2)
            term = b.select(b.icmp_signed("<", term, last), term, last)
            sums.add_step(opaque(b, b.add(start, term)), blocks, vectors, group)
            b.store(b.gep(blocks, [I64(len(vectors) * BLOCK)]), cursors[0])
            b.store(b.gep(ahead, [I64(CACHE_LINE // 4)]), cursors[1])
    begin = b.add(first, b.mul(b.mul(runs.number, runs.steps), I64(len(vectors))))
    for j in vectors:
        end = word(record, I64(ENDS + j))
        with loop(b, end, begin) as extra:
            place = b.gep(packed.places, [b.mul(extra, I64(2))])
            run, term = (b.sext(word(place, I64(at)), I64) for at in (0, 1))
            sums.add_step(b.add(word(runs.offsets, run), term), block(extra), [j], group)
        begin = end


@functools.cache
def tile_function(vectors: int) -> Any:
    """The intrinsic that stores a tile's sums, less the data's zero point, densely at `result`.

    It prefetches a cache line a step from `upcoming` on.
    """

    @intrinsic
    def tile(
        typing: Any, x: Any, row_offsets: Any, x_zero: Any, runs: Any, packed: Any, panel: Any,
        upcoming: Any, result: Any,
    ) -> Any:  # fmt: skip
        def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
            x, row_offsets, x_zero, runs, packed, panel, upcoming, result = values
            runs = Runs(*cgutils.unpack_tuple(b, runs))
            packed = Packed(*cgutils.unpack_tuple(b, packed))
            vector = Lanes(b, LANES)
            offsets = [b.load(b.gep(row_offsets, [I64(row)])) for row in range(ROWS)]
            minus_zero = vector.splat(b.neg(b.zext(b.load(x_zero), I32)))
            column_sums = b.gep(packed.column_sums, [b.mul(panel, I64(vectors * LANES))])
            corrections = [
                b.mul(minus_zero, vector.load(b.gep(column_sums, [I64(j * LANES)]), INT32))
                for j in range(vectors)
            ]
            sums = _Sums(b, [opaque(b, b.gep(x, [each])) for each in offsets], corrections)
            record = b.gep(packed.records, [b.mul(panel, I64(RECORD))])
            if HAS_VNNI:
                _add_panel(sums, runs, packed, record, upcoming, 1)
            else:
                by_fours = b.icmp_signed("==", b.load(b.gep(record, [I64(GROUP)])), I64(4))
                with b.if_else(by_fours, likely=True) as branches:
                    for branch, group in zip(branches, (4, 2), strict=True):
                        with branch:
                            _add_panel(sums, runs, packed, record, upcoming, group)
            for at, slot in enumerate(slot for slots in sums.slots for slot in slots):
                vector.store(b.gep(result, [I64(at * LANES)]), b.load(slot), INT32)

        return types.none(
            x, row_offsets, x_zero, runs, packed, types.int64, upcoming, result
        ), lower

    return tile
