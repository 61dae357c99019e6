import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from netgraph import core, settings, workspace
from netgraph.errors import FileError
from netgraph.ir.registry import parse_operator
from netgraph.kernels.tally import BLOCK
from netgraph.monitor import Statistics
from netgraph.ops.statistics.summary import decode_record
from netgraph.ops.statistics.watching import Watched
from tests.nets import kernels_of, noise

SIZES = st.sampled_from([0, 1, 31, 32, 33, 700, BLOCK - 1, BLOCK, BLOCK + 40, 3 * BLOCK + 5])


@st.composite
def tensors(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    x = rng.standard_normal(draw(SIZES)) ** draw(st.sampled_from([1, 2, 9]))
    x = (x + draw(st.sampled_from([0, 0, -1e4]))) * draw(st.sampled_from([1, 1e-30, 1e-8, 1e25]))
    for value in draw(st.lists(st.sampled_from([0, -0.0, np.nan, np.inf, -np.inf, 1e-42]))):
        x[rng.random(x.size) < draw(st.sampled_from([1e-3, 0.5]))] = value
    return x.astype(np.float32)


def run(op_type, x, outputs, **args):
    op = core.CreateOperator(op_type, ["x"], outputs, **args)
    workspace.FeedBlob("x", x)
    workspace.RunOperatorOnce(op)
    return op


def watch(x, **args):
    run("Watch", x, ["record"], **args)
    return decode_record(workspace.FetchBlob("record"))


def assert_same(found, wanted):
    for name in ("count", "zeros", "nans", "positive_infs", "negative_infs", "min", "max"):
        np.testing.assert_equal(
            getattr(found, name) + 0, getattr(wanted, name) + 0, name
        )  # -0 is 0
    np.testing.assert_equal(found.histogram(), wanted.histogram())
    np.testing.assert_allclose(found.mean, wanted.mean, rtol=0, atol=1e-5 * wanted.rms)
    np.testing.assert_allclose([found.std, found.l2_norm], [wanted.std, wanted.l2_norm], rtol=1e-4)


@given(tensors())
def test_watch_agrees_with_numpy(x):
    assert_same(watch(x), Statistics.of(x))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("rows", [2, 40], ids=["few", "many"])
def test_each_channel_agrees_with_numpy(rows, axis):
    x = np.random.default_rng(0).standard_normal((rows, 3, 5), np.float32)
    x[1, 2] = 0, np.nan, np.inf, -np.inf, 1e-42
    found, wanted = watch(x, channel_axis=axis), Statistics.of(x, channel_axis=axis)
    for pair in zip([found, *found.channels], [wanted, *wanted.channels], strict=True):
        assert_same(*pair)


@given(tensors(), tensors())
def test_statistics_merge_as_if_measured_together(a, b):
    merged = Statistics.from_array(watch(a).to_array()).merge(watch(b))
    assert_same(merged, Statistics.of(np.concatenate([a, b])))


def test_statistics_have_numpys_meaning():
    x = np.float32([0, -3, 0.5, 1e-8, 1e8, np.nan, np.inf])
    found, finite = watch(x), x[:5].astype(float)
    assert (found.count, found.finite, found.zeros, found.nans, found.infs) == (7, 5, 1, 1, 1)
    assert found.std == pytest.approx(finite.std())
    assert found.l2_norm == pytest.approx(np.linalg.norm(finite))
    counts, edges = found.histogram()
    for value, bucket in zip(np.sort(finite[1:]), np.flatnonzero(counts), strict=True):
        assert edges[bucket] <= value <= edges[bucket + 1]
        assert edges[bucket + 1] - edges[bucket] <= abs(value) / 2


def test_float64_is_bucketed_without_rounding_up():
    x = np.array([1 - 1e-12, 1, -1.5 + 1e-12, 1e-300, 1e100])
    assert_same(watch(x), Statistics.of(x))


def test_the_record_is_the_same_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal(40 * BLOCK + 7).astype(np.float32)
    records = []
    for threads in (1, 3):
        with settings.override(threads=threads):
            records.append(watch(x).to_array())
    np.testing.assert_array_equal(*records)


@given(SIZES, st.sampled_from([1, 7, 30, 31, 100, 400]), st.floats(-3, 3), st.floats(1e-3, 9))
def test_values_at_and_beside_the_edges_find_their_buckets(size, buckets, lower, span):
    edges = np.linspace(lower, lower + span, buckets + 1, dtype=np.float32)
    near = [edges, np.nextafter(edges, np.float32(9e9)), np.nextafter(edges, np.float32(-9e9))]
    pool = np.concatenate([*near, np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38])])
    x = np.random.default_rng(0).choice(pool, size)
    args = {"lower_bound": lower, "upper_bound": lower + span, "num_buckets": buckets}
    op = run("AccumulateHistogram", x, ["now", "total"], **args)
    np.testing.assert_array_equal(workspace.FetchBlob("now"), parse_operator(op).reference(x)[0])


