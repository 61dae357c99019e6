"""Teaches Numba the vectors of `vector.py`: their type, their operators, `load` and `store`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype

from netgraph.ir import expr
from netgraph.ir.formula import ScalarFunction, trace
from netgraph.ir.types import BOOL, FLOAT32, FLOAT64
from netgraph.kernels.lanes import I64, Lanes, element_type
from netgraph.kernels.vector import dtype_of, load, store, traced, vector_type


class VectorType(types.Type):
    def __init__(self, element: np.dtype, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(name=f"Vector_{element}x{width}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(element_type(kind.element), kind.width))


class _TracedCall:
    """A scalar function applied to Numba-typed arguments."""

    def __init__(self, function: ScalarFunction, args: Sequence[Any]) -> None:
        self.width = max(getattr(arg, "width", 0) for arg in args)
        self.positions = [
            at for at, arg in enumerate(args) if not isinstance(arg, types.NumberClass)
        ]
        values = [args[at] for at in self.positions]
        numeric = [each for each in values if dtype_of(each) != BOOL]
        vectors = [each.element for each in numeric if isinstance(each, VectorType)]
        floats = [kind for kind in (FLOAT32, FLOAT64) if kind in map(dtype_of, numeric)]
        leading = [*vectors, *floats, *map(dtype_of, numeric or values)][0]
        self.dtypes = [
            leading if each in numeric and not isinstance(each, VectorType) else dtype_of(each)
            for each in values
        ]

        def with_dtype_arguments(*operands: expr.Expr) -> Any:
            given = dict(zip(self.positions, operands, strict=True))
            return function(
                *(given[at] if at in given else as_dtype(arg) for at, arg in enumerate(args))
            )

        self.formula = trace(with_dtype_arguments, self.dtypes)
        results = [
            VectorType(dtype, self.width) if self.width else from_dtype(dtype)
            for dtype in self.formula.output_dtypes
        ]
        self.result = results[0] if len(results) == 1 else types.Tuple(results)

    def lower(self, context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
        vector, operands = Lanes(builder, self.width), []
        for at, dtype in zip(self.positions, self.dtypes, strict=True):
            if isinstance(kinds[at], VectorType):
                operands.append(values[at])
            else:
                operands.append(
                    vector.splat(Lanes(builder, 0).cast(values[at], dtype_of(kinds[at]), dtype))
                )
        results = vector.evaluate(self.formula, operands, self.dtypes)
        return (
            results[0] if len(results) == 1 else context.make_tuple(builder, self.result, results)
        )


def _register(
    key: Any, function: ScalarFunction, patterns: Sequence[Sequence[Any]], needs_vector: bool
) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Sequence[Any], keywords: Any) -> Any:
            args = [types.unliteral(arg) for arg in args]
            if needs_vector and not any(isinstance(arg, VectorType) for arg in args):
                return None
            return _TracedCall(function, args).result(*args)

    Template.key = key
    infer_global(key, types.Function(Template))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _TracedCall(function, signature.args).lower(context, builder, signature.args, values)

    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def register_traced(function: ScalarFunction) -> None:
    _register(function, function, [[types.VarArg(types.Any)]], needs_vector=False)


def _register_operators() -> None:
    scalars = (types.Number, types.Boolean)
    pairs = [
        (VectorType, VectorType),
        *((VectorType, s) for s in scalars),
        *((s, VectorType) for s in scalars),
    ]
    for name in ("add", "sub", "mul", "truediv", "and", "or", "xor", "lshift", "rshift"):
        plain = getattr(operator, f"__{name}__")
        for key in (plain, getattr(operator, f"__i{name}__")):
            _register(key, plain, pairs, needs_vector=True)
    for name in expr.COMPARISONS:
        _register(getattr(operator, name), getattr(operator, name), pairs, needs_vector=True)
    for unary in (operator.neg, operator.invert, abs):
        _register(unary, unary, [[VectorType]], needs_vector=True)
    for name in expr.FUNCTIONS:
        traced(getattr(expr, name))


_register_operators()


@type_callable(operator.add)
def _type_pointer_sum(context: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer):
            return pointer(pointer, types.int64)
        return None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _lower_pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _whole_or_masked(vector: Lanes, count: Sequence[Any], access: Callable[[Any], None]) -> None:
    """Masked access is slow on some CPUs, so only a partial vector takes it."""
    if not count:
        return access(None)
    b = vector.builder
    with b.if_else(b.icmp_signed(">=", count[0], I64(vector.width)), likely=True) as (whole, part):
        with whole:
            access(None)
        with part:
            access(vector.below(count[0]))


@infer_global(load)
class _LoadTemplate(AbstractTemplate):
    def generic(self, args: Sequence[Any], keywords: Any) -> Any:
        return vector_type(args[0])(args[0], *[types.int64] * (len(args) - 1))


@infer_global(store)
class _StoreTemplate(AbstractTemplate):
    def generic(self, args: Sequence[Any], keywords: Any) -> Any:
        if isinstance(args[2], VectorType) and args[2].element == dtype_of(args[0]):
            return types.none(args[0], types.int64, args[2], *[types.int64] * (len(args) - 3))
        return None


@lower_builtin(load, types.VarArg(types.Any))
def _lower_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, address = signature.return_type, builder.gep(values[0], [values[1]])
    vector = Lanes(builder, kind.width)
    slot = cgutils.alloca_once(builder, vector.type(kind.element))
    _whole_or_masked(
        vector,
        values[2:],
        lambda mask: builder.store(vector.load(address, kind.element, mask), slot),
    )
    return builder.load(slot)


@lower_builtin(store, types.VarArg(types.Any))
def _lower_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, address = signature.args[2], builder.gep(values[0], [values[1]])
    vector = Lanes(builder, kind.width)
    _whole_or_masked(
        vector, values[3:], lambda mask: vector.store(address, values[2], kind.element, mask)
    )
    return context.get_dummy_value()
