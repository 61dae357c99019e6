"""The compiler's driver: as many ops as can be planned at once, from lowering to a `Program`."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from netgraph._collector import collector_paused
from netgraph._settings import settings
from netgraph.compiler import passes
from netgraph.compiler.assembly import Assembly
from netgraph.compiler.instruction import Instruction
from netgraph.compiler.lowering import Lowering, RunGraph
from netgraph.compiler.passes.layout import defer_transposes
from netgraph.compiler.passes.weights import static_values
from netgraph.compiler.placement import Placement
from netgraph.compiler.program import Program
from netgraph.compiler.sources import Sources
from netgraph.errors import NetgraphError
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Node
from netgraph.kernels.signature import Callee


class Compiled(NamedTuple):
    program: Program
    kernels: Sequence[Callee] = ()
    functions: Sequence[Callable[..., None]] = ()
    set_sizes: Callable[[Sequence[int]], None] = lambda given: None
    """Tells the sizes that the functions hold what the run in progress was given."""


def _compiled(made: Assembly, sources: Sources) -> Compiled:
    scope, positions = sources.scope, sources.variable_positions()

    def set_sizes(given: Sequence[int]) -> None:
        scope.variables[:] = [given[at] for at in positions]

    return Compiled(made.program, list(made.kernels.values()), made.functions, set_sizes)


def compile_graph(graph: Graph, emit: Emitter) -> Compiled:
    """A graph without inputs, as it is."""
    sources = Sources(lambda name: None, dict[str, Any]().__getitem__)
    return _compiled(Assembly(Placement(graph, emit, ()), sources), sources)


@dataclasses.dataclass(frozen=True)
class Segment:
    """The `instructions` from `start` up to `limit` are on one device. Fewer may be taken."""

    instructions: Sequence[Instruction]
    start: int
    limit: int
    device: str
    threads: int
    kept: Collection[str] | None
    """The blobs to keep, if not all."""
    declared_outputs: Collection[str]
    changing: Collection[str]
    """The blobs that are not to be taken for weights."""

    @functools.cached_property
    def _last_read(self) -> dict[str, int]:
        return {name: at for at, each in enumerate(self.instructions) for name in each.reads}

    def compile(
        self,
        sources: Sources,
        new_emitter: Callable[[], Emitter],
        run: RunGraph,
        show: Callable[[Graph], None] = lambda graph: None,
    ) -> Compiled | None:
        """None if not even the first op can be planned. `show` is given the optimised graph."""
        try:
            return self._compile(sources, new_emitter(), run, show)
        except Exception as error:
            # Plain numbers give the plainest message, and serve an op that cannot take a Size.
            if not sources.scope.variables or (
                settings.guard and not isinstance(error, NetgraphError)
            ):
                raise
        return self._compile(sources.without_free_sizes(), new_emitter(), run, show)

    @collector_paused()
    def _compile(
        self, sources: Sources, emit: Emitter, run: RunGraph, show: Callable[[Graph], None]
    ) -> Compiled | None:
        lowering = Lowering(self.device, sources.type_of, sources.contents_of, run)
        stop = self.start
        graph = lowering.graph
        try:
            while stop < self.limit and lowering.add(self.instructions[stop], self._can_bind):
                stop += 1
            if stop == self.start:
                return None
            dropped = self._choose_outputs(lowering, stop)
            passes.optimize(graph, self.changing, self.threads)
            deferred = {}
            if self.kept is None and self.device == "cpu" and settings.optimize:
                read_later = (name for name, last in self._last_read.items() if last >= stop)
                deferred = defer_transposes(
                    graph, {*self.declared_outputs, *graph.inputs, *read_later}
                )
            show(graph)
            placed = Placement(
                graph, emit, static_values(graph, self.changing) if settings.optimize else ()
            )
            ops = {each.origin.position: each.op for each in self.instructions[self.start : stop]}
            return _compiled(Assembly(placed, sources, ops.get, stop, dropped, deferred), sources)
        finally:
            sources.scope.close()
            lowering.close()

    def _can_bind(self, node: Node) -> bool:
        return self.device == "cpu" or node.op.binds_on(self.device)

    def _choose_outputs(self, lowering: Lowering, stop: int) -> list[str]:
        """Returns the blobs that are written but not kept."""
        graph, dropped = lowering.graph, []
        for name, value in lowering.written.items():
            # To drop what an earlier segment handed over would have it allocated on every run.
            crosses_segments = name in graph.inputs or self._last_read.get(name, -1) >= stop
            if self.kept is None or name in self.kept or crosses_segments:
                graph.outputs[name] = value
            else:
                dropped.append(name)
        return dropped
