"""One program serves many shapes, shares its weights, and comes back from disk."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

from netgraph import brew, core, custom, model_helper, optimizer, settings, workspace
from netgraph.compiler.segments import Segment
from netgraph.errors import InputError
from netgraph.ir.registry import OPERATORS
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor
from netgraph.runtime import program_cache
from tests.compiler.test_attention import attention
from tests.nets import assert_close, noise, reference, run


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one with each compilation."""
    calls, original = [], Segment.compile
    monkeypatch.setattr(Segment, "compile", lambda *args: calls.append(1) or original(*args))
    with settings.override(max_program_bytes=0):
        yield calls


def predictor_of(net, *outputs, **weights):
    net.AddExternalOutput(*outputs)
    net.initializers = weights
    return workspace.Predictor(None, net)


def dense_layers():
    net, top = core.Net("layers"), "x"
    for _ in range(4):
        top = net.Relu(net.FC([top, "w", "b"]))
    net.Gather([top, "rows"], "y")
    return net, {"w": noise(24, 24) / 4, "b": noise(24)}


@pytest.mark.parametrize("kept", [["y"], ["y", "weights"]])
def test_attention_at_many_lengths(compiled, kept):
    net, first = attention(2, 2)
    predictor = predictor_of(net, *kept, scale=first["scale"])
    for turn, (queries, keys) in enumerate(
        [(3, 5), (7, 9), (6, 11), (13, 20), (33, 64), (20, 150)]
    ):
        feeds, before = attention(queries, keys)[1], len(compiled)
        request = {name: feeds[name] for name in ("q", "k", "v", "mask")}
        with settings.override(guard=True):
            assert_close(predictor.run(request), reference(net, feeds, kept))
        assert turn < 2 or len(compiled) == before


