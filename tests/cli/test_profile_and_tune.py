import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netgraph
from netgraph import core
from netgraph.cli import main
from netgraph.kernels import tuning
from netgraph.kernels.walker import ITEMS
from netgraph.runtime import tuner
from tests.nets import executable_of, noise

FEEDS = {"x": noise(40, 30), "w": noise(20, 30)}


@pytest.fixture
def net():
    net = core.Net("dense")
    net.Relu(net.FC(["x", "w"], "hidden"), "y")
    net.AddExternalOutput("y")
    return net


@pytest.fixture
def command(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tuning, "tuning_file", lambda: tmp_path / "tuning.json")
    monkeypatch.setattr(tuner, "_CHANGES", [{"block": 1}, {"algorithm": "winograd4"}])
    netgraph.save_net(net, "net.pb")
    np.savez("weights.npz", w=FEEDS["w"])

    def run(name, *flags):
        given = ["net.pb", "--init", "weights.npz", "--random-input", "x=40,30", "--iters", "2"]
        assert main([name, *given, *flags]) == 0
        return capsys.readouterr().out

    return run


def test_profile_says_what_was_fused_and_writes_a_trace(command, tmp_path):
    (row,) = json.loads(command("profile", "--json", "--trace", "trace.json"))["ops"]
    assert (row["op_types"], row["blob"]) == (["FC", "Relu"], "y")
    assert row["gflops"] == pytest.approx(2 * 40 * 30 * 20 / row["seconds"] / 1e9)
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert event["name"] == "FC+Relu"
    assert "FC+Relu" in command("profile", "--top", "1")


def test_later_runs_load_what_tuning_stored(command, net):
    other = {"another CPU": {"layer": tuning.Choice(block=3)}}
    tuning.tuning_file().write_text(tuning.serialize(other))
    (layer,) = json.loads(command("tune", "--json"))["layers"]
    assert tuning.read_all().keys() == {"another CPU", tuning.cpu_key()}

    def items(block):
        stored = {tuning.cpu_key(): {layer: tuning.Choice(block=block)}}
        tuning.tuning_file().write_text(tuning.serialize(stored))
        linked = executable_of(net, FEEDS, ["y"])
        return linked.numbers[linked.program.code.numbers[ITEMS]]

    assert items(block=1) > items(block=100)


def test_a_candidate_with_another_result_is_rejected(command, monkeypatch):
    answers = iter([True])
    monkeypatch.setattr(tuner, "_agrees", lambda got, expected: next(answers, False))
    (layer,) = json.loads(command("tune", "--json"))["layers"].values()
    assert layer["choice"] == tuning.Choice()._asdict()


anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["direct", "x"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from([*tuning.Choice._fields, "x"]), inner)
    ),
    max_leaves=6,
)


@given(anything, st.integers(0, 3), st.booleans())
def test_a_damaged_tuning_file_gives_only_valid_choices(command, junk, depth, truncated):
    for key in ["layer", "cpu"][:depth]:
        junk = {key: junk}
    text = json.dumps({"format": 1, "cpus": junk})
    tuning.tuning_file().write_text(text[:-3] if truncated else text)
    assert all(c.is_valid for layers in tuning.read_all().values() for c in layers.values())
    assert not (truncated and tuning.read_all())
