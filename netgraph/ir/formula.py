"""A traced expression: flat, hashable, and ready to be compiled or composed."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netgraph.ir.expr import Expr

ScalarFunction: TypeAlias = Callable[..., Any]
"""A function of `Expr`s that returns one, or a tuple of them. A `Formula` is one too."""

COSTLY = frozenset(
    {"cos", "div", "erf", "exp", "expm1", "log", "log1p", "pow", "sin", "sqrt", "tanh"}
)

# Worth compiling in. Any other constant is passed at run time, so that it compiles nothing new.
_COMMON_CONSTANTS = (0, 1, -1, 2, 0.5, np.inf)


class Step(NamedTuple):
    op: str
    dtype: np.dtype
    operands: tuple[int, ...] = ()
    detail: Any = None
    """The position of an "input", the bytes of a "const", or the `Scalar` of a "varying"."""

    @property
    def constant(self) -> Any:
        return np.frombuffer(self.detail, self.dtype)[0]


@dataclasses.dataclass(frozen=True)
class Formula:
    """`operands` and `results` are positions in `steps`, which come in dependency order."""

    input_dtypes: tuple[np.dtype, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def output_dtypes(self) -> tuple[np.dtype, ...]:
        return tuple(self.steps[result].dtype for result in self.results)

    @property
    def is_identity(self) -> bool:
        return len(self.input_dtypes) == len(self.steps) == len(self.results) == 1 and (
            self.steps[0].op == "input"
        )

    def __call__(self, *inputs: Expr) -> tuple[Expr, ...]:
        made: list[Expr] = []
        for step in self.steps:
            if step.op == "input":
                made.append(inputs[step.detail])
            elif step.op == "const":
                made.append(Expr("const", step.dtype, detail=step.constant))
            else:
                operands = tuple(made[at] for at in step.operands)
                made.append(Expr(step.op, step.dtype, operands, step.detail))
        return tuple(made[result] for result in self.results)

    def with_constants_as_inputs(self) -> tuple["Formula", list[np.ndarray]]:
        """The formula to compile, and the values of the inputs that it gained at the end."""
        steps, dtypes, values = list(self.steps), list(self.input_dtypes), []
        for position, step in enumerate(steps):
            varying = step.op == "varying"
            if varying or (step.op == "const" and step.constant not in _COMMON_CONSTANTS):
                steps[position] = Step("input", step.dtype, detail=len(dtypes))
                dtypes.append(step.dtype)
                values.append(np.array(step.detail, object) if varying else np.array(step.constant))
        return Formula(tuple(dtypes), tuple(steps), self.results), values


def trace(function: ScalarFunction, dtypes: Sequence[np.dtype]) -> Formula:
    """Record what `function` does to inputs of these dtypes, sharing repeated parts."""
    if isinstance(function, Formula) and function.input_dtypes == tuple(dtypes):
        return function
    returned = function(*(Expr("input", dtype, detail=at) for at, dtype in enumerate(dtypes)))
    steps: dict[Step, int] = {}
    visited: dict[int, int] = {}

    def visit(expr: Expr) -> int:
        if id(expr) not in visited:
            detail = expr.detail.tobytes() if expr.op == "const" else expr.detail
            step = Step(expr.op, expr.dtype, tuple(map(visit, expr.operands)), detail)
            visited[id(expr)] = steps.setdefault(step, len(steps))
        return visited[id(expr)]

    results = tuple(map(visit, [returned] if isinstance(returned, Expr) else returned))
    return Formula(tuple(dtypes), tuple(steps), results)
