"""An imported model, saved again."""

import numpy as np
import pytest

import netgraph
from netgraph import core, modifiers, workspace
from netgraph.ir.types import BFLOAT16, CODE_OF_DTYPE
from netgraph.onnx import _files, export_model, import_model, onnxruntime_blobs, verify
from tests.onnx.models import assert_close, floats, onnx, parse

GRAPH = """(float[n, 40] x) => (float[n, 40] y) {
    [dense] h = MatMul(x, w)
    [most] top = Constant <value = float {2}> ()
    [clip] c = Clip(h, low, top)
    [mean] m = ReduceMean <axes = [1]> (c)
    [blend] b = Mean(c, m, x)
    [squash] y = Softmax(b)
}"""
INPUTS = {"x": floats(3, 40)}


def noted(opset=13):
    model = parse(GRAPH, opset, w=floats(40, 40), low=np.array(-1, np.float32))
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", "about", "graph"
    for each in (model, model.graph.input[0], *model.graph.node, *model.graph.initializer):
        each.metadata_props.add(key="note", value=getattr(each, "name", "model"))
    return onnx.shape_inference.infer_shapes(model)


def nodes_of(model):
    return {node.name: node for node in model.graph.node}


def assert_runs_as(model, net, tolerance=1e-4):
    onnx.checker.check_model(model, full_check=True)
    assert all(each.agrees for each in verify(model, net, INPUTS, tolerance=tolerance))


@pytest.mark.parametrize("by_way_of", ["net.onnx", "net.pb", "net.pbtxt"])
def test_an_untouched_model_is_saved_as_it_was(tmp_path, by_way_of):
    net = import_model(noted())
    modifiers.WatchBlobs("*")(net)
    netgraph.save_net(net, tmp_path / by_way_of)
    netgraph.save_net(netgraph.load_net(tmp_path / by_way_of), tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == noted()


@pytest.mark.parametrize("name", ["w", "low"])
def test_what_is_saved_follows_the_net_after_a_weight_is_edited(name):
    net = import_model(noted())
    net.initializers[name] *= 0.5
    assert_runs_as(export_model(net), net)


class Insert(modifiers.NetModifier):
    def __init__(self, op_type, **args):
        self.op_type, self.args = op_type, args

    def edit(self, editor):
        (write,) = editor.select("h")
        editor.replace_uses(
            write, editor.insert_after(write, self.op_type, "h", "new", **self.args)
        )


@pytest.mark.parametrize(
    ("opset", "modifier", "saved_in", "rewritten"),
    [
        (13, Insert("Tanh"), 13, set()),
        (11, Insert("Tanh"), 11, set()),
        (13, Insert("Gelu"), 21, {"mean"}),
        (11, Insert("Softmax"), 21, {"mean", "squash"}),
    ],
)
def test_the_nodes_around_a_change_are_kept(opset, modifier, saved_in, rewritten):
    model = noted(opset)
    net = import_model(model)
    modifier(net)
    saved = export_model(net)
    assert_runs_as(saved, net)
    nodes_of(model)["clip"].input[0] = "new"
    after = nodes_of(saved)
    assert {name for name, node in nodes_of(model).items() if after[name] != node} == rewritten
    assert after["mean"].metadata_props == nodes_of(model)["mean"].metadata_props
    assert saved.opset_import[0].version == saved_in
    assert (saved.producer_name, saved.metadata_props) == ("maker", model.metadata_props)
    for part in ("input", "output", "initializer", "value_info"):
        assert all(each in getattr(saved.graph, part) for each in getattr(model.graph, part))


def test_a_node_is_kept_where_an_op_is_put_in_after_its_first_output():
    graph = """(float[n, 40] x) => (float[n, 40] y, bool[n, 40] mask) {
        [drop] h, mask = Dropout(x)
        y = Neg(h)
    }"""
    net = import_model(parse(graph))
    Insert("Tanh")(net)
    assert [node.op_type for node in export_model(net).graph.node] == ["Dropout", "Tanh", "Neg"]


def test_an_op_that_was_edited_is_saved_as_it_now_is():
    net = import_model(noted())
    net.Proto().op[-1].type = "LogSoftmax"
    assert_runs_as(export_model(net), net)


def test_a_step_within_a_node_can_be_an_output():
    net = import_model(noted())
    step = next(op.output[0] for op in net.Proto().op if op.name == "blend")
    assert all(
        e.agrees for e in verify(export_model(net, outputs=[step]), net, INPUTS, outputs=[step])
    )


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16])
def test_constants_that_became_arguments_follow_a_change_of_dtype(dtype):
    graph = (
        "(float[n, 40] x) => (float[n, 40] y) { h = Neg(x) [clip] c = Clip(h, a, b) y = Elu(c) }"
    )
    net = import_model(parse(graph, 13, a=np.array(-1, "f4"), b=np.array(1, "f4")))
    Insert("Cast", to=CODE_OF_DTYPE[dtype])(net)
    saved = export_model(net)
    onnx.checker.check_model(saved, full_check=True)
    assert nodes_of(saved)["clip"].op_type == "Clip"
    (ours,), (again,) = (
        workspace.Predictor(None, e).run(INPUTS) for e in (net, import_model(saved))
    )
    assert again.dtype == dtype and np.array_equal(ours, again)


