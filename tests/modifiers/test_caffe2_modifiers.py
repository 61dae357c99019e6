import numpy as np
import pytest

from netgraph import core, modifiers, workspace
from netgraph.errors import BlobError, GradientError, NetError, NetgraphWarning
from netgraph.modifiers import ComputeHistogramForBlobs, GradientClipping
from tests.modifiers.nets import branching, mlp, regression, run, with_sgd


def test_a_histogram_accumulates_prints_and_joins_the_record(capsys):
    net = core.Net("histogram")
    net.Copy("x", "y")
    modifier = ComputeHistogramForBlobs(["y"], 2, num_buckets=2, accumulate=True)
    modifier(net, modify_output_record=True)
    workspace.CreateNet(net)
    for values in ([-1, 0.1], [0.7, np.nan]):
        workspace.FeedBlob("x", np.float32(values))
        workspace.RunNet(net)
    name = "y" + modifier.field_name_suffix()
    assert workspace.FetchBlob(name).tolist() == [0.25] * 4
    assert net.output_record().field_names() == [name] == ["y_acc_normalized_hist"]
    assert capsys.readouterr().err == f"step 0: {name} float32[4]: 0.5 0.5 0 0\n"
    types = [op.type for op in net.Proto().op[1:]]
    assert types == ["Cast", "AccumulateHistogram", "Cast", "NormalizeL1", "Print"]


def test_results_are_of_the_last_write():
    net = mlp()
    modifiers.ComputeNormForBlobs(["hidden"], 0)(net)
    modifiers.ComputeNormForBlobs(["hidden"], 0, 1, True, row_index=0)(net)
    modifiers.ComputeStatisticsForBlobs(["hidden"], 0)(net)
    modifiers.GetEntryFromBlobs(["hidden"], 0, 2, 3)(net)
    modifiers.GetEntryFromBlobs(["hidden"], 0, 2, -1)(net)
    run(net)
    x = workspace.FetchBlob("hidden")
    for suffix, expected in {
        "_l2_norm": [(x * x).sum()],
        "_row_0_averaged_l1_norm": [x[0].mean()],
        "_summary": [0, x.max(), x.mean(), x.std(ddof=1)],
        "_2_3": x[2:3, 3:4],
        "_2_all": x[2:3],
    }.items():
        np.testing.assert_allclose(workspace.FetchBlob("hidden" + suffix), expected, rtol=1e-5)


def test_a_blob_of_a_nested_net_is_measured_inside_it():
    net = branching()
    modifiers.ComputeNormForBlobs(["inner", "y"], 0, p=1)(net)
    workspace.FeedBlob("flag", np.array(True))
    run(net)
    assert workspace.FetchBlob("y_l1_norm") == 2
    assert not workspace.HasBlob("inner_l1_norm")
    workspace.FeedBlob("flag", np.array(False))
    run(net)
    assert workspace.FetchBlob("inner_l1_norm") == pytest.approx(np.exp([-1, 2]).sum())


@pytest.mark.parametrize(
    "make",
    [
        lambda: ComputeHistogramForBlobs(["y"], 0, num_buckets=0),
        lambda: ComputeHistogramForBlobs(["y"], 0, lower_bound=1),
        lambda: ComputeHistogramForBlobs([3], 0),
        lambda: modifiers.ComputeNormForBlobs(["y"], 0, p=3),
        lambda: modifiers.WatchBlobs(every=0),
        lambda: modifiers.NormalizeBlobs("y", "l3"),
        lambda: GradientClipping("by_size"),
        lambda: GradientClipping("by_norm"),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(NetError):
        make()(mlp())


def weight_steps(clipping, after_optimizer):
    model = regression()
    before = dict(zip(model.params, workspace.FetchBlobs(model.params), strict=True))
    if after_optimizer:
        with_sgd(model, 1.0)
    clipping(model.net, grad_map=model.param_to_grad)
    run(model.net if after_optimizer else with_sgd(model, 1.0))
    return {str(name): workspace.FetchBlob(name) - value for name, value in before.items()}


@pytest.mark.parametrize("after_optimizer", [False, True])
def test_clipping_limits_the_update_whichever_comes_first(after_optimizer):
    clipping = GradientClipping("by_norm", clip_threshold=0.25, blobs_to_exclude=["b*"])
    steps = weight_steps(clipping, after_optimizer)
    assert np.linalg.norm(steps["w1"]) == pytest.approx(0.25, rel=1e-4)
    assert np.linalg.norm(steps["b1"]) > 1
    steps = weight_steps(GradientClipping("by_value", clip_min=0, clip_max=0.5), after_optimizer)
    assert (steps["w2"].min(), steps["w2"].max()) == pytest.approx((-0.5, 0), abs=1e-5)


def test_clipping_comes_after_any_exchange_of_the_gradients():
    model = regression()
    model.net.Allreduce("w1_grad", "w1_grad")
    net = with_sgd(model, 1.0)
    GradientClipping("by_value")(net, grad_map=model.param_to_grad)
    types = [op.type for op in net.Proto().op]
    assert types.index("Allreduce") < types.index("Clip")


def test_a_global_norm_scales_every_gradient_alike():
    steps = weight_steps(GradientClipping("by_norm", clip_threshold=2, use_global_norm=True), True)
    assert np.sqrt(sum((each**2).sum() for each in steps.values())) == pytest.approx(2, rel=1e-4)
    assert workspace.FetchBlob("global_grad_l2_norm") > 2


@pytest.mark.parametrize(("compound", "power"), [(True, 3), (False, 1)])
def test_a_parameter_norm_compounds_as_in_caffe2_unless_told_not_to(compound, power):
    model = regression()
    GradientClipping(
        "by_norm", clip_threshold=1e-3, use_parameter_norm=True, compound_threshold=compound
    )(model.net, grad_map=model.param_to_grad)
    run(model.net, 3)
    w, gradient = map(np.linalg.norm, workspace.FetchBlobs(["w1", "w1_grad"]))
    assert gradient == pytest.approx(1e-3 * w**power, rel=1e-4)
    with pytest.warns(NetgraphWarning, match="compound_threshold"):
        GradientClipping("by_norm", use_parameter_norm=True)


def test_clipping_refuses_what_it_cannot_do():
    model = regression()
    with pytest.raises(BlobError, match="grad_map has no 'x'"):
        GradientClipping("by_value", blobs_to_include=["x"])(
            model.net, grad_map=model.param_to_grad
        )
    for op in with_sgd(model, 1.0).Proto().op:
        op.is_gradient_op = False
    with pytest.raises(GradientError, match="before adding the optimizer"):
        GradientClipping("by_value")(model.net, grad_map=model.param_to_grad)
