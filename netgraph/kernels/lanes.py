"""LLVM code for formulas and memory access, on scalars or on vectors. Intrinsics are built on it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from netgraph.ir.formula import ScalarFunction, trace
from netgraph.ir.types import (
    BOOL,
    COMPACT,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    stored_as,
)
from netgraph.kernels import approximations
from netgraph.kernels.conversions import from_compact, to_compact
from netgraph.kernels.lazy import cgutils
from netgraph.kernels.loops import loop
from netgraph.kernels.target import FEATURES, HAS_CHEAP_MASKS, IS_ARM

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FLOAT_INSTRUCTIONS = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "rem": "frem",
    "neg": "fneg",
}
_INTEGER_INSTRUCTIONS = {"and": "and_", "or": "or_", "not": "not_"}
_LLVM_FUNCTIONS = {"abs": "fabs", "fma": "fmuladd"}
_LIBM_ONLY = ("expm1", "log1p", "tanh", "erf")
_CONVERTS_FLOAT16 = IS_ARM or "+f16c" in FEATURES.split(",")


def element_type(dtype: np.dtype) -> ir.Type:
    """In a register, a bool is one bit and a compact dtype is its bit pattern."""
    if dtype in (FLOAT32, FLOAT64):
        return ir.FloatType() if dtype == FLOAT32 else ir.DoubleType()
    return I1 if dtype == BOOL else ir.IntType(8 * dtype.itemsize)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: Any) -> Any:
    """Call an LLVM intrinsic or a function of the C library."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def prefetch(
    builder: ir.IRBuilder, pointer: Any, cache_level: int = 1, write: bool = False
) -> None:
    address = builder.bitcast(pointer, I8.as_pointer())
    call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        address,
        I32(int(write)),
        I32(4 - cache_level),
        I32(1),
    )


