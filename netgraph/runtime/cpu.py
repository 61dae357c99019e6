"""The CPU as a device, and its native tape."""

from collections.abc import Sequence

import numpy as np

from netgraph.compiler.program import FIRST_REGION, OWN_WORDS, CpuCode, Row, View
from netgraph.errors import LimitError, RunError
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.loader import FAULT, address_of
from netgraph.kernels.target import CACHE_LINE
from netgraph.runtime.device import Device, Host, Storage, Tape, as_bytes
from netgraph.runtime.threads import pool_of, thread_count


class CpuTape(Tape):
    """A table of (kernel, argument block, items, grain) that one native call walks."""

    def __init__(self, code: CpuCode) -> None:
        self._code = code
        self._kernels = [address_of(key) for key in code.kernels]
        self._words, self._signal = np.zeros(len(code.bases), np.int64), np.zeros(1, np.int64)
        self._word_bases = code.bases.astype(np.intp)
        self._word_numbers = code.numbers.astype(np.intp)
        self._addends = np.zeros_like(self._words)
        self._walk = pool_of(code.threads).walker(self._words, self._signal)
        self._regions: list[Storage] = []

    def link(self, regions: Sequence[Storage], numbers: np.ndarray) -> None:
        if not self._regions:
            self._bases = np.array([0] * (FIRST_REGION + len(regions)) + self._kernels, np.int64)
            self._bases[OWN_WORDS] = self._words.ctypes.data
            self._regions = [None] * len(regions)
        for at, storage in enumerate(regions):
            if storage is not self._regions[at] and storage is not None:
                self._bases[FIRST_REGION + at] = storage.ctypes.data
        self._regions, self._numbers = list(regions), numbers
        # Into arrays that exist: fresh ones of this size cost more in page faults than in work.
        self._bases.take(self._word_bases, out=self._words, mode="clip")
        self._words += numbers.take(self._word_numbers, out=self._addends, mode="clip")

    def run(self, host: Host, start: int, stop: int) -> None:
        while start < stop:
            self.finished = start
            start = self.finished = self._walk(start, stop)
            if start < stop:
                self._answer(host, self._code.rows[start])
                start += 1

    def _answer(self, host: Host, row: Row) -> None:
        context = host.context(row.op)
        with context.origin.blamed():
            if self._signal[0] >= FAULT or row.callback is None:
                raise RunError(f"its kernel {row.name!r} failed")
            function = host.function(row.op, row.callback.function)
            function(context, *map(self._array, row.callback.views))

    def _array(self, view: View) -> np.ndarray:
        number, dtype = self._numbers.item, np.dtype(view.dtype)
        shape = list(map(number, view.shape))
        if 0 in shape:
            return np.empty(shape, dtype)
        strides = [number(stride) * dtype.itemsize for stride in view.strides]
        return np.ndarray(
            shape, dtype, self._regions[view.place.region], number(view.place.offset), strides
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

    def tape(self, code: CpuCode) -> CpuTape:
        return CpuTape(code)


CPU = CpuDevice()
