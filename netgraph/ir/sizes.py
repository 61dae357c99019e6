"""Sizes that change from run to run, so that one program can serve many shapes.

A `Size` stands where an int would. Arithmetic on it builds an expression of the inputs' sizes.
A comparison gives today's answer and leaves a guard: the program is used only for sizes that give
the same one. Whatever needs a plain number, such as `int`, `range`, `hash` or NumPy, pins the size
with a guard that it keeps today's value. So code that knows nothing of this is still right. The
functions at the end are for code that wants to leave fewer guards.
"""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir import polynomials
from netgraph.ir.polynomials import Terms

INTEGER_OPS: dict[str, Callable[[int, int], int]] = {
    "//": operator.floordiv,
    "min": min,
    "max": max,
    "less": lambda a, b: int(a < b),
    "ceil": lambda a, _: math.ceil(a),
}
REAL_OPS: dict[str, Callable[[Any, Any], float]] = {
    "+.": operator.add,
    "-.": operator.sub,
    "*.": operator.mul,
    "/.": operator.truediv,
}
_TESTS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_OPPOSITE = {"<": "<=", "<=": "<", "==": "!=", "!=": "=="}  # once the two sides are swapped


class Operation(NamedTuple):
    """A guard, or a part of an expression that is no polynomial. A "variable" has its number."""

    op: str
    a: Any
    b: Any = 0


class Scope:
    """The sizes of one compilation. Equal expressions are one object."""

    def __init__(self) -> None:
        self.variables: list[int] = []
        """Today's values. Once the scope is closed, those of the run in progress."""
        self.atoms: list[Operation] = []
        self.guards: dict[tuple[Any, ...], Operation] = {}
        self.closed = False
        """A callback may outlive the compilation. To it, a size is the number of the current run."""
        self._known: dict[Any, Any] = {}

    def close(self) -> None:
        self.closed, self._known = True, {}

    def variable(self, value: int) -> Any:
        self.variables.append(value)
        return self._atom(Operation("variable", len(self.variables) - 1), value)

    def _atom(self, atom: Operation, value: int) -> Any:
        self.atoms.append(atom)
        return self.polynomial({(len(self.atoms) - 1,): 1}, value)

    def polynomial(self, terms: Terms, value: int) -> Any:
        if not terms.keys() - {()}:
            return value
        key = frozenset(terms.items())
        if key not in self._known:
            self._known[key] = Size(self, value, terms)
        return self._known[key]

    def apply(self, op: str, a: Any, b: Any) -> Any:
        if self.closed:
            return _ALL_OPS[op](_now(a), _now(b))
        key = (op, a if type(a) is int else identity(a), b if type(b) is int else identity(b))
        result = self._known.get(key)
        if result is None:
            result = self._known[key] = self._make(op, a, b)
        return result

    def _make(self, op: str, a: Any, b: Any) -> Any:
        value = _ALL_OPS[op](estimate(a), estimate(b))
        if op in REAL_OPS:
            return Real(self, value, Operation(op, a, b))
        if op in _POLYNOMIAL_OPS:
            return self.polynomial(_POLYNOMIAL_OPS[op](_terms(a), _terms(b)), value)
        if op == "//":
            self.test("!=", b, 0)
            whole = a - _terms(a).get((), 0) % b if type(b) is int else a  # (8n + 11) // 8 is n + 1
            if (quotient := polynomials.exact_quotient(_terms(whole), _terms(b))) is not None:
                return self.polynomial(quotient, value)
        elif op != "ceil" and type(a - b) is int:
            return value if op == "less" else a if value == estimate(a) else b
        return self._atom(Operation(op, a, b), value)

    def test(self, op: str, a: Any, b: Any) -> bool:
        """Today's answer, which the program then depends on."""
        if self.closed:
            return _TESTS[op](_now(a), _now(b))
        key = (op, a if type(a) is int else (id(a),), b if type(b) is int else (id(b),))
        if key not in self._known:
            answer = self._known[key] = _TESTS[op](estimate(a), estimate(b))
            if type(a - b) is not int:
                self.guards[key] = Operation(op, a, b) if answer else Operation(_OPPOSITE[op], b, a)
        return self._known[key]


