import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph import core, workspace
from netgraph.errors import GradientError, NetgraphError

X = np.float32([0.5, -1.0, 2.0])


def run(net, **feeds):
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)


def test_fan_out_is_summed_under_caffe2s_names():
    net = core.Net("net")
    loss = net.Sum([net.Relu("x", "a"), net.Mul(["x", "x"], "b"), "x"], "loss")
    gradients = net.AddGradientOperators([loss])
    assert (gradients["x"], gradients["loss"]) == ("x_grad", "loss_autogen_grad")
    total = net.Proto().op[-1]
    assert (total.type, total.input[0], list(total.output)) == ("Sum", "x_grad", ["x_grad"])
    assert {"_x_grad_autosplit_0", "_x_grad_autosplit_1"} <= set(total.input)
    run(net, x=X)
    np.testing.assert_allclose(workspace.FetchBlob("x_grad"), (X > 0) + 2 * X + 1)


def test_an_in_place_chain_reuses_one_gradient_blob():
    net = core.Net("net")
    y = net.Scale("x", "y", scale=3.0)
    gradients = net.AddGradientOperators([net.Sqr(net.Relu(y, y), "loss")])
    assert gradients["y"] == "y_grad"
    assert not any("autosplit" in name for name in net.UsedBlobNames())
    run(net, x=X)
    np.testing.assert_allclose(workspace.FetchBlob("x_grad"), 18 * np.maximum(X, 0))


def test_a_shared_gradient_blob_is_not_overwritten():
    net = core.Net("net")
    y = net.Scale("x", "y", scale=2.0)
    net.Scale(y, y, scale=5.0)
    net.Sum([y, "other"], y)
    gradients = net.AddGradientOperators([net.Negative(y, "loss")])
    run(net, x=X, other=X)
    assert workspace.FetchBlob(gradients["other"]).tolist() == [-1] * 3
    assert workspace.FetchBlob(gradients["x"]).tolist() == [-10] * 3


def test_given_gradients_and_forward_blobs_are_never_written():
    net = core.Net("net")
    net.Exp("x", "x_grad")
    net.Negative(net.Negative("x", "y"), "z")
    gradients = net.AddGradientOperators({"y": "y_grad", "z": "dz"})
    run(net, x=X, y_grad=X, dz=3 * X)
    np.testing.assert_allclose(workspace.FetchBlob(gradients["x"]), 2 * X)
    np.testing.assert_allclose(workspace.FetchBlobs(["x_grad", "y_grad"]), [np.exp(X), X], 1e-6)


def test_a_float64_loss_gets_a_float64_seed():
    net = core.Net("net")
    net.AddGradientOperators([net.Sqr("x", "loss")])
    run(net, x=X.astype(np.float64))
    np.testing.assert_array_equal(workspace.FetchBlob("x_grad"), 2 * X.astype("f8"), strict=True)


def test_stop_gradient_and_skip():
    net = core.Net("net")
    net.Mul([net.StopGradient(net.Exp("x", "a"), "a"), net.Exp("w", "b")], "loss")
    assert set(net.Clone("copy").AddGradientOperators(["loss"])) == {"loss", "b", "w"}
    assert set(net.AddGradientOperators(["loss"], skip=3)) == {"loss", "a", "b"}


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([("Tanh", "x", "y"), ("Relu", "y", "y")], r"op 0 \(Tanh\).*'y', which op 1 \(Relu\)"),
        ([("Exp", "x", "y"), ("Mul", ["y", "w"], "y")], "input 'y', which it overwrites"),
        ([("StopGradient", "x", "unread"), ("Exp", "x", "y")], "stops nothing"),
        ([("Exp", "x", "z"), ("Exp", "z", "yy")], "no blob 'y'.*Did you mean 'yy'"),
    ],
)
def test_refusals_leave_the_net_alone(ops, message):
    net = core.Net("net")
    net.extend_ops(core.CreateOperator(*op) for op in ops)
    with pytest.raises(NetgraphError, match=message):
        net.AddGradientOperators(["y"])
    assert len(net.Proto().op) == len(ops)


def lookups():
    net = core.Net("net")
    feeds = {"table": np.ones((4, 2), np.float32), "i": np.int32([0, 2]), "j": np.int32([2, 2])}
    return net, net.Add([net.Gather(["table", "i"]), net.Gather(["table", "j"])]), feeds


def test_sparse_gradients_are_joined_and_can_be_deduplicated():
    net, loss, feeds = lookups()
    joined = net.AddGradientOperators([loss])["table"]
    assert joined == ("table_grad_indices_concat", "table_grad_values_concat")
    unique = net.DeduplicateGradientSlices(joined)
    run(net, **feeds)
    indices, values = workspace.FetchBlobs(unique)
    assert dict(zip(indices, values[:, 0], strict=True)) == {0: 1, 2: 3}


def test_a_sparse_gradient_adds_to_a_dense_one():
    net, loss, feeds = lookups()
    gradient = net.AddGradientOperators([loss, net.Negative("table")])["table"]
    run(net, **feeds)
    assert workspace.FetchBlob(gradient)[:, 0].tolist() == [0, -1, 2, -1]


def test_a_sparse_gradient_flows_into_a_dense_op():
    net = core.Net("net")
    net.AddGradientOperators([net.Gather([net.Sqr("x"), "i"])])
    run(net, x=X, i=np.int32([2, 2, 0]))
    assert workspace.FetchBlob("x_grad").tolist() == [1, 0, 8]


