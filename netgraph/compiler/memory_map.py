"""Where each piece of memory that a program's launches touch will lie."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.compiler.numbering import Numbering
from netgraph.compiler.placement import Placement
from netgraph.compiler.preparation import Part
from netgraph.compiler.program import Place, Region
from netgraph.ir.arena import Lifetimes, aligned, assign_offsets, lifetimes_of
from netgraph.ir.buffer import Memory
from netgraph.ir.sizes import larger

_MOST_BYTES_POOLED = 1 << 16


class MemoryMap:
    def __init__(
        self, placed: Placement, launches: Sequence[Any], parts: Sequence[Part], number: Numbering
    ) -> None:
        self.number = number
        self.regions: list[Region] = []
        self.constants: list[np.ndarray] = []
        self.table: list[Any] = []
        self.places: dict[Memory, tuple[int, Any]] = {}
        """Each one's region and offset."""
        for kind, blobs in (("blob", placed.inputs), ("result", placed.outputs)):
            for name, memory in blobs.items():
                if memory not in self.places:
                    self._give_region(memory, kind, name)
        for (op, name), memory in placed.emit.states.items():
            self._give_region(memory, "state", name, op)
        for memory in (memory for part in parts for memory in part.results):
            self._give_region(memory, "prepared")
        running, preparing = lifetimes_of(launches), [lifetimes_of(each.launches) for each in parts]
        every = (memory for lifetimes in (running, *preparing) for memory in lifetimes)
        self._place_constants(dict.fromkeys(m for m in every if m.contents is not None))
        self._share("arena", [running])
        self._share("scratch", preparing)

    def place(self, memory: Memory, skip: Any = 0) -> Place:
        region, offset = self.places[memory]
        return Place(region, self.number(offset + skip), self.number(memory.nbytes))

    def _add_region(self, kind: str, nbytes: Any, name: str = "", owner: int | None = None) -> int:
        self.regions.append(Region(kind, self.number(nbytes), name, owner))
        return len(self.regions) - 1

    def _give_region(
        self, memory: Memory, kind: str, name: str = "", owner: int | None = None
    ) -> None:
        self.places[memory] = self._add_region(kind, memory.nbytes, name, owner), 0

    def _place_constants(self, memories: Iterable[Memory]) -> None:
        """Small ones are pooled, so that a program has few regions to link."""
        pool, in_pool, in_table = bytearray(), dict[Memory, int](), dict[Memory, int]()
        pooled: dict[bytes, int] = {}
        for memory in memories:
            contents: Any = memory.contents
            if contents.dtype == object:
                in_table[memory] = 8 * len(self.table)
                self.table += contents.ravel().tolist()
            elif memory.nbytes > _MOST_BYTES_POOLED:
                self._give_region(memory, "constant", owner=len(self.constants))
                self.constants.append(contents.reshape(-1).view(np.uint8))
            else:
                data = contents.tobytes()
                if data not in pooled:
                    pooled[data] = len(pool)
                    pool += data.ljust(aligned(len(data)), b"\0")
                in_pool[memory] = pooled[data]
        if in_pool:
            region = self._add_region("constant", len(pool), owner=len(self.constants))
            self.constants.append(np.frombuffer(pool, np.uint8))
            self.places.update((memory, (region, offset)) for memory, offset in in_pool.items())
        if in_table:
            region = self._add_region("table", 8 * len(self.table))
            self.places.update((memory, (region, offset)) for memory, offset in in_table.items())

    def _share(self, kind: str, uses: Sequence[Lifetimes]) -> None:
        """One region for all the memory that has no place yet. Each of the `uses` has all of it."""
        offsets, most = dict[Memory, Any](), 0
        for use in uses:
            lifetimes = {memory: life for memory, life in use.items() if memory not in self.places}
            if settings.guard:
                for memory in lifetimes:
                    self._give_region(memory, "guarded")
                continue
            found, total = assign_offsets(
                lifetimes if settings.optimize else dict.fromkeys(lifetimes, (0, 0))
            )
            offsets |= found
            most = larger(most, total)
        if offsets:
            region = self._add_region(kind, most)
            self.places.update((memory, (region, offset)) for memory, offset in offsets.items())