def test_a_short_batch_trains_like_a_fresh_plan(compiled):
    model = model_helper.ModelHelper("train")
    top = brew.spatial_bn(
        model, brew.conv(model, "x", "conv", 2, 8, kernel=3, pad=1), "norm", 8, is_test=False
    )
    top = brew.max_pool(model, brew.relu(model, top, "relu"), "pool", kernel=2, stride=2)
    top = brew.fc(model, brew.dropout(model, top, "kept", is_test=False), "scores", 8 * 64, 3)
    model.net.SoftmaxWithLoss([top, "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.01)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    for turn, batch in enumerate([16, 11, 13, 7]):
        workspace.FeedBlob("x", noise(batch, 2, 16, 16))
        workspace.FeedBlob("label", np.arange(batch, dtype=np.int32) % 3)
        twin, before = copy.deepcopy(workspace.current()), len(compiled)
        workspace.RunNet(model.net)
        assert turn < 2 or len(compiled) == before
    twin.run_net(model.net)
    names = ["loss", "conv_w", "scores_w"]
    assert_close(workspace.FetchBlobs(names), list(map(twin.fetch_blob, names)))


def test_shape_arithmetic_and_sizes_in_data(compiled):
    net = core.Net("arithmetic")
    count = net.Mul([net.Gather([net.Shape("x"), "first"]), "times"])
    net.Add([net.Range([count], "counted"), net.Size("x")], "y")
    predictor = predictor_of(net, "y", first=np.int64(0))
    for rows, times in [(2, 3), (4, 5), (6, 7), (9, 2), (11, 30)]:
        (y,) = predictor.run({"x": noise(rows, 3), "times": np.int64(times)})
        assert y.tolist() == [3 * rows + at for at in range(rows * times)]
    assert len(compiled) == 2


def test_a_check_names_the_sizes_of_its_own_run(compiled):
    net, weights = dense_layers()
    predictor = predictor_of(net, "y", **weights)
    for rows in (3, 5, 9):
        predictor.run({"x": noise(rows, 24), "rows": np.int64([rows - 1])})
    with pytest.raises(InputError, match=r"7 is out of range \[-?\d, 7\)"):
        predictor.run({"x": noise(7, 24), "rows": np.int64([7])})
    assert len(compiled) == 2


def test_a_watched_net_reports_each_shape(compiled):
    net, weights = dense_layers()
    WatchBlobs("*")(net)
    predictor = predictor_of(net, "y", **weights)
    with Monitor(net, predictor.workspace) as monitor:
        for rows in (3, 5, 9, 200):
            (y,) = predictor.run({"x": noise(rows, 24), "rows": np.arange(rows)})
            assert monitor["y"].shape == (rows, 24)
            assert monitor["y"].latest.max == y.max()
    assert len(compiled) == 2


def test_a_users_op_sees_plain_integers():
    seen = []

    def double(at, x, y):
        y[at] = 2 * x[at]

    @custom.register("DoubleForSizes")
    class Double(custom.Operator):
        """Y = 2 * X"""

        def infer(self, inputs):
            seen.extend(inputs[0].shape)
            return [inputs[0].like()]

        def bind(self, emit, inputs, outputs):
            seen.extend(outputs[0].shape)
            emit.for_each(double, inputs[0].size, inputs[0], outputs[0])

    net = core.Net("own")
    net.DoubleForSizes(net.Relu("x"), "y")
    predictor = predictor_of(net, "y")
    del OPERATORS["DoubleForSizes"]
    for rows in (2, 3, 4):
        assert predictor.run([np.ones((rows, 2), "f")])[0].tolist() == [[2, 2]] * rows
    assert set(map(type, seen)) == {int}


def test_programs_share_prepared_weights_and_free_them():
    net, weights = dense_layers()
    predictor = predictor_of(net, "y", **weights)
    shared = predictor.workspace._store.shared
    predictor.run({"x": noise(6, 24), "rows": np.int64([0])})
    first = list(shared.prepared)
    predictor.run({"x": noise(12, 24), "rows": np.int64([0])})
    assert first and list(shared.prepared) == first
    store = weakref.ref(predictor.workspace._store)
    gc.disable()
    try:
        del predictor
        assert store() is None and not shared.prepared
    finally:
        gc.enable()


@pytest.fixture
def programs(tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(program_cache, "program_folder", lambda: tmp_path)
    monkeypatch.setattr(program_cache, "_source_stamp", lambda: "unchanged")
    with settings.override(max_program_bytes=1 << 20):
        yield tmp_path


def test_programs_come_back_from_disk(programs, compiled):
    net, weights = dense_layers()
    feeds = {"x": noise(5, 24), "rows": np.int64([4, 0]), **weights}
    for _ in range(2):
        assert_close(run(net, feeds, ["y"], guard=False), reference(net, feeds, ["y"]))
    assert len(compiled) == 1
    with pytest.raises(InputError, match="5 is out of range"):
        run(net, feeds | {"rows": np.int64([5, 0])}, ["y"], guard=False)
    (file,) = programs.iterdir()
    file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    assert_close(run(net, feeds, ["y"], guard=False), reference(net, feeds, ["y"]))
    net.Proto().op[1].type = "Tanh"
    assert_close(run(net, feeds, ["y"], guard=False), reference(net, feeds, ["y"]))


def test_the_programs_on_disk_are_bounded(programs):
    net, weights = dense_layers()
    feeds = {"x": noise(5, 24), "rows": np.int64([4]), **weights}
    for number in range(30):
        net.Proto().name = f"net {number}"
        run(net, feeds, ["y"], guard=False, max_program_bytes=100_000)
    assert 0 < sum(file.stat().st_size for file in programs.iterdir()) <= 100_000
    assert len(list(programs.iterdir())) < 30


def test_threads_get_their_own_answers():
    net = core.Net("negate")
    predictor, wrong = predictor_of(net, net.Negative("x", "y")), []

    def ask(rows):
        x = np.full((rows, 64), rows, np.float32)
        wrong.extend(not np.array_equal(predictor.run([x])[0], -x) for _ in range(300))

    threads = [threading.Thread(target=ask, args=(rows,)) for rows in (1, 2, 3)]
    [each.start() for each in threads]
    [each.join() for each in threads]
    assert len(wrong) == 900 and not any(wrong)


def test_an_output_that_was_handed_over_stays_the_callers():
    net = core.Net("grow")
    predictor = predictor_of(net, net.Concat(["past", "new"], "present", axis=0))
    results = [np.float32([0, 1])]
    for value in range(2, 7):
        results += predictor.run([results[-1], np.float32([value])])
    for _ in range(2):
        predictor.run([np.zeros(6, "f"), np.float32([9])])
    assert [each.tolist() for each in results] == [list(range(n)) for n in range(2, 8)]


def test_a_pickled_predictor_computes():
    net, weights = dense_layers()
    predictor, feeds = predictor_of(net, "y", **weights), {"x": noise(4, 24), "rows": np.int64([3])}
    predictor.run({"x": np.zeros((4, 24), "f"), "rows": np.int64([0])})
    assert_close(
        pickle.loads(pickle.dumps(predictor)).run(feeds), reference(net, feeds | weights, ["y"])
    )


@pytest.mark.parametrize("filled", ["", "a", "b", "ab"])
def test_a_list_of_inputs_follows_the_declared_order(filled):
    init, net = core.Net("init"), core.Net("predict")
    for name in filled:
        init.ConstantFill([], name, shape=[1])
    net.AddExternalInput("a", "b")
    net.AddExternalOutput(net.Sub(["b", "a"], "y"))
    assert workspace.Predictor(init, net).run([np.float32([1]), np.float32([10])])[0] == 9


def test_a_dropped_blob_goes_again_after_it_was_fed():
    net = core.Net("drop")
    net.Exp(net.Relu("x", "inner"), "y")
    workspace.FeedBlob("x", noise(3))
    workspace.CreateNet(net, outputs=["y"])
    for _ in range(3):
        workspace.FeedBlob("inner", noise(3))
        workspace.RunNet(net, 2)
        assert not workspace.HasBlob("inner")


def test_a_grouped_convolution_whose_width_and_filters_change_together():
    net = core.Net("grouped")
    net.Conv(["x", "w"], "y", kernel=2, group=2, dilation=2, order="NHWC")
    predictor = predictor_of(net, "y")
    for size in (6, 12, 24):
        feeds = {"x": noise(1, 5, size, 4), "w": noise(size, 2, 2, 2)}
        with settings.override(guard=True):
            assert_close(predictor.run(feeds), reference(net, feeds, ["y"]))
