"""Lifetimes in, offsets out: memory that is never needed at the same time shares its bytes."""

import bisect
import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from netgraph.ir.buffer import Memory
from netgraph.ir.sizes import estimate, larger, varies
from netgraph.ir.types import ceil_div

ALIGNMENT = 64
Lifetimes = dict[Memory, tuple[int, int]]
"""The first and last launch that touch each memory."""


def lifetimes_of(launches: Sequence[Any]) -> Lifetimes:
    found: Lifetimes = {}
    for index, launch in enumerate(launches):
        for memory in launch.memories:
            found[memory] = (found.get(memory, (index,))[0], index)
    return found


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


class _FreeList:
    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        """Each gap's size and start, in order."""
        self._stop_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        """The smallest gap that fits; or else the end, which grows."""
        at = bisect.bisect_left(self._by_size, (size, 0))
        if at < len(self._by_size):
            start = self._by_size[at][1]
            self.give_back(start + size, self._remove(start))
            return start
        start = self._start_of.get(self.end, self.end)
        self._remove(start)
        self.end = start + size
        return start

    def give_back(self, start: int, stop: int) -> None:
        if start == stop:
            return
        start, stop = self._start_of.get(start, start), self._remove(stop)
        self._remove(start)
        self._stop_of[start], self._start_of[stop] = stop, start
        bisect.insort(self._by_size, (stop - start, start))

    def _remove(self, start: int) -> int:
        """Forget the gap at `start`, if there is one, and return where it stops."""
        if start not in self._stop_of:
            return start
        stop = self._stop_of.pop(start)
        del self._start_of[stop]
        del self._by_size[bisect.bisect_left(self._by_size, (stop - start, start))]
        return stop


class _Slots:
    """Sizes that vary cannot be packed, so each slot is as large as the largest that uses it."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.free: list[int] = []
        self._held: list[set[int]] = []

    def take(self, size: int) -> int:
        def waste(slot: int) -> tuple[bool, int]:
            return id(size) not in self._held[slot], abs(
                estimate(self.sizes[slot]) - estimate(size)
            )

        if not self.free:
            self.free.append(len(self.sizes))
            self.sizes.append(size)
            self._held.append({id(size)})
        slot = min(reversed(self.free), key=waste)
        self.free.remove(slot)
        if id(size) not in self._held[slot]:
            self._held[slot].add(id(size))
            self.sizes[slot] = larger(self.sizes[slot], size)
        return slot


def assign_offsets(lifetimes: Mapping[Memory, tuple[int, int]]) -> tuple[dict[Memory, int], int]:
    """Each memory's offset, and the bytes in all. Those whose sizes vary come last."""
    born, dying = collections.defaultdict(list), collections.defaultdict(list)
    for memory, (first, last) in lifetimes.items():
        born[first].append(memory)
        dying[last].append(memory)
    free, offsets = _FreeList(), {}
    slots, slot_of = _Slots(), {}
    for moment in sorted(born.keys() | dying.keys()):
        for memory in sorted(born[moment], key=lambda memory: -estimate(memory.nbytes)):
            if varies(memory.nbytes):
                slot_of[memory] = slots.take(memory.nbytes)
            else:
                offsets[memory] = free.take(aligned(memory.nbytes))
        for memory in dying[moment]:
            if memory in slot_of:
                slots.free.append(slot_of[memory])
            else:
                free.give_back(offsets[memory], offsets[memory] + aligned(memory.nbytes))
    starts = list(itertools.accumulate(map(aligned, slots.sizes), initial=free.end))
    return offsets | {memory: starts[slot] for memory, slot in slot_of.items()}, starts[-1]
