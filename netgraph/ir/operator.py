"""The base class of every op. An op's whole definition is one subclass."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.types import Shape, TensorType, ValuesUnknown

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


class Relayout(NamedTuple):
    """An equivalent op, for when the tensors at these positions have their axes reordered."""

    op: "Operator"
    inputs: Sequence[int] = (0,)
    outputs: Sequence[int] = (0,)


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclasses.dataclass(kw_only=True, eq=False)
class Operator:
    """The docstring gives the formula; annotated attributes are the arguments.

    An argument is an int, float, bool, str, bytes, `Literal[...]`, `tuple[X, ...]`, np.ndarray,
    NetDef, TensorProto or a union of those and None. Without a default it is required. Check
    arguments in `__post_init__`, raising `NetError`.

    Give `infer`, `reference`, `samples` and one way to run, the first of these that fits:
    `expand` into simpler ops, which the passes then fuse; `bind`, for every device; or
    `bind_cpu` and `bind_cuda`, which also override `bind`.
    """

    op_type: str = ""
    """The name that the net calls it by. Like the next two, set by the parser: no argument."""
    output_count: int = 1
    engine: str = ""

    signature: ClassVar[str] = "X -> Y"
    """Inputs and outputs. `b?` is optional, `X+` is one or more, and `X*` is any number."""
    in_place: ClassVar[Sequence[tuple[int, int]] | None] = ()
    """(input, output) pairs that a net may give one name. None allows every pair."""
    keeps_shape_in_place: ClassVar[bool] = False
    """Its gradient takes an overwritten input's shape from the output, so the two must agree."""
    shape_only: ClassVar[Sequence[int]] = ()
    """Inputs whose values are not read. A gradient rule may give an overwritten blob for these."""
    effects: ClassVar[Effect] = Effect.NONE
    ignored_args: ClassVar[Sequence[str]] = ()
    """Accepted, and without effect on the result."""
    bookkeeping: ClassVar[Sequence[str]] = ()
    """The roles in `signature` that hold a lock, text or a note of shapes. Globs pass over them."""
    has_private_names: ClassVar[bool] = False
    """Its nested nets have names of their own, so it reads and writes only the blobs it lists."""
    picture_form: ClassVar[tuple[str, str] | None] = None
    """The channels and layout, such as ("bgra", "nhwc"), if its output is a finished picture."""
    reads_encoded: ClassVar[bool] = False
    checks_contents: ClassVar[bool] = False
    """`bind` validates indices or lengths, so it is called even if there is nothing to write."""
    is_view: ClassVar[bool] = False
    """The one output is the first input's bytes, as `view` shows them."""
    shares_storage: ClassVar[bool] = False
    """An in-place write to the input or the output, later in the net, shows in the other."""
    updates: ClassVar[Mapping[int, int]] = {}
    """{output: input} where `bind` finds the output already holding the input, at no cost."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, eq=False)(cls)

    @property
    def period(self) -> int:
        """Run on one step in this many, from the first. The other steps' plans leave the op out."""
        return 1

    @property
    def is_repeatable(self) -> bool:
        """Whether running it again on the same inputs gives the same outputs."""
        return not self.effects & ~Effect.IO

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

    # What follows only helps the planner to be fast. The defaults are always correct.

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


class HostOperator(Operator):
    """An op that runs between tapes: its output shapes depend on data, or it uses the workspace."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        """Used only to describe a net. `run` does its own validation."""
        raise ValuesUnknown

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return the outputs' values. The inputs are the workspace's own: do not change them."""
        raise NotImplementedError
