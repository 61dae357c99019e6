import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from netgraph import core, workspace
from tests.compiler.layers import Layers
from tests.nets import assert_close, kernels_of, noise, reference, run

ONE_INPUT = ["conv", "pointwise", "depthwise", "bn", "scale", "shift", "relu", "pool"]


@given(st.data())
def test_random_graphs_give_the_unoptimised_result(data):
    layers, x = Layers((data.draw(st.integers(1, 2)), 8, 6, 7)), "x"
    for kind in data.draw(
        st.lists(st.sampled_from([*ONE_INPUT, "join", "residual"]), min_size=3, max_size=9)
    ):
        others = [] if kind in ONE_INPUT else [data.draw(st.sampled_from(list(layers.blobs)))]
        x = getattr(layers, kind)(x, *others)
    outputs = [x, data.draw(st.sampled_from(list(layers.blobs)))]
    plain = run(layers.net, layers.feeds, outputs, optimize=False)
    assert_close(plain, reference(layers.net, layers.feeds, outputs))
    assert_close(run(layers.net, layers.feeds, outputs), plain)
    assert_close(run(layers.net, layers.feeds, outputs, guard=False), plain)  # in a shared arena


def test_a_residual_block_is_one_kernel_a_convolution():
    layers = Layers((1, 8, 6, 7))
    first = layers.relu(layers.bn(layers.pointwise("x")))
    y = layers.relu(
        layers.residual(layers.shift(layers.scale(layers.bn(layers.pointwise(first)))), first)
    )
    assert layers.kernels(y) == ["transpose", "product", "product", "transpose"]
    layers.check([y])


def test_a_dense_block_copies_nothing():
    layers = Layers((1, 8, 6, 7))
    x = layers.pointwise("x")
    for _ in range(3):
        x = layers.join(layers.pointwise(layers.relu(layers.bn(x))), x)
    y = layers.pointwise(x)
    assert layers.kernels(y) == ["transpose", *["product"] * 5, "transpose"]
    layers.check([y])


def test_relu_mask_and_pointwise_convolution_are_one_kernel():
    layers = Layers((2, 8, 9, 11))
    layers.feeds["mask"] = (noise(5, 8) > 0).astype("u1")
    y = layers.add("MaskedConv", ["x", layers.weight(5, 8, 1, 1), "mask", layers.weight(5)], relu=1)
    assert layers.kernels(y) == ["product"]
    layers.check([y])


def test_unwanted_work_is_dropped_and_a_chain_is_one_kernel():
    layers = Layers((1, 8, 6, 7))
    layers.conv("x")
    assert layers.kernels(layers.relu(layers.scale(layers.add("Tanh", ["x"])))) == ["map"]


def test_folded_weights_follow_their_sources():
    layers = Layers((1, 8, 6, 7))
    y = layers.bn(layers.conv("x"))
    for name, value in layers.feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(layers.net, outputs=[y])
    for name in [*layers.feeds, *["w1"] * 6]:  # in the end, too often to count as a weight
        layers.feeds[name] = layers.feeds[name] * 2
        workspace.FeedBlob(name, layers.feeds[name])
        workspace.RunNet(layers.net)
        assert_close([workspace.FetchBlob(y)], reference(layers.net, layers.feeds, [y]))


def test_an_update_fused_into_its_gradient_leaves_the_old_weights_for_other_readers():
    net = core.Net("step")
    net.FCGradient(["x", "w", "dy"], ["dw", "db", "dx"])
    net.WeightedSum(["w", "one", "dw", "rate"], "w")
    feeds = {"x": noise(16, 40), "w": noise(24, 40), "dy": noise(16, 24)}
    feeds |= {"one": np.float32([1]), "rate": np.float32([-0.5])}
    assert_close(run(net, feeds, ["w", "dx"]), reference(net, feeds, ["w", "dx"]))


def test_data_far_from_zero_is_centred_before_it_is_scaled():
    net = core.Net("standardise")
    net.Mul([net.Sub(["x", "mean"]), "scale"], "y")
    feeds = {"mean": np.float32([1e6, 1e6]), "scale": np.float32([0.3, 0.7])}
    feeds["x"] = feeds["mean"] + np.float32([[1, 2], [3, 4]])
    assert_close(run(net, feeds, ["y"]), reference(net, feeds, ["y"]))


def test_a_root_of_a_convolution_of_zeros_is_zero():
    x, w = np.abs(noise(1, 64, 28, 28)), np.abs(noise(64, 64, 3, 3))
    x[..., 13:] = 0
    net = core.Net("root")
    net.Sqrt(net.Conv(["x", "w"], "c", kernel=3, pad=1), "y")
    net.Sqrt(net.Relu(net.Conv(["x", "w"], kernel=3, pad=1)), "clamped")
    assert not run(net, {"x": x, "w": w}, ["y"])[0][..., 14:].any()
    assert "winograd" in kernels_of(net, {"x": x, "w": w}, ["clamped"])


def test_folding_keeps_a_cancellation():
    x, net = np.float32([1.7e9 + 128 * k for k in range(4)]), core.Net("times")
    net.Mul([net.Add([net.Mul(["x", "a"]), "b"]), "c"], "y")
    feeds = {"x": x, "a": np.float32([1]), "b": np.float32([-1.7e9]), "c": np.float32([1 / 300])}
    assert_close(run(net, feeds, ["y"]), [(x + feeds["b"]) * feeds["c"]])
