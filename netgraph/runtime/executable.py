"""A program linked to one device: its numbers, its tape, and all its memory but the blobs'."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from netgraph.compiler.program import Program
from netgraph.compiler.segments import Compiled
from netgraph.ir.arena import aligned
from netgraph.kernels import sizing
from netgraph.kernels.jit import Entry, compile_all, kinds_of
from netgraph.runtime.context import OpContext
from netgraph.runtime.device import Device, Storage, Tape
from netgraph.runtime.guard import Guards
from netgraph.runtime.shared import Arena, Prepared, SharedMemory
from netgraph.runtime.threads import walker_kernels

_SIZING_ARGS = [np.zeros(0, dtype) for dtype in ("i8", "i8", "f8", "f4")]


class _Numbers:
    """A program's table of numbers, and the native call that fills it in."""

    def __init__(self, program: Program) -> None:
        self.table, self._steps = program.sizing.start.copy(), program.sizing.steps
        if len(self._steps):
            self._evaluate = Entry(sizing.evaluate.address(_SIZING_ARGS))
            self._block = np.array(
                [self._steps.ctypes.data, *[self.table.ctypes.data] * 3], np.int64
            )

    def fill(self, given: Sequence[int]) -> bool:
        """Whether the guards hold."""
        self.table[: len(given)] = given
        return not (
            len(self._steps) and self._evaluate(self._block.ctypes.data, 0, len(self._steps), 0)
        )


