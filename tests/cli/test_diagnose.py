import json

import numpy as np
import pytest

from netgraph import core, save_net, workspace
from netgraph.cli import main
from netgraph.ir.types import BFLOAT16, CODE_OF_DTYPE
from tests.modifiers.nets import mlp


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command on `mlp`, with the weights that the workspace then has."""
    monkeypatch.chdir(tmp_path)
    save_net(mlp(), "net.pb")
    np.save("x.npy", workspace.FetchBlob("x"))

    def run(name, *flags):
        np.savez("weights.npz", **{n: workspace.FetchBlob(n) for n in ("w1", "b1", "w2", "b2")})
        code = main([name, "net.pb", *flags, "--init", "weights.npz", "--input", "x=x.npy"])
        return code, capsys.readouterr().out

    return run


@pytest.mark.parametrize("source", ["net.pb", "x.npy"])
@pytest.mark.parametrize(
    "words",
    ["diagnose --report", "diff --report", "profile --trace", "run --report",
     "modify -o half.pb --precision float16 --report"],
)  # fmt: skip
def test_no_command_writes_over_what_it_reads(command, tmp_path, words, source):
    before = (tmp_path / source).read_bytes()
    assert command(*words.split(), source)[0] == 2
    assert (tmp_path / source).read_bytes() == before


def test_a_bfloat16_output_is_summarised(command):
    net = core.Net("narrow")
    net.Cast("x", "y", to=CODE_OF_DTYPE[BFLOAT16])
    save_net(net, "net.pb")
    np.save("x.npy", np.float32([1, -2, 4]))
    found = json.loads(command("run", "--json")[1])["outputs"]["y"]
    assert [found[key] for key in ("dtype", "min", "mean", "max")] == ["bfloat16", -2, 1, 4]


def test_diagnose_exits_1_on_a_fault_only(command, tmp_path):
    assert command("diagnose") == (0, "No faults found.\n")
    workspace.FeedBlob("b1", np.full(8, -100, np.float32))
    code, text = command("diagnose", "--json", "--report", "r.html")
    root = json.loads(text)["findings"][0]
    assert (code, root["kind"], root["op_index"], root["op_type"]) == (1, "dead", 1, "Relu")
    assert (tmp_path / "r.html").exists()
    assert command("diagnose")[1].startswith("FAULT dead at op 1 (Relu), 'hidden'")


@pytest.mark.parametrize("against", ["reference", "unoptimized", "cpu", "onnxruntime"])
def test_diff_finds_a_net_equal_to_itself(command, against):
    if against == "onnxruntime":
        pytest.importorskip("onnxruntime")
    code, text = command("diff", "--against", against)
    assert (code, text[:3]) == (0, "All")


def test_diff_names_the_first_blob_of_two_nets(command):
    save_net(mlp("Tanh"), "other.pb")
    code, text = command("diff", "other.pb", "--all")
    assert code == 1
    assert "They first differ at op 1 (Relu), 'hidden'" in text
    assert json.loads(command("diff", "other.pb", "--json")[1])["first"]["op_index"] == 1
    assert command("diff", "other.pb", "--against", "cpu")[0] == 2
