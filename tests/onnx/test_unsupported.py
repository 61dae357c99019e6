"""Models with nodes that netgraph lacks."""

import numpy as np
import pytest

from netgraph import BlobError, InputError, NetError, NetgraphWarning, workspace
from netgraph.onnx import backend, import_model
from tests.onnx.models import assert_close, faults, floats, parse

LACKING = """(float[2, 2] x, string[2] s) => (float[] y, string[2] t) {
    [before] h = Relu(x)
    [first] d = mine.Thing(h)
    [after] e = Neg(d)
    [second] f = mine.Thing(e)
    [beside] g = Exp(h)
    [other] y = mine.Other(f, g)
    t = Identity(s)
}"""


def listed(caught):
    return [line.strip() for line in str(caught.value).splitlines() if line.startswith(" ")]


def test_everything_unsupported_is_listed_at_once():
    with pytest.raises(NetError, match="--fallback onnxruntime") as caught:
        import_model(parse(LACKING))
    assert listed(caught) == [
        "op mine.Thing (node 'first' and 1 more)",
        "op mine.Other (node 'other')",
        "dtype string (tensor 's' and 1 more)",
    ]


def test_a_tensor_needs_only_the_nodes_on_the_way_to_it():
    net = import_model(parse(LACKING), outputs=["g"])
    assert [op.name for op in net.Proto().op] == ["before", "beside"]
    (g,) = workspace.Predictor(None, net).run({"x": floats(2, 2)})
    assert_close(g, np.exp(np.maximum(floats(2, 2), 0)))
    with pytest.raises(NetError) as caught:
        import_model(parse(LACKING), outputs=["g", "e"])
    assert listed(caught) == ["op mine.Thing (node 'first')"]
    with pytest.raises(BlobError, match="no tensor 'z'"):
        import_model(parse(LACKING), outputs="z")


def test_a_lenient_import_can_be_described_and_run_in_part():
    with pytest.warns(NetgraphWarning, match="op mine.Thing"):
        net = import_model(parse(LACKING), strict=False)
    assert [op.type for op in net.Proto().op][:3] == ["Relu", "onnx::Thing", "Negative"]
    with pytest.raises(NetError, match="onnx::Thing"):
        workspace.CreateNet(net)
    workspace.FeedBlob("x", floats(2, 2))
    workspace.CreateNet(net, outputs=["h"])
    workspace.RunNet(net)
    assert_close(workspace.FetchBlob("h"), np.maximum(floats(2, 2), 0))


def test_a_refusal_names_the_models_node_and_not_those_that_define_it(monkeypatch):
    from netgraph.onnx._node import CONVERTERS

    monkeypatch.delitem(CONVERTERS, "Mish", raising=False)
    monkeypatch.delitem(CONVERTERS, "Softplus")
    monkeypatch.delitem(CONVERTERS, "Exp")
    with pytest.raises(NetError) as caught:
        import_model(parse("(float x) => (float y) { [gate] y = Mish(x) }"))
    assert listed(caught) == ["op Mish (node 'gate')"]


def with_ml(graph, **weights):
    model = parse(graph, **weights)
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    return model


def test_a_node_that_falls_back_has_types_and_is_watched():
    model = with_ml("""(int64[n] x) => (float[n] y) {
        [scale] h = ai.onnx.ml.Scaler <offset = [2.0], scale = [1e38]> (x)
        y = Mean(h, h, h)
    }""")
    with pytest.warns(NetgraphWarning, match="run in ONNX Runtime: 1 Scaler"):
        net = import_model(model, fallback="onnxruntime")
    assert_close(workspace.Predictor(None, net).run([np.array([2, 3])])[0], np.float32([0, 1e38]))
    assert faults(net, {"x": np.array([9])}) == [("h", "scale")]


def test_strings_pass_between_nodes_that_fall_back_within_a_branch():
    model = with_ml("""(bool flag, string[n] words) => (int64[n] y) {
        lower = StringNormalizer <case_change_action = "LOWER", locale = "C"> (words)
        y = If(flag) <
            then_branch = yes () => (int64[n] t) {
                t = ai.onnx.ml.LabelEncoder <keys_strings = ["é", "b"], values_int64s = [4, 5]> (lower)
            },
            else_branch = no () => (int64[n] t) { t = Shape(words) }
        >
    }""")
    with pytest.warns(NetgraphWarning, match="LabelEncoder"):
        prepared = backend.prepare(model, fallback="onnxruntime")
    assert prepared.run([np.array(True), np.array(["B", "é"])])[0].tolist() == [5, 4]
    with pytest.raises(InputError, match=r"StringNormalizer.*in ONNX Runtime"):
        prepared.run([np.array(True), floats(2)])


def test_a_node_that_neither_has_is_refused_before_anything_runs():
    with pytest.raises(NetError, match=r"op mine.Thing; ONNX Runtime cannot run it"):
        import_model(parse(LACKING), fallback="onnxruntime")
