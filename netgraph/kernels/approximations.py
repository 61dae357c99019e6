"""float32 functions as arithmetic that vectorises, where libm's would run one lane at a time.

Each is within a few units in the last place, and treats NaN and infinity as libm does.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.expr import bitcast, cast, fma, maximum, minimum, where
from netgraph.ir.types import FLOAT32, INT32

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
LN2_HIGH = 0.693359375  # few enough bits that its multiples are exact
_LN2_LOW = math.log(2) - LN2_HIGH
_SMALLEST_NORMAL = 2.0**-126


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Coefficients run from the constant term up."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def _power_of_two(exponent: Any) -> Any:
    return bitcast((exponent + 127) << 23, FLOAT32)


def exp(x: Any) -> Any:
    vanishes = x < -104  # kept out of the arithmetic, where underflow is slow
    x = minimum(where(vanishes, 0, x), 89)
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    whole = shifted - ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    exponent = bitcast(shifted, INT32) - int(np.float32(ROUNDER).view(INT32))
    half = exponent >> 1  # in two factors, so that the ends of the range are reached
    return where(vanishes, 0, series * _power_of_two(half) * _power_of_two(exponent - half))


def expm1(x: Any) -> Any:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)])
    return where(abs(x) < 0.4, series, exp(x) - 1)


def log(x: Any) -> Any:
    denormal = x < _SMALLEST_NORMAL
    bits = bitcast(where(denormal, x * 2.0**24, x), INT32)
    exponent = (bits - int(np.float32(0.5**0.5).view(INT32))) >> 23
    mantissa = bitcast(bits - (exponent << 23), FLOAT32)  # between sqrt(1/2) and sqrt(2)
    whole = cast(where(denormal, exponent - 24, exponent), FLOAT32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    result = fma(whole, LN2_HIGH, fma(whole, _LN2_LOW, series))
    special = where(x == 0, -np.inf, where(x < 0, np.nan, x))
    return where((x > 0) & (x < np.inf), result, special)


def log1p(x: Any) -> Any:
    rounded = 1 + x
    return where((rounded == 1) | (x == np.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: Any) -> Any:
    series = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925])
    size = 1 - 2 / (exp(2 * minimum(abs(x), 10)) + 1)
    return where(abs(x) < 0.35, series, where(x < 0, -size, size))


def erf(x: Any) -> Any:
    """x times a ratio of polynomials in x^2, fitted for the least relative error up to where it is 1."""
    x = maximum(minimum(x, 3.92), -3.92)
    above = _polynomial(
        x * x, [1.1283791, 0.19040708, 0.052748807, 0.0037656443, 2.8488354e-4, 2.050085e-6]
    )
    below = _polynomial(x * x, [1, 0.5020766, 0.11410937, 0.014969271, 0.0011625425, 3.8091734e-5])
    return maximum(minimum(x * (above / below), 1), -1)


FLOAT32_FUNCTIONS = {each.__name__: each for each in (exp, expm1, log, log1p, tanh, erf)}
