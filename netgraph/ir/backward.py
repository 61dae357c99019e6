"""What an op's gradient rule talks to. Summing over several readers is the autodiff walk's job."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from netgraph.errors import GradientError
from netgraph.ir.arguments import make_argument
from netgraph.proto import OperatorDef


class GradientSlice(NamedTuple):
    """A sparse gradient: the rows `indices` of the whole, whose contents are `values`."""

    indices: Any
    values: Any


class Backward:
    """The blob names around one op, and the gradient ops that its rule adds.

    `x` and `y` name the op's inputs and outputs. A rule looks like this:

        back.add("ReluGradient", [back.y[0], back.dy(0)], [back.dx(0)], inherit=True)
    """

    def __init__(
        self, op: OperatorDef, output_gradients: Sequence[str | GradientSlice | None]
    ) -> None:
        self.op = op
        self.x, self.y = list(op.input), list(op.output)
        self.output_gradients = list(output_gradients)
        self.input_gradients: list[str | GradientSlice | None] = [None] * len(self.x)
        self.ops: list[OperatorDef] = []
        self._follows_side_results = True

    def has_dy(self, index: int) -> bool:
        return index < len(self.y) and self.output_gradients[index] is not None

    def dy(self, index: int = 0) -> str:
        """The dense gradient of an output."""
        gradient = self.output_gradients[index]
        if not isinstance(gradient, str):
            problem = "has no gradient" if gradient is None else "has a sparse gradient"
            raise GradientError(f"its output {self.y[index]!r} {problem}, and needs a dense one")
        return gradient

    def dx(self, index: int = 0) -> str:
        """Name the gradient of an input. An op that the rule adds must write it."""
        name = self.input_gradients[index] = f"{self.x[index]}_grad"
        return name

    def set_dx(self, index: int, gradient: str | GradientSlice | None) -> None:
        """Use blobs that are already named, such as an output's gradient, for an input's."""
        self.input_gradients[index] = gradient

    def temporary(self, purpose: str) -> str:
        """A blob name for a step between `dy` and `dx`."""
        return f"_{self.y[0]}_grad_{purpose}"

    def add(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        inherit: bool = False,
        **args: Any,
    ) -> str:
        """Add an op, with the forward op's arguments too if `inherit`. Returns its first output."""
        op = OperatorDef(type=op_type, input=inputs, output=outputs, is_gradient_op=True)
        if inherit:
            op.arg.extend(arg for arg in self.op.arg if arg.name not in args)
        op.arg.extend(
            make_argument(name, value) for name, value in args.items() if value is not None
        )
        if self.op.HasField("device_option"):
            op.device_option.CopyFrom(self.op.device_option)
        if self.op.engine:
            op.engine = self.op.engine
        self.ops.append(op)
        return outputs[0]
