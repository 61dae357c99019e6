"""The CPU's emitter: it picks and sizes the shared kernels for the buffers at hand."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer, coalesce
from netgraph.ir.emitter import Epilogue, HostFunction, Reduction
from netgraph.ir.formula import COSTLY, Formula, ScalarFunction, trace
from netgraph.ir.sizes import estimate, known_equal, larger, smaller, varies
from netgraph.ir.types import BOOL, FLOAT32, FLOAT64, broadcast_shapes, ceil_div
from netgraph.kernels import gemm
from netgraph.kernels.launcher import Launcher, Signal
from netgraph.kernels.strided import Axis, access_kinds, blocks, identity, strided_kernel
from netgraph.kernels.transpose import interleave_kernel, transpose

_CARRIERS: dict[int, np.dtype] = {4: FLOAT32, 8: FLOAT64}  # moving bytes needs only their size
_BLOCK_ELEMENTS = 4096
_FOLD_COLUMNS, _FOLD_ROWS = 8192, 128  # short enough for float32 sums to stay accurate
_SHORT_ROW, _MOST_INTERLEAVED = 4, 4


def _element_cost(formula: Formula) -> float:
    slow = sum(step.op in COSTLY for step in formula.steps)
    return 0.08 * (len(formula.input_dtypes) + len(formula.results)) + 0.4 * slow


def _is_short(extent: int) -> bool:
    return not varies(extent) and extent <= _SHORT_ROW


def _innermost(axes: list[Axis], buffers: int) -> Axis:
    """Take the last axis out of `axes`, or make up one."""
    return axes.pop() if axes else (1, (1,) * buffers)


class CpuEmitter(Launcher):
    def _traced(
        self, function: ScalarFunction, inputs: Sequence[Buffer]
    ) -> tuple[Formula, list[Buffer]]:
        formula, constants = trace(
            function, [each.dtype for each in inputs]
        ).with_constants_as_inputs()
        return formula, [*inputs, *map(self.constant, constants)]

    def include(self, step: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        step.bind_cpu(self, inputs, outputs)

    def map(
        self,
        function: ScalarFunction,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        flush_denormals: bool = False,
    ) -> None:
        formula, inputs = self._traced(function, inputs)
        if formula.output_dtypes != tuple(each.dtype for each in outputs):
            raise TypeError(f"the function gives {formula.output_dtypes} for outputs {outputs}")
        buffers = [*(each.broadcast_to(outputs[0].shape) for each in inputs), *outputs]
        if outputs[0].size and not (formula.is_identity and self._transposing_copy(*buffers)):
            self._sweep("map", formula, buffers, flush_denormals=flush_denormals)

    def check(
        self, condition: ScalarFunction, inputs: Sequence[Buffer], explain: HostFunction
    ) -> None:
        self.signal_unless(condition, inputs, Signal(explain, inputs))

    def signal_unless(
        self, condition: ScalarFunction, inputs: Sequence[Buffer], signal: Signal
    ) -> None:
        formula, operands = self._traced(condition, inputs)
        if formula.output_dtypes != (BOOL,):
            raise TypeError("a condition must give one bool")
        shape = broadcast_shapes(*(each.shape for each in inputs))
        if math.prod(shape):
            buffers = [each.broadcast_to(shape) for each in operands]
            self._sweep("check", formula, buffers, on_signal=signal)

    def _sweep(
        self,
        action: str,
        formula: Formula,
        buffers: list[Buffer],
        flush_denormals: bool = False,
        on_signal: Signal | None = None,
    ) -> None:
        last = buffers[-1] if action == "map" else buffers[0]
        order = sorted(range(last.ndim), key=lambda axis: -abs(estimate(last.strides[axis])))
        axes = coalesce([each.transpose(*order) for each in buffers])
        columns, rows = _innermost(axes, len(buffers)), _innermost(axes, len(buffers))
        if _is_short(columns[0]) and not _is_short(rows[0]):
            rows, columns = columns, rows
        block_columns = smaller(columns[0], _BLOCK_ELEMENTS)
        block_rows = (
            rows[0] if _is_short(rows[0]) else smaller(rows[0], _BLOCK_ELEMENTS // block_columns)
        )
        items, layout = blocks(axes, rows, columns, (block_rows, block_columns))
        self.launch(
            strided_kernel(action, formula, access_kinds(columns[1])),
            items,
            tuple(buffers),
            layout,
            cost=block_rows * block_columns * _element_cost(formula),
            flush_denormals=flush_denormals,
            on_signal=on_signal,
        )

    def _transposing_copy(self, source: Buffer, target: Buffer) -> bool:
        carrier = _CARRIERS.get(source.dtype.itemsize)
        axes = coalesce([source, target])
        columns, rows = (
            next((axis for axis in axes if known_equal(axis[1][at], 1)), None) for at in (0, 1)
        )
        if not (carrier and columns and rows) or columns is rows or _is_short(columns[0]):
            return False
        outer = [axis for axis in axes if axis is not columns and axis is not rows]
        pointers = [each.reinterpret((), carrier) for each in (source, target)]
        if not varies(rows[0]) and rows[0] <= _MOST_INTERLEAVED and columns[1][1] == rows[0]:
            lines, span = _innermost(outer, 2), smaller(columns[0], _BLOCK_ELEMENTS // 4)
            block = (smaller(lines[0], larger(_BLOCK_ELEMENTS // (rows[0] * span), 1)), span)
            items, layout = blocks(outer, lines, columns, block)
            cost = 0.3 * rows[0] * math.prod(block)
            self.launch(interleave_kernel(rows[0]), items, *pointers, layout, rows[1][0], cost=cost)
        elif not _is_short(rows[0]):
            block = (smaller(rows[0], 64), smaller(columns[0], 64))
            items, layout = blocks(outer, rows, columns, block)
            self.launch(transpose, items, *pointers, layout, cost=0.3 * math.prod(block))
        else:
            return False
        return True

    def reduce(
        self, kind: Reduction, function: ScalarFunction, inputs: Sequence[Buffer], output: Buffer
    ) -> None:
        formula, inputs = self._traced(function, inputs)
        if formula.output_dtypes != (output.dtype,):
            raise TypeError(f"the function gives {formula.output_dtypes} for an output {output}")
        shape = broadcast_shapes(output.shape, *(each.shape for each in inputs))
        inputs = [each.broadcast_to(shape) for each in inputs]
        if not math.prod(shape):
            return self.fill(output, identity(kind, output.dtype))
        axes = coalesce([*inputs, output.broadcast_to(shape)])
        folded = [at for at, (_, strides) in enumerate(axes) if known_equal(strides[-1], 0)]
        if not folded:
            return self.map(formula, inputs, [output])

        # One axis a pass, and a long one in parts. What is left is folded from a temporary.
        along_columns = folded[-1] == len(axes) - 1
        length = axes[folded[-1]][0]
        part = min(length, _FOLD_COLUMNS if along_columns else _FOLD_ROWS)
        extents = [ceil_div(n, part) if at == folded[-1] else n for at, (n, _) in enumerate(axes)]
        final = output.strided(
            [1 if at in folded else n for at, n in enumerate(extents)], [s[-1] for _, s in axes]
        )
        target = final if tuple(extents) == final.shape else self.temporary(extents, output.dtype)
        axes = [(n, (*s[:-1], stride)) for (n, s), stride in zip(axes, target.strides, strict=True)]
        fold_axis = axes.pop(folded[-1])
        other = _innermost(axes, len(inputs) + 1)
        span = smaller(other[0], larger(1, _BLOCK_ELEMENTS // part) if along_columns else 64)
        steps = [
            [s * span for s in other[1]],
            [*(s * part for s in fold_axis[1][:-1]), fold_axis[1][-1]],
        ]
        if along_columns:
            action, kinds = "fold_columns", access_kinds([*fold_axis[1][:-1], 0])
            items, layout = blocks(axes, other, fold_axis, (span, part), steps)
        else:
            action, kinds = "fold_rows", access_kinds(other[1])
            items, layout = blocks(axes, fold_axis, other, (part, span), steps[::-1])
        kernel = strided_kernel(action, formula, kinds, kind)
        self.launch(
            kernel, items, (*inputs, target), layout, cost=span * part * _element_cost(formula)
        )
        if target is not final:
            self.reduce(kind, lambda x: x, [target], final)

    def matmul(
        self, a: Buffer, b: Buffer, output: Buffer, epilogue: Epilogue | None = None
    ) -> None:
        gemm.matmul(self, a, b, output, epilogue)
