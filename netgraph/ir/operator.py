"""The base class of every op. An op's whole definition is one subclass."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.computation import Computation, Effect, Relayout
from netgraph.ir.context import Context
from netgraph.ir.export import Exporter
from netgraph.ir.types import TensorType, ValuesUnknown

__all__ = ["Effect", "HostOperator", "Operator", "Relayout", "Sample"]


class Sample:
    """A call for the generic tests: `Sample(x, w, kernel=3)`. With `error`, one to be refused."""

    def __init__(
        self,
        *inputs: Any,
        outputs: int | None = None,
        error: str | None = None,
        differentiable: Sequence[int] | None = None,
        **args: Any,
    ) -> None:
        self.inputs, self.args = inputs, args
        self.outputs = outputs
        """How many outputs to ask for. By default, the fewest that the op allows."""
        self.error = error
        """A regular expression that the message must match."""
        self.differentiable = differentiable
        """The inputs to gradient-check. By default, every float input that gets a gradient."""


class Operator(Computation):
    """The docstring gives the formula; annotated attributes are the arguments.

    An argument is an int, float, bool, str, bytes, `Literal[...]`, `tuple[X, ...]`, np.ndarray,
    NetDef, TensorProto or a union of those and None. Without a default it is required. Check
    arguments in `__post_init__`, raising `NetError`.

    Give `infer`, `reference`, `samples` and one way to run, the first of these that fits:
    `expand` into simpler ops, which the passes then fuse; `bind`, for every device; or
    `bind_cpu` and `bind_cuda`, which also override `bind`.
    """

    signature: ClassVar[str] = "X -> Y"
    """Inputs and outputs. `b?` is optional, `X+` is one or more, and `X*` is any number."""
    in_place: ClassVar[Sequence[tuple[int, int]] | None] = ()
    """(input, output) pairs that a net may give one name. None allows every pair."""
    keeps_shape_in_place: ClassVar[bool] = False
    """Its gradient takes an overwritten input's shape from the output, so the two must agree."""
    shape_only: ClassVar[Sequence[int]] = ()
    """Inputs whose values are not read. A gradient rule may give an overwritten blob for these."""
    ignored_args: ClassVar[Sequence[str]] = ()
    """Accepted, and without effect on the result."""
    bookkeeping: ClassVar[Sequence[str]] = ()
    """The roles in `signature` that hold a lock, text or a note of shapes. Globs pass over them."""
    has_private_names: ClassVar[bool] = False
    """Its nested nets have names of their own, so it reads and writes only the blobs it lists."""
    picture_form: ClassVar[tuple[str, str] | None] = None
    """The channels and layout, such as ("bgra", "nhwc"), if its output is a finished picture."""
    shares_storage: ClassVar[bool] = False
    """An in-place write to the input or the output, later in the net, shows in the other."""

    @property
    def period(self) -> int:
        """Run on one step in this many, from the first. The other steps' plans leave the op out."""
        return 1

    @property
    def is_repeatable(self) -> bool:
        """Whether running it again on the same inputs gives the same outputs."""
        return not self.effects & ~Effect.IO

    def reference(self, *inputs: Any) -> Any:
        """The output, or a tuple of them, in plain NumPy. For checking only."""
        raise NotImplementedError

    def gradient(self, back: Backward) -> None:
        """Add the gradient ops. A rule that adds none stops the gradient here."""
        raise GradientError("it has no gradient")

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        """Add ONNX nodes and return the outputs. Later outputs may be left off."""
        raise NetError("it has no ONNX mapping")

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        """Good and bad calls, an empty tensor among them."""
        return ()


class HostOperator(Operator):
    """An op that runs between tapes: its output shapes depend on data, or it uses the workspace."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        """Used only to describe a net. `run` does its own validation."""
        raise ValuesUnknown

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return the outputs' values. The inputs are the workspace's own: do not change them."""
        raise NotImplementedError
