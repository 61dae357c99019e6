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
