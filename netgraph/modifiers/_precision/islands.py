"""Which ops can take 16 bits, and which of those must stay in float32, from the values watched."""

import collections
from collections.abc import Iterator, Mapping, Sequence

import ml_dtypes
import numpy as np

from netgraph.errors import NetgraphError
from netgraph.ir.operator import HostOperator
from netgraph.ir.origin import PROBE
from netgraph.ir.registry import parse_quietly
from netgraph.ir.types import BOOL, FLOAT32, INDICES, TensorType, ValuesUnknown
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.subject import Subject
from netgraph.ops.elementwise.casting import Cast
from netgraph.proto import OperatorDef

_MASK_BELOW = -1e9
_MOST_ROUNDING = 0.1
"""A constant that rounding changes by more than this share has underflowed."""
_STEPS_AFTER_AN_EPSILON = 3


def rounded(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return x.astype(dtype)


def with_smaller_masks(
    subject: Subject, constants: Mapping[str, np.ndarray], dtype: np.dtype
) -> tuple[Draft, list[str]]:
    """A mask's "minus infinity" is often float32's lowest number, which would round to -inf.

    It becomes half the lowest of `dtype`, so that adding a score to it does not overflow.
    """
    rewrite, lowest = Rewrite(subject.draft, subject.outputs), float(ml_dtypes.finfo(dtype).min)
    new: dict[str, str] = {}
    for name, x in constants.items():
        if x.size and -np.inf < x.min() < min(lowest, _MASK_BELOW):
            smaller = np.where(x < min(lowest, _MASK_BELOW), np.float32(lowest / 2), x)
            new[name] = rewrite.weight(f"{name}/in_range", smaller)
            subject.types[new[name]] = subject.types[name]
    for op in subject.draft.net.op:
        rewrite.copy(op, [new.get(name, name) for name in op.input])
    return rewrite.finish(), list(new)


def float_inputs(subject: Subject, op: OperatorDef) -> list[str]:
    """An empty constant stands for an input that is left out, and keeps its dtype."""
    floats = filter(subject.is_float32, op.input)
    return [name for name in floats if subject.types[name].size or name not in subject.constants]


def can_convert(subject: Subject, op: OperatorDef, dtype: np.dtype) -> bool:
    """Whether its float32 results would follow its inputs to `dtype`, and keep their shapes."""
    floats, blobs = float_inputs(subject, op), [*op.input, *op.output]
    if not floats or not any(map(subject.is_float32, op.output)) or op.name == PROBE:
        return False
    if any(name in subject.rewritten or name not in subject.types for name in blobs):
        return False
    types = [subject.types[name] for name in blobs]
    parsed = parse_quietly(op)
    is_quantized = any(each.dtype in (np.int8, np.uint8) for each in types)
    if is_quantized or any(each.encoding for each in types) or isinstance(parsed, HostOperator):
        return False
    if isinstance(parsed, Cast):
        return True
    inputs = types[: len(op.input)]
    narrow = [
        x.like(dtype=dtype) if n in floats else x for n, x in zip(blobs, inputs, strict=False)
    ]
    try:
        parsed.infer(inputs)
    except ValuesUnknown:  # a shape is worked out from an input: it must not be from a float
        return any(each.dtype in INDICES for each in inputs)
    try:
        results: Sequence[TensorType] = parsed.infer(narrow)
    except NetgraphError:  # such an op runs in float32, and its results are rounded
        return True
    pairs = zip(op.output, results, strict=False)
    return all(result.dtype != FLOAT32 for name, result in pairs if subject.is_float32(name))


class Islands:
    """`reasons` says why each op, by its position, stays in float32."""

    def __init__(
        self,
        subject: Subject,
        draft: Draft,
        constants: Mapping[str, np.ndarray],
        dtype: np.dtype,
        headroom: float,
    ) -> None:
        self._subject, self._ops, self._dtype = subject, draft.net.op, dtype
        self._constant, self._limits = draft.constants(), ml_dtypes.finfo(dtype)
        self.unfit: dict[str, str] = {}
        """What is wrong with each blob that 16 bits cannot hold."""
        self._tiny: set[str] = set()
        for name, x in constants.items():
            self._judge_constant(name, x)
        blobs = [*subject.first, *(name for op in self._ops for name in op.output)]
        watched = set(filter(subject.is_float32, blobs)) - constants.keys()
        for name, found in subject.watch(draft, watched).items():
            peak = max(-found.min, found.max) if found.finite else 0
            if peak * headroom > float(self._limits.max):
                self.unfit[name] = f"reaches {peak:.3g}"
            elif 0 < peak < float(self._limits.smallest_normal):
                self.unfit[name] = f"never exceeds {peak:.3g}"
        self.convertible = [
            at for at, op in enumerate(self._ops) if can_convert(subject, op, dtype)
        ]
        found_reasons = [*self._counting(), *self._after_epsilons(), *self._out_of_range()]
        allowed = set(self.convertible)
        self.reasons = {at: reason for at, reason in found_reasons if at in allowed}

    def _judge_constant(self, name: str, x: np.ndarray) -> None:
        magnitudes = np.abs(x)
        peak = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
        narrow = float(rounded(np.array(peak), self._dtype))
        if abs(narrow - peak) > _MOST_ROUNDING * peak:
            self.unfit[name] = f"holds {peak:.3g}, which would become {narrow:.3g}"
            if peak < 1:
                self._tiny.add(name)

    def _lost_arguments(self, op: OperatorDef) -> list[float]:
        """A normalization adds its `epsilon` in float32, whatever its inputs are."""
        values = (arg.f for arg in op.arg if arg.f and arg.name != "epsilon")
        return [x for x in values if not rounded(np.array(x), self._dtype)]

    def _out_of_range(self) -> Iterator[tuple[int, str]]:
        for at, op in enumerate(self._ops):
            for value in self._lost_arguments(op):
                yield at, f"its argument {value:.3g} would leave a result of 0"
            for name in filter(self.unfit.__contains__, op.input):
                yield at, f"its input {self._subject.old_name(name)!r} {self.unfit[name]}"
            for name in filter(self.unfit.__contains__, op.output):
                yield at, f"its result {self.unfit[name]}"

    def _after_epsilons(self) -> Iterator[tuple[int, str]]:
        """A sum with an epsilon is as small as that on some input, which no sample need show."""
        steps_left = collections.Counter(dict.fromkeys(self._tiny, _STEPS_AFTER_AN_EPSILON + 1))
        for at, op in enumerate(self._ops):
            left = max((steps_left[name] for name in op.input), default=0)
            if self._lost_arguments(op):
                left = _STEPS_AFTER_AN_EPSILON + 1
            if left:
                yield at, "its input may be as small as an epsilon"
                if len(set(float_inputs(self._subject, op)) - self._constant) <= 1:
                    steps_left.update(dict.fromkeys(op.output, left - 1))

    def _counting(self) -> Iterator[tuple[int, str]]:
        """Positions and counts grow with the input, and 16 bits skip integers from 257 or 2,049."""
        subject, counts = self._subject, set[str]()
        for at, op in enumerate(self._ops):
            floats = float_inputs(subject, op)
            small = {
                name
                for name in self._constant.intersection(floats)
                if subject.types[name].size == max(subject.types[name].shape, default=1)
            }
            dtypes = [subject.types[name].dtype for name in op.input if name in subject.types]
            if not floats and any(each in (*INDICES, BOOL) for each in dtypes):
                counts.update(set(op.output) - self._constant)
            elif not counts.isdisjoint(floats) and counts.issuperset(set(floats) - small):
                counts.update(op.output)
                yield at, "it works on positions, counts or a mask"
