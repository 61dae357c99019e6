"""From launches and the memory that they touch to a `Program`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.compiler.memory_map import MemoryMap
from netgraph.compiler.numbering import Numbering
from netgraph.compiler.placement import Placement
from netgraph.compiler.preparation import parts_of
from netgraph.compiler.program import (
    FIRST_REGION,
    NO_BASE,
    OWN_WORDS,
    Callback,
    CpuCode,
    CudaCode,
    Port,
    Preparation,
    Program,
    Row,
    View,
    Work,
)
from netgraph.compiler.sources import Sources
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.graph import Value
from netgraph.ir.operator import Operator
from netgraph.ir.sizes import estimate, varies
from netgraph.ir.types import Shape
from netgraph.kernels.launcher import Launch
from netgraph.kernels.signature import Callee
from netgraph.kernels.walker import ROW_WORDS


class Assembly:
    """Beside the program, it has what is not data: the kernels to compile, and the callbacks.

    `op_at` gives the net's op at a position, whose methods a program can name.
    """

    def __init__(
        self,
        placed: Placement,
        sources: Sources,
        op_at: Callable[[int | None], Operator | None] = lambda position: None,
        stop: int = 0,
        dropped: Sequence[str] = (),
        deferred: Mapping[str, Shape] = {},
    ) -> None:
        self.kernels: dict[str, Callee] = {}
        self.functions: list[Callable[..., None]] = []
        self._placed, self._op_at = placed, op_at
        self._number = number = Numbering(sources.scope, sources.given())
        emitted = placed.emit.launches
        launches = [each for each in emitted if not each.preparing]
        row = [0, *itertools.accumulate(not each.preparing for each in emitted)]
        parts = parts_of(
            [each for each in emitted if each.preparing],
            {memory: name for name, memory in placed.inputs.items()},
            {memory for each in launches for memory in each.memories},
        )
        self._map = places = MemoryMap(placed, launches, parts, number)
        ends = list(itertools.accumulate(len(part.launches) for part in parts))
        fields: dict[str, Any] = {
            "inputs": tuple(
                self._port(name, value, placed.inputs[name])
                for name, value in placed.graph.inputs.items()
            ),
            "outputs": tuple(
                self._port(name, value, placed.outputs[name])._replace(
                    ready_after=row[placed.ready_after[name]], axes=deferred.get(name, ())
                )
                for name, value in placed.graph.outputs.items()
            ),
            "code": self._code(launches),
            "preparing": self._code([each for part in parts for each in part.launches]),
            "preparations": tuple(
                Preparation(
                    part.key,
                    end - len(part.launches),
                    end,
                    tuple(part.weights),
                    self._regions(part.results),
                )
                for part, end in zip(parts, ends, strict=True)
            ),
            "work": tuple(
                self._work(node, row[first], row[last], launches)
                for node, first, last in placed.spans
                if row[first] < row[last]
            ),
            "table": np.array(number.each(places.table), np.int32),
        }
        self.program = Program(
            stop=stop,
            examples=tuple(sources.examples.values()),
            regions=tuple(places.regions),
            dropped=tuple(dropped),
            constants=tuple(places.constants),
            random_keys=self._regions(placed.emit.random_keys),
            sizing=number.finish(),
            **fields,
        )

    def _regions(self, memories: Sequence[Memory]) -> tuple[int, ...]:
        return tuple(self._map.places[memory][0] for memory in memories)

    def _port(self, name: str, value: Value, memory: Memory) -> Port:
        shape, (region,) = self._number.each(value.shape), self._regions([memory])
        return Port(
            name, value.dtype.name, shape, region, varies(*value.shape), encoding=value.encoding
        )

    def _work(self, node: Any, first: int, stop: int, launches: Sequence[Any]) -> Work:
        return Work(
            first,
            stop,
            tuple(sorted(each.position for each in node.origins if each.position is not None)),
            self._number(node.op.flops(node.inputs, node.outputs)),
            self._number(sum(value.nbytes for value in (*node.inputs, *node.outputs))),
            getattr(launches[stop - 1], "layer", ""),
        )

    def _code(self, launches: Sequence[Any]) -> CpuCode | CudaCode:
        if self._placed.graph.device == "cpu":
            return self._cpu_code(launches)
        memories = (memory for each in launches for memory in each.memories)
        return CudaCode(tuple(launches), {memory: self._map.place(memory) for memory in memories})

    def _cpu_code(self, launches: Sequence[Launch]) -> CpuCode:
        number, places, kernels = self._number, self._map.places, dict[str, int]()
        first_kernel = FIRST_REGION + len(self._map.regions)

        def linked(word: Any) -> tuple[int, int]:
            if type(word) is Buffer:
                region, offset = places[word.memory]
                return FIRST_REGION + region, number(offset + word.offset)
            if type(word) is Callee:
                self.kernels[word.key] = word
                return first_kernel + kernels.setdefault(word.key, len(kernels)), number(0)
            return NO_BASE, number(word)

        tape: list[tuple[int, int]] = []
        arguments: list[tuple[int, int]] = []
        for each in launches:
            block = OWN_WORDS, number(8 * (ROW_WORDS * len(launches) + len(arguments)))
            tape += (
                linked(each.callee),
                block,
                *map(linked, (each.items, each.grain, each.flush_denormals)),
            )
            arguments += map(linked, each.words)
        shared = any(
            varies(each.grain, each.items) or estimate(each.grain) < each.items for each in launches
        )
        bases, numbers = np.array(tape + arguments, np.int32).reshape(-1, 2).T.copy()
        threads = self._placed.emit.threads if shared else 1  # type: ignore[attr-defined]
        return CpuCode(tuple(map(self._row, launches)), tuple(kernels), bases, numbers, threads)

    def _row(self, launch: Launch) -> Row:
        position = launch.origin.position
        if launch.callback is None:
            return Row(launch.name, position)
        function, buffers = launch.callback
        op, name = self._op_at(position), getattr(function, "__name__", "")
        is_method = op is not None and getattr(op, name, None) == function
        if not is_method:
            self.functions.append(function)
        callback = Callback(
            name if is_method else len(self.functions) - 1, tuple(map(self._view, buffers))
        )
        return Row(launch.name, position, callback)

    def _view(self, buffer: Buffer) -> View:
        shape, strides = self._number.each(buffer.shape), self._number.each(buffer.strides)
        return View(
            self._map.place(buffer.memory, buffer.offset), buffer.dtype.name, shape, strides
        )
