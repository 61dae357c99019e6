import gc
import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from rich.console import Console

from netgraph import core, workspace
from netgraph.errors import BlobError, InputError, NetError
from netgraph.modifiers import CheckFinite, LogBlobs, NonFiniteError, WatchBlobs
from netgraph.monitor import Monitor, Statistics
from tests.modifiers.nets import branching, feed_random, mlp, regression, run, with_sgd


def watched(net, steps=1, modifier=None, **options):
    (modifier or WatchBlobs())(net)
    with Monitor(net, **options) as monitor:
        run(net, steps)
    return monitor


def test_every_write_is_seen_with_its_role():
    monitor = watched(with_sgd(regression(), 0.01))
    before, after = monitor.series("hidden")
    assert (before.label, before.op_type, after.op_type) == ("hidden (op 0)", "FC", "Relu")
    assert before.latest.min < 0 == after.latest.min
    assert (after.shape, after.dtype) == ((16, 8), np.float32)
    roles = [monitor[name].role for name in ("x", "w1", "y", "w1_grad", "target")]
    assert roles == ["input", "weight", "activation", "gradient", "input"]
    assert monitor["w1"].latest.l2_norm == pytest.approx(np.linalg.norm(workspace.FetchBlob("w1")))
    with pytest.raises(BlobError, match="Did you mean 'hidden'"):
        monitor["hiden"]


def test_samples_merge_exactly_into_a_bounded_history():
    net, rng, sampled = core.Net("long"), np.random.default_rng(0), []
    net.Copy("x", "y")
    WatchBlobs("y", every=2, per_channel=True)(net)
    workspace.CreateNet(net)
    with Monitor(net) as monitor:
        for step in range(600):
            x = (rng.standard_normal((4, 3)) * 1.05**step).astype(np.float32)
            sampled += [x] * (step % 2 == 0)
            workspace.FeedBlob("x", x)
            workspace.RunNet(net)
    series, expected = monitor["y"], Statistics.of(np.concatenate(sampled), channel_axis=1)
    np.testing.assert_equal(series.total.histogram(), expected.histogram())
    np.testing.assert_allclose(series.total.to_array(), expected.to_array(), rtol=1e-6)
    assert [period.samples for period in series.history] == [8] * 37 + [4]
    assert series.history[1][:2] == (16, 30)
    assert series.history[1].statistics.max == np.max(sampled[8:16])


@given(st.lists(hnp.arrays(np.float32, st.integers(0, 300)), min_size=1, max_size=4))
def test_histograms_of_any_values_merge_exactly(samples):
    net, space = core.Net("any"), workspace.Workspace()
    net.Copy("x", "y")
    WatchBlobs("y")(net)
    with Monitor(net, space) as monitor:
        for x in samples:
            space.feed_blob("x", x)
            space.run_net_once(net)
    found, expected = monitor["y"].total, Statistics.of(np.concatenate(samples))
    np.testing.assert_equal(found.histogram(), expected.histogram())
    assert found.zeros == expected.zeros


def memory_in_use():
    gc.collect()  # which also empties Python's lists of spare tuples
    return tracemalloc.get_traced_memory()[0]


def test_memory_does_not_grow_with_the_steps():
    net = mlp()
    WatchBlobs()(net)
    with Monitor(net):
        run(net, 64)
        tracemalloc.start()
        workspace.RunNet(net, 192)
        before = memory_in_use()
        workspace.RunNet(net, 768)
        growth = memory_in_use() - before
        tracemalloc.stop()
    assert growth < 50_000


def test_a_step_that_is_not_sampled_runs_the_plain_plan():
    def launches_on_the_second_step(net):
        workspace.CreateNet(net, outputs=["y"])
        workspace.RunNet(net)
        ((_, plan),) = workspace.current()._nets[net.Name()].plans()
        return [launch.name for launch in plan.program.code.rows]

    net = mlp()
    WatchBlobs(every=100)(net)
    assert launches_on_the_second_step(net) == launches_on_the_second_step(mlp())


