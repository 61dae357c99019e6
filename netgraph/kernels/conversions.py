"""Casts to and from the compact dtypes, as arithmetic on their bits that any device can do.

Each gives what NumPy's `astype` gives with `ml_dtypes`.
"""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from netgraph.ir.expr import bitcast, cast, where
from netgraph.ir.types import (
    BFLOAT16,
    FLOAT8_E8M0,
    FLOAT32,
    INT32,
    SMALL_INTEGERS,
    computed_as,
    stored_as,
)

_FRACTION_BITS, _BIAS = 23, 127  # of a float32


class _Format(NamedTuple):
    """A float with a sign, an exponent and a fraction. The last four are bit patterns."""

    fraction_bits: int
    least_exponent: int
    has_infinity: bool
    sign: int
    largest: int
    overflow: int
    nan: int

    @property
    def rebias(self) -> int:
        return (_BIAS - 1 + self.least_exponent) << _FRACTION_BITS

    @property
    def has_one_zero(self) -> bool:
        """Its NaN takes the place of -0."""
        return self.overflow == self.sign


def _format_of(dtype: np.dtype) -> _Format:
    info = ml_dtypes.finfo(dtype)
    special = np.array([float(info.max), np.inf, np.nan], np.float32).astype(dtype)
    patterns = special.view(stored_as(dtype)).tolist()
    has_infinity = bool(np.isinf(special[1]))
    return _Format(info.nmant, info.minexp, has_infinity, 1 << (info.bits - 1), *patterns)


def _widen_float(bits: Any, form: _Format) -> Any:
    magnitude = bits & (form.sign - 1)
    normal = bitcast((magnitude << (_FRACTION_BITS - form.fraction_bits)) + form.rebias, FLOAT32)
    denormal = cast(magnitude, FLOAT32) * 2.0 ** (form.least_exponent - form.fraction_bits)
    size = where(magnitude < 1 << form.fraction_bits, denormal, normal)
    size = where(bits == form.nan if form.has_one_zero else magnitude > form.largest, np.nan, size)
    if form.has_infinity:
        size = where(magnitude == form.overflow, np.inf, size)
    return where((bits & form.sign) != 0, -size, size)


def _narrow_float(x: Any, form: _Format) -> Any:
    bits, dropped = bitcast(abs(x), INT32), _FRACTION_BITS - form.fraction_bits
    normal = (bits - form.rebias + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
    rounder = np.float32(2.0 ** (form.least_exponent + dropped))
    denormal = bitcast(abs(x) + rounder, INT32) - int(rounder.view(INT32))
    finite = where(abs(x) < 2.0**form.least_exponent, denormal, normal)
    magnitude = where(x != x, form.nan, where(finite > form.largest, form.overflow, finite))
    negative = bitcast(x, INT32) < 0
    if form.has_one_zero:
        negative = negative & (magnitude != 0)
    return where(negative, magnitude | form.sign, magnitude)


def _widen(bits: Any, dtype: np.dtype) -> Any:
    if dtype == BFLOAT16:
        return bitcast(bits << 16, FLOAT32)
    if dtype == FLOAT8_E8M0:
        power = bitcast(where(bits == 0, 1 << 22, bits << _FRACTION_BITS), FLOAT32)
        return where(bits == 0xFF, np.nan, power)
    if dtype in SMALL_INTEGERS:
        info = ml_dtypes.iinfo(dtype)
        return ((bits - int(info.min)) & ((1 << info.bits) - 1)) + int(info.min)
    return _widen_float(bits, _format_of(dtype))


def _narrow(x: Any, dtype: np.dtype) -> Any:
    if dtype in SMALL_INTEGERS:
        return x & ((1 << ml_dtypes.iinfo(dtype).bits) - 1)
    bits = bitcast(x, INT32)
    if dtype == BFLOAT16:
        return where(x != x, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    if dtype == FLOAT8_E8M0:
        nearest = where(bits <= 1 << 22, 0, (bits + (1 << 22)) >> _FRACTION_BITS)
        return where((bits > 0) & (x == x), nearest, 0xFF)
    return _narrow_float(x, _format_of(dtype))


def from_compact(x: Any, target: np.dtype) -> Any:
    return cast(_widen(cast(bitcast(x, stored_as(x.dtype)), INT32), x.dtype), target)


def to_compact(x: Any, target: np.dtype) -> Any:
    return bitcast(cast(_narrow(cast(x, computed_as(target)), target), stored_as(target)), target)
