import sys

import numpy as np
import pytest

from netgraph import core, load_net, save_net, workspace
from netgraph.cli import main
from netgraph.errors import NetError
from netgraph.ir.registry import OPERATORS
from netgraph.monitor import diagnose, reduce
from tests.modifiers.nets import feed_random


def chain(*middle):
    """In place, so that no name says which value is meant."""
    net = core.Net("chain")
    feed_random(x=(4, 8), w=(8, 8), b=8)
    net.Copy("x", "h")
    for op_type in ("Tanh", "Tanh", *middle, "Tanh", "Tanh"):
        getattr(net, op_type)(net.FC(["h", "w", "b"], "a"), "h")
    net.AddExternalOutput("h")
    return net


def types(net):
    return [op.type for op in net.Proto().op]


def test_a_fault_is_left_with_the_input_that_shows_it():
    net, inputs = reduce(chain("Sqrt"))
    assert (types(net), list(inputs)) == (["Sqrt"], ["a"])
    assert diagnose(net, workspace.Workspace(), samples=[inputs])[0].kind == "nan"
    with pytest.raises(NetError, match="nothing to reduce"):
        reduce(chain())


def test_a_check_may_need_ops_that_are_far_apart():
    net = chain("Sigmoid", "Tanh", "Relu")
    part, _ = reduce(net, check=lambda net, _: {"Sigmoid", "Relu"} <= set(types(net)))
    assert types(part) == ["Sigmoid", "Relu"]


def test_a_difference_from_onnx_runtime(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(OPERATORS["Softsign"], "formula", lambda self, x: x)
    net = core.Net("differs")
    net.Tanh("x", "a").Softsign([], "b").Tanh([], "c")
    feed_random(x=(2, 3))
    assert types(reduce(net, against="onnxruntime").net) == ["Softsign"]


def test_the_command_saves_both_files_and_spares_its_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_net(chain("Relu"), "net.pb")
    np.savez("in.npz", **{name: workspace.FetchBlob(name) for name in "xwb"})
    words = ["reduce", "net.pb", "--input", "in.npz", "-o"]
    assert main([*words, "in.pb"]) == main([*words, "small.pb"]) == 2
    check = f"'{sys.executable}' -Sc \"import sys; sys.exit(b'Relu' in open(sys.argv[1], 'rb').read())\""
    assert main([*words, "small.pb", "--check", check]) == 0
    assert types(load_net("small.pb")) == ["Relu"]
    assert main(["run", "small.pb", "--input", "small.npz"]) == 0
