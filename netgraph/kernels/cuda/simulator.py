"""Numba's CUDA simulator as a GPU (`NUMBA_ENABLE_CUDASIM=1`). It runs the same kernels, for tests.

Each CUDA thread is a Python thread, so launches are tiny. Pointers check their bounds.
"""

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from netgraph.errors import LimitError
from netgraph.ir.buffer import Buffer, Memory
from netgraph.kernels.cuda.gpu import Gpu, Span, address_of
from netgraph.kernels.cuda.language import CudaKernel, Geometry, Tile, cuda
from netgraph.kernels.cuda.launcher import with_leaves
from netgraph.kernels.signature import kind_of

# The simulator polls at barriers, holding the interpreter for this long each time.
_SWITCH_SECONDS = 1e-4
_one_launch_at_a_time = threading.Lock()


def _array_at(address: int, nbytes: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_uint8 * nbytes).from_address(address)), np.uint8)


class _Pointer:
    """Loads and stores as compiled code does: integers widen to 64 bits and wrap when stored."""

    __slots__ = ("elements", "start", "widen")

    def __init__(self, buffer: Buffer, places: Mapping[Memory, Span]) -> None:
        dtype = kind_of(buffer).of
        self.start, skip = divmod(buffer.offset, dtype.itemsize)
        count = max(buffer.memory.nbytes - skip, 0) // dtype.itemsize
        first = address_of(buffer, places) - buffer.offset + skip
        self.elements = _array_at(first, count * dtype.itemsize).view(dtype)
        self.widen = dtype.kind in "iu" and dtype.itemsize < 8

    def _position(self, index: Any) -> int:
        position = self.start + index.__index__()
        if position < 0:
            raise IndexError(f"index {index} is before the start of the memory")
        return position

    def __getitem__(self, index: Any) -> Any:
        value = self.elements[self._position(index)]
        return np.int64(value) if self.widen else value

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.widen:
            value = np.asarray(value).astype(self.elements.dtype)
        self.elements[self._position(index)] = value


class _SharedMemory:
    """Unlike the simulator's own, it takes `alignment`, and starts as NaN so that misuse shows."""

    def __init__(self) -> None:
        self.by_line: dict[tuple[Any, int], np.ndarray] = {}

    def array(self, shape: Any, dtype: Any, alignment: int = 0) -> np.ndarray:
        caller, fresh = sys._getframe(1), np.empty(shape, dtype)
        fresh.view(np.uint8).fill(0xFF)
        return self.by_line.setdefault((caller.f_code, caller.f_lineno), fresh)


class _RunningCuda:
    """The simulator swaps `cuda` only in the launched function's module: this one."""

    shared = _SharedMemory()

    def __getattr__(self, name: str) -> Any:
        return getattr(cuda, name)


_UFUNCS = ("ceil", "cos", "exp", "expm1", "floor", "fmod", "log", "log1p", "sin", "sqrt", "tanh")
_DEVICE_MATH = {name: getattr(np, name) for name in _UFUNCS} | {
    "pow": np.power,
    "erf": lambda x: type(x)(math.erf(x)),
}
"""Python's `math` raises where a GPU gives infinity or NaN, and always gives float64."""
_STAND_INS = {cuda: _RunningCuda(), math: types.SimpleNamespace(**vars(math) | _DEVICE_MATH)}


@functools.cache
def _simulated(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of a function, and of those that it calls, that sees the stand-in modules."""

    def swapped(value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            return value if value is function else _simulated(value)
        return _STAND_INS.get(value, value) if isinstance(value, types.ModuleType) else value

    code, names = function.__code__, function.__globals__
    names = names | {name: swapped(names[name]) for name in code.co_names if name in names}
    cells = tuple(types.CellType(swapped(c.cell_contents)) for c in function.__closure__ or ())
    return types.FunctionType(code, names, None, function.__defaults__, cells)


@cuda.jit
def _entry_point(body: Callable[..., Any], fault: _Pointer, number: int, args: Any) -> None:
    with np.errstate(all="ignore"):
        if not fault[0] and body(*args):
            fault[0] = number


def _launch(blocks: int, threads: int, *args: Any) -> None:
    with _one_launch_at_a_time:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            _entry_point[blocks, threads](*args)
        finally:
            sys.setswitchinterval(interval)
            _RunningCuda.shared.by_line.clear()


class SimulatedGpu(Gpu):
    """Its device memory is the host's."""

    name = "Numba's CUDA simulator"
    memory_bytes = 1 << 30
    capability = (0, 0)
    geometry = Geometry(
        blocks=2, threads=4, warp=2, waves=1, small_tile=Tile(1, 4, 8), large_tile=Tile(2, 4, 8)
    )

    def __init__(self) -> None:
        self._live: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def allocate(self, nbytes: int) -> Span:
        if nbytes + sum(each.nbytes for each in self._live.values()) > self.memory_bytes:
            raise LimitError("The GPU is out of memory.")
        memory = np.empty(nbytes, np.uint8)
        self._live[id(memory)] = memory
        return Span(memory.ctypes.data, nbytes, memory)

    def upload(self, target: Span, data: np.ndarray) -> None:
        ctypes.memmove(target.address, data.ctypes.data, data.nbytes)

    def download(self, source: Span, data: np.ndarray) -> None:
        ctypes.memmove(data.ctypes.data, source.address, data.nbytes)

    def synchronize(self, stream: int = 0) -> None:
        """Launches have finished by the time they return."""

    def owns(self, address: int) -> bool:
        """The system refuses to send a byte that we cannot read, such as one on a real GPU."""
        reader, writer = os.pipe()
        try:
            return os.write(writer, _array_at(address, 1).data) == 1
        except (OSError, ValueError):
            return False
        finally:
            os.close(reader)
            os.close(writer)

    def probe(self, word: Span) -> tuple[Callable[[], None], Callable[[], int]]:
        seen = np.zeros(1, np.int64)
        return lambda: np.copyto(seen, _array_at(word.address, 8).view(np.int64)), seen.item

    def launcher(
        self, kernel: CudaKernel, blocks: int, args: tuple[Any, ...], places: Mapping[Memory, Span]
    ) -> Callable[[], Any]:
        def passed(arg: Any) -> Any:
            if isinstance(arg, Buffer):
                return _Pointer(arg, places)
            return np.float64(arg) if isinstance(arg, float) else arg

        body = _simulated(kernel.body)
        return functools.partial(_launch, blocks, kernel.threads, body, *with_leaves(args, passed))
