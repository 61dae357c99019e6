"""Which NaNs and infinities are faults, and whose: by `diagnose`, `CheckFinite` and a `Monitor`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph import core, workspace
from netgraph.modifiers import CheckFinite, NonFiniteError, WatchBlobs
from netgraph.monitor import Monitor, diagnose
from tests.modifiers.nets import branching, run

INF = np.inf


def feed(**blobs):
    for name, values in blobs.items():
        workspace.FeedBlob(name, np.asarray(values, getattr(values, "dtype", np.float32)))


def faults(net, **options):
    return [each for each in diagnose(net, **options) if each.is_fault]


def blamed(net, **options):
    return [each.blob for each in faults(net, **options)]


def stopped_at(net, blobs="*"):
    net = net.Clone("checked")
    CheckFinite(blobs)(net)
    try:
        run(net, 2)
    except NonFiniteError as error:
        return error.blob
    return None


def monitored(net, blobs="*"):
    net = net.Clone("watched")
    WatchBlobs(blobs)(net)
    with Monitor(net) as monitor:
        run(net, 3)
    return [each for each in monitor.findings() if each.is_fault]


def assert_verdict(net, *blobs):
    assert blamed(net) == list(blobs)
    assert stopped_at(net) == next(iter(blobs), None)
    assert [each.blob for each in monitored(net)] == list(blobs)


def guarded_log():
    net = core.Net("guarded")
    feed(d=[0, 1, 2, 3], zero=[0, 0, 0, 0])
    net.Where([net.EQ(["d", "zero"], "is_zero"), "zero", net.Log("d", "log")], "safe")
    return net


def test_a_value_that_is_thrown_away_is_no_fault_and_hides_none():
    net = guarded_log()
    assert_verdict(net)
    assert stopped_at(net, "log") == "log"
    net.Sqrt(net.Negative("safe", "negative"), "root")
    assert_verdict(net, "root")
    assert stopped_at(net, "l*") is None
    assert stopped_at(net, "r*") == "root"


def test_of_two_sources_in_one_tensor_only_the_one_that_gets_through_is_blamed():
    net = core.Net("sliced")
    feed(a=[-1, 1], b=[1, -1])
    joined, _ = net.Concat(
        [net.Log("a", "first"), net.Sqrt("b", "second")], ["ab", "sizes"], axis=0
    )
    net.Slice(joined, "y", starts=[2], ends=[4])
    (found,) = faults(net)
    assert (found.blob, found.position) == ("second", [1])
    assert "There, 'b' is -1." in found.message
    assert found.built_at.startswith("test_harm.py:")
    assert stopped_at(net) == "second"


def test_a_second_source_downstream_of_the_first_is_a_fault_of_its_own():
    net = core.Net("twice")
    feed(x=[-1, 0.5, 2])
    net.Sqrt(net.Log("x", "log"), "root")
    assert [(each.blob, each.position) for each in faults(net)] == [("log", [0]), ("root", [1])]


@pytest.mark.parametrize(("mask", "culprits"), [([0, -INF], []), ([-INF, -INF], ["weights"])])
def test_a_mask_is_never_at_fault_but_a_softmax_of_nothing_is(mask, culprits):
    net = core.Net("attention")
    feed(scores=[[1, 2], [3, 4]], mask=[[0, 0], mask], zero=np.zeros((2, 2), np.float32))
    net.Add(["scores", "mask"], "masked").Softmax([], "weights")
    assert_verdict(net, *culprits)
    net.Where([net.IsNaN("weights", "empty"), "zero", "weights"], "guarded")
    assert_verdict(net)


def test_an_overflow_that_becomes_nan_is_laid_on_the_overflow():
    net = core.Net("ratio")
    feed(x=[1, 100])
    net.Div([net.Exp("x", "e"), "e"], "y")
    assert_verdict(net, "e")


def test_a_nan_that_decides_an_index_does_harm_unless_the_index_is_dropped():
    net = core.Net("classifier")
    feed(x=[[1, -1, 2]], other=np.int64([[1]]), no=np.array([[False]]))
    net.ArgMax(net.Log("x", "scores"), "best", axis=1)
    assert_verdict(net, "scores")
    net.Where(["no", "best", "other"], "chosen")
    assert (blamed(net), stopped_at(net)) == ([], None)


def test_the_blame_passes_through_an_op_that_cannot_run_again():
    net = core.Net("noisy")
    feed(x=np.full(64, -1, np.float32))
    net.Tanh(net.Dropout(net.Log("x", "log"), ["dropped", "mask"], is_test=0)[0], "y")
    assert_verdict(net, "log")


def test_the_op_inside_a_branch_is_named():
    net = branching()
    feed(x=[[1, 100]])
    assert_verdict(net, "inner")


def test_a_float16_overflow_is_a_fault_if_it_changes_anything():
    net = core.Net("norm")
    feed(x=np.float16([1, 300]), one=np.float16([1, 1]))
    net.Div(["x", net.Sqrt(net.Mul(["x", "x"], "square"), "size")], "y")
    assert_verdict(net, "square")
    assert faults(net)[0].kind == "fp16_overflow"
    net = core.Net("sigmoid")
    net.Div(["one", net.Add([net.Exp("x", "e"), "one"], "sum")], "y")
    assert (blamed(net), stopped_at(net)) == ([], None)


def test_trying_float16_finds_an_epsilon_that_underflows_and_a_mask_that_overflows():
    net = core.Net("normalize")
    feed(x=[[1, 2], [0, 0]], eps=[1e-12], tiny=[1e-11], hidden=[0, 1], lowest=[-3e38])
    net.Div(["x", net.Add([net.Mul(["x", "x"], "square"), "eps"], "sum").Sqrt([], "size")], "y")
    net.Add(["x", "tiny"], "nudged")
    net.Add(["x", net.Mul(["hidden", "lowest"], "mask")], "masked").Softmax([], "weights")
    assert blamed(net) == blamed(net, bf16=True) == []
    found = [(each.kind, each.blob, each.is_fault) for each in diagnose(net, fp16=True)]
    assert found == [
        ("underflow", "eps", True),
        ("fp16_overflow", "lowest", True),
        ("underflow", "tiny", False),
    ]


def test_trying_bfloat16_finds_a_cancellation():
    net = core.Net("variance")
    feed(x=[1001, 1002.5, 999], mean=[1000])
    net.Sub(["x", "mean"], "centred").Tanh([], "y")
    assert [(each.kind, each.blob) for each in faults(net, bf16=True)] == [("precision", "centred")]


def test_a_nan_that_only_the_optimised_plan_has_is_not_laid_on_the_net(monkeypatch):
    from netgraph import settings as switches
    from netgraph.ir.registry import OPERATORS

    monkeypatch.setattr(OPERATORS["Abs"], "formula", lambda _, x: x if switches.optimize else -x)
    net = core.Net("rounded")
    feed(x=[-1, -4])
    net.Abs("x", "size_by_a_faulty_plan").Sqrt([], "y")
    assert [(each.kind, each.is_fault) for each in diagnose(net)] == [("optimizer", False)]


def test_samples_are_named_and_counts_are_of_one_sample():
    net = core.Net("logs")
    net.Log("x", "y")
    samples = [
        {"x": np.float32([1, 2, value][: 2 + n % 2])} for n, value in enumerate([1, 1, 1, -1] * 2)
    ]
    (found,) = faults(net, samples=samples)
    assert (found.sample, found.step) == ("3", 3)
    assert "1 of 3 values" in found.message
    assert "1 later sample shows it too" in found.message
    feed(x=[1, -1])
    assert "1 of 2 values" in monitored(net)[0].message


def test_a_monitor_says_when_the_cause_may_be_out_of_its_sight():
    net = core.Net("partly")
    feed(x=[1, -1])
    net.Log("x", "hidden").Tanh([], "seen").Tanh([], "y")
    (found,) = monitored(net, "seen")
    assert "the cause may lie there" in found.message


_HARMLESS = {
    "Tanh": lambda net, a, b, y: net.Tanh(a, y),
    "Add": lambda net, a, b, y: net.Add([a, b], y),
    "Mul": lambda net, a, b, y: net.Mul([net.Tanh(a), b], y),
    "FC": lambda net, a, b, y: net.FC([a, "w", "b"], y),
    "Mask": lambda net, a, b, y: net.Softmax(net.Add([a, "mask"]), y),
    "Bound": lambda net, a, b, y: net.Min([a, "top"], y),
    "Guard": lambda net, a, b, y: net.Where([net.GT([a, "zero"]), net.Sqrt(a), b], y),
}
_PLANTED = {
    "Log": lambda net, a, y: net.Log(net.Sub([net.Tanh(a), "two"]), y),
    "Sqrt": lambda net, a, y: net.Sqrt(net.Sub([net.Tanh(a), "two"]), y),
    "Div": lambda net, a, y: net.Div([net.Add([net.Tanh(a), "two"]), "zero"], y),
}


@settings(max_examples=12)
@given(st.randoms(use_true_random=False), st.sampled_from([None, *_PLANTED]))
def test_a_planted_fault_is_the_only_one_in_a_random_net(drawn, planted):
    rng, net, names = np.random.default_rng(drawn.randrange(99)), core.Net("random"), ["x"]
    x, w = rng.standard_normal((2, 4, 4)).astype(np.float32)
    feed(x=x, w=w / 4, b=x[0], mask=[0, 0, -INF, 0], top=x * 0 + INF, zero=x * 0, two=[2])
    count = drawn.randint(2, 8)
    place = drawn.randrange(count) if planted else None
    for at in range(count):
        a, b = names[-1], drawn.choice(names)
        if at == place:
            _PLANTED[planted](net, a, f"v{at}")
        else:
            _HARMLESS[drawn.choice(list(_HARMLESS))](net, a, b, f"v{at}")
        names.append(f"v{at}")
    net.Sum(names, "y")
    found = [(each.op_type, each.blob) for each in faults(net)]
    assert found == [(planted, f"v{place}")] * bool(planted)
    assert stopped_at(net) == (planted and f"v{place}")


@pytest.mark.parametrize("bad, blamed", [("w", ["w"]), ("x", [])])
def test_a_nan_that_a_guard_hides_is_a_fault_if_it_spread_and_matters(bad, blamed):
    net = core.Net("guarded")
    weights = net.Softmax(net.MatMul(["x", "w"]))
    kept = net.Where([net.IsNaN(weights), "zero", weights])
    net.AddExternalOutput(net.Slice(kept, "y", starts=[0, 0], ends=[2, -1]))
    blobs = {"x": np.ones((3, 4), "f"), "w": np.ones((4, 5), "f"), "zero": np.float32([0])}
    blobs[bad][2, 1] = np.nan  # in x, that is a row of padding
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)
    assert [each.blob for each in diagnose(net) if each.is_fault] == blamed
