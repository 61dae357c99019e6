"""What a user's op and a primitive have in common: types in, types out, and a way to run."""

import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.deferred import AutoDataclass
from netgraph.ir.emitter import Emitter
from netgraph.ir.types import Shape, TensorType

if TYPE_CHECKING:
    from netgraph.ir.graph import Graph, Value


class Effect(enum.Flag):
    """Why an op is more than a function of its inputs. Ops with effects keep their order."""

    NONE = 0
    STATE = enum.auto()
    RANDOM = enum.auto()
    IO = enum.auto()
    """It prints, reports, uses files or stops the run."""
    COLLECTIVE = enum.auto()


class Relayout(NamedTuple):
    """An equivalent op, for when the tensors at these positions have their axes reordered."""

    op: "Computation"
    inputs: Sequence[int] = (0,)
    outputs: Sequence[int] = (0,)


class Computation(AutoDataclass):
    """Each subclass is a dataclass of its annotated attributes."""

    op_type: str = ""
    """The name that the net calls it by. Like the next two, set by the parser: no argument."""
    output_count: int = 1
    engine: str = ""

    effects: ClassVar[Effect] = Effect.NONE
    reads_encoded: ClassVar[bool] = False
    checks_contents: ClassVar[bool] = False
    """`bind` validates indices or lengths, so it is called even if there is nothing to write."""
    is_view: ClassVar[bool] = False
    """The one output is the first input's bytes, as `view` shows them."""
    updates: ClassVar[Mapping[int, int]] = {}
    """{output: input} where `bind` finds the output already holding the input, at no cost."""

    @property
    def takes_sizes(self) -> bool:
        """Whether an extent may be a `Size`. A user's own op is given plain integers."""
        return type(self).__module__.startswith("netgraph.")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        """Validate the inputs and give the outputs' types. Kernels check nothing again.

        Types past `output_count` are dropped. Outputs past the last type are left unwritten.
        """
        raise NotImplementedError

    def expand(self, graph: "Graph", inputs: Sequence["Value"]) -> Sequence["Value"] | None:
        """Build the outputs from other ops, or return None to be bound."""
        return None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """Emit the work. Buffers are contiguous and do not overlap, unless allowed below.

        Not called if the outputs are all empty, unless the op has effects or `checks_contents`.
        """
        raise NotImplementedError

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """`emit` is a `kernels.emitter.CpuEmitter`."""
        self.bind(emit, inputs, outputs)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.bind(emit, inputs, outputs)

    def view(self, source: Buffer) -> Buffer:
        return source.reshape(*self.infer([source])[0].shape)

    # What follows only helps the planner to be fast. The defaults are always correct.

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        """The first output for a few integers that describe shapes, or None to run the kernels.

        The arrays hold objects, some of which are `Size`s.
        """
        return None

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 0

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        """Inputs that usually keep their value from run to run."""
        return ()

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        """Whether these two, if of one type, may be the same buffer."""
        return False

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        """Whether `bind` copes with buffers that are a slice of a wider one's last axis."""
        return False

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout | None:
        """The op to run on `x.transpose(axes)` in place of `x`, if that is as easy."""
        return None
