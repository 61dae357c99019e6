"""A GPU as a device."""

import numpy as np

from netgraph.compiler.program import CudaCode
from netgraph.errors import LimitError
from netgraph.ir.buffer import Buffer, Memory
from netgraph.kernels.cuda.emitter import CudaEmitter
from netgraph.kernels.cuda.gpu import Gpu, Span
from netgraph.runtime.cuda.arrays import DeviceArray
from netgraph.runtime.cuda.tape import CudaTape
from netgraph.runtime.device import Device


class CudaDevice(Device):
    kind = "cuda"

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu

    def allocate(self, nbytes: int) -> Span:
        try:
            return self.gpu.allocate(nbytes)
        except LimitError:
            raise LimitError(
                f"Out of GPU memory: {nbytes:,} more bytes were needed on {self.gpu.name}, which has "
                f"{self.gpu.memory_bytes:,} in all. Use a smaller batch, or keep fewer blobs with "
                "CreateNet(net, outputs=[...])."
            ) from None

    def write(self, storage: Span, data: np.ndarray) -> None:
        if data.size:
            self.gpu.upload(storage, np.ascontiguousarray(data))

    def read(self, storage: Span, data: np.ndarray) -> None:
        if data.size:
            self.gpu.download(storage, data)

    def emitter(self) -> CudaEmitter:
        return CudaEmitter(self.gpu.geometry)

    def tape(self, code: CudaCode) -> CudaTape:
        return CudaTape(self.gpu, code)

    def copied(self, source: Buffer, place: Span, target: Span) -> DeviceArray:
        """Copy a strided tensor in `place` to `target`, densely, and wait for that."""
        dense = Buffer(Memory(source.nbytes), source.shape, source.dtype)
        emit = self.emitter()
        emit.copy(source, dense)
        tape = self.tape(CudaCode(tuple(emit.launches), {}))
        tape.locate({source.memory: place, dense.memory: target})
        tape.run(None, 0, len(emit.launches))  # type: ignore[arg-type]  # a copy calls nothing back
        self.gpu.synchronize()
        return DeviceArray(self.gpu, target, dense)
