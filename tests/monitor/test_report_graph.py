"""What the report folds away, how it groups the rest, and what its charts are given."""

import collections
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph import core, workspace
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor, diff
from netgraph.monitor._report import write_error_report
from netgraph.monitor._report.run import Run
from netgraph.monitor._series import NetMap
from netgraph.proto import NetDef
from tests.modifiers.nets import branching, mlp, regression, run, with_sgd
from tests.monitor.report_nets import data_of, transformer


def graph_of(net):
    """Each shown op's type, under its group's path."""
    data = Run(NetMap(net if isinstance(net, NetDef) else net.Proto()), [], []).data(1)
    paths, found = [], collections.defaultdict(list)
    for group in data["groups"]:
        paths.append(() if group["parent"] is None else (*paths[group["parent"]], group["label"]))
    for op in data["ops"]:
        if "group" in op:
            found[paths[op["group"]]].append(op["type"])
    return found


def chain(names):
    net = NetDef()
    for before, name in zip(["x", *names], names, strict=False):
        net.op.add(type="Relu", input=[before], output=[name])
    return net


def test_a_transformer_is_grouped_by_scope_without_its_bookkeeping():
    graph = graph_of(transformer(2))
    attention = ["MatMul"] * 3 + ["Transpose", "MatMul", "Add", "Softmax", "MatMul", "Reshape"]
    norm = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]
    parts = {
        ("attention",): attention,
        ("output",): ["MatMul", "Add"],
        ("output", "LayerNorm"): norm,
    }
    assert graph == {(): ["Neg"]} | {
        ("encoder", f"layer.{n}", *part): types for n in range(2) for part, types in parts.items()
    }


def test_dotted_names_gradients_and_updates_make_groups():
    names = ["conv1", "layer1.0.conv", "layer1.0.bn", "layer1.0", "layer1.1.conv", "layer1.1.bn"]
    assert {path: len(ops) for path, ops in graph_of(chain(names)).items()} == {
        (): 1,
        ("layer1.0",): 3,
        ("layer1.1",): 2,
    }
    graph = graph_of(with_sgd(regression(), 0.1))
    assert graph[()] == ["FC", "Relu", "FC", "SquaredL2Distance", "AveragedLoss"]
    assert "LearningRate" in graph["updates",] and "FCGradient" in graph["gradients",]


def test_data_that_looks_like_a_constant_is_not_folded():
    net = core.Net("scaled")
    net.Mul([net.ConstantFill([], "two", shape=[1], value=2.0), "x"], "y").Relu([], "z")
    assert graph_of(net) == {(): ["Mul", "Relu"]}


@pytest.mark.parametrize("name", ["h{}".format, lambda n: f"res{n // 300}_{n // 20}_branch{n}"])
def test_no_group_of_a_flat_net_is_crowded(name):
    graph = graph_of(chain([name(n) for n in range(3000)]))
    assert sum(map(len, graph.values())) == 3000 and max(map(len, graph.values())) <= 60
    assert len({path[0] for path in graph}) <= 60


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("ab1/._", max_size=6), max_size=90))
def test_each_op_is_shown_once_whatever_its_name(names):
    assert sum(map(len, graph_of(chain(names)).values())) == len(names)
    labels = [each["label"] for each in Run(NetMap(chain(names)), [], []).data(1)["values"]]
    assert len(set(labels)) == len(labels)


def test_an_op_stands_for_its_nested_nets(tmp_path):
    net = branching()
    WatchBlobs()(net)
    with Monitor(net, report=tmp_path / "r.html"):
        run(net)
    (data,) = data_of(tmp_path / "r.html")
    assert [op["type"] for op in data["ops"]] == ["If", "Scale"]
    assert "inner" in [data["values"][number]["label"] for number in data["ops"][0]["outputs"]]


def test_a_merged_period_keeps_its_peak_beside_a_nan(tmp_path):
    net = core.Net("peak")
    net.Relu("x", "y")
    WatchBlobs("x")(net)
    workspace.FeedBlob("x", np.float32([3, 4]))
    workspace.CreateNet(net)
    with Monitor(net, report=tmp_path / "r.html"):
        for step in range(200):
            workspace.FeedBlob(
                "x", np.float32({101: [2e15, 0], 102: [np.nan, 1]}.get(step, [3, 4]))
            )
            workspace.RunNet(net)
    (data,) = data_of(tmp_path / "r.html")
    history, (timeline,) = data["values"][0]["history"], data["timelines"]
    at = timeline["whole"].index([100, 103, 4])
    assert [history["whole"][name][at] for name in ("low", "high", "notFinite")] == [1, 2e15, 1]
    at = timeline["closeUp"].index([101, 101, 1])
    assert history["closeUp"]["high"][at - 1 : at + 3] == [5, 2e15, 1, 5]


def test_differences_become_errors_and_a_root_cause(tmp_path):
    net = mlp()
    differences = diff(net, mlp("Tanh"))
    write_error_report(tmp_path / "r.html", net, differences, notes={"y": "kept <b>"})
    (data,) = data_of(tmp_path / "r.html")
    compared = [each for each in data["values"] if "error" in each]
    assert [each["health"] for each in compared] == ["healthy", "fault", "affected"]
    assert [each["error"] for each in compared] == pytest.approx(
        [d.error for d in differences], 1e-4
    )
    assert "kept &lt;b&gt;" in (tmp_path / "r.html").read_text("utf-8")


def test_an_error_that_is_not_finite_is_the_worst(tmp_path):
    write_error_report(tmp_path / "r.html", mlp(), {"y": np.nan, "absent": 1.0})
    assert json.dumps(data_of(tmp_path / "r.html")[0]["values"][-1]["error"]) == '"inf"'
