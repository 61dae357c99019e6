import numpy as np
import pytest

import netgraph
from netgraph import FileError, brew, core, model_helper, optimizer, workspace
from netgraph.caffe2 import data_parallel_model, net_drawer, net_printer, visualize
from netgraph.caffe2.models import resnet
from netgraph.caffe2.net_builder import NetBuilder, ops
from netgraph.caffe2.onnx import backend, frontend
from netgraph.caffe2.predictor import mobile_exporter

X = np.random.default_rng(0).standard_normal((8, 3), np.float32)


def line():
    model = model_helper.ModelHelper("line")
    brew.fc(model, "x", "y", 3, 1)
    workspace.RunNetOnce(model.param_init_net)
    return model, X @ workspace.FetchBlob("y_w").T


def test_a_net_goes_through_onnx_and_the_mobile_exporter():
    model, expected = line()
    init_net, net = mobile_exporter.Export(workspace, model.net, model.params)
    prepared = backend.prepare(
        frontend.caffe2_net_to_onnx_model(net, init_net, {"x": (1, X.shape)})
    )
    np.testing.assert_allclose(prepared.run({"x": X})[0], expected, atol=1e-6)
    net = prepared.predict_net
    predictor = workspace.Predictor(
        *mobile_exporter.Export(prepared.workspace, net, net.external_input)
    )
    np.testing.assert_allclose(predictor.run({"x": -X})[0], -expected, atol=1e-6)


def test_a_checkpoint_is_not_taken_for_a_predictor():
    line()
    workspace.RunOperatorOnce(core.CreateOperator("Save", ["y_w"], [], db="weights.minidb"))
    with pytest.raises(FileError, match="weights alone"):
        netgraph.load_net("weights.minidb")


def test_towers_train_as_one_batch_and_restore_from_the_first():
    def forward(model, scale):
        y = brew.fc(model, "x", "y", 3, 1)
        return [
            model.Scale(
                model.AveragedLoss(model.net.Sqr(y, "squares"), "mean"), "loss", scale=scale
            )
        ]

    model = model_helper.ModelHelper("towers")
    data_parallel_model.Parallelize_CPU(
        model, lambda model: None, forward, devices=[0, 1],
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.1),
    )  # fmt: skip
    workspace.blobs["cpu_0/x"], workspace.blobs["cpu_1/x"] = X[:4], X[4:]
    data_parallel_model.RunInitNet(model)
    w = workspace.FetchBlob("cpu_0/y_w")
    data_parallel_model.RunNet(model, 1)
    for copy in workspace.FetchBlobs(["cpu_0/y_w", "cpu_1/y_w"]):
        np.testing.assert_allclose(copy, w - 0.2 * w @ X.T @ X / 8, atol=1e-6)
    kept = data_parallel_model.GetCheckpointParams(model)
    assert kept == {"cpu_0/y_w", "cpu_0/y_b", "optimizer_iteration"}
    workspace.FeedBlob("cpu_0/y_w", w)
    data_parallel_model.FinalizeAfterCheckpoint(model)
    assert (workspace.FetchBlob("cpu_1/y_w") == w).all()


def test_blocks_branch_repeat_and_stop():
    with NetBuilder() as builder:
        low, middle, high, n, total = (ops.Const(0) for _ in range(5))
        with ops.loop(9) as loop:
            ops.stop_if(ops.GE([loop.iter(), ops.Const(7)]))
            with ops.If(ops.GE([loop.iter(), ops.Const(5)])) as branch:
                ops.Add([high, loop.iter()], high)
            with branch.Elif(ops.GE([loop.iter(), ops.Const(3)])):
                ops.Add([middle, loop.iter()], middle)
            with ops.Else():
                ops.Add([low, loop.iter()], low)
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([ops.Add([n, ops.Const(1)], n), ops.Const(5)])
            with ops.IfNet(ops.GE([n, ops.Const(3)])):
                ops.Add([total, n], total)
            with ops.Else():
                ops.Add([total, ops.Const(100)], total)
    workspace.RunPlan(core.execution_step("blocks", [builder]))
    assert workspace.FetchBlobs([low, middle, high, total]) == [0 + 1 + 2, 3 + 4, 5 + 6, 207]


