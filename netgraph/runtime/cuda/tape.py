"""The GPU's tape: it queues every launch on one stream, and waits only where the host must act."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.compiler.program import CudaCode
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.types import INT64
from netgraph.kernels.cuda.gpu import Gpu, Span
from netgraph.kernels.cuda.launcher import Launch
from netgraph.runtime.cuda.arrays import DeviceArray, HostCopy
from netgraph.runtime.device import Host, Tape

_NO_FAULT = np.zeros(1, INT64)


def _last_checks(launches: Sequence[Launch]) -> set[int]:
    """The checks after which no other comes before the next step on the host."""
    calling = [(at, each.kernel is not None) for at, each in enumerate(launches) if each.callback]
    following = [*calling, (0, False)][1:]
    return {at for (at, check), (_, more) in zip(calling, following, strict=True) if check > more}


class CudaTape(Tape):
    """A check that fails leaves its number in the fault word, and later kernels then do nothing.

    So the host queues all that it can before it looks, and finds memory as the check saw it.
    """

    def __init__(self, gpu: Gpu, code: CudaCode) -> None:
        self.gpu, self._code = gpu, code
        self.launches = launches = code.rows
        self._regions: Sequence[Span | None] = ()
        self._fault = Buffer(Memory(INT64.itemsize), [1], INT64)
        self._places = {self._fault.memory: gpu.allocate(INT64.itemsize)}
        self._calls: list[Callable[[], Any] | None] = [None] * len(launches)
        self._users: dict[Memory, list[int]] = {}
        for at, launch in enumerate(launches):
            for memory in launch.memories:
                self._users.setdefault(memory, []).append(at)
        self._last_checks = _last_checks(launches)
        self._fault_is_clear = False

    @functools.cached_property
    def _probe(self) -> tuple[Callable[[], None], Callable[[], int]]:
        return self.gpu.probe(self._places[self._fault.memory])

    def link(self, regions: Sequence[Span], numbers: np.ndarray) -> None:
        before, self._regions = self._regions or [None] * len(regions), list(regions)
        self.locate(
            {
                memory: regions[at][
                    numbers.item(offset) : numbers.item(offset) + numbers.item(nbytes)
                ]
                for memory, (at, offset, nbytes) in self._code.places.items()
                if regions[at] is not before[at]
            }
        )

    def locate(self, storage: Mapping[Memory, Span]) -> None:
        for memory, place in storage.items():
            if self._places.get(memory) is not place:
                self._places[memory] = place
                for at in self._users.get(memory, ()):
                    self._calls[at] = None

    def run(self, host: Host, start: int, stop: int) -> None:
        with self.gpu.current():
            while start < stop:
                self.finished = start
                start = self.finished = self._queue(start, stop)
                if start < stop:
                    self._call_back(host, self.launches[start])
                    start += 1

    def _queue(self, start: int, stop: int) -> int:
        """Launch kernels. Returns the position of a failed check or a step on the host, or `stop`."""
        if not self._fault_is_clear:
            self.gpu.upload(self._places[self._fault.memory], _NO_FAULT)
        self._fault_is_clear = False  # until we have seen so: the run may be interrupted
        checked = requested = False
        while start < stop and (launch := self.launches[start]).kernel:
            (self._calls[start] or self._pack(start))()
            if launch.callback:
                checked, requested = True, start in self._last_checks
                if requested:
                    self._probe[0]()
            start += 1
        if checked and not requested:
            self._probe[0]()
        if checked and (number := self._probe[1]()):
            return number - 1
        self._fault_is_clear = True
        return start

    def _pack(self, at: int) -> Callable[[], Any]:
        launch = self.launches[at]
        assert launch.kernel is not None
        args = (self._fault, at + 1, launch.args)
        call = self._calls[at] = self.gpu.launcher(launch.kernel, launch.blocks, args, self._places)
        return call

    def _call_back(self, host: Host, launch: Launch) -> None:
        assert launch.callback is not None
        function, inputs, outputs, where = launch.callback
        arrays = [DeviceArray(self.gpu, self._places[b.memory], b) for b in (*inputs, *outputs)]
        context = host.context(launch.origin.position)
        with launch.origin.blamed():
            if where == "device":
                return function(context, *arrays)
            copies = [HostCopy(each) for each in arrays]
            function(context, *(each.array for each in copies))
        for each in copies[len(inputs) :]:
            each.write_back()
