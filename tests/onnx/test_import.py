import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netgraph
from netgraph import FileError, InputError, LimitError, NetError, workspace
from netgraph.ir.declarations import declared_inputs
from netgraph.onnx import backend, import_model, onnxruntime_blobs
from tests.nets import kernels_of
from tests.onnx.models import assert_agrees, assert_close, floats, onnx, parse

DENSE = """(float[batch, 4] x) => (float[batch, 3] y) {
    [dense] h = MatMul(x, w)
    [activation] y = Relu(h)
}"""

LAYER_NORM = """(float[n, 5, 8] x) => (float[n, 5, 8] y) {
    mean = ReduceMean <axes = [AXIS]> (x)
    centred = Sub(x, mean)
    two = Constant <value = float {2}> ()
    square = Pow(centred, two)
    variance = ReduceMean <axes = [AXIS]> (square)
    epsilon = Constant <value = float {0.001}> ()
    shifted = Add(epsilon, variance)
    std = Sqrt(shifted)
    normal = Div(centred, std)
    scaled = Mul(gamma, normal)
    y = Add(scaled, beta)
}"""


def test_names_weights_and_free_axes_survive_saving(tmp_path):
    w = floats(4, 3)
    onnx.save(parse(DENSE, w=w), tmp_path / "model.onnx")
    netgraph.save_net(netgraph.load_net(tmp_path / "model.onnx"), tmp_path / "net.pb")
    net = netgraph.load_net(tmp_path / "net.pb")
    assert [(op.name, *op.output) for op in net.Proto().op] == [("dense", "h"), ("activation", "y")]
    assert str(declared_inputs(net.Proto())["x"]) == "float32[batch, 4]"
    workspace.CreateNet(net)
    for batch in (2, 0, 5):
        workspace.FeedBlob("x", floats(batch, 4))
        workspace.RunNet(net)
        assert_close(workspace.FetchBlob("h"), floats(batch, 4) @ w)


@pytest.mark.parametrize(("axis", "fused"), [("-1", True), ("2", True), ("1", False)])
def test_a_decomposed_layer_norm_is_fused_and_stays_watchable(axis, fused):
    model = parse(LAYER_NORM.replace("AXIS", axis), 11, gamma=floats(8), beta=floats(8, seed=1))
    net, inputs = import_model(model), {"x": floats(2, 5, 8)}
    assert ("layer_norm" in kernels_of(net, inputs, ["y"])) == fused
    workspace.FeedBlob("x", inputs["x"])
    workspace.RunNetOnce(net)
    for name, expected in onnxruntime_blobs(model, inputs).items():
        assert_close(workspace.FetchBlob(name), expected, name)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = LRN <size = 3> (x)"),
        (11, "y = Softmax(x)"),
        (13, "y = Softmax(x)"),
        (13, "y = LogSoftmax <axis = 1> (x)"),
        (7, "y = Clip <min = -0.5> (x)"),
        (9, "y = Slice <starts = [1, -3], ends = [1000, -1], axes = [1, 3]> (x)"),
        (9, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (x)"),
        (9, "y, at = TopK <k = 2, axis = 2> (x)"),
        (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)'),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 0.5}> () y = Resize(x, s)"),
        (11, "y, z = Split <axis = 1> (x)"),
        (11, "z = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze(z)"),
        (13, "m = ReduceMax <axes = [1]> (x) y = Mean(x, m, x)"),
        (13, "y = LpNormalization <p = 1, axis = 1> (x)"),
        (13, "z, y = MaxPool <kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1> (x)"),
        (13, "r = Round(x) y = ArgMax <axis = -2, select_last_index = 1> (r)"),
        (18, "y = Mish(x)"),
        (18, "g = Constant <value_floats = [2.0, 3.0]> ()\n"
             "y = GroupNormalization <num_groups = 2> (x, g, g)"),
        (18, "g = Constant <value = float[1] {2}> () y = LayerNormalization <axis = 2> (x, g)"),
    ],
)  # fmt: skip
def test_versions_and_defaults(opset, body):
    dtype = "int64" if "z, y = MaxPool" in body or "ArgMax" in body else "float"
    model = parse(f"(float[n, 4, 5, 6] x) => ({dtype}[] y) {{ {body} }}", opset)
    assert_agrees(model, {"x": 5 * floats(2, 4, 5, 6)}, {"x": floats(3, 4, 5, 6)})


def test_a_zero_in_a_shape_copies_the_extent_of_an_empty_tensor():
    graph = "(float[n, 3, 4] x) => (float[n, 3, 2, 2] y) { y = Reshape(x, shape) }"
    model = parse(graph, shape=np.array([0, 0, 2, 2]))
    assert_agrees(model, {"x": floats(1, 3, 4)}, {"x": floats(0, 3, 4)})


BOUND = st.integers(-8, 8)