def test_drawings_keep_names_as_text_and_drop_implied_edges():
    net = core.Net("net")
    net.Sum([first := net.Relu('a"b\\', "node"), net.Relu(first, "c:d")], first)
    graph = net_drawer.GetPydotGraph(net)
    labels = [node.get_label() for node in graph.get_nodes() if "blob" in node.get_name()]
    assert labels == ['"a\\"b\\\\"', '"node"', '"c:d"', '"node"']
    assert len(graph.get_edges()) == 7
    minimal = net_drawer.GetPydotGraphMinimal(net, minimal_dependency=True).get_edges()
    assert [(e.get_source(), e.get_destination()) for e in minimal] == [
        ("op0", "op1"),
        ("op1", "op2"),
    ]
    assert net_printer.to_string(net).endswith(".Sum(['node', 'c:d'], ['node'])")


def test_patches_are_laid_out_in_a_grid(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    patches = np.arange(3.0).reshape(3, 1, 1, 1) * np.ones((1, 1, 2))
    drawn = visualize.NCHW.ShowMultiple(patches, bg_func=np.max)
    assert (2 * drawn).tolist() == [[0, 0, 2, 1, 1], [2] * 5, [2] * 5]


def test_resnet50_has_the_published_size():
    model = model_helper.ModelHelper("resnet")
    resnet.create_resnet50(model, "image", 3, 1000, no_bias=True)
    assert sum(model.get_param_info(param).size for param in model.params) == 25_557_032


def test_a_workspace_hands_out_blobs_and_nets():
    space, net = workspace.C.Workspace(), core.Net("net")
    net.Python(lambda _, out, given: out[0].feed(given.blobs["x"].fetch()), pass_workspace=True)(
        [], "y"
    )
    space.create_blob("copy").deserialize(
        workspace.FeedBlob("x", X) and workspace.SerializeBlob("x")
    )
    space.create_blob("x").feed(space.blobs["copy"].fetch())
    space.blobs["x"].tensor().data[0] = 0
    space.create_net(net).run()
    assert space.blobs["y"].fetch().tolist() == [[0, 0, 0], *X[1:].tolist()]
    assert list(workspace.C.Workspace.current.blobs) == ["x"]


def test_a_benchmark_prints_each_kernel(capsys):
    model, _ = line()
    workspace.FeedBlob("x", X)
    workspace.CreateNet(model.net)
    times = workspace.BenchmarkNet(model.net.Name(), 1, 2, True)
    printed = capsys.readouterr().out
    assert len(times) == 2 and "ms a run" in printed and "op 0 (FC)" in printed


@pytest.mark.parametrize(
    ("build", "options", "expected"),
    [
        (optimizer.build_wngrad, {"moment_init": 4}, 1 - 2 / 4 - 2 / 5),
        (
            optimizer.build_decay_adagrad,
            {"beta1": 0.5, "epsilon": 0},
            1 - 4 / 3 / 2 - 8 / 7 * 1.5 / 8**0.5,
        ),
    ],
)
def test_two_steps_of_the_rarer_optimizers(build, options, expected):
    model = model_helper.ModelHelper("model")
    model.AddParameter(w := model.param_init_net.ConstantFill([], "w", shape=[1], value=1.0))
    model.AddGradientOperators([model.Scale(w, "loss", scale=2.0)])
    build(model, 1.0, **options)
    workspace.RunNetOnce(model.param_init_net)
    for _ in range(2):
        workspace.RunNetOnce(model.net)
    assert workspace.FetchBlob(w) == pytest.approx(expected, rel=1e-5)
