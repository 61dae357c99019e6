"""Counts small integer codes on the CPU, without touching a count for each value.

A code becomes a word with one bit set. Such words are added up by full adders, in all 32 bit
positions at once: plane p holds bit p of every count. Only the totals go to memory.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph.ir.expr import where
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.types import FLOAT32, INT64
from netgraph.kernels.lanes import I32, I64, Lanes, call, prefetch
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop
from netgraph.kernels.target import CACHE_LINE, VECTOR_BYTES, VECTOR_ISA, lanes_of
from netgraph.kernels.vector import dtype_of

WINDOW = 32
"""How many neighbouring codes one word counts."""

BLOCK = 240 * lanes_of(FLOAT32)
"""The most values in one call: a lane's count must fit a byte, and the block the L1 cache."""

_WORD = np.dtype(np.uint32)
_PLANES, _PLANES_PER_GROUP = 8, 4


def _one_hot(place: Any) -> Any:
    return where(place < WINDOW, 1 << place, 0)


def _full_adder(b: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """The sum and the carry. LLVM does not find AVX-512's one instruction for each."""
    if VECTOR_ISA != "AVX-512":
        odd = b.xor(y, z)
        return b.xor(x, odd), b.or_(b.and_(y, z), b.and_(x, odd))
    name = "llvm.x86.avx512.pternlog.d.512"
    total = call(b, name, x.type, x, y, z, I32(0x96))
    # The instruction overwrites an operand, so the carry is had from two of them and the sum.
    return total, call(b, name, x.type, y, z, total, I32(0xD4))


class _Planes:
    """The 32 counts of one window, for each lane."""

    def __init__(self, vector: Lanes) -> None:
        self.vector, self.b = vector, vector.builder
        zero = vector.constant(0, _WORD)
        self.slots = [cgutils.alloca_once_value(self.b, zero) for _ in range(_PLANES)]

    def add_pair(self, plane: int, first: Any, second: Any) -> Any:
        """Returns the carry."""
        total, carry = _full_adder(self.b, self.b.load(self.slots[plane]), first, second)
        self.b.store(total, self.slots[plane])
        return carry

    def add(self, plane: int, word: Any) -> None:
        for slot in self.slots[plane:]:
            before = self.b.load(slot)
            self.b.store(self.b.xor(before, word), slot)
            word = self.b.and_(before, word)

    def _apply(self, function: Callable[..., Any], *words: Any) -> list[Any]:
        return self.vector.evaluate(function, words, [_WORD] * len(words))

    def _as_bytes(self) -> list[Any]:
        """Byte k of word i is the count of bit 8k + i: each byte's 8 by 8 bits are transposed."""
        words = [self.b.load(slot) for slot in self.slots]
        for distance, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F)):

            def exchange(low: Any, high: Any, distance: int = distance, mask: int = mask) -> Any:
                changed = ((low >> distance) ^ high) & mask
                return low ^ (changed << distance), high ^ changed

            for at in (at for at in range(_PLANES) if not at & distance):
                words[at], words[at + distance] = self._apply(
                    exchange, words[at], words[at + distance]
                )
        return words

    def add_to(self, counts: Any) -> Any:
        """Returns a vector whose lanes add up to the total."""
        b, vector, width = self.b, self.vector, self.vector.width
        halves = [
            self._apply(lambda n: (n & 0xFF00FF, (n >> 8) & 0xFF00FF), n) for n in self._as_bytes()
        ]
        sums = [each[half] for half in (0, 1) for each in halves]
        # Adding neighbours leaves one lane for each vector, with counts i and i + 16 in its halves.
        while len(sums) * width > WINDOW // 2:
            sums = [
                b.add(*(vector.shuffle(first, second, range(n, 2 * width, 2)) for n in (0, 1)))
                for first, second in zip(sums[::2], sums[1::2], strict=True)
            ]
        total = vector.constant(0, _WORD)
        for at, both in enumerate(sums):
            for half, found in enumerate(self._apply(lambda n: (n & 0xFFFF, n >> 16), both)):
                place = b.gep(counts, [I64(half * WINDOW // 2 + at * width)])
                added = b.add(vector.load(place, INT64), vector.cast(found, _WORD, INT64))
                vector.store(place, added, INT64)
                total = b.add(total, found)
        return total


@functools.cache
def tally_function(places: ScalarFunction) -> Any:
    """The intrinsic `tally(x, size, arguments, windows, upcoming)`, for up to BLOCK values of 4 bytes.

    `places(value, *arguments)` gives a uint32 for each of the `windows`, a tuple of pointers to int64.
    If it is below WINDOW, that count goes up by one. Returns how many did. Meanwhile, as many values
    at `upcoming` are fetched.
    """

    @intrinsic
    def tally(typing: Any, x: Any, size: Any, arguments: Any, windows: Any, upcoming: Any) -> Any:
        dtypes = [dtype_of(each) for each in (x, *arguments)]

        def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
            vector = Lanes(b, lanes_of(_WORD))
            given = [vector.splat(each) for each in cgutils.unpack_tuple(b, values[2])]
            planes = [_Planes(vector) for _ in windows]

            def words_at(at: Any, mask: Any = None) -> list[Any]:
                value = vector.load(b.gep(values[0], [at]), dtypes[0], mask)
                found = vector.evaluate(places, [value, *given], dtypes)
                return [vector.evaluate(_one_hot, [each], [_WORD])[0] for each in found]

            def carries(start: Any, skip: int, level: int) -> list[Any]:
                """Adds up 2 ** level vectors, and gives what is carried into that plane."""
                if level == 0:
                    at = b.add(start, I64(skip * vector.width))
                    if skip * VECTOR_BYTES % CACHE_LINE == 0:
                        prefetch(b, b.gep(values[4], [at]), cache_level=2)
                    return words_at(at)
                halves = [carries(start, skip + (n << level - 1), level - 1) for n in (0, 1)]
                return [
                    each.add_pair(level - 1, *two)
                    for each, *two in zip(planes, *halves, strict=True)
                ]

            def add_one(at: Any, mask: Any) -> None:
                for each, word in zip(planes, words_at(at, mask), strict=True):
                    each.add(0, word if mask is None else b.select(mask, word, word.type(None)))

            group = vector.width << _PLANES_PER_GROUP
            grouped = b.and_(values[1], I64(-group))
            with loop(b, grouped, step=group) as start:
                for each, carry in zip(planes, carries(start, 0, _PLANES_PER_GROUP), strict=True):
                    each.add(_PLANES_PER_GROUP, carry)
            vector.each_vector(values[1], add_one, grouped)
            counts = cgutils.unpack_tuple(b, values[3])
            total = functools.reduce(b.add, map(_Planes.add_to, planes, counts))
            return b.zext(vector.fold(lambda m, n: m + n, total, _WORD), I64)

        return types.int64(x, types.int64, arguments, windows, upcoming), lower

    return tally