@given(BOUND, BOUND, st.sampled_from([-3, -1, 1, 2]))
def test_slices_clamp_as_in_onnx_runtime(start, end, step):
    graph = "(float[5] x, int64[1] a, int64[1] b, int64[1] c) => (float[n] y) { y = Slice(x, a, b, , c) }"
    bounds = dict(zip("abc", np.array([[start], [end], [step]]), strict=True))
    assert_agrees(parse(graph), {"x": floats(5), **bounds})


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.tuples(st.integers(2, 9), st.integers(2, 9)),
)
def test_resizing_agrees_with_onnx_runtime(mode, coordinates, size):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    graph = f"(float[1, 2, 4, 5] x) => (float[] y) {{ y = Resize <{attributes}> (x, , , sizes) }}"
    assert_agrees(parse(graph, sizes=np.array([1, 2, *size])), {"x": floats(1, 2, 4, 5)})


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "extra"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1")],
)
def test_recurrent_layers_on_ragged_batches(op, gates, extra, direction):
    count = 1 + (direction == "bidirectional")
    graph = f"""(float[t, 3, 2] x, int32[3] lengths) => (float[] y, float[] last) {{
        y, last = {op} <hidden_size = 4, direction = "{direction}"{extra}> (x, w, r, b, lengths, h)
    }}"""
    shapes = {"w": (4 * gates, 2), "r": (4 * gates, 4), "b": (8 * gates,), "h": (3, 4)}
    model = parse(graph, **{name: floats(count, *shape) for name, shape in shapes.items()})
    assert_agrees(model, {"x": floats(5, 3, 2), "lengths": np.array([5, 1, 3], np.int32)})


def test_branches_read_from_around_them_and_may_reuse_names():
    model = parse("""(bool flag, float[n] x) => (float[] z) {
        twice = Add(x, x)
        y = If(flag) <
            then_branch = yes () => (float[] t) <float[1] k = {3}> { t = Mul(twice, k) },
            else_branch = no () => (float[] t) <float[1] k = {7}> { t = Concat <axis = 0> (x, k) }
        >
        z = Softmax(y)
    }""")
    assert_agrees(model, *({"flag": np.array(flag), "x": floats(3)} for flag in (True, False)))


def test_functions_are_inlined_under_the_name_of_their_call():
    functions = """
        <domain: "mine", opset_import: ["" : 18]>
        Leak <slope: float = 0.5> (a) => (b) {
            inner = LeakyRelu <alpha: float = @slope> (a)
            b = Neg(inner)
        }
    """
    graph = """(float[n] x) => (float[n] y) {
        [first] h = mine.Leak <slope = 0.1> (x)
        [second] y = mine.Leak(h)
    }"""
    model = parse(graph, functions=functions)
    written = [op.output[0] for op in import_model(model).Proto().op]
    assert written == ["first/inner", "h", "second/inner", "y"]
    assert_agrees(model, {"x": floats(9)})


def test_a_function_that_calls_itself_is_stopped():
    functions = (
        '<domain: "mine", opset_import: ["mine" : 1]> Again (a) => (b) { b = mine.Again(a) }'
    )
    with pytest.raises(LimitError, match="nest"):
        import_model(parse("(float x) => (float y) { y = mine.Again(x) }", functions=functions))


def test_float16_weights_stay_so_as_defaults_and_outputs():
    k, x = np.float16([1000]), np.float16([1, 2000])
    model = parse(
        "(float16[n] x, float16[1] k) => (float16[n] y, float16[1] k) { y = Mul(x, k) }", k=k
    )
    y, same = backend.prepare(model).run(x)
    assert_close(y, np.float16([1000, np.inf]))
    assert_close(same, k)


@pytest.mark.parametrize(
    ("opset", "error"), [(6, "Add from before opset 7"), (1000, "opset 1000 .the onnx package")]
)
def test_opsets_out_of_range(opset, error):
    with pytest.raises(NetError, match=error):
        import_model(parse("(float x) => (float y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("y = Relu(nothing)", "'nothing' is read, but"),
        ("y = Relu(x) y = Neg(x)", "'y' is made twice"),
        ("y = Relu(z) z = Neg(y)", "depends on itself"),
        ("y = Add(x)", "input size 1"),
        ("y = Relu <colour = 1> (x)", "colour"),
        ("z = Relu(x)", "'y' is read, but"),
    ],
)
def test_invalid_models(body, error):
    with pytest.raises(FileError, match=f"not valid ONNX.*{error}"):
        import_model(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))


@given(st.data())
def test_a_damaged_model_imports_or_gets_a_netgraph_error(data):
    model = parse(LAYER_NORM.replace("AXIS", "-1"), 11, gamma=floats(8), beta=floats(8))
    damaged = bytearray(model.SerializeToString())
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        net = import_model(bytes(damaged))
    except netgraph.NetgraphError as error:
        assert str(error).startswith(("The model", "a tensor"))
    else:
        assert len(net.Proto().op) <= 12