def test_nan_is_counted_on_top_and_a_value_just_under_the_bound_is_not():
    x = np.float32([np.nan, np.nextafter(np.float32(0.7), np.float32(0))] * 40)
    run("AccumulateHistogram", x, ["now", "total"], upper_bound=0.7, num_buckets=3)
    assert workspace.FetchBlob("now").tolist() == [0, 0, 0, 40, 40]


def test_print_shows_the_step_on_one_run_in_n(capsys):
    net = core.Net("printing")
    net.Print("x", [], every_n=2, limit=2)
    workspace.FeedBlob("x", np.float32([1.5, 2, 3]))
    workspace.CreateNet(net)
    workspace.RunNet(net, 4)
    lines = capsys.readouterr().err.splitlines()
    assert lines == [f"step {step}: x float32[3]: 1.5 2 ..." for step in (0, 2)]


def test_a_log_file_stays_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = core.Net("logging")
    net.Print("../x", [], to_file=1)
    net.Summarize("../x", [], to_file=1)
    workspace.FeedBlob("../x", np.float32([1, 3]))
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    assert len((tmp_path / "..%2Fx.log").read_text().splitlines()) == 2
    assert (tmp_path / "..%2Fx.summary").read_text() == "1 3 2 1.41421\n" * 2
    (tmp_path / "x.log").mkdir()
    with pytest.raises(FileError, match=r"x\.log"):
        run("Print", np.float32([1]), [], to_file=1)


@pytest.mark.parametrize(
    "values", [[0, 3, -3, 2**40 - 1, 2**24 + 1, -(2**62)], [True, False], range(2000)]
)
def test_integers_few_and_many(values):
    x = np.array(values)
    assert_same(watch(x), Statistics.of(x))


STEPS = {
    "Relu": lambda x, given: np.maximum(x, 0),
    "Negative": lambda x, given: -x,
    "Add row": lambda x, given: x + given["row"],
    "Mul column": lambda x, given: x * given["column"],
    "Sub x": lambda x, given: x - given["x"],
}


@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.booleans()), min_size=2, max_size=5),
    st.sampled_from([(BLOCK // 8 + 3, 40), (5, BLOCK + 9)]),
    st.sampled_from([1, 2]),
)
@hypothesis_settings(max_examples=12)
def test_elementwise_steps_are_measured_on_the_way(steps, shape, threads):
    net, last, outputs = core.Net("chain"), "x", []
    steps = [*steps[:-1], (steps[-1][0], True)]  # or else x would be taken for a weight
    for at, (step, kept) in enumerate(steps):
        op_type, *operands = step.split()
        last = getattr(net, op_type)([last, *operands], f"y{at}")
        outputs += [str(net.Watch(last, f"record{at}")), *[str(last)] * kept]
    space = workspace.Workspace()
    for more in (0, 3, 1):
        rows, columns = shape[0] + more, shape[1] + more
        feeds = {"x": noise(rows, columns), "row": noise(columns), "column": noise(rows, 1)}
        feeds["x"][1, :4] = np.nan, -np.inf, np.inf, 0
        for name, value in feeds.items():
            space.feed_blob(name, value)
        with settings.override(threads=threads), np.errstate(invalid="ignore"):
            if not more:
                assert kernels_of(net, feeds, outputs).count("_interleave") == 1
                space.create_net(net, outputs=outputs)
            space.run_net(net)
            y = feeds["x"]
            for at, (step, kept) in enumerate(steps):
                y = STEPS[step](y, feeds)
                assert_same(decode_record(space.fetch_blob(f"record{at}")), Statistics.of(y))
                if kept:
                    np.testing.assert_array_equal(space.fetch_blob(f"y{at}"), y)


def test_a_table_that_is_only_looked_up_is_measured_when_it_changes():
    net = core.Net("embedding")
    net.Watch("table", "record")
    net.ReportWatched("record", [])
    net.Gather(["table", "ids"], "y")
    feeds, heard = {"table": noise(900, 8), "ids": np.int64([3, 1])}, []
    assert "_measure_pieces" not in kernels_of(net, feeds, ["y"])
    space = workspace.Workspace()
    for name, value in feeds.items():
        space.feed_blob(name, value)
    space.create_net(net, outputs=["y"])

    def hear(event):
        if isinstance(event, Watched):
            heard.append(decode_record(event.records).max)

    with space.listening(hear):
        for scale in (1, 2, 4):
            space.feed_blob("table", feeds["table"] * scale)
            space.run_net(net)
    assert heard == [feeds["table"].max() * scale for scale in (1, 2, 4)]


@given(tensors(), st.sampled_from([1, 3, 37]), st.sampled_from([0, 1, -1]))
def test_channels_of_awkward_values_agree_with_numpy(values, channels, axis):
    x = values[: values.size // (2 * channels) * 2 * channels].reshape(-1, 2, channels)
    x = np.ascontiguousarray(np.moveaxis(x, -1, axis))
    found, wanted = watch(x, channel_axis=axis), Statistics.of(x, channel_axis=axis)
    assert len(found.channels) == channels
    for pair in zip(found.channels, wanted.channels, strict=True):
        assert_same(*pair)
