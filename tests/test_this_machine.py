"""A watched conv net from end to end: the least that a new processor or system has to pass."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netgraph import checkpoint, core, settings, workspace
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor


def test_a_watched_conv_net_on_two_threads(tmp_path):
    random = np.random.default_rng(0)
    shapes = {"x": (2, 3, 18, 18), "w": (10, 3, 3, 3), "b": 10, "fc_w": (5, 640), "fc_b": 5}
    given = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    net = core.Net("small")
    net.Conv(["x", "w", "b"], "conv", kernel=3).Relu([], "relu")
    net.FC([net.MaxPool("relu", "pool", kernel=2, stride=2), "fc_w", "fc_b"], "scores")
    net.Softmax("scores", "y")
    WatchBlobs("relu")(net)
    for name, value in given.items():
        workspace.FeedBlob(name, value)
    files = {"metrics": tmp_path / "metrics.jsonl", "report": tmp_path / "report.html"}
    with settings.override(threads=2), Monitor(net, **files):
        workspace.CreateNet(net)
        workspace.RunNet(net, 3)

    windows = sliding_window_view(given["x"].astype("f8"), (3, 3), (2, 3))
    conv = np.einsum("nchwij,fcij->nfhw", windows, given["w"]) + given["b"][:, None, None]
    relu = np.maximum(conv, 0)
    pooled = relu.reshape(2, 10, 8, 2, 8, 2).max((3, 5)).reshape(2, -1)
    powers = np.exp(pooled @ given["fc_w"].T + given["fc_b"])
    checkpoint.save(tmp_path / "y.safetensors", ["y"])
    checkpoint.load(tmp_path / "y.safetensors")
    checkpoint.save(tmp_path / "y.safetensors", ["y"])
    np.testing.assert_allclose(workspace.FetchBlob("y"), powers / powers.sum(1)[:, None], 1e-4)

    lines = map(json.loads, files["metrics"].read_text("utf-8").splitlines())
    samples = [line for line in lines if "counts" in line]
    assert [sum(line["counts"]) for line in samples] == [np.count_nonzero(relu)] * 3
    np.testing.assert_allclose(
        [samples[-1]["mean"], samples[-1]["max"]], [relu.mean(), relu.max()], 1e-4
    )
    assert "relu" in files["report"].read_text("utf-8")