class Executable:
    """`recompile` gives the functions of a program that came from disk, should one be called."""

    def __init__(
        self,
        compiled: Compiled,
        device: Device,
        shared: SharedMemory,
        context: Callable[[int | None], OpContext],
        guarded: bool,
        recompile: Callable[[], Compiled] | None = None,
    ) -> None:
        self.program = program = compiled.program
        self.device, self.context = device, context
        self.guards = Guards(device) if guarded else None
        self._compiled, self._recompile = compiled, recompile
        if device.kind == "cpu":
            wanted = [(each.kernel, each.kinds) for each in compiled.kernels]
            wanted += walker_kernels(max(program.code.threads, program.preparing.threads))
            compile_all(
                wanted + [(sizing.evaluate, kinds_of(_SIZING_ARGS))] * bool(program.sizing.given)
            )
        self._now, self._spare = _Numbers(program), _Numbers(program)
        self._given: Sequence[int] | None = None
        self._shared, self._arena = shared, shared.arena(device)
        self._prepared: list[Prepared] | None = None
        self.tape: Tape | None = None
        self._storage: list[Storage] = [None] * len(program.regions)
        self._of_kind: dict[str, list[int]] = {}
        for at, region in enumerate(program.regions):
            self._of_kind.setdefault(region.kind, []).append(at)
        self._linked_arena: Storage = None

    @property
    def numbers(self) -> np.ndarray:
        return self._now.table

    def nbytes(self, kind: str) -> int:
        return sum(size for _, size in self._sizes(kind))

    def _sizes(self, kind: str) -> Iterator[tuple[int, int]]:
        for at in self._of_kind.get(kind, ()):
            yield at, self._now.table.item(self.program.regions[at].nbytes)

    def resize(self, given: Sequence[int]) -> bool:
        """Take on the sizes of a run, if the program serves them."""
        if given != self._given:
            if len(given) != self.program.sizing.given or not self._spare.fill(given):
                return False
            self._now, self._spare, self._given = self._spare, self._now, given
        return True

    def allocate(self, nbytes: int) -> Storage:
        return (self.guards or self.device).allocate(nbytes)

    def locate(self, blobs: Mapping[int, Storage]) -> None:
        """Say where the regions of the blobs are. It must follow a change of size."""
        if self._prepared is None:
            self._take_lasting_memory()
        storage = self._storage
        for at, place in blobs.items():
            storage[at] = place
        for at, _ in self._sizes("table"):
            storage[at] = self.device.hold(self.numbers[self.program.table])
        for at, nbytes in self._sizes("guarded"):
            if storage[at] is None or len(storage[at]) != nbytes:
                storage[at] = self.allocate(nbytes)
        self._arena_bytes, self._linked_arena = self.nbytes("arena"), None

    def release(self) -> None:
        """Let go of the blobs and the arena, which may be replaced while other programs run."""
        for kind in ("blob", "result", "arena"):
            for at in self._of_kind.get(kind, ()):
                self._storage[at] = None
        self._linked_arena = None
        if self.tape is not None and self.device.kind == "cpu":
            self.tape.link(self._storage, self.numbers)

    def _take_lasting_memory(self) -> None:
        program, device, storage = self.program, self.device, self._storage
        for at, nbytes in self._sizes("state"):
            region = program.regions[at]
            storage[at] = self.context(region.owner).tensor(region.name, nbytes, device)
        for at, _ in self._sizes("constant"):
            storage[at] = device.hold(program.constants[program.regions[at].owner or 0])
        known = {} if self.guards else self._shared.prepared
        found = {each.key: known.get((device, each.key)) for each in program.preparations}
        missing = {each.key: each for each in program.preparations if found[each.key] is None}
        # One block, in the order of use, so that a kernel can prefetch the next one's weights.
        sizes = dict(self._sizes("prepared"))
        block = device.allocate(
            sum(aligned(sizes[at]) for each in missing.values() for at in each.results)
        )
        for key, each in missing.items():
            results = []
            for at in each.results:
                results.append(self.allocate(sizes[at]) if self.guards else block[: sizes[at]])
                block = block[aligned(sizes[at]) :]
            found[key] = known[device, key] = Prepared(results)
        prepared: list[Prepared] = [found[each.key] for each in program.preparations]  # type: ignore[misc]
        for each, made in zip(program.preparations, prepared, strict=True):
            for at, result in zip(each.results, made.storage, strict=True):
                storage[at] = result
        self.tape, self._prepared = device.tape(program.code), prepared

    def prepare(self, version_of: Callable[[str], int]) -> None:
        """Do the work on weights that no program has done yet for these versions of them."""
        tape = None
        for each, made in zip(self.program.preparations, self._prepared or (), strict=True):
            versions = list(map(version_of, each.weights))
            if made.versions != versions:
                if tape is None:
                    tape, storage = self.device.tape(self.program.preparing), list(self._storage)
                    for at, nbytes in self._sizes("scratch"):
                        storage[at] = self.device.allocate(nbytes)
                    tape.link(storage, self.numbers)
                made.versions = None
                tape.run(self, each.first, each.stop)
                made.versions = versions

    def draw_random_keys(self) -> None:
        for at in self.program.random_keys:
            key = self.context(self.program.regions[at].owner).random_key()
            self.device.write(self._storage[at], np.frombuffer(key, np.uint8))

    def run(self, execute: Callable[["Executable"], None] | None = None) -> None:
        """`execute` runs the launches, for a caller that times them."""
        # A callback may run another program, while this one's values are still in the arena.
        arena = Arena(self.device) if self._arena.busy else self._arena
        try:
            arena.busy = True
            if self._linked_arena is None or self._linked_arena is not arena.block:
                self._link(arena)
            execute(self) if execute else self.run_launches(0, len(self.program.code.rows))
        finally:
            arena.busy = False

    def _link(self, arena: Arena) -> None:
        assert self.tape is not None
        arena.reserve(self._arena_bytes)
        for at in self._of_kind.get("arena", ()):
            self._storage[at] = arena.block
        self.tape.link(self._storage, self.numbers)
        self._linked_arena = arena.block

    def run_launches(self, start: int, stop: int) -> None:
        assert self.tape is not None
        self.tape.run(self, start, stop)

    def function(self, op: int | None, which: int | str) -> Callable[..., None]:
        if isinstance(which, str):
            return getattr(self.context(op).op, which)
        if not self._compiled.functions and self._recompile:
            self._compiled = self._recompile()
        self._compiled.set_sizes(self._given or ())
        return self._compiled.functions[which]
