"""The base of primitives whose kernels can take on the elementwise work around them."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.formula import Formula
from netgraph.ir.primitive import Primitive
from netgraph.ir.sizes import estimate
from netgraph.ir.types import TensorType

Tensor = TypeVar("Tensor", bound=TensorType)


class Fusing(Primitive):
    """Its inputs are `own_inputs` of its own, the epilogue's operands, and then the prologue's."""

    epilogue: Formula | None = None
    """Of the result and operands of its rank, which broadcast to it."""
    prologue: Formula | None = None
    """Of the input `prologue_side`, and operands. Only CPU plans have one."""
    prologue_side: int = 0

    own_inputs: ClassVar[int] = 2

    def split(
        self, inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]]:
        middle = self.own_inputs + (len(self.epilogue.input_dtypes) - 1 if self.epilogue else 0)
        return inputs[: self.own_inputs], inputs[self.own_inputs : middle], inputs[middle:]

    def bound_epilogue(self, inputs: Sequence[Buffer]) -> Epilogue | None:
        return Epilogue(self.epilogue, self.split(inputs)[1]) if self.epilogue else None

    def bound_prologue(self, inputs: Sequence[Buffer]) -> Epilogue | None:
        operands = [each.flat() for each in self.split(inputs)[2]]
        return Epilogue(self.prologue, operands) if self.prologue else None

    def takes_prologue(
        self, side: int, inputs: Sequence[TensorType], operands: Sequence[TensorType]
    ) -> bool:
        """Whether a function of that input, with these other operands, can run inside the kernel."""
        return False

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        size = estimate(self.infer(inputs)[0].size)
        own, after, _ = self.split(inputs)
        residuals = [
            len(own) + at
            for at, each in enumerate(after)
            if estimate(each.size) == size > estimate(each.shape[-1])
        ]
        return [at for at in range(1, len(inputs)) if at not in residuals]

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True
