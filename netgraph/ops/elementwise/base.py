"""What the elementwise families share."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast
from netgraph.ir.formula import ScalarFunction, trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import argument_fields, register
from netgraph.ir.types import FLOATS, INT32, Shape, TensorType, require
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import elementwise

_NUMPY: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "div": operator.truediv,
    "where": np.where,
    "pow": np.power,
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
}


def interpret(function: ScalarFunction, *arrays: np.ndarray) -> np.ndarray:
    """A scalar function of floats in NumPy: the reference of an op that is a derivative."""
    formula = trace(function, [each.dtype for each in arrays])
    made: list[Any] = []
    for step in formula.steps:
        operands = [made[at] for at in step.operands]
        if step.op == "input":
            made.append(arrays[step.detail])
        elif step.op == "const":
            made.append(step.constant)
        elif step.op == "cast":
            made.append(operands[0].astype(step.dtype))
        else:
            compute = _NUMPY.get(step.op) or getattr(operator, step.op, None)
            made.append((compute or getattr(np, step.op))(*operands))
    return made[formula.results[0]]


def same_shapes(inputs: Sequence[TensorType]) -> Sequence[Shape]:
    shapes = [each.shape for each in inputs]
    require(all(each == shapes[0] for each in shapes), "the inputs must have the same shape")
    return shapes


class Unary(Elementwise):
    """The base of Y = f(X)."""

    in_place = [(0, 0)]
    onnx_type: ClassVar[str] = ""
    """The ONNX op with the same arguments, if its name is not the class's."""
    domain: ClassVar[tuple[float, float]] = (-2, 2)
    """Where samples are drawn."""
    sample_args: ClassVar[Mapping[str, Any]] = {}
    gradient_reads: ClassVar[Sequence[str]] = ()
    """The inputs of the op's gradient op, among X, Y and dY."""

    def backward(self, *inputs: Any) -> Any:
        """dX, from `gradient_reads`."""
        raise NotImplementedError

    def gradient(self, back: Backward) -> None:
        if not self.gradient_reads:
            return super().gradient(back)
        names = {"X": back.x[0], "Y": back.y[0], "dY": back.dy()}
        inputs = [names[role] for role in self.gradient_reads]
        back.add(f"{self.op_type}Gradient", inputs, [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        args = {name: getattr(self, name) for name in argument_fields(type(self))}
        return [onnx.node(self.onnx_type or type(self).__name__, *inputs, **args)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 37, within=cls.domain), **cls.sample_args)
        yield Sample(floats(rng, 0, 3))
        if INT32 in cls.dtypes:
            yield Sample(integers(rng, 21), **cls.sample_args)
        yield Sample(np.ones(2, bool), error="must be float32")


UnaryClass = TypeVar("UnaryClass", bound=type[Unary])


def with_gradient_op(reads: str, formula: str) -> Callable[[UnaryClass], UnaryClass]:
    """Also register FooGradient: it has Foo's arguments, and computes `Foo.backward(*reads)`."""
    roles = reads.split(", ")

    def decorate(forward: UnaryClass) -> UnaryClass:
        def samples(cls: type, rng: np.random.Generator) -> Iterable[Sample]:
            def inputs(*shape: int) -> list[np.ndarray]:
                x = floats(rng, *shape, within=forward.domain)
                y = forward(**forward.sample_args).reference(x).astype(x.dtype)
                return [{"X": x, "Y": y, "dY": floats(rng, *shape)}[role] for role in roles]

            yield Sample(*inputs(3, 37), **forward.sample_args)
            yield Sample(*inputs(0))
            yield Sample(*inputs(2)[:1], *inputs(3)[1:], error="same shape")

        members = {
            "__doc__": formula,
            "__module__": forward.__module__,
            "signature": f"{reads} -> dX",
            "in_place": [(roles.index("dY"), 0)],
            "dtypes": FLOATS,
            "formula": forward.backward,
            "aligned_shapes": lambda self, inputs: same_shapes(inputs),
            "reference": lambda self, *inputs: interpret(self.formula, *inputs),
            "gradient": Elementwise.gradient,
            "to_onnx": Elementwise.to_onnx,
            "samples": classmethod(samples),
        }
        name = f"{forward.__name__}Gradient"
        register(name)(type(name, (forward,), members))
        forward.gradient_reads = roles
        return forward

    return decorate


def onnx_number(onnx: Exporter, value: float, like: str) -> str:
    """A scalar constant with the dtype of one of the op's inputs."""
    return onnx.constant(value, onnx.type_of(like).dtype)


def as_dtype(graph: Graph, x: Value, dtype: np.dtype) -> Value:
    return elementwise(graph, lambda each: cast(each, dtype), x)
