"""Loops, sequences and optionals."""

import numpy as np
import pytest

from netgraph import workspace
from netgraph.errors import FileError, InputError, RunError
from netgraph.modifiers import CheckFinite
from netgraph.onnx import TensorSequence, backend, import_model, onnxruntime_blobs
from netgraph.testing import check_backward
from tests.onnx.models import assert_agrees, assert_close, faults, floats, parse

COUNTED = """(int64 n, bool go, float[3] x) => (float[] y, float[] all, int64[] numbers) {
    [repeat] y, all, numbers = Loop(COUNT, CONDITION, x) <
        body = step (int64 i, bool more, float[3] v) => (bool again, float[3] w, float[3] v, int64 j) {
            j = Neg(i)
            [scale] w = Mul(v, x)
            four = Constant <value = int64 {4}> ()
            again = Less(i, four)
        }
    >
}"""


def counted(count="n", condition="go"):
    return parse(COUNTED.replace("COUNT", count).replace("CONDITION", condition))


def request(n, go=True):
    return {"n": np.array(n), "go": np.array(go), "x": floats(3)}


@pytest.mark.parametrize(("count", "condition"), [("n", "go"), ("n", '""'), ('""', "go")])
def test_a_loop_stops_at_its_count_or_its_condition(count, condition):
    assert_agrees(counted(count, condition), request(3), request(9), request(1))


@pytest.mark.parametrize("inputs", [request(0), request(5, go=False)])
def test_a_loop_that_never_runs(inputs):
    y, everything, numbers = backend.prepare(counted()).run(inputs)
    assert_close(y, floats(3))
    assert (everything.shape, numbers.shape, numbers.dtype) == ((0, 3), (0,), np.int64)


def test_carried_values_may_swap_and_grow():
    model = parse("""(int64 n, float[2] a, float[1] b) => (float[] c, float[] d, float[] e) {
        c, d, e = Loop(n, "", a, b, b) <
            body = step (int64 i, bool go, float[k] p, float[m] q, float[j] r)
                => (bool go, float[m] q, float[k] p, float[l] longer) {
                longer = Concat <axis = 0> (r, p)
            }
        >
    }""")
    prepared, (a, b) = backend.prepare(model), (floats(2), floats(1))
    c, d, e = prepared.run([np.array(3), a, b])
    assert_close(np.concatenate([c, d, e]), np.concatenate([b, a, b, a, b, a]))


SCAN = """(float[2] start, float[2, t] x, float[u, 2] z) => (float[] total, float[] all) {
    total, all = Scan(start, x, z) <
        num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = step (float[2] sum, float[2] a, float[2] b) => (float[2] next, float[2] shown) {
            product = Mul(a, b)
            next = Add(sum, product)
            shown = Neg(next)
        }
    >
}"""


def test_a_scan_follows_its_axes_and_directions():
    feeds = [{"start": floats(2), "x": floats(2, t), "z": floats(t, 2, seed=1)} for t in (4, 1)]
    assert_agrees(parse(SCAN), *feeds)
    with pytest.raises(InputError, match=r"Scan.*out of range"):
        backend.prepare(parse(SCAN)).run(feeds[0] | {"z": floats(5, 2)})


def test_a_branch_in_a_loop_in_a_loop():
    model = parse("""(int64 n, float[2] x) => (float[] y) <int64 two = {2}> {
        y = Loop(n, "", x) <body = outer (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go)
            w = Loop(i, "", v) <body = inner (int64 j, bool c, float[2] p) => (bool d, float[2] q) {
                d = Identity(c)
                early = Less(j, two)
                q = If(early) <
                    then_branch = yes () => (float[2] t) { t = Add(p, x) },
                    else_branch = no () => (float[2] t) { t = Mul(p, v) }
                >
            }>
        }>
    }""")
    assert_agrees(model, {"n": np.array(5), "x": floats(2)})


def test_a_fault_in_a_body_is_traced_to_its_node():
    net = import_model(counted())
    inputs = request(5) | {"x": np.float32([1, 1e15, 2])}
    assert faults(net, inputs)[0] == ("w", "scale")


def test_a_loop_can_be_differentiated():
    model = parse("""(float[3] x) => (float[3] y) <int64 n = {3}> {
        y = Loop(n, "", x) <body = step (int64 i, bool go, float[3] v) => (bool go, float[3] w) {
            product = Mul(v, x)
            w = Tanh(product)
        }>
    }""")
    check_backward(import_model(model), {"x": floats(3)}, wrt=["x"])


def test_a_body_that_does_not_fit_its_loop_is_invalid():
    with pytest.raises(FileError, match="needs a body with 4 inputs"):
        import_model(parse(COUNTED.replace("COUNT, CONDITION", "n, go, x")))


SEQUENCES = """(float[n, 2] x, int64 at) => (float[] joined, float[] picked, int64 length) {
    two = Constant <value = int64 {2}> ()
    parts = SplitToSequence(x, two)
    [invert] inverse = Reciprocal(x)
    more = SequenceInsert(parts, inverse, at)
    fewer = SequenceErase(more)
    [pick] picked = SequenceAt(more, at)
    length = SequenceLength(fewer)
    joined = ConcatFromSequence <axis = 0> (fewer)
}"""


def test_sequences():
    model = parse(SEQUENCES)
    prepared = backend.prepare(model)
    for at in (0, -1, 3):
        inputs = {"x": floats(5, 2), "at": np.array(at)}
        expected = onnxruntime_blobs(model, inputs)
        for output, actual in zip(model.graph.output, prepared.run(inputs), strict=True):
            assert_close(actual, expected[output.name], output.name)
    with pytest.raises(InputError, match="position 4 is out of range for a sequence of 3"):
        prepared.run([floats(5, 2), np.array(4)])


def test_a_net_with_sequences_can_be_watched():
    net, inputs = import_model(parse(SEQUENCES)), {"x": np.float32([[1, 0]]), "at": np.array(0)}
    assert faults(net, inputs) == [("inverse", "invert")]
    CheckFinite("more")(net)
    for name, value in inputs.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(RunError, match="'more'"):
        workspace.RunNetOnce(net)


def test_a_sequence_is_fed_and_fetched_whole():
    tensors = [floats(2, 3), floats(0), np.array(1, np.float32)]
    workspace.FeedBlob("s", TensorSequence(tensors))
    for actual, expected in zip(workspace.FetchBlob("s"), tensors, strict=True):
        assert_close(actual, expected)
    with pytest.raises(InputError, match="of float32 cannot hold int64"):
        workspace.FeedBlob("s", TensorSequence([floats(2), np.arange(2)]))


def test_an_optional_sequence_that_is_mapped():
    net = import_model(
        parse("""(optional(seq(float[n])) given, float[1] k) => (seq(float[]) y) {
        has = OptionalHasElement(given)
        list = If(has) <
            then_branch = yes () => (seq(float[]) t) { t = OptionalGetElement(given) },
            else_branch = no () => (seq(float[]) t) { t = SequenceConstruct(k) }
        >
        y = SequenceMap(list) <body = each (float[n] a) => (float[n] b) { b = Mul(a, k) }>
    }""")
    )
    predictor, k = workspace.Predictor(None, net), np.float32([3])
    for given, expected in (
        ([floats(2), floats(2)], [floats(2) * 3] * 2),
        (None, [k * k]),
        ([], []),
    ):
        np.testing.assert_array_equal(predictor.run([given, k])[0], expected)
