"""Formulas as device functions. They are generated as Python, so that the simulator runs them too.

Numba widens integers to 64 bits and takes a bare literal as float64, so every constant is typed
and every integer result is narrowed again.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.expr import Expr, cast, where
from netgraph.ir.formula import Formula, ScalarFunction, trace
from netgraph.ir.types import BOOL, COMPACT, FLOAT32, INT32, INT64, stored_as
from netgraph.kernels.conversions import from_compact, to_compact
from netgraph.kernels.cuda.indexing import Matrix, load, store
from netgraph.kernels.cuda.language import libdevice
from netgraph.kernels.jit import inline

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "and": "&", "or": "|",
    "xor": "^", "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "eq": "==", "ne": "!=",
}  # fmt: skip
_TEMPLATES = {name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()} | {
    "neg": "-{0}",
    "abs": "abs({0})",
    "not": "~{0}",
    "fma": "{0} * {1} + {2}",
    "rem": "math.fmod({0}, {1})",
    "where": "{1} if {0} else {2}",
}


def _type_name(dtype: np.dtype) -> str:
    return "np.bool_" if dtype == BOOL else f"np.{stored_as(dtype)}"


def _integer_divmod(a: Any, b: Any) -> tuple[Expr, Expr]:
    """Toward zero. As on the CPU, x / 0 is 0 and the lowest integer over -1 wraps."""
    special = (b == 0) | (b == -1) if a.dtype.kind == "i" else b == 0
    safe = where(special, 1, b)
    floor = Expr("floordiv", a.dtype, (a, safe))
    quotient = floor + cast((floor < 0) & (floor * safe != a), a.dtype)
    return where(special, a * b, quotient), a - quotient * safe


def _truncated(x: Any, target: np.dtype) -> Expr:
    """As on the CPU, NaN and values out of range give the lowest integer."""
    wide = INT32 if np.can_cast(target, INT32) else INT64
    lowest = int(np.iinfo(wide).min)
    return cast(Expr("convert", wide, (where(abs(x) < -lowest, x, lowest),)), target)


def _spelled_out(op: str, source: np.dtype, target: np.dtype) -> ScalarFunction | None:
    """The simpler steps that stand for one that Python has no expression for."""
    if op in ("div", "rem") and source.kind != "f":
        return lambda a, b: _integer_divmod(a, b)[op == "rem"]
    if op != "cast":
        return None
    if source in COMPACT or target in COMPACT:
        return lambda x: (from_compact if source in COMPACT else to_compact)(x, target)
    if target == BOOL:
        return lambda x: x != 0
    if source.kind == "f" and target.kind != "f":
        return lambda x: _truncated(x, target)
    return None


def _expression(op: str, source: np.dtype, target: np.dtype, operands: Sequence[str]) -> str:
    if op in ("cast", "convert") or (op == "bitcast" and stored_as(source) == stored_as(target)):
        return f"{_type_name(target)}({operands[0]})"
    if op == "bitcast":
        return f"{_type_name(source)}({operands[0]}).view({_type_name(target)})"
    if op == "rint":
        return f"libdevice.rint{'f' if source == FLOAT32 else ''}({operands[0]})"
    if op not in _TEMPLATES:
        return f"math.{op}({', '.join(operands)})"
    text = _TEMPLATES[op].format(*operands)
    return f"{_type_name(target)}({text})" if target.kind in "iu" else text


class _Source:
    """The text of one function, which holds no names but its own."""

    def __init__(self, name: str, parameters: str) -> None:
        self.name, self.lines = name, [f"def {name}({parameters}):"]
        self.names: dict[str, Any] = {"np": np, "math": math, "libdevice": libdevice}
        self.names |= {"load": load, "store": store, "__name__": __name__}

    def assign(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def fetch(self, dtypes: Sequence[np.dtype], matrices: int) -> list[str]:
        """The values in `args`: elements of its first `matrices` members, then numbers."""
        fetched = []
        for at, dtype in enumerate(dtypes):
            value = f"load(args[{at}], row, column)" if at < matrices else f"args[{at}]"
            fetched.append(self.assign(f"{_type_name(dtype)}({value})"))
        return fetched

    def evaluate(self, formula: Formula, inputs: Sequence[str]) -> list[str]:
        made: list[str] = []
        for step in formula.steps:
            operands = [made[at] for at in step.operands]
            dtypes = [formula.steps[at].dtype for at in step.operands]
            if step.op == "input":
                made.append(inputs[step.detail])
            elif step.op == "const":
                made.append(f"c{len(self.names)}")
                self.names[made[-1]] = step.constant.view(stored_as(step.dtype))
            elif simpler := _spelled_out(step.op, dtypes[0], step.dtype):
                made += self.evaluate(trace(simpler, dtypes), operands)
            else:
                made.append(self.assign(_expression(step.op, dtypes[0], step.dtype, operands)))
        return [made[result] for result in formula.results]

    def function(self, returned: Sequence[str] = ()) -> Callable[..., Any]:
        """Several results come as a tuple, and one by itself."""
        text = "\n    ".join([*self.lines, f"return {', '.join(returned)}"])
        exec(compile(text, f"<{self.name}>", "exec"), self.names)
        return inline(self.names[self.name])


@functools.cache
def scalar_function(formula: Formula) -> Callable[..., Any]:
    """`function(*inputs)`"""
    inputs = [f"x{at}" for at in range(len(formula.input_dtypes))]
    source = _Source("compute", ", ".join(inputs))
    return source.function(source.evaluate(formula, inputs))


@functools.cache
def _reader(formula: Formula, matrices: int) -> Callable[..., Any]:
    source = _Source("read", "args, row, column")
    return source.function(source.evaluate(formula, source.fetch(formula.input_dtypes, matrices)))


@functools.cache
def _writer(formula: Formula, given: int, matrices: int) -> Callable[..., Any]:
    source = _Source("write", "args, row, column, values")
    values = ["values"] if given == 1 else [f"values[{at}]" for at in range(given)]
    fetched = source.fetch(formula.input_dtypes[given:], matrices)
    for at, result in enumerate(source.evaluate(formula, values + fetched), len(fetched)):
        source.lines.append(f"store(args[{at}], row, column, {result})")
    return source.function()


class Access(NamedTuple):
    """A kernel is specialised for `function`, and is launched with `args` to pass to it."""

    function: Callable[..., Any]
    args: Any


def _with_numbers(function: ScalarFunction, dtypes: list[np.dtype]) -> tuple[Formula, list[Any]]:
    formula, constants = trace(function, dtypes).with_constants_as_inputs()
    return formula, [each.view(stored_as(each.dtype))[()] for each in constants]


def reading(function: ScalarFunction, inputs: Sequence[Matrix]) -> Access:
    """`read(args, row, column)` gives `function` of the inputs' elements there."""
    formula, numbers = _with_numbers(function, [each.data.dtype for each in inputs])
    return Access(_reader(formula, len(inputs)), (*inputs, *numbers))


def writing(
    outputs: Sequence[Matrix],
    function: ScalarFunction = lambda *values: values,
    operands: Sequence[Matrix] = (),
    given: Sequence[np.dtype] = (),
) -> Access:
    """`write(args, row, column, values)` stores `function(*values, *operands)` there.

    The values have the outputs' dtypes, unless others are `given`.
    """
    given = given or [each.data.dtype for each in outputs]
    formula, numbers = _with_numbers(function, [*given, *(each.data.dtype for each in operands)])
    return Access(_writer(formula, len(given), len(operands)), (*operands, *numbers, *outputs))