@pytest.fixture
def external(tmp_path):
    """A model whose weight is in a file of its own."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    model = parse(DENSE, w=floats(4, 3))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data(external):
    np.testing.assert_array_equal(import_model(external).initializers["w"], floats(4, 3))
    with pytest.raises(FileError, match="Give the model's path"):
        import_model(external.read_bytes())
    (external.parent / "weights").write_bytes(b"short")
    with pytest.raises(FileError, match="truncated"):
        import_model(external)
    (external.parent / "weights").unlink()
    with pytest.raises(FileError, match="missing"):
        import_model(external)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(external, route):
    outside = (external.parent / "weights").rename(external.parent.parent / "elsewhere")
    (external.parent / "link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    locations = {"relative": "../elsewhere", "absolute": str(outside), "link": "link"}
    model.graph.initializer[0].external_data[0].value = locations[route]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(FileError, match="outside the model's own folder"):
        import_model(external)


def test_the_backend_checks_its_inputs():
    prepared = backend.prepare(parse(DENSE, w=floats(4, 3)))
    for inputs in ([], {"z": floats(1, 4)}):
        with pytest.raises(InputError, match=r"takes \['x'\]"):
            prepared.run(inputs)
    with pytest.raises(InputError, match=r"\(MatMul 'dense'"):
        prepared.run([floats(1, 5)])
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")


def test_without_the_extra_the_error_says_how_to_install_it():
    script = (
        "import sys; sys.modules['onnx'] = None; import netgraph.onnx as o; o.import_model('m')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError" in result.stderr and "'.[onnx]'" in result.stderr


def test_a_branch_need_not_fit_the_inputs_that_do_not_take_it():
    model = parse("""(bool flag, float[n, 2] x) => (float[] y) <int64[1] first = {0}> {
        y = If(flag) <
            then_branch = yes () => (float[] t) { t = Squeeze(x, first) },
            else_branch = no () => (float[] t) { t = ReduceSum <keepdims = 0> (x, first) }
        >
    }""")
    assert_agrees(model, *({"flag": np.array(n == 1), "x": floats(n, 2)} for n in (3, 1)))


def test_automatic_padding_with_too_many_strides_is_refused():
    graph = """(float[1, 1, 3, 3] x) => (float[1, 1, h, w] y) {
        y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2, 2]> (x, k)
    }"""
    with pytest.raises(NetError, match="kernel's rank"):
        import_model(parse(graph, k=floats(1, 1, 2, 2)))


def test_nodes_may_come_after_their_readers():
    model = parse("""(bool flag, float[n] x) => (float[] y) {
        y = If(flag) <
            then_branch = yes () => (float[] t) { u = Add(h, g) t = Relu(u) },
            else_branch = no () => (float[] t) { t = Abs(x) }
        >
        h = Neg(g)
        g = Exp(x)
    }""")
    assert_agrees(model, {"flag": np.array(True), "x": floats(3)})


def test_layer_normalization_before_its_opset():
    graph = "(float[n, 8] x) => (float[n, 8] y) { y = LayerNormalization <axis = -1> (x, g, g) }"
    model, inputs = parse(graph, 11, g=floats(8)), {"x": floats(3, 8)}
    assert_close(backend.run_model(model, inputs)[0], onnxruntime_blobs(model, inputs)["y"])


def test_an_overridden_default_holds_for_one_call_and_a_constant_cannot_be_fed():
    graph = "(float[2] x, float[2] k) => (float[2] y) { h = Add(x, k) y = Add(h, c) }"
    x, k, c = np.float32([[1, 2], [10, 20], [100, 200]])
    prepared = backend.prepare(parse(graph, k=k, c=c))
    assert prepared.run({"x": x, "k": 2 * k})[0].tolist() == [121, 242]
    assert prepared.run([x])[0].tolist() == [111, 222]
    with pytest.raises(InputError, match=r"takes \['x'\]"):
        prepared.run({"x": x, "c": c})


def test_the_backend_runs_a_node_and_says_what_it_can_run():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert backend.run_node(node, [np.float32([1, 5]), np.float32(2)])["y"].tolist() == [1, 2]
    assert backend.is_compatible(parse(DENSE, w=floats(4, 3)))
    assert not backend.is_compatible(parse("(float x) => (float y) { y = mine.Thing(x) }"))


def test_a_fed_input_beats_its_default_but_another_models_default_does_not():
    graph = "(float[1] x, float[1] t) => (float[1] y) { y = Mul(x, t) }"
    workspace.FeedBlob("x", np.float32([3]))
    for default in (1, 2):
        workspace.RunNetOnce(import_model(parse(graph, t=np.float32([default]))))
        assert workspace.FetchBlob("y") == 3 * default
    workspace.FeedBlob("t", np.float32([5]))
    workspace.RunNetOnce(import_model(parse(graph, t=np.float32([1]))))
    assert workspace.FetchBlob("y") == 15