def test_samples_are_not_needed_where_made_up_ones_do_not_fit():
    model = parse("""(float[a] x, float[b] z) => (float[] y) {
        both = Concat <axis = 0> (x, x) h = Add(both, z) y = Relu(h)
    }""")
    net = import_model(model)
    Insert("Tanh")(net)
    inputs = {"x": floats(2), "z": floats(4)}
    expected = np.maximum(np.tanh(np.tile(floats(2), 2) + floats(4)), 0)
    assert_close(onnxruntime_blobs(export_model(net), inputs)["y"], expected)


def test_a_branch_is_kept_unless_its_own_weight_changed():
    model = parse("""(float[n, 40] x) => (float[n, 40] y) <bool flag = {1}> {
        h = Neg(x)
        [choose] y = If(flag) <
            then_branch = yes () => (float[n, 40] t) <float[1] k = {3}> { [inner] t = Mul(h, k) },
            else_branch = no () => (float[n, 40] t) { t = Abs(x) }
        >
    }""")
    net = import_model(model)
    Insert("Tanh")(net)
    saved = export_model(net)
    assert_runs_as(saved, net)
    assert nodes_of(saved)["choose"].attribute[0].g.initializer[0].name == "k"
    net.initializers["k"][0] = 7
    assert_runs_as(export_model(net), net)


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "MOST_BYTES_IN_ONE_FILE", 1000)
    net = import_model(noted())
    netgraph.save_net(net, tmp_path / "large.onnx")
    assert (tmp_path / "large.onnx.data").read_bytes() == floats(40, 40).tobytes()
    assert (tmp_path / "large.onnx").stat().st_size < 2000
    assert all(each.agrees for each in verify(tmp_path / "large.onnx", net, INPUTS))


def counting_net():
    """Doubles `x` in a While until its sum passes 100, with an If and a Do in the body."""
    test, body, odd, scoped = (core.Net(name) for name in ("test", "body", "odd", "scoped"))
    test.LT([test.SumElements("x", "total"), test.Const(100.0, "limit")], "more")
    scoped.Scale(scoped.Abs("inner", "private"), "result", scale=2.0)
    odd.Add(["x", odd.Const(1.0, "temporary")], "x")
    body.Do(
        ["x", body.CreateScope([], "scope")],
        ["twice", "scope"],
        net=scoped,
        inner_blobs=["inner", "result"],
        outer_blobs_idx=[0, 1],
    )
    body.Copy("twice", "x")
    body.If(body.Not("flag", "flag"), [], then_net=odd)
    net = core.Net("counting")
    net.Copy("start", "x")
    net.Const(True, "more")
    net.Const(False, "flag")
    net.While("more", [], loop_net=body, cond_net=test)
    net.AddExternalOutput(net.Add(["x", "twice"], "y"), net.Copy("total", "sum"))
    return net


def test_while_if_and_do_export():
    net = counting_net()
    model = export_model(net, {"start": floats(2, 3)})
    onnx.checker.check_model(model, full_check=True)
    for start in (floats(2, 3), 9 * floats(5, 3)):
        assert [each.agrees for each in verify(model, net, {"start": start})] == [True] * 4
