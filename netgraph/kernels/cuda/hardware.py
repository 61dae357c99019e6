"""A real GPU, through the driver API. A launch is one call on arguments that were packed once."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver

from netgraph.errors import DeviceError, LimitError
from netgraph.ir.buffer import Buffer, Memory
from netgraph.kernels.cuda.compiler import machine_code
from netgraph.kernels.cuda.gpu import Gpu, Span, address_of
from netgraph.kernels.cuda.language import CudaKernel, Geometry
from netgraph.kernels.signature import Kind, kind_of, words

# The legacy default stream, which PyTorch and CuPy also use unless told otherwise.
_STREAM = driver.CUstream(0)
_BLOCKS_PER_MULTIPROCESSOR = 8
_OLDEST_CAPABILITY = (7, 5)
_MOST_BYTES_IN_FLIGHT = 64 << 20
_STARTED_BY = os.getpid()


def _call(function: Callable[..., Any], *args: Any) -> Any:
    status, *results = function(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise LimitError("The GPU is out of memory.")
    if status != driver.CUresult.CUDA_SUCCESS:
        if os.getpid() != _STARTED_BY:
            raise DeviceError(
                "CUDA cannot be used after a fork from a process that has looked for GPUs, as "
                "reading has_gpu_support does. Use multiprocessing's 'spawn' start method."
            )
        raise DeviceError(f"The CUDA driver's {function.__name__} failed with {status.name}.")
    return results[0] if len(results) == 1 else results


def gpu_count() -> int:
    _call(driver.cuInit, 0)
    needed, found = driver.CUDA_VERSION // 1000, _call(driver.cuDriverGetVersion) // 1000
    if found < needed:
        raise DeviceError(
            f"The NVIDIA driver supports CUDA {found}, and the installed packages need CUDA {needed}. "
            f"Update the driver, or install 'numba-cuda[cu{found}]' in place of the cuda extra."
        )
    return _call(driver.cuDeviceGetCount)


class _Resource:
    """Gives a driver object back when nothing refers to it and the GPU has finished with it."""

    def __init__(self, gpu: "HardwareGpu", handle: Any, release: Callable[[Any], Any]) -> None:
        self.handle = handle
        weakref.finalize(self, self._release, gpu, handle, release).atexit = False

    @staticmethod
    def _release(gpu: "HardwareGpu", handle: Any, release: Callable[[Any], Any]) -> None:
        with contextlib.suppress(DeviceError), gpu.current():
            gpu.synchronize()
            release(handle)


class HardwareGpu(Gpu):
    def __init__(self, index: int) -> None:
        self._device = device = _call(driver.cuDeviceGet, index)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _call(driver.cuDeviceGetAttribute, which, device)

        self.index = index
        self.name = _call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.memory_bytes = _call(driver.cuDeviceTotalMem, device)
        self.capability = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.geometry = Geometry(attribute("MULTIPROCESSOR_COUNT") * _BLOCKS_PER_MULTIPROCESSOR)
        self._functions: dict[tuple[CudaKernel, tuple[Kind, ...]], Any] = {}
        self._in_flight: list[np.ndarray] = []
        self._bytes_in_flight = 0

    @functools.cached_property
    def _context(self) -> Any:
        """The primary context, which other libraries share. Merely listing GPUs makes none."""
        if self.capability < _OLDEST_CAPABILITY:
            raise DeviceError(
                f"{self.name} is too old: CUDA needs compute capability 7.5 or later."
            )
        return _call(driver.cuDevicePrimaryCtxRetain, self._device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _do(self, function: Callable[..., Any], *args: Any) -> Any:
        with self.current():
            return _call(function, *args)

    def allocate(self, nbytes: int) -> Span:
        if not nbytes:
            return Span(0, 0, None)
        pointer = self._do(driver.cuMemAlloc, nbytes)
        return Span(int(pointer), nbytes, _Resource(self, pointer, driver.cuMemFree))

    def upload(self, target: Span, data: np.ndarray) -> None:
        """The driver may read the source at any time until the stream gets there, so it is kept."""
        must_wait = self._bytes_in_flight + data.nbytes > _MOST_BYTES_IN_FLIGHT
        kept = data if must_wait else data.copy()
        self._do(driver.cuMemcpyHtoDAsync, target.address, kept.ctypes.data, kept.nbytes, _STREAM)
        self._in_flight.append(kept)
        self._bytes_in_flight += kept.nbytes + 256  # with the array object itself
        if must_wait:
            self.synchronize()

    def _after_uploads(self, wait: Callable[..., Any], *args: Any) -> None:
        """Make a call that waits for our stream, and then drop what had been queued before it."""
        queued, self._in_flight, self._bytes_in_flight = self._in_flight, [], 0
        self._do(wait, *args)
        queued.clear()

    def download(self, source: Span, data: np.ndarray) -> None:
        self._after_uploads(driver.cuMemcpyDtoH, data.ctypes.data, source.address, data.nbytes)

    def synchronize(self, stream: int = 0) -> None:
        wait = self._do if stream else self._after_uploads
        wait(driver.cuStreamSynchronize, driver.CUstream(stream))

    def owns(self, address: int) -> bool:
        """This needs no context, and one would take hundreds of megabytes on a GPU not in use."""
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = driver.cuPointerGetAttribute(ordinal, address)
        return status == driver.CUresult.CUDA_SUCCESS and index == self.index

    def probe(self, word: Span) -> tuple[Callable[[], None], Callable[[], int]]:
        untimed = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        pinned = _Resource(self, self._do(driver.cuMemAllocHost, 8), driver.cuMemFreeHost)
        event = _Resource(self, self._do(driver.cuEventCreate, untimed), driver.cuEventDestroy)

        def request() -> None:
            _call(driver.cuMemcpyDtoHAsync, pinned.handle, word.address, 8, _STREAM)
            _call(driver.cuEventRecord, event.handle, _STREAM)

        def answer() -> int:
            _call(driver.cuEventSynchronize, event.handle)
            return ctypes.c_int64.from_address(pinned.handle).value

        return request, answer

    def _function(self, kernel: CudaKernel, kinds: tuple[Kind, ...]) -> Any:
        if (kernel, kinds) not in self._functions:
            name, cubin = machine_code(kernel, kinds, self.capability)
            module = _call(driver.cuModuleLoadData, cubin)
            self._functions[kernel, kinds] = _call(driver.cuModuleGetFunction, module, name)
        return self._functions[kernel, kinds]

    def launcher(
        self, kernel: CudaKernel, blocks: int, args: tuple[Any, ...], places: Mapping[Memory, Span]
    ) -> Callable[[], Any]:
        function = self._function(kernel, tuple(map(kind_of, args)))
        values = [address_of(w, places) if isinstance(w, Buffer) else w for w in words(args)]
        # The driver takes a pointer to each parameter. One that is narrower is a word's low bytes.
        block = np.empty((2, len(values)), np.int64)
        block[1] = values
        block[0] = block[1].ctypes.data + 8 * np.arange(len(values))
        shape = (blocks, 1, 1, kernel.threads, 1, 1)
        call = functools.partial(
            _call, driver.cuLaunchKernel, function, *shape, 0, _STREAM, block.ctypes.data, 0
        )
        call.block = block  # type: ignore[attr-defined]  # kept alive with the call
        return call
