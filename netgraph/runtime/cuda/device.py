"""A GPU as a device."""

from collections.abc import Sequence

import numpy as np

from netgraph.errors import LimitError
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter
from netgraph.ir.primitive import Primitive
from netgraph.kernels.cuda.emitter import CudaEmitter
from netgraph.kernels.cuda.gpu import Gpu, Span
from netgraph.kernels.cuda.launcher import Launch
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

    def supports(self, op: Primitive) -> bool:
        return op.binds_on("cuda")

    def bind(
        self,
        op: Primitive,
        emit: CudaEmitter,  # type: ignore[override]
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
    ) -> None:
        emit.engine = op.engine
        emit.include(op, inputs, outputs)

    def tape(self, emit: Emitter, launches: Sequence[Launch]) -> CudaTape:
        return CudaTape(self.gpu, launches)

    def copied(self, source: Buffer, place: Span, target: Span) -> DeviceArray:
        """Copy a strided tensor in `place` to `target`, densely, and wait for that."""
        dense = Buffer(Memory(source.nbytes), source.shape, source.dtype)
        emit = self.emitter()
        emit.context = None  # type: ignore[assignment]  # no op asked for this, and it cannot fail
        emit.copy(source, dense)
        tape = self.tape(emit, emit.launches)
        tape.locate({source.memory: place, dense.memory: target})
        tape.run()
        self.gpu.synchronize()
        return DeviceArray(self.gpu, target, dense)
