"""A formula of integers, worked out in Python while planning, so that they may be `Size`s."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.expr import COMPARISONS
from netgraph.ir.formula import Formula
from netgraph.ir.sizes import varies
from netgraph.ir.types import BOOL, FLOATS, INDICES, INT64


def _divided(a: Any, b: Any) -> Any:
    """As the kernels do it: toward zero, and 0 for a divisor of 0."""
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "div": _divided,
    "rem": lambda a, b: a - _divided(a, b) * b if b else 0,
    "where": lambda condition, chosen, otherwise: chosen if condition else otherwise,
    "cast": lambda a: a if varies(a) else int(a),
}
_ON_BOOLS = {"not": operator.not_, "cast": bool}


def fits(value: Any, dtype: np.dtype) -> bool:
    """Whether the dtype holds it exactly. A `Size` is checked for overflow as it is worked out."""
    bound = 1 << (np.finfo(dtype).nmant if dtype in FLOATS else 8 * dtype.itemsize - 1)
    return (dtype == INT64 and varies(value)) or -bound <= value < bound


def _element(formula: Formula, inputs: Sequence[Any]) -> Any:
    made: list[Any] = []
    for step in formula.steps:
        if step.op == "input":
            value = inputs[step.detail]
        elif step.op in ("const", "varying"):
            value = step.constant.item() if step.op == "const" else step.detail.number
        else:
            function = (step.dtype == BOOL and _ON_BOOLS.get(step.op)) or _OPS.get(step.op)
            value = function and function(*(made[at] for at in step.operands))
        if value is None or not fits(value, step.dtype):
            return None
        made.append(value)
    return made[formula.results[0]]


def fold_formula(formula: Formula, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
    """The first result, as an array of objects. None if it computes in floats, or if it wraps around."""
    moved = (
        step
        for step in formula.steps
        if not (step.dtype in FLOATS and step.op in ("input", "cast"))
    )
    if not all(step.dtype in (BOOL, *INDICES) for step in moved):
        return None
    arrays = np.broadcast_arrays(*inputs)
    results = [_element(formula, each) for each in zip(*(x.flat for x in arrays), strict=True)]
    if any(each is None for each in results):
        return None
    return np.fromiter(results, object, len(results)).reshape(arrays[0].shape)
