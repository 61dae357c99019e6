import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph.errors import InputError
from netgraph.ir import expr
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.vector import first_lanes, lane_sum, lanes, like, load, splat, store
from tests.kernels.harness import emitted

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 7, 17, 40, 150]), max_size=3).map(tuple)
SPECIAL = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, 1e38, -1e38, 88.7, -103])


def noise(shape, dtype="f4"):
    return np.asarray(np.random.default_rng(0).standard_normal(shape) * 5).astype(dtype)


def mapped(function, x, dtype=None):
    return emitted(lambda emit, x, y: emit.map(function, [x], [y]), [x], x.shape, dtype or x.dtype)


@given(shapes, st.data())
def test_map_broadcasts(shape, data):
    a, b = noise(shape), noise([data.draw(st.sampled_from([1, n])) for n in shape])
    got = emitted(
        lambda e, a, b, y: e.map(lambda a, b: a * 3 - b, [a, b], [y]), [a, b], shape, "f4"
    )
    np.testing.assert_array_equal(got, a * 3 - b)


@given(shapes, st.sampled_from(["f4", "i8", "u1"]), st.data())
def test_copy_follows_strides(shape, dtype, data):
    x, axes = noise(shape, dtype), data.draw(st.permutations(range(len(shape))))
    cut = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    want = x[cut].transpose(axes)
    got = emitted(lambda emit, x, y: emit.copy(x[cut].transpose(*axes), y), [x], want.shape, dtype)
    np.testing.assert_array_equal(got, want)


@given(
    shapes | st.sampled_from([(20000,), (3, 9000), (700, 5)]),
    st.sampled_from(["sum", "max"]),
    st.data(),
)
def test_reduce_over_any_axes(shape, kind, data):
    x, axes = noise(shape), tuple(a for a in range(len(shape)) if data.draw(st.booleans()))
    start = 0 if kind == "sum" else -np.inf
    want = getattr(np, kind)(np.square(x, dtype="f8"), axes, keepdims=True, initial=start)
    got = emitted(
        lambda emit, x, y: emit.reduce(kind, lambda x: x * x, [x], y), [x], want.shape, "f4"
    )
    np.testing.assert_allclose(got, want, rtol=2e-6)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf"])
def test_float32_functions_are_accurate(name):
    spread = np.geomspace(1e-30, 100, 20000)
    x = np.concatenate([SPECIAL, spread, -spread, np.linspace(-10, 10, 20001)], dtype="f4")
    exact = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    with np.errstate(all="ignore"):
        want = exact(x.astype("f8")).astype("f4")
    np.testing.assert_allclose(mapped(getattr(expr, name), x), want, rtol=6e-7, atol=3e-45)


def test_float16_conversions_match_numpy():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    np.testing.assert_array_equal(
        mapped(lambda x: expr.cast(x, "f4"), halves, "f4"), halves.astype("f4")
    )
    x = np.concatenate([SPECIAL, np.geomspace(1e-9, 1e5, 50000)], dtype="f4")
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(mapped(lambda x: expr.cast(x, "f2"), x, "f2"), x.astype("f2"))


def test_integer_division_never_traps():
    a, b = np.int32([7, -7, 5, -(2**31)]), np.int32([2, 2, 0, -1])
    got = emitted(lambda e, a, b, y: e.map(lambda a, b: a / b, [a, b], [y]), [a, b], (4,), "i4")
    assert got.tolist() == [3, -3, 0, -(2**31)]


@pytest.mark.parametrize("bad", [0, 9999])
def test_check_stops_the_tape(bad):
    def explain(context, x):
        raise InputError(f"at {np.argmin(x)}")

    def bind(emit, x, y):
        emit.check(lambda x: x > 0, [x], explain)
        emit.copy(x, y)

    x = np.ones(10000, "i4")
    assert emitted(bind, [x], x.shape, "i4").all()
    x[bad] = 0
    with pytest.raises(InputError, match=f"at {bad}"):
        emitted(bind, [x], x.shape, "i4")


@kernel
def normalize_rows(start, stop, x, y, width):
    for row in range(start, stop):
        source, total = x + row * width, splat(x, 0)
        for at in range(0, width, lanes(x)):
            value = expr.exp(load(source, at, width - at))
            total += expr.where(first_lanes(value, width - at), value, 0)
        scale = like(x, 1) / lane_sum(total)
        for at in range(0, width, lanes(x)):
            store(y + row * width, at, expr.exp(load(source, at, width - at)) * scale, width - at)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_vector_layer(dtype):
    x = noise((300, 37), dtype)
    got = emitted(
        lambda emit, x, y: emit.launch(normalize_rows, 300, x, y, 37, cost=100), [x], x.shape, dtype
    )
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@inline
def doubled(value):
    return value + value


def test_for_each_runs_plain_python():
    def body(index, x, y, shifts):
        y[index] = doubled(x[index]) + shifts[index % 2]

    x = noise(5000)
    got = emitted(
        lambda emit, x, y: emit.for_each(body, 5000, x, y, np.float32([0, 1])), [x], x.shape, "f4"
    )
    np.testing.assert_allclose(got, 2 * x + np.arange(5000) % 2, atol=1e-5)


def test_erf_ends_at_exactly_one():
    x = np.float32([3.92, 4, 50, np.inf])
    assert mapped(expr.erf, np.concatenate([x, -x])).tolist() == [1] * 4 + [-1] * 4
