"""The CPU as a device, and its native tape."""

from collections.abc import Mapping, Sequence

import numpy as np

from netgraph.errors import LimitError, RunError
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter
from netgraph.ir.primitive import Primitive
from netgraph.kernels import walker
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.jit import Entry
from netgraph.kernels.launcher import Launch
from netgraph.kernels.loader import FAULT
from netgraph.kernels.target import CACHE_LINE
from netgraph.runtime.device import Device, Storage, Tape, as_bytes
from netgraph.runtime.threads import pool_of, thread_count


class CpuTape(Tape):
    """A table of (kernel, argument block, items, grain) that one native call walks."""

    def __init__(self, launches: Sequence[Launch], threads: int) -> None:
        self.launches = launches
        self._storage: dict[Memory, np.ndarray] = {}
        self._slots: dict[Memory, int] = {}
        words: list[int] = []
        pointers, starts = [], []
        for launch in launches:
            starts.append(len(words))
            for word in launch.words:
                if isinstance(word, Buffer):
                    slot = self._slots.setdefault(word.memory, len(self._slots))
                    pointers.append((len(words), slot, word.offset))
                words.append(0 if isinstance(word, Buffer) else word)
        self._words = np.array(words, np.int64)
        self._pointers = np.array(pointers, np.int64).reshape(-1, 3).T
        self._addresses = np.zeros(len(self._slots), np.int64)
        base = self._words.ctypes.data
        rows = [
            (each.address, base + 8 * start, each.items, each.grain, each.flush_denormals)
            for each, start in zip(launches, starts, strict=True)
        ]
        self._rows = np.array(rows, np.int64)

        self._pool = pool_of(threads) if any(each.grain < each.items for each in launches) else None
        self._signal, self._own_state = np.zeros(1, np.int64), np.zeros(walker.SHARES, np.int64)
        states = [
            (self._own_state, 1),
            (self._pool.state if self._pool else self._own_state, threads),
        ]
        self._calls = np.array(
            [
                (self._rows.ctypes.data, state.ctypes.data, n, self._signal.ctypes.data)
                for state, n in states
            ]
        )
        self._alone, self._together = (call.ctypes.data for call in self._calls)
        self._lead = Entry(walker.lead.address([self._calls, self._calls, 1, self._calls]))

    def locate(self, storage: Mapping[Memory, Storage]) -> None:
        self._storage.update(storage)
        for memory, place in storage.items():
            if memory in self._slots:
                self._addresses[self._slots[memory]] = place.ctypes.data
        positions, slots, offsets = self._pointers
        self._words[positions] = self._addresses[slots] + offsets

    def run(self, start: int = 0, stop: int | None = None) -> None:
        stop = len(self.launches) if stop is None else stop
        while start < stop:
            self.finished = start
            start = self.finished = self._walk(start, stop)
            if start < stop:
                self._answer(self.launches[start])
                start += 1

    def _walk(self, start: int, stop: int) -> int:
        pool = self._pool
        if pool is None or not pool.busy.acquire(False):  # a second caller runs on its own thread
            return self._lead(self._alone, start, stop, 0)
        try:
            pool.wake()
            return self._lead(self._together, start, stop, 0)
        finally:
            pool.busy.release()

    def _answer(self, launch: Launch) -> None:
        with launch.context.origin.blamed():
            if self._signal[0] >= FAULT or launch.on_signal is None:
                raise RunError(f"its kernel {launch.name!r} failed")
            launch.on_signal.function(launch.context, *map(self._array, launch.on_signal.buffers))

    def _array(self, buffer: Buffer) -> np.ndarray:
        if not buffer.size:
            return np.empty(buffer.shape, buffer.dtype)
        strides = [stride * buffer.dtype.itemsize for stride in buffer.strides]
        return np.ndarray(
            buffer.shape, buffer.dtype, self._storage[buffer.memory], buffer.offset, strides
        )


class CpuDevice(Device):
    kind = "cpu"

    def allocate(self, nbytes: int) -> np.ndarray:
        try:
            raw = np.empty(nbytes + CACHE_LINE, np.uint8)
        except MemoryError:
            raise LimitError(f"Out of memory: {nbytes:,} more bytes were needed.") from None
        skip = -raw.ctypes.data % CACHE_LINE
        return raw[skip : skip + nbytes]

    def write(self, storage: np.ndarray, data: np.ndarray) -> None:
        storage[:] = data

    def read(self, storage: np.ndarray, data: np.ndarray) -> None:
        data[:] = storage

    def hold(self, array: np.ndarray) -> np.ndarray:
        return as_bytes(array)

    def emitter(self) -> CpuEmitter:
        return CpuEmitter(thread_count())

    def supports(self, op: Primitive) -> bool:
        return True

    def bind(
        self, op: Primitive, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        assert isinstance(emit, CpuEmitter)
        emit.unchanging = {each.memory for each in inputs} - {each.memory for each in outputs}
        emit.tuning.last_layer = ""
        emit.packed = {}
        op.bind_cpu(emit, inputs, outputs)

    def tape(self, emit: CpuEmitter, launches: Sequence[Launch]) -> CpuTape:  # type: ignore[override]
        return CpuTape(launches, emit.threads)


CPU = CpuDevice()
