"""The kernel that works out a program's numbers for the sizes of a run."""

import math

import numpy as np

from netgraph.kernels.jit import kernel
from netgraph.kernels.vector import Pointer

OPS = (
    "+", "*", "//", "min", "max", "less", "<", "<=", "==", "!=",
    "real", "+.", "-.", "*.", "/.", "ceil", "single",
)  # fmt: skip
"""A step is the position of its op here, then those of its result and of its two operands."""
(
    _ADD, _MULTIPLY, _DIVIDE, _MIN, _MAX, _LESS, _BELOW, _AT_MOST, _EQUAL, _UNEQUAL,
    _REAL, _ADD_REAL, _SUBTRACT_REAL, _MULTIPLY_REAL, _DIVIDE_REAL, _CEIL, _SINGLE,
) = range(len(OPS))  # fmt: skip
_LARGEST = 2.0**62


@kernel
def evaluate(
    start: int, stop: int, steps: Pointer, whole: Pointer, real: Pointer, single: Pointer
) -> int:
    """The last three are one table. Returns 0, or one more than the step that failed."""
    for at in range(start, stop):
        op, to, left, right = steps[4 * at], steps[4 * at + 1], steps[4 * at + 2], steps[4 * at + 3]
        a, b, good = whole[left], whole[right], True
        if op == _ADD:
            whole[to] = a + b
            good = (a ^ whole[to]) & (b ^ whole[to]) >= 0
        elif op == _MULTIPLY:
            whole[to], good = a * b, abs(float(a) * float(b)) < _LARGEST
        elif op == _DIVIDE:
            whole[to], good = a // b, b != 0
        elif op <= _LESS:
            whole[to] = np.int64(a < b) if op == _LESS else a if (a < b) == (op == _MIN) else b
        elif op <= _AT_MOST:
            good = a < b or (op == _AT_MOST and a == b)
        elif op <= _UNEQUAL:
            good = (a == b) == (op == _EQUAL)
        elif op == _REAL:
            real[to] = a
        elif op == _ADD_REAL:
            real[to] = real[left] + real[right]
        elif op == _SUBTRACT_REAL:
            real[to] = real[left] - real[right]
        elif op == _MULTIPLY_REAL:
            real[to] = real[left] * real[right]
        elif op == _DIVIDE_REAL:
            real[to], good = real[left] / real[right], real[right] != 0
        elif op == _CEIL:
            whole[to], good = math.ceil(real[left]), abs(real[left]) < _LARGEST
        else:
            single[2 * to] = real[left]
        if not good:
            return at + 1
    return 0
