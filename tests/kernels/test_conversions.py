"""Casts of the compact dtypes, against NumPy's with ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from netgraph import core
from netgraph.ir.types import FLOAT16, HALVES, SMALL_FLOATS, SMALL_INTEGERS, stored_as
from netgraph.kernels.conversions import from_compact, to_compact
from netgraph.workspace import Workspace
from tests.kernels.harness import emitted


def every_value(dtype):
    info = ml_dtypes.iinfo(dtype) if dtype in SMALL_INTEGERS else ml_dtypes.finfo(dtype)
    return np.arange(1 << info.bits).astype(stored_as(dtype)).view(dtype)


def hard_cases(dtype):
    """Each value, each tie between two, their neighbours, and what is out of range."""
    exact = np.unique(every_value(dtype).astype(np.float64))
    marks = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, exact * 1.04, exact / 2])
    marks = np.float32([*marks, np.inf, -np.inf, 1e30, -0.0])
    return np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf)])


def cast(x, dtype, **args):
    workspace = Workspace()
    workspace.feed_blob("x", x)
    workspace.run_operator_once(core.CreateOperator("Cast", "x", "y", to=dtype.name, **args))
    return workspace.fetch_blob("y")


def mapped(function, x, dtype):
    return emitted(lambda emit, x, y: emit.map(function, [x], [y]), [x], x.shape, dtype)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", HALVES + SMALL_FLOATS + SMALL_INTEGERS, ids=str)
def test_every_value_and_every_tie(dtype):
    with np.errstate(all="ignore"):
        values, singles = every_value(dtype), hard_cases(dtype)
        assert_same(cast(values, np.dtype("f4")), values.astype(np.float32))
        if dtype in SMALL_INTEGERS:
            singles = singles[np.abs(singles) < 100]
        elif not np.isnan(np.float32("nan").astype(dtype)):
            singles = singles[~np.isnan(singles)]
        if dtype != ml_dtypes.float8_e8m0fnu:
            assert_same(cast(singles, dtype), singles.astype(dtype))


@pytest.mark.parametrize(
    "mode, expected", [("up", [1, 2, 2]), ("nearest", [1, 1, 2]), ("down", [1, 1, 1])]
)
def test_powers_of_two(mode, expected):
    x = np.float32([1, -1.25, 1.5, 0, np.inf])
    y = cast(x, np.dtype(ml_dtypes.float8_e8m0fnu), round_mode=mode)
    np.testing.assert_array_equal(y.astype(np.float32), [*expected, 2.0**-127, np.nan])


def test_saturation():
    x, dtype = np.float32([500, -np.inf, np.nan, 3]), np.dtype(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(np.float32(cast(x, dtype, saturate=True)), [448, -448, np.nan, 3])
    np.testing.assert_array_equal(np.float32(cast(x, dtype)), [np.nan, np.nan, np.nan, 3])


def test_float16_without_the_processor():
    """The arithmetic that serves CUDA, and processors that cannot convert."""
    with np.errstate(all="ignore"):
        values, singles = every_value(FLOAT16), hard_cases(FLOAT16)
        assert_same(
            mapped(lambda x: from_compact(x, np.dtype("f4")), values, "f4"), np.float32(values)
        )
        assert_same(mapped(lambda x: to_compact(x, FLOAT16), singles, "f2"), np.float16(singles))