def test_a_weight_is_measured_again_when_it_is_fed():
    net = mlp()
    WatchBlobs("w1")(net)
    with Monitor(net) as monitor:
        run(net, 2)
        workspace.FeedBlob("w1", np.full((8, 5), 7, np.float32))
        workspace.RunNet(net)
    assert (monitor["w1"].latest.mean, monitor["w1"].total.count) == (7, 120)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_channels_follow_the_nets_layout(order):
    net = core.Net("image")
    net.Conv(["x", "w"], "y", kernel=1, order=order).Relu([], "z")
    feed_random(x=(2, 3, 3, 3), w=(5, 3, 1, 1) if order == "NCHW" else (5, 1, 1, 3))
    monitor = watched(net, modifier=WatchBlobs(per_channel=True))
    z = np.moveaxis(workspace.FetchBlob("z"), order.index("C"), 0)
    assert [each.max for each in monitor["z"].latest.channels] == z.max((1, 2, 3)).tolist()
    assert len(monitor["w"].latest.channels) == 5


def test_only_the_branch_that_runs_is_sampled():
    monitor = watched(branching(), 2)
    assert [each.op_type for each in monitor.series(["inner", "y"])] == ["Exp", "Negative"]
    assert monitor["inner"].total.count == 4


def test_a_monitor_hears_its_own_net_only():
    with pytest.raises(NetError, match="apply WatchBlobs"):
        Monitor(mlp())
    net, heard = mlp(), []
    WatchBlobs("y", every=2)(net)
    with Monitor(net, on_sample=lambda step, series: heard.append((step, series.blob))):
        watched(mlp())
        run(net, 3)
    assert heard == [(0, "y"), (2, "y")]


def test_metrics_are_strict_json_lines(tmp_path):
    net = core.Net("logs")
    net.Log("x", "y")
    workspace.FeedBlob("x", np.float32([-1, -2]))
    WatchBlobs("x", histogram=False)(net)
    LogBlobs("y")(net)
    watched(net, 2, metrics=tmp_path / "m.jsonl")
    text = (tmp_path / "m.jsonl").read_text()
    lines = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    found = {(line["step"], line["blob"], line["kind"]): line for line in lines}
    assert len(found) == len(lines) == 8
    assert found[1, "x", "norm"]["l2_norm"] == pytest.approx(5**0.5)
    assert found[1, "x", "histogram"]["counts"] == [1, 0, 1]
    assert found[1, "x", "histogram"]["edges"] == [-2, -2, -1.5, -1]
    assert (found[0, "y", "histogram"]["nans"], found[0, "y", "histogram"]["mean"]) == (2, None)
    assert found[0, "y", "values"]["values"] == [None, None]


def test_files_survive_bad_input_and_record_a_stopped_run(tmp_path):
    files = {"metrics": tmp_path / "m.jsonl", "report": tmp_path / "r.html"}
    for path in files.values():
        path.write_text("old")
    net = mlp()
    workspace.FeedBlob("x", np.ones(3, np.float32))
    with pytest.raises(InputError):
        watched(net, **files)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]
    net = with_sgd(regression(), 10.0)
    CheckFinite()(net)
    with pytest.raises(NonFiniteError):
        watched(net, 200, **files)
    assert "The run was stopped" in files["report"].read_text("utf-8")
    assert files["metrics"].read_text().startswith('{"format":1')


def test_tensorboard_reads_the_events_back(tmp_path):
    pytest.importorskip("tensorboardX")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    watched(mlp(), 3, logdir=tmp_path / "logs")
    events = reader.EventAccumulator(str(tmp_path / "logs"), {"histograms": 0}).Reload()
    hidden = workspace.FetchBlob("hidden")
    samples = events.Histograms("hidden_op_1")
    assert [each.step for each in samples] == [0, 1, 2]
    histogram = samples[0].histogram_value
    assert (sum(histogram.bucket), histogram.max) == (hidden.size, hidden.max())
    assert histogram.bucket[0] == (hidden == 0).sum()
    assert histogram.bucket_limit == sorted(histogram.bucket_limit)
    norm = events.Scalars("l2_norm/hidden_op_1")[2].value
    assert norm == pytest.approx(np.linalg.norm(hidden), rel=1e-5)


@pytest.mark.parametrize(("encoding", "tallest"), [("utf-8", "█"), ("ascii", "@")])
def test_the_terminal_gets_a_line_per_blob(encoding, tallest):
    net = mlp()
    net.Log("y", "é[bold]\x1b")
    output = io.TextIOWrapper(io.BytesIO(), encoding)
    watched(net).show(Console(file=output), ["x", "é*"])
    output.seek(0)
    header, x, logged, fault, _, built = output.read().splitlines()
    assert header.split()[:3] == ["blob", "min", "histogram"]
    assert tallest in x
    assert r"[bold]\x1b" in logged
    assert logged.endswith("NaN")
    assert fault.startswith("FAULT nan at op 3 (Log)")
    assert "From test_monitor.py:" in built
