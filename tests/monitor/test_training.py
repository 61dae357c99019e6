"""What a Monitor tells of a run that goes on for many steps, and how it ends."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

from netgraph import core, load_net, workspace
from netgraph.errors import BlobError, FileError
from netgraph.modifiers import CheckFinite, NonFiniteError, WatchBlobs
from netgraph.monitor import Monitor, diagnose
from netgraph.monitor._playback import Playback
from tests.modifiers.nets import feed_random, mlp, regression, run, with_sgd


def train(rate=0.01, spoil=None, every=1, step=workspace.RunNet, check=False, **options):
    """30 steps, of which step 13 has its batch spoiled."""
    net = with_sgd(regression(), rate)
    WatchBlobs(every=every)(net)
    if check:
        CheckFinite()(net)
    workspace.CreateNet(net, overwrite=True)
    with Monitor(net, **options) as monitor:
        for number in range(30):
            feed_random(number, x=(16, 5))
            if spoil and number == 13:
                workspace.FeedBlob("x", workspace.FetchBlob("x") * np.float32(spoil))
            step(net)
    return monitor


def places(findings):
    return [(each.kind, each.blob, each.step) for each in findings if each.is_fault]


def shown(monitor):
    output = io.StringIO()
    monitor.show(Console(file=output, width=200))
    return output.getvalue()


def created_again(net):
    workspace.CreateNet(net, overwrite=True)
    workspace.RunNet(net)


@pytest.mark.parametrize("step", [workspace.RunNet, workspace.RunNetOnce, created_again])
def test_steps_go_on_counting_however_the_net_is_run(step):
    assert places(train(spoil=np.nan, step=step).findings()) == [("nan", "x", 13)]


def test_a_batch_that_jumps_is_blamed_and_not_the_learning_rate():
    (root,) = (each for each in train(spoil=1e4).findings() if each.is_fault)
    assert places([root]) == [("exploding", "x", 13)]
    assert "learning rate" not in root.message


def test_a_fault_between_two_samples_is_placed_there_also_by_the_log(tmp_path):
    found = train(spoil=np.nan, every=10, metrics=tmp_path / "m.jsonl").findings()
    assert places(found) == [("nan", "w1", 20)]
    assert "between the samples of steps 10 and 20" in found[0].message
    replay = Playback(tmp_path / "m.jsonl", "run")
    replay.catch_up()
    assert replay.run().findings[0].message == found[0].message


def test_an_explosion_gives_the_step_on_which_it_began():
    net = mlp()
    WatchBlobs()(net)
    workspace.CreateNet(net)
    with Monitor(net) as monitor:
        for step in range(30):
            workspace.FeedBlob("w1", workspace.FetchBlob("w1") * (5 if step >= 10 else 1))
            workspace.RunNet(net)
    root = monitor.findings()[0]
    assert places([root]) == [("exploding", "w1", 10)]
    assert "begins on step 10." in root.message


def test_updates_are_given_as_a_share_of_the_weight():
    net = with_sgd(regression(), 0.01)
    before = workspace.FetchBlob("w1")
    WatchBlobs()(net)
    with Monitor(net) as monitor:
        run(net)
    after = workspace.FetchBlob("w1")
    share = np.linalg.norm(after - before) / max(map(np.linalg.norm, (before, after)))
    assert monitor["w1"].update_ratio == pytest.approx(share, rel=1e-4)
    assert monitor["y"].update_ratio is None
    pytest.importorskip("pandas")
    row = monitor.to_frame().set_index("label").loc["w1"]
    assert (row["max"], row["update_ratio"]) == (after.max(), monitor["w1"].update_ratio)


def test_stalled_training_is_a_note():
    assert "stalled" not in [each.kind for each in train().findings()]
    monitor = train(1e-10)
    assert [(each.kind, each.is_fault) for each in monitor.findings()] == [("stalled", False)]
    assert "stalled" in shown(monitor)
    assert "of the last sample (step 29); the rest is of all 30" in shown(monitor)


def test_what_is_dead_now_stands_apart_from_what_killed_it():
    net = mlp()
    WatchBlobs()(net)
    with Monitor(net) as monitor:
        run(net, 2)
        workspace.FeedBlob("b1", np.float32([1e9, *[-1e9] * 7]))
        workspace.RunNet(net)
        workspace.FeedBlob("b1", np.full(8, -100, np.float32))
        workspace.RunNet(net, 6)
    first, now = monitor.findings()[:2]
    assert (first.kind, first.blob, now.kind) == ("exploding", "b1", "dead_now")
    assert "'hidden' since step 3" in now.message


def test_the_failing_step_is_captured_for_diagnose(tmp_path):
    train(spoil=np.nan, capture=tmp_path / "seen.pb")
    with pytest.raises(NonFiniteError):
        train(spoil=np.nan, every=10, check=True, capture=tmp_path / "stopped.pb")
    for name in ("seen.pb", "stopped.pb"):
        captured = load_net(tmp_path / name)
        np.testing.assert_array_equal(captured.initializers["w1"], workspace.FetchBlob("w1"))
        assert places(diagnose(captured, workspace.Workspace())) == [("nan", "x", 0)]
    train(capture=tmp_path / "healthy.pb")
    assert not (tmp_path / "healthy.pb").exists()


def test_nothing_sampled_is_said_and_a_glob_of_probes_too():
    net = mlp()
    WatchBlobs()(net)
    assert "Nothing was sampled" in shown(Monitor(net))
    with pytest.raises(BlobError, match="only what probes write"):
        WatchBlobs("*/watch*")(net)


@pytest.mark.parametrize("error", [FileNotFoundError("mine"), SystemExit(0)])
def test_the_log_is_written_as_it_comes_and_the_callers_error_is_its_own(tmp_path, error):
    net, files = mlp(), {"metrics": tmp_path / "m.jsonl", "report": tmp_path / "r.html"}
    WatchBlobs("y")(net)
    with pytest.raises(type(error)) as caught, Monitor(net, **files):
        run(net, 3)
        steps = [json.loads(line)["step"] for line in files["metrics"].read_text().splitlines()]
        raise error
    assert (caught.value, steps) == (error, [0, 1, 2])
    assert files["report"].exists()


def test_tensorboard_keeps_blobs_and_monitors_apart(tmp_path):
    pytest.importorskip("tensorboardX")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    nets, names = [core.Net("train"), core.Net("test")], ["a:0", "a_0", "/a_0"]
    feed_random(x=3)
    for net in nets:
        WatchBlobs([net.Relu("x", name) for name in names])(net)
    with Monitor(nets[0], logdir=tmp_path), Monitor(nets[1], logdir=tmp_path):
        for net in nets:
            run(net)
    for folder in (tmp_path, tmp_path / nets[1].Name()):
        tags = reader.EventAccumulator(str(folder)).Reload().Tags()["scalars"]
        assert len([tag for tag in tags if tag.startswith("mean/")]) == 3


@pytest.mark.parametrize("sink", ["metrics", "logdir"])
def test_a_full_disk_is_an_error_and_leaves_whole_entries(tmp_path, sink):
    resource, net = pytest.importorskip("resource"), mlp()
    pytest.importorskip("tensorboardX")
    WatchBlobs("y")(net)
    run(net)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(FileError, match="Cannot write"), Monitor(net, **{sink: tmp_path / "log"}):
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            workspace.RunNet(net, 100)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sink == "logdir" or (tmp_path / "log").read_text().endswith("}\n")
