"""Reading ONNX files: where the weights are held, and the command line."""

import json
import os
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netgraph
from netgraph import FileError, NetgraphWarning, workspace
from netgraph.cli import main
from netgraph.io.mapping import file_behind
from netgraph.ir.origin import module_of, source_line_of
from netgraph.onnx import _reading, export_model, import_model
from tests.onnx.models import assert_close, floats, onnx, parse

GRAPH = "(float[n, 70] x) => (float[n, 70] y) { [dense] h = MatMul(x, w) [shift] y = Add(h, b) }"
X, W, B = floats(2, 70), floats(70, 70), floats(70)


def dense():
    return parse(GRAPH, b=B, w=W)


def result(net):
    return workspace.Predictor(None, net).run([X])[0]


def test_a_workspace_shares_the_weights_and_saving_over_the_file_changes_nothing(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    net = netgraph.load_net(tmp_path / "m.onnx")
    predictor = workspace.Predictor(None, net.Clone("clone"))
    assert np.shares_memory(predictor.workspace._store.peek("w"), dict(net.initializers)["w"])
    (tmp_path / "m.onnx").write_bytes(b"")
    for weight in net.initializers.values():
        weight *= 2
    assert_close(predictor.run([X])[0], X @ W + B)
    assert_close(result(net), 2 * (X @ W + B))


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(_reading, "_LEAST_MAPPED_BYTES", 0)
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(dense(), tmp_path / "m.onnx", **options)
    return netgraph.load_net(tmp_path / "m.onnx")


def test_external_data_is_mapped_and_may_be_replaced(mapped, tmp_path):
    assert file_behind(dict(mapped.initializers)["w"]) is not None
    (tmp_path / "other").write_bytes(b"other")
    (tmp_path / "other").replace(tmp_path / "data")
    assert_close(result(mapped), X @ W + B)


def test_external_data_that_is_written_over_is_an_error_and_no_crash(mapped, tmp_path):
    predictor = workspace.Predictor(None, mapped)
    (tmp_path / "data").write_bytes(b"")
    for use in (
        lambda: predictor.run([X]),
        lambda: predictor.workspace.fetch_blob("w"),
        lambda: mapped.initializers["w"],
        lambda: export_model(mapped),
        lambda: netgraph.save_net(mapped, tmp_path / "net.pb"),
        lambda: workspace.RunNetOnce(mapped),
    ):
        with pytest.raises(FileError, match="written to while its weights were in use"):
            use()


@given(st.data())
def test_a_damaged_file_of_large_weights_reads_as_in_protobuf_or_is_refused(data):
    whole = bytearray(dense().SerializeToString())
    weights = whole.index(W.tobytes())
    places = [*range(weights - 30, weights), *range(weights + W.nbytes, len(whole))]
    whole[data.draw(st.sampled_from(places))] = data.draw(st.integers(0, 255))
    damaged = bytes(whole[: data.draw(st.sampled_from([len(whole), len(whole), weights + 9]))])
    try:
        stored = _reading.read_stored(damaged)
    except FileError:
        return
    theirs = {each.name: each for each in onnx.ModelProto.FromString(damaged).graph.initializer}
    for name, array in stored.arrays.items():
        np.testing.assert_array_equal(array, onnx.numpy_helper.to_array(theirs[name]))


def test_a_large_constant_is_held_once_and_saved_again():
    model = parse(GRAPH, b=B)
    value = onnx.numpy_helper.from_array(W)
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["w"], value=value))
    net = import_model(model)
    assert net.Proto().ByteSize() < 1.5 * W.nbytes
    assert_close(result(net), X @ W + B)
    assert export_model(net).graph.node[0] == model.graph.node[-1]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no pipes")
def test_a_model_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(
        target=pipe.write_bytes, args=[dense().SerializeToString()], daemon=True
    ).start()
    assert main(["convert", str(pipe), "-o", str(tmp_path / "m.onnx"), "--verify"]) == 0
    assert onnx.load(tmp_path / "m.onnx") == dense()


def test_the_command_line_speaks_onnx_and_needs_only_the_way_to_an_output(tmp_path, capsys):
    model = parse(
        """(float[n, 70] x, float[1] z) => (float[] y) {
            [dense] h = MatMul(x, w)
            parts = SplitToSequence(h)
            [unknown] u = mine.Thing(h)
            y = Add(z, z)
        }""",
        w=W,
    )
    model.graph.output.add(name="u")
    onnx.save(model, path := str(tmp_path / "m.onnx"))
    run = ["run", path, "--random-input", "x=2,70", "--json"]
    assert main(run) == 2 and "op mine.Thing (node 'unknown')" in capsys.readouterr().err
    assert main([*run, "--output", "parts"]) == 0
    assert list(json.loads(capsys.readouterr().out)["outputs"]) == ["parts[0]", "parts[1]"]
    assert main(["inspect", path, "--json"]) == 0
    first = json.loads(capsys.readouterr().out)["ops"][0]
    assert (first["type"], first["node_type"], first["name"]) == ("BatchMatMul", "MatMul", "dense")


def test_a_value_for_a_constant_is_not_ignored_in_silence():
    model = parse("(float[4] x) => (float[] y) { y = Reshape(x, s) }", s=np.array([2, 2]))
    with pytest.warns(NetgraphWarning, match="'s' has no effect"):
        workspace.Predictor(None, import_model(model)).run({"x": floats(4), "s": np.array([4, 1])})


def test_an_op_knows_the_module_and_the_line_that_it_was_exported_from():
    model = dense()
    notes = {
        "pkg.torch.onnx.name_scopes": "['', 'block', 'block.0.mlp', 'linear_1']",
        "pkg.torch.onnx.stack_trace": 'File "/a/top.py", line 3, in f\n  File "/a/own.py", line 61, '
        'in g\n  File "/site/torch/nn/linear.py", line 9, in h',
    }
    onnx.helper.set_metadata_props(model.graph.node[0], notes)
    model.graph.node[1].name = "/layer1/layer1.0/conv/Add"
    found = [(module_of(op), source_line_of(op)) for op in import_model(model).Proto().op]
    assert found == [("block.0.mlp", "own.py:61"), ("layer1.0.conv", "")]
