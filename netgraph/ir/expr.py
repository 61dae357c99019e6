"""Scalar expressions: an elementwise op is written once, and serves CPU, CUDA and fusion.

Write a Python function of `Expr`s. A Python number takes the dtype of the `Expr` beside it; two
`Expr`s must already share one. Combine conditions with `&`, `|` and `~`, and choose with `where`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netgraph.errors import InputError
from netgraph.ir.sizes import Scalar
from netgraph.ir.types import BOOL, COMPACT, computed_as

Operand: TypeAlias = "Expr | float | int | bool | np.generic"
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def _operator(name: str, swapped: bool = False) -> Callable[["Expr", Any], "Expr"]:
    def method(self: "Expr", other: Any) -> "Expr":
        return _apply(name, other, self) if swapped else _apply(name, self, other)

    return method


class Expr:
    """One node of an expression. `detail` is an input's position or a constant's value."""

    __slots__ = ("detail", "dtype", "op", "operands")
    __array_ufunc__ = None

    def __init__(
        self, op: str, dtype: np.dtype, operands: tuple["Expr", ...] = (), detail: Any = None
    ) -> None:
        self.op, self.dtype, self.operands, self.detail = op, dtype, operands, detail

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    # As in C, integer `/` and every `%` round toward zero. An integer over 0 gives 0: check first.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Expr":
        return _apply("neg", self)

    def __abs__(self) -> "Expr":
        return _apply("abs", self)

    def __invert__(self) -> "Expr":
        return _apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no truth value: use where(), & and |")


def constant(value: Any, dtype: DTypeLike) -> Expr:
    kind: np.dtype = np.dtype(dtype)
    if Scalar.can_hold(value, kind):
        return Expr("varying", kind, detail=Scalar(value, kind))
    if kind.kind in "iu" and not np.iinfo(kind).min <= value <= np.iinfo(kind).max:
        raise InputError(f"{value} does not fit in {kind}")
    with np.errstate(over="ignore"):
        return Expr("const", kind, detail=kind.type(value))


def _shared_dtype(operands: tuple[Operand, ...]) -> np.dtype:
    dtypes = {each.dtype for each in operands if isinstance(each, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"operands need exactly one dtype among them, not {dtypes}")
    return dtypes.pop()


def _unify(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    dtype = _shared_dtype(operands)
    return tuple(each if isinstance(each, Expr) else constant(each, dtype) for each in operands)


def _apply(op: str, *operands: Operand) -> Expr:
    dtype = _shared_dtype(operands)
    if dtype in COMPACT:
        wide = computed_as(dtype)
        result = _apply(op, *(cast(x, wide) if isinstance(x, Expr) else x for x in operands))
        return result if op in COMPARISONS else cast(result, dtype)
    unified = _unify(operands)
    return Expr(op, BOOL if op in COMPARISONS else unified[0].dtype, unified)


def _function(name: str) -> Callable[..., Any]:
    def function(*operands: Operand) -> Expr:
        return _apply(name, *operands)

    function.__name__ = function.__qualname__ = name
    return function


sqrt, exp, expm1 = _function("sqrt"), _function("exp"), _function("expm1")
log, log1p, power = _function("log"), _function("log1p"), _function("pow")
tanh, erf, sin, cos = _function("tanh"), _function("erf"), _function("sin"), _function("cos")
floor, ceil, round_even = _function("floor"), _function("ceil"), _function("rint")
fma = _function("fma")
"""`fma(a, b, c)` is `a * b + c`, in one rounding where the device can."""


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of the two values must be an `Expr`, to give the dtype."""
    if condition.dtype != BOOL:
        raise TypeError(f"a condition must be bool, not {condition.dtype}")
    values = _unify((chosen, otherwise))
    return Expr("where", values[0].dtype, (condition, *values))


def cast(x: Expr, dtype: DTypeLike) -> Expr:
    """Convert as C does. Arithmetic on a compact dtype, such as float16, rounds at every step."""
    return x if x.dtype == dtype else Expr("cast", np.dtype(dtype), (x,))


def bitcast(x: Expr, dtype: DTypeLike) -> Expr:
    return Expr("bitcast", np.dtype(dtype), (x,))


def maximum(a: Any, b: Any) -> Any:
    """The larger value, or NaN if either is."""
    a, b = _unify((a, b))
    if b.op == "const" and not np.isnan(b.detail):
        return where(b > a, b, a)
    return where((b > a) | (b != b), b, a)


def minimum(a: Any, b: Any) -> Any:
    """The smaller value, or NaN if either is."""
    a, b = _unify((a, b))
    if b.op == "const" and not np.isnan(b.detail):
        return where(b < a, b, a)
    return where((b < a) | (b != b), b, a)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def is_finite(x: Any) -> Any:
    return abs(x) < np.inf


FUNCTIONS = (
    "bitcast", "cast", "ceil", "cos", "erf", "exp", "expm1", "floor", "fma", "is_finite", "log",
    "log1p", "maximum", "minimum", "power", "round_even", "sigmoid", "sin", "sqrt", "tanh", "where",
)  # fmt: skip
"""The functions above that hand-written CPU kernels can call too."""
