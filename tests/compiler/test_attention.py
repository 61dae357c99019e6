"""Attention and LayerNorm are found in the ops that they are written as."""

import numpy as np
import pytest

from netgraph import core
from tests.nets import assert_close, kernels_of, noise, reference, run


def attention(queries, keys, depth=20, heads=4, groups=4, guarded=False):
    """As exporters write it: heads split off, keys repeated for each group, both sides scaled."""
    net = core.Net("attention")

    def by_head(name, count):
        x = net.Transpose(
            net.Reshape(name, [f"{name}4"], shape=[2, -1, count, depth]), axes=[0, 2, 1, 3]
        )
        if count == heads:
            return x
        x = net.Expand([net.ExpandDims(x, dims=[2]), "repeated"])
        return net.Reshape(x, [f"{name}_all"], shape=[2, heads, -1, depth])

    q, k, v = by_head("q", heads), by_head("k", groups), by_head("v", groups)
    k = net.Mul([net.Transpose(k, axes=[0, 1, 3, 2]), "scale"])
    scores = net.BatchMatMul([net.Mul([q, "scale"]), k])
    weights = net.Softmax(net.Add([scores, "mask"]), "weights", axis=3)
    if guarded:
        weights = net.Where([net.IsNaN(weights), "zero", weights])
    net.Transpose(net.BatchMatMul([weights, v]), "y", axes=[0, 2, 1, 3])
    mask = np.where(np.tri(queries, keys, keys - queries, bool), 0, -np.inf)
    feeds = {
        "q": noise(2, queries, heads * depth),
        "k": noise(2, keys, groups * depth, seed=1),
        "v": noise(2, keys, groups * depth, seed=2),
        "mask": np.float32([[mask], [mask[:, ::-1]]]),
        "scale": np.float32([0.7]),
        "zero": np.float32([0]),
        "repeated": np.int64([1, 1, heads // groups, 1, 1]),
    }
    return net, feeds


@pytest.mark.parametrize("queries, keys, groups", [(9, 9, 4), (150, 700, 2), (1, 333, 2)])
def test_attention_is_one_kernel(queries, keys, groups):
    net, feeds = attention(queries, keys, groups=groups)
    assert kernels_of(net, feeds, ["y"]) == ["attention"]
    assert_close(run(net, feeds, ["y"]), reference(net, feeds, ["y"]))


@pytest.mark.parametrize("guarded", [False, True])
def test_rows_that_are_all_masked_or_nan(guarded):
    net, feeds = attention(9, 9, guarded=guarded)
    feeds["mask"][0, 0, 2], feeds["q"][1, 4, 0], feeds["mask"][1, 0, 7, 8] = -np.inf, np.nan, np.inf
    assert "attention" in kernels_of(net, feeds, ["y"])
    (y,) = run(net, feeds, ["y"])
    assert np.isnan(y).any() != guarded
    assert_close([y], reference(net, feeds, ["y"]))


def test_the_weights_inside_can_still_be_kept():
    net, feeds = attention(9, 9)
    assert_close(run(net, feeds, ["y", "weights"]), reference(net, feeds, ["y", "weights"]))


@pytest.mark.parametrize("length, fused", [(12, True), (1, False)])
def test_layer_norm_in_nine_ops(length, fused):
    net = core.Net("norm")
    centred = net.Sub(["x", net.ReduceMean("x", "mean", axes=[2])])
    variance = net.ReduceMean(net.Pow(centred, exponent=2.0), axes=[2])
    unit = net.Div([centred, net.Sqrt(net.Add([variance, "epsilon"]))])
    net.Add([net.Mul(["gain", unit]), "bias"], "y")
    feeds = {
        "x": noise(2, 3, length),
        "gain": noise(12),
        "bias": noise(12, seed=1),
        "epsilon": np.float32([0.1]),
    }
    assert (kernels_of(net, feeds, ["y"]) == ["layer_norm"]) == fused
    assert_close(run(net, feeds, ["y", "mean"]), reference(net, feeds, ["y", "mean"]))