_POLYNOMIAL_OPS = {"+": polynomials.add, "-": polynomials.subtract, "*": polynomials.multiply}
_ALL_OPS = {"+": operator.add, "-": operator.sub, "*": operator.mul, **INTEGER_OPS, **REAL_OPS}


def _terms(n: Any) -> Terms:
    return n.terms if type(n) is Size else {(): n} if n else {}


def _now(n: Any) -> Any:
    if type(n) is Real:
        return REAL_OPS[n.operation.op](_now(n.operation.a), _now(n.operation.b))
    if type(n) is not Size:
        return n

    def atom(number: int) -> int:
        op, a, b = n.scope.atoms[number]
        return n.scope.variables[a] if op == "variable" else INTEGER_OPS[op](_now(a), _now(b))

    return sum(factor * math.prod(map(atom, atoms)) for atoms, factor in n.terms.items())


def _pinning(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    def method(self: "Varying", *others: Any) -> Any:
        if others and not isinstance(others[0], numbers.Number | np.ndarray | list | tuple):
            return NotImplemented
        return function(*others, self.pin()) if swapped else function(self.pin(), *others)

    return method


def _arithmetic(op: str, swapped: bool = False) -> Callable[..., Any]:
    plain = _pinning(_ALL_OPS.get(op, operator.truediv), swapped)
    neutral = {"+": 0, "*": 1}.get(op)

    def method(self: "Varying", other: Any) -> Any:
        if type(other) is int and other == neutral:
            return self if not self.scope.closed else _now(self)
        if isinstance(other, bool | np.integer):
            other = int(other)
        whole = type(self) is Size and type(other) in (int, Size) and op != "/"
        if not whole and (op == "//" or type(other) not in (int, float, Size, Real)):
            return plain(self, other)
        a, b = (other, self) if swapped else (self, other)
        return self.scope.apply(op if whole else f"{op}.", a, b)

    return method


def _comparison(op: str, swapped: bool = False) -> Callable[..., Any]:
    plain = _pinning(_TESTS[op], swapped)

    def method(self: "Varying", other: Any) -> Any:
        if type(self) is not Size or type(other) not in (int, Size):
            return plain(self, other) if not isinstance(other, list | tuple) else NotImplemented
        return self.scope.test(op, *((other, self) if swapped else (self, other)))

    return method


class Varying:
    """A number that follows from the sizes of a run."""

    __slots__ = ("scope", "value")
    scope: Scope
    value: Any

    def pin(self) -> Any:
        """Today's value, to which the program is then tied."""
        raise NotImplementedError

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __lt__, __gt__ = _comparison("<"), _comparison("<", True)
    __le__, __ge__ = _comparison("<="), _comparison("<=", True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __pow__, __rpow__ = _pinning(pow), _pinning(pow, True)
    __int__, __float__, __round__ = _pinning(int), _pinning(float), _pinning(round)
    __hash__ = _pinning(hash)  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.pin(), dtype)

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __format__(self, spec: str) -> str:
        """For messages, so it leaves no guard."""
        return format(_now(self) if self.scope.closed else self.value, spec)

    def __repr__(self) -> str:
        return format(self)


class Size(Varying):
    """An integer: a polynomial in the scope's atoms."""

    __slots__ = ("terms",)

    def __init__(self, scope: Scope, value: int, terms: Terms) -> None:
        self.scope, self.value, self.terms = scope, value, terms

    def pin(self) -> int:
        if self.scope.closed:
            return _now(self)
        self.scope.test("==", self, self.value)
        return self.value

    __index__ = pin
    __and__, __rand__ = _pinning(operator.and_), _pinning(operator.and_, True)
    __or__, __ror__ = _pinning(operator.or_), _pinning(operator.or_, True)
    __lshift__, __rshift__ = _pinning(operator.lshift), _pinning(operator.rshift)


class Real(Varying):
    """A float, such as one over the batch size."""

    __slots__ = ("operation",)

    def __init__(self, scope: Scope, value: float, operation: Operation) -> None:
        self.scope, self.value, self.operation = scope, value, operation

    def pin(self) -> float:
        op, a, b = self.operation
        return REAL_OPS[op](pinned(a), pinned(b))


numbers.Integral.register(Size)
numbers.Real.register(Real)


class Scalar:
    """A varying number as one element of a dtype. Unlike the number, it is safe to hash."""

    __slots__ = ("dtype", "number")

    def __init__(self, number: Varying, dtype: np.dtype) -> None:
        self.number, self.dtype = number, dtype

    @staticmethod
    def can_hold(number: Any, dtype: np.dtype) -> bool:
        kinds = "if" if type(number) is Size else "f" if type(number) is Real else ""
        return dtype.kind in kinds and dtype.itemsize in (4, 8)


_VARYING = frozenset({Size, Real, Scalar})


def identity(n: Any) -> Any:
    """What stands for a number, or for nested tuples of them, in a key. It leaves no guard."""
    if isinstance(n, Varying):
        return (None, id(n))
    return tuple(map(identity, n)) if type(n) is tuple else (n, float) if type(n) is float else n


def varies(*numbers: Any) -> bool:
    return not _VARYING.isdisjoint(map(type, numbers))


def pinned(n: Any) -> Any:
    if type(n) is Scalar:
        return n.dtype.type(n.number.pin())
    return n.pin() if isinstance(n, Varying) else n


def extents(shape: Iterable[Any]) -> tuple[int, ...]:
    """Python's ints in place of NumPy's. Sizes stay."""
    return tuple([n if type(n) is int or type(n) is Size else int(n) for n in shape])  # type: ignore[misc]


def estimate(n: Any) -> Any:
    """Today's value without a guard, for a choice that affects nothing but speed."""
    return n.value if isinstance(n, Varying) else n


def known_equal(a: Any, b: Any) -> bool:
    """Whether two numbers are equal for all sizes."""
    return a is b or (not isinstance(a, Varying) and not isinstance(b, Varying) and a == b)


def same(a: Any, b: Any) -> bool:
    """`a == b` for a shortcut: only a yes leaves a guard, since the long way is always right."""
    return a is b or (estimate(a) == estimate(b) and a == b)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Like `same`."""
    return list(map(estimate, a)) == list(map(estimate, b)) and tuple(a) == tuple(b)


def _without_guard(op: str, a: Any, b: Any = 0) -> Any:
    varying = a if isinstance(a, Varying) else b
    return varying.scope.apply(op, a, b) if isinstance(varying, Varying) else _ALL_OPS[op](a, b)


def smaller(a: int, b: int) -> int:
    return _without_guard("min", a, b)


def larger(a: int, b: int) -> int:
    return _without_guard("max", a, b)


def less(a: int, b: int) -> int:
    """1 if `a < b`, and else 0."""
    return _without_guard("less", a, b)


def select(flag: int, chosen: int, otherwise: int) -> int:
    """`flag` is 1 or 0, as `less` gives."""
    return otherwise + flag * (chosen - otherwise)


def round_up(real: float) -> int:
    return real if type(real) is Size else _without_guard("ceil", real)  # type: ignore[return-value]


def table(values: Iterable[Any], shape: Sequence[int] = (-1,)) -> np.ndarray:
    """An array of int64, or of objects if some vary. Kernels and graphs take either."""
    values = list(values)
    return np.fromiter(values, object if varies(*values) else np.int64, len(values)).reshape(shape)


def as_array(values: Any, dtype: Any = None) -> tuple[np.ndarray, np.dtype]:
    """Like `np.asarray`, but the array holds objects if some vary. Then `dtype` says what they are."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        flat, shape = values.ravel().tolist(), values.shape
    elif type(values) in _VARYING:
        flat, shape = [values], ()
    elif isinstance(values, list | tuple) and varies(*values):
        flat, shape = list(values), (len(values),)
    else:
        array = np.asarray(values, dtype, order="C")
        return array, array.dtype
    if flat and type(flat[0]) is Scalar:
        flat, dtype = [flat[0].number], flat[0].dtype
    dtype = np.dtype(dtype or type(np.array(list(map(estimate, flat))).sum()))
    held = all(Scalar.can_hold(n, dtype) for n in flat if varies(n))
    if varies(*flat) and held and (len(flat) == 1 or dtype.kind == "i"):
        return np.fromiter(flat, object, len(flat)).reshape(shape), dtype
    return np.array(list(map(pinned, flat)), dtype).reshape(shape), dtype


def scalar(number: Any, dtype: np.dtype) -> Any:
    """`dtype.type(number)` as a kernel's argument, without pinning."""
    return Scalar(number, dtype) if Scalar.can_hold(number, dtype) else dtype.type(pinned(number))
