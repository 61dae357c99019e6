"""ONNX ops that become several ops here, and values at which an op is easy to get wrong."""

import numpy as np
import pytest

from netgraph import InputError, workspace
from netgraph.onnx import backend, import_model, onnxruntime_blobs
from netgraph.testing import check_backward
from tests.onnx.models import assert_close, floats, parse


def run(model, **inputs):
    return workspace.Predictor(None, import_model(model)).run(inputs)


def assert_as_in_onnx_runtime(model, **inputs):
    expected = onnxruntime_blobs(model, inputs)
    for output, actual in zip(model.graph.output, run(model, **inputs), strict=True):
        assert_close(actual, expected[output.name], output.name)


@pytest.mark.parametrize("opset", [11, 18])
def test_ops_that_mark_and_select(opset):
    graph = """(float[2, 3, 4] x, float[3, 4] m, bool[2] keep) =>
        (float[?, ?, ?] a, float[?, ?, ?] b, int32[?, ?] c) {
        a = Hardmax <axis = 1> (x)
        b = Compress <axis = -2> (x, keep)
        c = EyeLike <k = 1, dtype = 6> (m)
    }"""
    inputs = {"x": floats(2, 3, 4), "m": floats(3, 4), "keep": np.array([False, True])}
    assert_as_in_onnx_runtime(parse(graph, opset), **inputs)


def test_batch_normalization_in_training_keeps_the_biased_variance():
    graph = """(float[2, 3, 4] x) => (float[2, 3, 4] y, float[3] mean, float[3] variance) {
        y, mean, variance = BatchNormalization <training_mode = 1, momentum = 0.25> (x, v, v, v, v)
    }"""
    x, v = floats(2, 3, 4), np.array([1, 2, 3], np.float32)
    y, mean, variance = run(parse(graph, v=v), x=x)
    normal = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    assert_close(y, (normal + 1) * v[:, None])
    assert_close(mean, 0.25 * v + 0.75 * x.mean((0, 2)))
    assert_close(variance, 0.25 * v + 0.75 * x.var((0, 2)))


@pytest.mark.parametrize("given", ["", ", float ratio, bool training"])
def test_dropout_in_training(given):
    graph = f"""(float[4000] x{given}) => (float[4000] y, bool[4000] mask) {{
        y, mask = Dropout(x, ratio, training) }}"""
    x, options = floats(4000), {"ratio": np.array(0.25, np.float32), "training": np.array(True)}
    y, mask = run(parse(graph), x=x, **options) if given else run(parse(graph, **options), x=x)
    assert 0.7 < mask.mean() < 0.8
    assert_close(y, x * mask / np.float32(0.75))


def test_random_ops_have_their_distributions_and_follow_their_seeds():
    model = parse("""(float[1, 3] scores) => (float[4000] a, float[4000] b, int32[1, 4000] c) {
        a = RandomUniform <shape = [4000], low = 2.0, high = 4.0, seed = 1.0> ()
        b = RandomNormalLike <mean = 5.0, scale = 2.0, seed = 2.0> (a)
        c = Multinomial <sample_size = 4000, seed = 3.0> (scores)
    }""")
    scores = np.array([[0, -np.inf, np.log(3)]], np.float32)
    (a, b, c), again = run(model, scores=scores), run(model, scores=scores)
    measured = [a.min(), a.max(), b.mean(), b.std(), *np.bincount(c[0]) / 1000]
    np.testing.assert_allclose(measured, [2, 4, 5, 2, 1, 0, 3], atol=0.15)
    for first, second in zip((a, b, c), again, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "op_type", ["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_trigonometry_is_accurate_over_the_whole_range(op_type):
    magnitudes = [0, *np.geomspace(1e-30, 1e38, 400), 1 - 1e-6, 1, 1 + 1e-6, 89, np.inf, np.nan]
    x = np.outer([1, -1], magnitudes).astype(np.float32)
    (y,) = run(parse(f"(float[2, n] x) => (float[2, n] y) {{ y = {op_type}(x) }}"), x=x)
    with np.errstate(all="ignore"):
        expected = getattr(np, op_type.replace("A", "arc").lower())(x.astype(float)).astype(x.dtype)
    np.testing.assert_allclose(y, expected, 2e-6)


def test_a_power_of_integers_is_exact():
    model = parse("(int64[3] a, int64[3] b) => (int64[3] y) { y = Pow(a, b) }")
    (y,) = run(model, a=np.array([3, -2, -1]), b=np.array([39, 63, 101]))
    assert y.tolist() == [3**39, -(2**63), -1]


def test_a_range_of_floats_has_the_length_that_it_has_in_onnx_runtime():
    pytest.importorskip("onnxruntime", "1.30")  # 1.28 counts in float32
    model = parse("(float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }")
    for bounds in np.array([[0, 0.3, 0.1], [-0.7, 1.1, 0.6], [0.1, 0.4, 0.1]], np.float32):
        assert_as_in_onnx_runtime(model, **dict(zip("abc", map(np.array, bounds), strict=True)))


def test_resize_as_tensorflow_writes_it():
    graph = """(float[1, 1, 4, 5] x) => (float[1, 1, ?, ?] y) {
        y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">
            (x, roi, scales)
    }"""
    model = parse(graph, 11, roi=floats(0), scales=np.array([1, 1, 1.5, 0.5], np.float32))
    assert_as_in_onnx_runtime(model, x=floats(1, 1, 4, 5))


def test_an_index_out_of_range_names_the_node():
    graph = """(float[3] x, int64[1, 1] at, float[1] new) => (float[3] y) {
        [write] y = ScatterND(x, at, new) }"""
    with pytest.raises(InputError, match=r"(?s)write.*index 3 is out of range"):
        run(parse(graph), x=floats(3), at=np.array([[3]]), new=floats(1))


def test_a_gradient_does_not_depend_on_the_spelling():
    graph = """(float[4, 3] x, int64[1] axes) => (float[1, 1] y) {
        powers = Pow(x, e)
        rows = Slice(powers, axes, last)
        sums = ReduceSum(rows, axes)
        y = ReduceSum(sums)
    }"""
    net = import_model(parse(graph, e=np.array([2, 3, 4]), last=np.array([3])))
    inputs = {"x": floats(4, 3), "axes": np.array([1]), **net.initializers}
    assert check_backward(net, inputs, wrt=["x"])["x"] < 1e-5


@pytest.mark.parametrize(("rounds", "expected"), [(False, 1), (True, 0)])
def test_the_backend_rounds_between_nodes_only_if_asked(rounds, expected):
    model = parse("(float16[1] a, float16[1] b) => (float16[1] y) { s = Add(a, b) y = Sub(s, a) }")
    inputs = np.array([[4096], [1]], np.float16)
    assert backend.prepare(model, round_16_bit=rounds).run(list(inputs))[0] == expected


def test_the_last_row_has_a_gradient():
    graph = "(float[3, 2] x) => (float[2] y) { h = Tanh(x) y = Gather(h, last) }"
    net = import_model(parse(graph, last=np.array(-1)))
    inputs = {"x": floats(3, 2), **net.initializers}
    assert check_backward(net, inputs, wrt=["x"])["x"] < 1e-5
