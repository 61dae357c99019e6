"""The kinds of node that a graph holds. All but `Opaque` are in `netgraph.primitives`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.computation import Computation, Relayout
from netgraph.ir.emitter import Emitter
from netgraph.ir.types import Shape, TensorType


class Primitive(Computation):
    """A node whose meaning the compiler knows, and so may fuse, fold or move."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def binds_on(self, device: str) -> bool:
        return self.is_view or _binds_on(type(self), device)


def _binds_on(cls: type[Computation], device: str) -> bool:
    methods = ("bind", f"bind_{device}")
    return any(getattr(cls, each) is not getattr(Computation, each) for each in methods)


class Opaque(Primitive):
    """An op with loops of its own. The compiler knows only what the op declares."""

    op: Computation

    def __post_init__(self) -> None:
        self.engine = self.op.engine
        for fact in ("effects", "reads_encoded", "checks_contents", "is_view", "updates"):
            setattr(self, fact, getattr(self.op, fact))

    @property
    def name(self) -> str:
        return type(self.op).__name__

    @property
    def takes_sizes(self) -> bool:
        return self.op.takes_sizes

    def binds_on(self, device: str) -> bool:
        return self.is_view or _binds_on(type(self.op), device)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return self.op.infer(inputs)[: self.op.output_count if self.op.op_type else None]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.op.bind(emit, inputs, outputs)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        if not self.op.takes_sizes:
            inputs, outputs = ([each.pinned() for each in side] for side in (inputs, outputs))
        self.op.bind_cpu(emit, inputs, outputs)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.op.bind_cuda(emit, inputs, outputs)

    def view(self, source: Buffer) -> Buffer:
        return self.op.view(source)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return self.op.work_out(inputs, outputs)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return self.op.flops(inputs, outputs)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return self.op.weight_inputs(inputs)

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return self.op.may_overwrite(input_index, output_index)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return self.op.takes_pitched(inputs)

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout | None:
        return self.op.in_layout(axes, inputs)
