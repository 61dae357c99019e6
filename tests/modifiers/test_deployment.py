import numpy as np
import pytest

from netgraph import brew, core, proto, workspace
from netgraph.errors import NetError, RunError
from netgraph.io.fills import init_net_for
from netgraph.model_helper import ModelHelper
from netgraph.modifiers import ExtractInference, FoldBatchNorm, StripDeviceState, WatchBlobs
from tests.modifiers.nets import feed_random, run, with_sgd

STATISTICS = ["scale", "shift", "mean", "variance"]
LAYERS = [
    ("Conv", (2, 4, 5, 5), (6, 2, 3, 3), {"kernel": 3, "group": 2}),
    ("ConvTranspose", (2, 4, 3, 3), (4, 3, 2, 2), {"kernel": 2, "group": 2}),
    ("ConvTranspose", (2, 3, 3, 4), (4, 2, 2, 3), {"kernel": 2, "group": 2, "order": "NHWC"}),
    ("FC", (2, 5), (6, 5), {}),
    ("FCTransposed", (2, 5), (5, 6), {}),
]


def layer_and_norm(op_type, x_shape, w_shape, args, bias=True):
    rng = np.random.default_rng(0)
    shapes = {"w": w_shape} | dict.fromkeys(["b"] * bias + STATISTICS, 6)
    net = core.Net("folded")
    net.initializers = {k: rng.uniform(0.5, 2, v).astype(np.float32) for k, v in shapes.items()}
    getattr(net, op_type)(["x", "w", "b"][: 2 + bias], "between", **args)
    net.SpatialBN(["between", *STATISTICS], "y", is_test=1, epsilon=0.1, order=args.get("order"))
    feed_random(x=x_shape)
    return net


def types_of(net):
    return [op.type for op in net.Proto().op]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_folding_keeps_the_result(layer, bias):
    net = layer_and_norm(*layer, bias)
    run(net)
    x, before = workspace.FetchBlobs(["x", "y"])
    init_net, net.initializers = init_net_for(net.initializers), {}
    FoldBatchNorm(verify_on={"x": x})(net, init_net)
    assert types_of(net) == [layer[0]]
    assert {op.output[0] for op in init_net.op} == set(net.Proto().external_input) - {"x"}
    (after,) = workspace.Predictor(init_net, net).run([x])
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)


def make_variance_negative(net):
    net.initializers["variance"][0] = -1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda net: net.Relu("between", "other"),
        lambda net: net.AddExternalOutput("between"),
        lambda net: net.FC(["x", "w", "b"], "other"),
        lambda net: net.Scale("mean", "mean", scale=0.5),
        make_variance_negative,
    ],
)
def test_an_unsafe_fold_is_left_out(spoil):
    net, modifier = layer_and_norm(*LAYERS[3]), FoldBatchNorm()
    spoil(net)
    before = types_of(net)
    modifier(net)
    assert (types_of(net), modifier.folded) == (before, 0)


def test_a_fold_that_fails_its_check_is_undone():
    net = layer_and_norm(*LAYERS[3])
    weights = dict(net.initializers)
    with pytest.raises(RunError, match="undone"):
        FoldBatchNorm({"x": workspace.FetchBlob("x")}, tolerance=0)(net)
    assert types_of(net) == ["FC", "SpatialBN"]
    np.testing.assert_equal(net.initializers, weights)


def classifier():
    model = ModelHelper("classifier")
    x = brew.spatial_bn(model, brew.fc(model, "x", "fc", 5, 6), "bn", 6, is_test=False)
    x = brew.dropout(model, x, "dropped", is_test=False)
    _, loss = model.net.SoftmaxWithLoss([x, "label"], ["prob", "loss"])
    model.AddGradientOperators([loss])
    feed_random(x=(4, 5))
    workspace.FeedBlob("label", np.int32([0, 1, 2, 3]))
    with_sgd(model, 0.1)
    return model


def test_extraction_leaves_a_deterministic_net_without_labels():
    model = classifier()
    WatchBlobs()(model.net)
    ExtractInference("prob")(model.net, model.param_init_net)
    assert types_of(model.net) == ["FC", "SpatialBN", "Dropout", "Softmax"]
    weights = {op.output[0] for op in model.param_init_net.Proto().op}
    assert set(model.net.Proto().external_input) == weights | {"x"}
    assert len(weights) == 6
    predictor = workspace.Predictor(model.param_init_net, model.net)
    x = workspace.FetchBlob("x")
    np.testing.assert_allclose(predictor.run([x[:1]])[0], predictor.run([x])[0][:1], rtol=1e-5)


def test_extraction_can_start_in_the_middle_and_refuses_a_gradient():
    model = classifier()
    with pytest.raises(NetError, match="backward pass"):
        ExtractInference("fc_w")(model.net)
    ExtractInference("prob", inputs="bn")(model.net)
    assert types_of(model.net) == ["Dropout", "Softmax"]
    assert list(model.net.Proto().external_input) == ["bn"]


def test_folding_needs_trained_weights():
    model = classifier()
    ExtractInference("prob")(model.net)
    with pytest.raises(NetError, match="needs the value of 'fc_w'"):
        FoldBatchNorm()(model.net)
    with pytest.raises(NetError, match="at random"):
        FoldBatchNorm()(model.net, model.param_init_net)


def test_stripping_keeps_what_decides_the_result():
    inner, net = core.Net("inner"), core.Net("marked")
    gpu = core.DeviceOption(proto.CUDA, 1, random_seed=7)
    hints = {"engine": "CUDNN", "exhaustive_search": 1, "device_option": gpu}
    inner.Conv(["x", "w"], "y", kernel=1, order="NHWC", **hints)
    net.If(["flag"], ["y"], then_net=inner.Proto())
    net.CopyGPUToCPU("y", "z")
    net.RunAllOnGPU()
    StripDeviceState()(net)
    (conv,) = net.Proto().op[0].arg[0].n.op
    assert [arg.name for arg in conv.arg] == ["kernel", "order"]
    assert (conv.engine, conv.device_option) == ("", proto.DeviceOption(random_seed=7))
    assert types_of(net) == ["If", "Copy"]
    assert not net.Proto().HasField("device_option")


def test_a_cut_declares_its_new_input_and_spares_it_from_an_op_that_stays():
    pytest.importorskip("onnx")
    from netgraph.onnx import export_model, import_model
    from tests.onnx.models import parse

    net = import_model(
        parse("""(float[N,4] x, float[N,2] z) => (float[N,2] y) {
            r = Relu(z)  a, b = Split<axis=1, num_outputs=2>(x)  s = Add(a, b)  y = Mul(s, r) }""")
    )
    ExtractInference("y", inputs=["a", "r"])(net)
    model = export_model(net)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    assert sorted(shapes) == ["a", "r", "x"]
    assert [axis.dim_value for axis in shapes["a"]] == [0, 2]
    feeds = {"a": [[10, 20]], "r": [[1, 2]], "x": [[0, 0, 3, 4]]}
    for each in (net, import_model(model)):
        (y,) = workspace.Predictor(None, each).run({n: np.float32(x) for n, x in feeds.items()})
        assert y.tolist() == [[13, 48]]