class Lanes:
    """Emits instructions on `width` elements at once; a width of 0 means plain scalars."""

    def __init__(self, builder: ir.IRBuilder, width: int) -> None:
        self.builder, self.width = builder, width

    def type(self, dtype: np.dtype) -> ir.Type:
        element = element_type(dtype)
        return ir.VectorType(element, self.width) if self.width else element

    def suffix(self, dtype: np.dtype) -> str:
        """How an LLVM intrinsic's name spells this type."""
        return (f"v{self.width}" if self.width else "") + element_type(dtype).intrinsic_name

    def constant(self, value: Any, dtype: np.dtype) -> Any:
        number = np.asarray(value, dtype).view(stored_as(dtype)).item()
        element = element_type(dtype)(int(number) if dtype == BOOL else number)
        return self.type(dtype)([element] * self.width) if self.width else element

    def splat(self, scalar: Any) -> Any:
        if not self.width:
            return scalar
        empty = ir.VectorType(scalar.type, self.width)(ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(empty, scalar, I32(0)), empty, [0] * self.width
        )

    def shuffle(self, first: Any, second: Any, picks: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(
            first, second, ir.VectorType(I32, len(picks))(list(picks))
        )

    def below(self, count: Any) -> Any:
        """The mask of the first `count` lanes. `count` is an int64 that fits an int32."""
        positions = self.type(INT32)(list(range(self.width)))
        return self.builder.icmp_signed("<", positions, self.splat(self.builder.trunc(count, I32)))

    def each_vector(self, count: Any, body: Callable[[Any, Any], None], first: Any = None) -> None:
        """Emit `body(position, mask)` for the whole vectors among `count` elements, then the rest."""
        b, width = self.builder, I64(self.width)
        whole = b.sub(count, b.urem(count, width))
        with loop(b, whole, first, self.width) as position:
            body(position, None)
        with b.if_then(b.icmp_signed("<", whole, count)):
            body(whole, self.below(b.sub(count, whole)))

    def any(self, mask: Any) -> Any:
        bits = ir.IntType(self.width)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(mask, bits), bits(0))

    def load(self, pointer: Any, dtype: np.dtype, mask: Any = None) -> Any:
        """Lanes outside `mask` are zero, and their memory is not touched."""
        b, stored = self.builder, UINT8 if dtype == BOOL else dtype
        kind = self.type(stored)
        pointer = b.bitcast(pointer, kind.as_pointer())
        if mask is None:
            value = b.load(pointer, align=dtype.itemsize)
        else:
            name = f"llvm.masked.load.{self.suffix(stored)}.p0"
            value = call(b, name, kind, pointer, I32(dtype.itemsize), mask, kind(None))
        return self.cast(value, stored, dtype)

    def load_one(self, pointer: Any, dtype: np.dtype) -> Any:
        """One element, in every lane."""
        return self.splat(Lanes(self.builder, 0).load(pointer, dtype))

    def store(self, pointer: Any, value: Any, dtype: np.dtype, mask: Any = None) -> None:
        b, stored = self.builder, UINT8 if dtype == BOOL else dtype
        value = self.cast(value, dtype, stored)
        pointer = b.bitcast(pointer, value.type.as_pointer())
        if mask is None:
            b.store(value, pointer, align=dtype.itemsize)
            return
        # AMD's AVX2 takes a dozen cycles for a masked store, even of every lane.
        is_partial = I1(1) if HAS_CHEAP_MASKS else self.any(b.not_(mask))
        with b.if_else(is_partial) as (partial, whole):
            with partial:
                name = f"llvm.masked.store.{self.suffix(stored)}.p0"
                call(b, name, ir.VoidType(), value, pointer, I32(dtype.itemsize), mask)
            with whole:
                b.store(value, pointer, align=dtype.itemsize)

    def fma(self, a: Any, b: Any, c: Any, dtype: np.dtype) -> Any:
        return self._float("fma", dtype, [a, b, c])

    def fold(self, combine: ScalarFunction, vector: Any, dtype: np.dtype) -> Any:
        """All the lanes combined into a scalar, by halves."""
        width = self.width
        while width > 1:
            width //= 2
            halves = [self.shuffle(vector, vector, range(at, at + width)) for at in (0, width)]
            (vector,) = Lanes(self.builder, width).evaluate(combine, halves, [dtype] * 2)
        return self.builder.extract_element(vector, I32(0))

    def evaluate(
        self, function: ScalarFunction, values: Sequence[Any], dtypes: Sequence[np.dtype]
    ) -> list[Any]:
        formula = trace(function, dtypes)
        made: list[Any] = []
        for step in formula.steps:
            operands = [made[at] for at in step.operands]
            source = formula.steps[step.operands[0]].dtype if operands else step.dtype
            if step.op == "input":
                made.append(values[step.detail])
            elif step.op == "const":
                made.append(self.constant(step.constant, step.dtype))
            elif step.op == "where":
                made.append(self.builder.select(*operands))
            elif step.op == "cast":
                made.append(self.cast(operands[0], source, step.dtype))
            elif step.op == "bitcast":
                made.append(self.builder.bitcast(operands[0], self.type(step.dtype)))
            else:
                compute = self._float if source.kind == "f" else self._integer
                made.append(compute(step.op, source, operands))
        return [made[result] for result in formula.results]

    def _float(self, op: str, dtype: np.dtype, operands: list[Any]) -> Any:
        b = self.builder
        if op in _COMPARISONS:
            return (b.fcmp_unordered if op == "ne" else b.fcmp_ordered)(_COMPARISONS[op], *operands)
        if op in _FLOAT_INSTRUCTIONS:
            return getattr(b, _FLOAT_INSTRUCTIONS[op])(*operands)
        if dtype == FLOAT32 and op in approximations.FLOAT32_FUNCTIONS:
            return self.evaluate(approximations.FLOAT32_FUNCTIONS[op], operands, [dtype])[0]
        if op not in _LIBM_ONLY:
            name = f"llvm.{_LLVM_FUNCTIONS.get(op, op)}.{self.suffix(dtype)}"
            return call(b, name, self.type(dtype), *operands)
        (result,) = operands
        if not self.width:
            return call(b, op, result.type, result)
        for lane in map(I32, range(self.width)):
            value = call(b, op, element_type(dtype), b.extract_element(result, lane))
            result = b.insert_element(result, value, lane)
        return result

    def _integer(self, op: str, dtype: np.dtype, operands: list[Any]) -> Any:
        b, signed = self.builder, dtype.kind == "i"
        compare = b.icmp_signed if signed else b.icmp_unsigned
        zero, first = self.constant(0, dtype), operands[0]
        if op in _COMPARISONS:
            return compare(_COMPARISONS[op], *operands)
        if op == "abs":
            return b.select(compare("<", first, zero), b.sub(zero, first), first)
        if op == "neg":
            return b.sub(zero, first)
        if op == "fma":
            return b.add(b.mul(first, operands[1]), operands[2])
        if op == "shr":
            return (b.ashr if signed else b.lshr)(*operands)
        if op not in ("div", "rem"):
            return getattr(b, _INTEGER_INSTRUCTIONS.get(op, op))(*operands)
        # The processor traps on x / 0 and on the lowest integer over -1.
        divisor, one = operands[1], self.constant(1, dtype)
        traps = compare("==", divisor, zero)
        if signed:
            traps = b.or_(traps, compare("==", divisor, b.sub(zero, one)))
        result = getattr(b, ("s" if signed else "u") + op)(first, b.select(traps, one, divisor))
        return b.select(traps, b.mul(first, divisor), result) if op == "div" else result

    def cast(self, value: Any, source: np.dtype, target: np.dtype) -> Any:
        b, kind = self.builder, self.type(target)
        if source == target:
            return value
        if source in COMPACT or target in COMPACT:
            return self._cast_compact(value, source, target)
        if target == BOOL:
            return self.evaluate(lambda x: x != 0, [value], [source])[0]
        if source.kind == "f":
            if target.kind == "f":
                return (b.fpext if target == FLOAT64 else b.fptrunc)(value, kind)
            return self._float_to_integer(value, source, target)
        if target.kind == "f":
            return (b.sitofp if source.kind == "i" else b.uitofp)(value, kind)
        if source != BOOL and target.itemsize <= source.itemsize:
            return b.trunc(value, kind) if target.itemsize < source.itemsize else value
        return (b.sext if source.kind == "i" else b.zext)(value, kind)

    def _cast_compact(self, value: Any, source: np.dtype, target: np.dtype) -> Any:
        b = self.builder
        half = ir.VectorType(ir.HalfType(), self.width) if self.width else ir.HalfType()
        if source == FLOAT16 and _CONVERTS_FLOAT16:
            return self.cast(b.fpext(b.bitcast(value, half), self.type(FLOAT32)), FLOAT32, target)
        if target == FLOAT16 and _CONVERTS_FLOAT16:
            return b.bitcast(b.fptrunc(self.cast(value, source, FLOAT32), half), self.type(target))
        convert = from_compact if source in COMPACT else to_compact
        return self.evaluate(lambda x: convert(x, target), [value], [source])[0]

    def _float_to_integer(self, value: Any, source: np.dtype, target: np.dtype) -> Any:
        """NaN and values out of range give the lowest integer, as on x86, instead of poison."""
        wide = INT32 if np.can_cast(target, INT32) else INT64
        lowest = int(np.iinfo(wide).min)
        (fits,) = self.evaluate(lambda x: abs(x) < -lowest, [value], [source])
        whole = self.builder.fptosi(value, self.type(wide))
        return self.cast(
            self.builder.select(fits, whole, self.constant(lowest, wide)), wide, target
        )