def test_a_registered_rule_replaces_the_ops_own(monkeypatch):
    monkeypatch.setitem(core.GradientRegistry.gradient_registry_, "Sign", None)

    @core.GradientRegistry.RegisterGradient("Sign")
    def straight_through(op, output_gradients):
        name = op.input[0] + "_grad"
        return core.CreateOperator("Scale", output_gradients, name, scale=0.5), [name]

    net = core.Net("net")
    with core.NameScope("s"):
        gradients = net.AddGradientOperators([net.Add([net.Sign("x"), net.Sign("x")])])
    run(net, **{"s/x": X})
    assert workspace.FetchBlob(gradients["s/x"]).tolist() == [1] * 3


def test_a_registered_rule_for_an_op_in_place_keeps_the_name_that_it_chose(monkeypatch):
    def halved(op, output_gradients):
        return core.CreateOperator("Scale", output_gradients, "x_grad", scale=0.5), ["x_grad"]

    monkeypatch.setitem(core.GradientRegistry.gradient_registry_, "Relu", halved)
    net = core.Net("net")
    gradients = net.AddGradientOperators([net.Scale(net.Relu("x", "x"), "y", scale=6.0)])
    run(net, x=X)
    assert (gradients["x"], workspace.FetchBlob("x_grad").tolist()) == ("x_grad", [3] * 3)


def test_nan_check_stops_at_a_gradient_that_is_not_finite():
    net = core.Net("net")
    net.AddGradientOperators([net.Sqrt(net.NanCheck("x", "checked"))])
    run(net, x=np.float32([4, 1]))
    assert workspace.FetchBlob("x_grad").tolist() == [0.25, 0.5]
    with pytest.raises(NetgraphError, match=r"'checked_grad' has inf at \[1\]"):
        run(net, x=np.float32([4, 0]))


# Each op as a function of (value, derivative) pairs.
FORWARD_MODE = {
    "Negative": lambda a: -a,
    "Tanh": lambda a: np.stack([np.tanh(a[0]), a[1] / np.cosh(a[0]) ** 2]),
    "Sum": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: np.stack([a[0] * b[0], a[0] * b[1] + a[1] * b[0]]),
}
picks = st.integers(0, 20)


@given(st.lists(st.tuples(st.sampled_from(sorted(FORWARD_MODE)), picks, picks, picks), max_size=7))
def test_any_reuse_of_names_gives_the_right_gradient_or_an_error(steps):
    net, values = core.Net("net"), {"x": np.stack([X, np.ones(3)])}
    last, reused = net.Negative("x", "start"), False
    values["start"] = -values["x"]
    for op_type, first, second, target in steps:
        names, function = list(values), FORWARD_MODE[op_type]
        inputs = [names[pick % len(names)] for pick in (first, second)]
        inputs = inputs[: function.__code__.co_argcount]
        output = names[1:][target] if target < len(names) - 1 else f"new{len(names)}"
        if output in inputs[1:]:
            continue  # not every op can overwrite its second input
        reused |= output in values
        values[output] = function(*(values[name] for name in inputs))
        last = getattr(net, op_type)(inputs, output)
    try:
        gradients = net.AddGradientOperators([last])
    except GradientError:
        assert reused
        return
    run(net, x=X)
    np.testing.assert_allclose(workspace.FetchBlob(gradients["x"]), values[last][1], 1e-4, 1e-5)


def branching(overwrite=False):
    net, then, otherwise = core.Net("net"), core.Net("then"), core.Net("else")
    then.Mul([then.Tanh("y", "inner"), "w"], "z")
    otherwise.Scale("y", "z", scale=3.0)
    net.Sqr("x", "y")
    net.If("flag", [], then_net=then, else_net=otherwise)
    net.Add(["z", "y"], "loss")
    if overwrite:
        net.Exp("x", "inner")
    return net


@pytest.mark.parametrize("flag", [True, False])
def test_if_differentiates_the_branch_that_ran(flag):
    net = branching()
    net.AddGradientOperators(["loss"])
    run(net, x=X, w=2 * X, flag=np.array(flag))
    slope = 2 * X / np.cosh(X**2) ** 2 if flag else 3
    np.testing.assert_allclose(workspace.FetchBlob("x_grad"), (slope + 1) * 2 * X, 1e-4)
    np.testing.assert_allclose(workspace.FetchBlob("w_grad"), flag * np.tanh(X**2), 1e-4)


def test_a_branchs_values_must_survive_too():
    with pytest.raises(GradientError, match=r"'inner', which op 3 \(Exp\) overwrites"):
        branching(overwrite=True).AddGradientOperators(["loss"])


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Div", "Where"])
def test_an_input_that_is_overwritten_cannot_be_broadcast(op_type):
    net = core.Net("net")
    getattr(net, op_type)(["c"] * (op_type == "Where") + ["a", "b"], "a")
    net.AddGradientOperators(["a"])
    run(net, a=np.tile(X, (2, 1)), b=X, c=X > 0)
    assert workspace.FetchBlob("b_grad").shape == (3,)
    with pytest.raises(NetgraphError, match="cannot broadcast 'a'"):
        run(net, a=X, b=np.tile(X, (2, 1)))
