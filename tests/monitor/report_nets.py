"""The nets that the report is tried on: a transformer, and a training run that can diverge."""

import json

import numpy as np

from netgraph import brew, optimizer, workspace
from netgraph.model_helper import ModelHelper
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor

WIDTH = 16


def transformer(layers=12, broken=None):
    """Named as TorchScript's exporter names it, with shape arithmetic and LayerNorm in nine nodes.

    The weight called `broken` has a NaN. The inputs are fed.
    """
    from onnx import TensorProto, helper, numpy_helper

    from netgraph.onnx import import_model

    rng, nodes, weights = np.random.default_rng(0), [], []

    def node(name, *inputs, **attributes):
        kind = name.rpartition("/")[2].partition("_")[0]
        nodes.append(helper.make_node(kind, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def constant(name, value):
        return node(name, value=numpy_helper.from_array(np.array(value)))

    def weight(scope, kind, *shape):
        name = f"{scope[1:].replace('/', '.')}.{kind}"
        value = rng.standard_normal(shape).astype(np.float32) / 4
        value.flat[0] = np.nan if name == broken else 1
        weights.append(numpy_helper.from_array(value, name))
        return name

    def dense(scope, x):
        return node(f"{scope}/MatMul", x, weight(scope, "weight", WIDTH, WIDTH))

    def layer_norm(scope, x):
        centred = node(f"{scope}/Sub", x, node(f"{scope}/ReduceMean", x, axes=[-1]))
        squares = node(f"{scope}/Pow", centred, constant(f"{scope}/Constant", np.float32(2)))
        variance = node(f"{scope}/ReduceMean_1", squares, axes=[-1])
        variance = node(f"{scope}/Add", variance, constant(f"{scope}/Constant_1", np.float32(1e-5)))
        normal = node(f"{scope}/Div", centred, node(f"{scope}/Sqrt", variance))
        scaled = node(f"{scope}/Mul", normal, weight(scope, "weight", WIDTH))
        return node(f"{scope}/Add_1", scaled, weight(scope, "bias", WIDTH))

    x, mask = "tokens", node("/Neg", "padding")
    for index in range(layers):
        scope = f"/encoder/layer.{index}/attention"
        query, key, value = (dense(f"{scope}/{name}", x) for name in ("query", "key", "value"))
        scores = node(f"{scope}/MatMul", query, node(f"{scope}/Transpose", key, perm=[1, 0]))
        shares = node(f"{scope}/Softmax", node(f"{scope}/Add", scores, mask))
        rows = node(
            f"{scope}/Gather", node(f"{scope}/Shape", x), constant(f"{scope}/Constant", [0])
        )
        shape = node(f"{scope}/Concat", rows, constant(f"{scope}/Constant_1", [-1]), axis=0)
        mixed = node(f"{scope}/Reshape", node(f"{scope}/MatMul_1", shares, value), shape)
        scope = f"/encoder/layer.{index}/output"
        x = layer_norm(
            f"{scope}/LayerNorm", node(f"{scope}/Add", dense(f"{scope}/dense", mixed), x)
        )

    def declared(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [declared("tokens", "n", WIDTH), declared("padding", "n")]
    graph = helper.make_graph(nodes, "transformer", inputs, [declared(x, "n", WIDTH)], weights)
    net = import_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)]))
    workspace.FeedBlob("tokens", rng.standard_normal((6, WIDTH)).astype(np.float32))
    workspace.FeedBlob("padding", np.float32([0, 0, 0, 0, 9, 9]))
    return net


def train(name, steps, rate=0.01, bad_step=None, **files):
    """The batch of `bad_step` is 1,000 times too large. Returns the monitor."""
    workspace.ResetWorkspace()
    model, top, rng = ModelHelper(name), "x", np.random.default_rng(0)
    for layer in range(3):
        top = brew.relu(model, brew.fc(model, top, f"fc{layer}", WIDTH, WIDTH), f"relu{layer}")
    distance = model.net.SquaredL2Distance(
        [brew.fc(model, top, "y", WIDTH, 4), "target"], "distance"
    )
    model.AddGradientOperators([distance.AveragedLoss([], "loss")])
    optimizer.build_sgd(model, rate, policy="fixed")
    workspace.RunNetOnce(model.param_init_net)
    for blob in model.params:
        workspace.FeedBlob(
            blob, rng.uniform(-0.4, 0.4, workspace.FetchBlob(blob).shape).astype("f")
        )
    WatchBlobs()(model.net)
    with Monitor(model.net, **files) as monitor:
        for step in range(steps):
            x = rng.standard_normal((32, WIDTH)).astype(np.float32)
            workspace.FeedBlob("x", x * (1000 if step == bad_step else 1))
            workspace.FeedBlob("target", x[:, :4].copy())
            if step == 0:
                workspace.CreateNet(model.net)
            workspace.RunNet(model.net)
    return monitor


def as_first_released(log, path):
    """Writes `log` with only the fields that the first release wrote."""
    kept = "format step blob kind op_index op_type role shape count zeros nans positive_infs"
    kept += " negative_infs min max mean std l2_norm rank counts edges channels values"
    lines = map(json.loads, log.read_text().splitlines())
    early = ({name: line[name] for name in kept.split() if name in line} for line in lines)
    path.write_text("".join(json.dumps(line) + "\n" for line in early))
    return path


def data_of(page):
    """The runs that a page's script is given."""
    text = page.read_text("utf-8").partition('<script id="data" type="application/json">')[2]
    return json.loads(text.partition("</script>")[0])["runs"]
