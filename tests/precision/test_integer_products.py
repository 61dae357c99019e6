"""Integer sums are exact for any weights, and folding them changes nothing but rounding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph import core
from netgraph._settings import settings as options
from netgraph.kernels import integer
from netgraph.primitives.integer_product import IntegerProduct
from netgraph.workspace import Workspace
from tests.ops.calls import check_against_reference, run_guarded

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def weights(rng, shape):
    """Narrow, wide or extreme, so that they need one piece, a few, or the most."""
    spread = rng.choice([15, 40, 1000])
    return np.clip(rng.normal(0, spread, shape), -128, 127).astype(np.int8)


def data(rng, shape):
    return np.clip(rng.normal(200, rng.choice([60, 1000]), shape), 0, 255).astype(np.uint8)


def check(op_type, *values, **args):
    inputs = {f"x{at}": value for at, value in enumerate(values)}
    check_against_reference(core.CreateOperator(op_type, list(inputs), "y", **args), inputs)


@pytest.mark.parametrize("w, zero", [(127, 0), (-128, 0), (127, -128), (-128, 127), (64, 0)])
def test_the_largest_products_do_not_saturate(w, zero):
    inputs = {"x": np.full((5, 64), 255, np.uint8), "w": np.full((64, 64), w, np.int8)}
    inputs |= {"x_zero": np.uint8(0), "w_zero": np.int8(zero)}
    workspace = run_guarded(core.CreateOperator("MatMulInteger", list(inputs), "y"), inputs)
    assert (workspace.fetch_blob("y") == 255 * (w - zero) * 64).all()


@quick
@given(seeds, st.integers(1, 140), st.integers(1, 70), st.sampled_from([5, 50, 64, 120]))
def test_any_matrices(seed, rows, terms, columns):
    rng = np.random.default_rng(seed)
    w, zeros = weights(rng, (terms, columns)), weights(rng, columns) * np.int8(seed % 2)
    check("MatMulInteger", data(rng, (rows, terms)), w, data(rng, ()), zeros)


@quick
@given(seeds, st.integers(1, 3), st.integers(1, 2), st.integers(1, 12))
def test_any_convolution(seed, rank, groups, channels):
    rng = np.random.default_rng(seed)
    x = data(rng, (2, groups * channels, *rng.integers(5, 8, rank)))
    w = weights(rng, (groups * 9, channels, *rng.integers(1, 4, rank)))
    window = {name: rng.integers(1, 3, rank) for name in ("strides", "dilations")}
    pads = rng.integers(0, 3, 2 * rank)
    check("ConvInteger", x, w, data(rng, ()), weights(rng, ()), group=groups, pads=pads, **window)


def test_long_sums_of_two_batches_are_exact():
    rng = np.random.default_rng(0)
    check("MatMulInteger", data(rng, (2, 3, 3001)), data(rng, (2, 3001, 4)))


def residual_block(rng):
    """A quantized net as ONNX Runtime's tool writes one, with its blobs."""
    net, blobs = core.Net("block"), {"x": rng.standard_normal((2, 16, 7, 9), np.float32)}

    def constant(value):
        blobs[name := f"c{len(blobs)}"] = value
        return name

    def requantized(x, scale, zero):
        parameters = [constant(np.float32(scale)), constant(zero)]
        return net.DequantizeLinear([net.QuantizeLinear([x, *parameters]), *parameters])

    def layer(x, kernel):
        w, scales = weights(rng, (16, 16, kernel, kernel)), rng.uniform(1, 2, 16) / 1500
        w = net.DequantizeLinear([constant(w), constant(np.float32(scales))], axis=0)
        bias = constant(rng.standard_normal(16, np.float32))
        return net.Conv([x, w, bias], kernel=kernel, pad=kernel // 2)

    x = requantized("x", 0.03, np.int8(-5))
    inner = requantized(net.Relu(layer(x, 3)), 0.02, np.uint8(0))
    total = net.Add([requantized(layer(inner, 1), 0.03, np.uint8(131)), x])
    net.Copy(requantized(total, 0.05, np.uint8(100)), "y")
    return net, blobs


def result_of(net, blobs):
    workspace = Workspace()
    for name, value in blobs.items():
        workspace.feed_blob(name, value)
    workspace.create_net(net, outputs=["y"])
    workspace.run_net(net)
    return workspace.fetch_blob("y")


@pytest.mark.skipif(not integer.IS_AVAILABLE, reason="this processor has no integer kernel")
def test_a_residual_block_is_two_integer_products(monkeypatch):
    net, blobs = residual_block(np.random.default_rng(0))
    with options.override(optimize=False):
        expected = result_of(net, blobs)
    made, bind = [], IntegerProduct.bind_cpu
    monkeypatch.setattr(
        IntegerProduct, "bind_cpu", lambda *args: (made.append(args[-1][0].dtype), bind(*args))
    )
    with options.override(guard=True):
        actual = result_of(net, blobs)
    assert made == [np.uint8, np.float32]
    assert np.abs(actual - expected).max() <= 0.051 and np.mean(actual != expected) < 0.01


def test_int8_average_pool_counts_its_padding_as_caffe2_does():
    net = core.Net("pool")
    pooled = net.Int8AveragePool(net.Int8Quantize("x", "q"), "pooled", kernel=3, pad=1)
    net.Int8Dequantize(pooled, "y")
    assert result_of(net, {"x": np.full((1, 1, 1, 1), 90, np.float32)}).item() == 10


def test_ops_that_watch_see_an_int8_blob_as_real_values():
    net = core.Net("int8")
    net.Summarize(net.Int8Quantize("x", "q", Y_scale=0.5, Y_zero_point=4), "y")
    low, high, mean, _ = result_of(net, {"x": np.float32([-9, 0.3, 3])})
    assert (low, high, mean) == (-2, 3, 0.5)
