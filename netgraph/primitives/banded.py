"""The primitive that runs a chain of layers a band of rows at a time."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer
from netgraph.ir.primitive import Primitive
from netgraph.ir.types import TensorType
from netgraph.ir.window import Window
from netgraph.kernels.short_tapes import launch_short_tapes
from netgraph.primitives.fusing import Tensor


class Layer(NamedTuple):
    op: Any
    """A `Convolution` or a `Pooling`."""
    source: TensorType
    operands: int
    """How many inputs it has after `source`."""


class Band(NamedTuple):
    read: range
    windows: list[Window]
    """Each layer's, cut down to the rows that the next one reads."""
    written: range


def plan_band(layers: Sequence[Layer], written: range) -> Band:
    rows, windows = written, list[Window]()
    for layer in reversed(layers):
        window = layer.op.window
        window = window._replace(output=(len(rows), window.output[1]))
        first = rows.start * window.strides[0] - window.before[0]
        rows = range(max(first, 0), min(first + window.reach[0], layer.source.shape[1]))
        windows.insert(0, window._replace(before=(rows.start - first, window.before[1])))
    return Band(rows, windows, written)


def residuals(op: Any, inputs: Sequence[TensorType]) -> list[int]:
    """The positions of the epilogue's operands that differ from row to row."""
    own, operands, _ = op.split(inputs)
    return [at for at, each in enumerate(operands, len(own)) if each.shape[:2] != (1, 1)]


class Banded(Primitive):
    """Takes the first layer's source, then each layer's other inputs. Only the last has residuals."""

    layers: Sequence[Layer]
    bands: Sequence[Band]

    def _operands(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Layer, int, Sequence[Tensor]]]:
        first = 1
        for layer in self.layers:
            yield layer, first, inputs[first : first + layer.operands]
            first += layer.operands

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        *_, (last, _, operands) = self._operands(inputs)
        return last.op.infer([last.source, *operands])

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        *_, (last, first, operands) = self._operands(inputs)
        with_rows = [first + at - 1 for at in residuals(last.op, [last.source, *operands])]

        def run(band: Band, batched: Sequence[Buffer]) -> None:
            x = batched[0][:, band.read.start : band.read.stop]
            y, *cut = (each[:, band.written.start : band.written.stop] for each in batched[1:])
            seen = list(inputs)
            for at, each in zip(with_rows, cut, strict=True):
                seen[at] = each
            for (layer, _, operands), window in zip(
                self._operands(seen), band.windows, strict=True
            ):
                op = dataclasses.replace(layer.op, window=window)
                result = (
                    y
                    if layer is last
                    else emit.temporary(op.infer([x, *operands])[0].shape, y.dtype)
                )
                op.bind_cpu(emit, [x, *operands], [result])
                x = result

        jobs = [functools.partial(run, band) for band in self.bands]
        launch_short_tapes(
            emit, jobs, [inputs[0], outputs[0], *(inputs[at] for at in with_rows)], inputs
        )

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return [
            first + at - 1
            for layer, first, operands in self._operands(inputs)
            for at in layer.op.weight_inputs([layer.source, *operands])
        ]

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        calls = [
            (layer.op, [layer.source, *operands]) for layer, _, operands in self._operands(inputs)
        ]
        return sum(op.flops(given, op.infer(given)) for op, given in calls)
