import copy

import numpy as np
import pytest

from netgraph import core, workspace
from netgraph.compiler import passes
from netgraph.errors import NetError
from netgraph.ir.formula import trace
from netgraph.ir.registry import OPERATORS
from netgraph.monitor import diff
from netgraph.primitives import Map
from tests.modifiers.nets import branching, feed_random, mlp, regression, with_sgd


def first(differences):
    return next(((each.op_index, each.blob) for each in differences if not each.agrees), None)


def with_dropout():
    net = mlp()
    net.Dropout("y", ["dropped", "mask"], is_test=0)
    return net


@pytest.mark.parametrize("against", ["reference", "unoptimized"])
@pytest.mark.parametrize("make", [branching, with_dropout, lambda: with_sgd(regression(), 0.1)])
def test_a_net_agrees_with_itself(make, against):
    compared = diff(make(), against)
    assert len(compared) >= 2
    assert first(compared) is None


def test_the_first_write_that_differs_is_named_even_if_it_is_overwritten():
    net = mlp()
    other = copy.deepcopy(net.Proto())
    other.op[0].input[2] = "other_bias"
    feed_random(1, other_bias=8)
    compared = diff(net, other)
    assert first(compared) == (0, "hidden")
    assert "128 of 128 values differ" in compared[0].message


def test_arrays_are_compared_with_last_writes_and_nan_matches_only_nan():
    net = core.Net("logs")
    net.Log(net.Negative("x", "y"), "y")
    workspace.FeedBlob("x", np.float32([1, -1]))
    assert first(diff(net, {"y": np.float32([np.nan, 0])})) is None
    assert first(diff(net, {"y": np.float32([0, 0])})) == (1, "y")
    assert "shape [2] against [3]" in diff(net, {"y": np.zeros(3)})[0].message
    with pytest.raises(NetError, match="nothing was compared"):
        diff(net, {"z": np.zeros(2)})


def test_a_kernel_that_disagrees_with_its_reference(monkeypatch):
    monkeypatch.setattr(OPERATORS["Relu"], "reference", lambda self, x: np.abs(x))
    assert first(diff(mlp())) == (1, "hidden")


def test_a_fault_that_only_fusion_shows(monkeypatch):
    def spoil_fused_maps(rewriter, node):
        if isinstance(node.op, Map) and len(node.origins) > 1:
            formula = trace(lambda x: x, [node.inputs[0].dtype])
            return rewriter.graph.add(Map(formula=formula), node.inputs[0])

    monkeypatch.setattr(passes, "RULES", (*passes.RULES, spoil_fused_maps))
    net = core.Net("fused")
    net.Tanh("x", "a").Exp([], "b").Softmax([], "c").Softmax([], "d")
    feed_random(x=(3, 4))
    assert first(diff(net)) == (1, "b")


def test_an_op_has_an_error_of_its_own_apart_from_what_it_inherits():
    net, other = mlp("Tanh"), mlp("Softsign")
    found = diff(net, other)
    assert [(each.local_error > 1e-3, each.agrees) for each in found] == [
        (False, True),
        (True, False),
        (False, False),
    ]
    a, b = (
        workspace.RunNetOnce(each) and workspace.FetchBlob("y").ravel() for each in (net, other)
    )
    assert found[-1].cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    assert found[-1].snr_db == pytest.approx(10 * np.log10(b @ b / ((a - b) @ (a - b))), rel=1e-4)


def test_a_mask_neither_hides_a_difference_nor_is_one(tmp_path):
    net = core.Net("masked")
    net.Copy("x", "y")
    inputs = {"x": np.float32([1, 2, -3e38])}
    for values, agrees in (([1, 2, -65504], True), ([1, 2.1, -3e38], False), ([1, 2, 0], False)):
        np.savez(tmp_path / "theirs.npz", y=np.float32(values))
        assert diff(net, tmp_path / "theirs.npz", inputs=inputs)[0].agrees == agrees
    assert not diff(net, {"y": np.float32([-3e4])}, inputs={"x": np.float32([-2e4])})[0].agrees


@pytest.mark.parametrize(("epsilon", "headline"), [(1e-7, (2, "y")), (0.5, (0, "epsilon"))])
def test_a_constant_is_the_headline_only_if_its_readers_show_it(epsilon, headline):
    nets = [core.Net("ours"), core.Net("theirs")]
    for net, value, last in zip(nets, (1e-12, epsilon), ("Tanh", "Softsign"), strict=True):
        getattr(net, last)(net.Add(["x", net.Const([value], "epsilon", np.float32)], "sum"), "y")
    feed_random(x=8)
    assert first(diff(*nets)) == headline


@pytest.mark.filterwarnings("ignore")
def test_a_live_pytorch_model_is_paired_by_its_modules(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    nn, path, x = torch.nn, tmp_path / "model.onnx", torch.randn(2, 3, 4, 4)
    blocks = (nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU(True)) for _ in range(3))
    model = nn.Sequential(*blocks)
    model[0][1].bias.data += 1
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)
    assert first(diff(path, model, inputs={"x": x})) is None
    model[1][2] = nn.Tanh()
    found = diff(path, model, inputs={"x": x})
    assert [each.module for each in found if each.local_error > 1e-3] == ["1.2"]
    assert model.training
