"""The GPU's emitter: it picks and sizes the shared kernels for the buffers at hand."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.buffer import Buffer, coalesce
from netgraph.ir.emitter import Epilogue, HostFunction, Reduction
from netgraph.ir.formula import ScalarFunction, trace
from netgraph.ir.types import broadcast_shapes, ceil_div
from netgraph.kernels.cuda import blas, gemm
from netgraph.kernels.cuda.elementwise import (
    check_kernel,
    loop_kernel,
    map_kernel,
    transpose_kernel,
)
from netgraph.kernels.cuda.folds import fold
from netgraph.kernels.cuda.formulas import reading, writing
from netgraph.kernels.cuda.indexing import divisor, matrices, matrix, step_of
from netgraph.kernels.cuda.launcher import Callback, Launcher
from netgraph.kernels.strided import identity

_SHORT_SIDE = 4


def _memory_order(buffer: Buffer) -> list[int]:
    """The axes, with the one along which memory is closest last."""
    return sorted(range(buffer.ndim), key=lambda axis: -abs(buffer.strides[axis]))


def _spread(inputs: Sequence[Buffer], shape: Sequence[int]) -> list[Buffer]:
    return [each.broadcast_to(shape) for each in inputs]


class CudaEmitter(Launcher):
    engine = ""
    """That of the op being bound."""

    def include(self, step: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        step.bind_cuda(self, inputs, outputs)

    def fill(self, target: Buffer, value: Any) -> None:
        self.map(lambda: expr.constant(value, target.dtype), [], [target])

    def map(
        self,
        function: ScalarFunction,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        flush_denormals: bool = False,  # denormals cost a GPU nothing
    ) -> None:
        formula, first = trace(function, [each.dtype for each in inputs]), outputs[0]
        inputs = _spread(inputs, first.shape)
        if not first.size or (formula.is_identity and self._transposing_copy(inputs[0], first)):
            return
        order = _memory_order(first)
        source = reading(formula, matrices(inputs, order, 0))
        target = writing(matrices(outputs, order, 0))
        kernel = map_kernel(source.function, target.function, self.geometry.threads)
        blocks = self.geometry.blocks_for(ceil_div(first.size, 2))
        self.launch(kernel, blocks, source.args, target.args, first.size)

    def _transposing_copy(self, source: Buffer, target: Buffer) -> bool:
        axes = coalesce([source, target])
        down, along = (next((axis for axis in axes if axis[1][at] == 1), None) for at in (0, 1))
        if not (down and along) or down is along or min(down[0], along[0]) <= _SHORT_SIDE:
            return False
        axes = [*(axis for axis in axes if axis is not down and axis is not along), down, along]
        shape, carrier = [extent for extent, _ in axes], np.dtype(f"u{source.dtype.itemsize}")
        views = [
            each.reinterpret((), carrier).strided(shape, [strides[at] for _, strides in axes])
            for at, each in enumerate((source, target))
        ]
        rows, columns, side = math.prod(shape[:-1]), shape[-1], self.geometry.warp
        across = ceil_div(columns, side)
        patches = ceil_div(rows, side) * across
        self.launch(
            transpose_kernel(carrier, side, self.geometry.threads),
            self.geometry.grid(patches),
            *(matrix(each, len(shape) - 1) for each in views),
            rows,
            columns,
            divisor(across),
            patches,
        )
        return True

    def check(
        self,
        condition: ScalarFunction,
        inputs: Sequence[Buffer],
        explain: HostFunction,
        shown: Sequence[Buffer] | None = None,
    ) -> None:
        """`explain` gets `shown`, if given, in place of the inputs."""
        spread = _spread(inputs, broadcast_shapes(*(each.shape for each in inputs)))
        source = reading(condition, matrices(spread, _memory_order(spread[0]), 0))
        self.launch(
            check_kernel(source.function, self.geometry.threads),
            self.geometry.blocks_for(spread[0].size),
            source.args,
            spread[0].size,
            on_fault=Callback(explain, shown or inputs),
        )

    def reduce(
        self, kind: Reduction, function: ScalarFunction, inputs: Sequence[Buffer], output: Buffer
    ) -> None:
        shape = broadcast_shapes(output.shape, *(each.shape for each in inputs))
        if not math.prod(shape):
            return self.fill(output, identity(kind, output.dtype))
        if shape == output.shape:
            return self.map(function, inputs, [output])
        largest = max(range(len(inputs)), key=lambda at: inputs[at].size)
        inputs = _spread(inputs, shape)
        order = sorted(_memory_order(inputs[largest]), key=lambda axis: output.shape[axis] == 1)
        kept = sum(extent > 1 for extent in output.shape)
        sources = matrices(inputs, order, kept)
        fold(
            self,
            kind,
            output.dtype,
            reading(function, sources),
            writing(matrices([output], order, kept)),
            (output.size, math.prod(shape) // output.size),
            step_of(sources[largest].rows) < step_of(sources[largest].columns),
        )

    def matmul(
        self, a: Buffer, b: Buffer, output: Buffer, epilogue: Epilogue | None = None
    ) -> None:
        use_blas = self.engine == "BLAS" and a.size and b.size and blas.is_available()
        (blas if use_blas else gemm).matmul(self, a, b, output, epilogue)

    def for_each(
        self, function: Callable[..., None], count: int, *args: Any, cost: float = 1
    ) -> None:
        kernel = loop_kernel(function, self.geometry.threads)
        self.launch(kernel, self.geometry.blocks_for(count), count, args)
