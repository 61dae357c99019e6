"""A graph made ready to run on one device: its tapes, and the memory that they own."""

import itertools
from collections.abc import Callable, Collection, Mapping

from netgraph._settings import settings
from netgraph.compiler.placement import Placement
from netgraph.ir.arena import Lifetimes, assign_offsets, lifetimes_of
from netgraph.ir.buffer import Memory
from netgraph.ir.context import Context
from netgraph.ir.graph import Graph, Value
from netgraph.ir.origin import Origin
from netgraph.runtime.device import Device, Storage
from netgraph.runtime.guard import Guards


class Executable:
    """Work on weights goes on a tape of its own, which `prepare` runs. `tape` has the rest."""

    def __init__(
        self,
        graph: Graph,
        device: Device,
        static: Collection[Value],
        context_of: Callable[[Origin | None], Context],
    ) -> None:
        placed = Placement(graph, device, static, context_of)
        self.device, self.inputs, self.outputs = device, placed.inputs, placed.outputs
        self.random_keys = placed.emit.random_keys
        self.guards = Guards(device) if settings.guard else None
        self._reuse_memory = settings.optimize
        self._emit, launches = placed.emit, placed.emit.launches
        self._preparation = [each for each in launches if each.preparing]
        self.launches = [each for each in launches if not each.preparing]
        row = [0, *itertools.accumulate(not each.preparing for each in launches)]
        self.spans = [(node, row[first], row[last]) for node, first, last in placed.spans]
        self.ready_after = {name: row[count] for name, count in placed.ready_after.items()}

        running, preparing = lifetimes_of(self.launches), lifetimes_of(self._preparation)
        self.weights = [name for name, memory in self.inputs.items() if memory in preparing]
        self.storage: dict[Memory, Storage] = {}
        for memory in running | preparing:
            if memory.contents is not None:
                if memory.storage is None:
                    memory.storage = device.hold(memory.contents)
                self.storage[memory] = memory.storage
        elsewhere = {*self.storage, *self.inputs.values(), *self.outputs.values()}
        # Laid out in the order of use, so that a kernel can prefetch the next one's weights.
        prepared = {
            m: (running[m][0], len(launches))
            for m in preparing
            if m in running and m not in elsewhere
        }
        elsewhere.update(prepared)
        self._preparing_only = {m: life for m, life in preparing.items() if m not in elsewhere}
        arena, self.arena_bytes = self._allocate(
            {m: life for m, life in running.items() if m not in elsewhere}
        )
        packed, self.prepared_bytes = self._allocate(prepared)
        self.storage |= arena | packed
        self.tape = device.tape(self._emit, self.launches)
        self.tape.locate(self.storage)

    def _allocate(self, lifetimes: Lifetimes) -> tuple[dict[Memory, Storage], int]:
        if self.guards:
            return {m: self.guards.allocate(m.nbytes) for m in lifetimes}, sum(
                m.nbytes for m in lifetimes
            )
        offsets, total = assign_offsets(
            lifetimes if self._reuse_memory else dict.fromkeys(lifetimes, (0, 0))
        )
        block = self.device.allocate(total)
        return {m: block[offset : offset + m.nbytes] for m, offset in offsets.items()}, total

    def allocate_output(self, nbytes: int) -> Storage:
        return (self.guards or self.device).allocate(nbytes)

    def locate(self, blobs: Mapping[Memory, Storage]) -> None:
        self.storage.update(blobs)
        self.tape.locate(blobs)

    def prepare(self) -> None:
        """What only this tape needs is freed again at once."""
        if self._preparation:
            tape = self.device.tape(self._emit, self._preparation)
            storage = self.storage | self._allocate(self._preparing_only)[0]
            tape.locate(storage)
            tape.run()
