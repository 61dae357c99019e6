"""MixedPrecision and Quantize, on small nets with a known weak spot."""

import numpy as np
import pytest

import netgraph
from netgraph import NetError, core, workspace
from netgraph.cli import main
from netgraph.io.fills import init_net_for
from netgraph.ir.types import BFLOAT16
from netgraph.modifiers import MixedPrecision, Quantize, ToleranceError
from netgraph.modifiers._precision import ranges


def normal(*shape, seed=0, scale=1.0):
    return scale * np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def net_with(outputs="y", **weights):
    net = core.Net("net")
    net.initializers.update({name: np.asarray(x, np.float32) for name, x in weights.items()})
    net.Proto().external_output.extend(outputs.split())
    return net


def run(net, init_net=None, **inputs):
    return workspace.Predictor(init_net, net).run(inputs)[0]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def rms_norm(epsilon):
    net = net_with(w=normal(16, 16), eps=[epsilon])
    net.MatMul(["x", "w"], "h")
    net.Mul(["h", "h"], "square").ReduceMean([], "mean", axes=[1])
    net.Add(["mean", "eps"], "sum").Sqrt([], "root")
    net.Div(["h", "root"], "y")
    return net


def kept_by(modifier):
    return [each.blob for each in modifier.kept]


def test_only_the_ops_around_an_overflow_stay_in_float32():
    net, x = rms_norm(1.0), normal(4, 16, seed=1, scale=30)
    expected = run(net, x=x)
    modifier = MixedPrecision([{"x": normal(rows, 16, scale=30)} for rows in (3, 5)])
    modifier(net)
    assert kept_by(modifier) == ["square", "mean"]
    assert "reaches" in modifier.kept[0].reason and modifier.converted == 4
    assert net.initializers["w"].dtype == np.float16
    y = run(net, x=x)
    assert y.dtype == np.float32 and 0 < error(y, expected) < 2e-3


def test_an_epsilon_is_protected_though_no_sample_needs_it():
    net, modifier = rms_norm(1e-20), MixedPrecision({"x": normal(4, 16)})
    modifier(net)
    assert kept_by(modifier) == ["sum", "root", "y"]
    assert not run(net, x=np.zeros((4, 16), np.float32)).any()


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_a_mask_stays_finite(dtype):
    net = net_with(lowest=[np.finfo(np.float32).min])
    net.Add(["x", net.Mul(["padding", "lowest"], "mask")], "scores").Softmax([], "y")
    x, padding = normal(2, 8), np.zeros((2, 8), np.float32)
    modifier = MixedPrecision({"x": x, "padding": padding}, dtype)
    modifier(net)
    assert modifier.masks == ["lowest"] and not modifier.kept
    padding[:, 5:] = 1
    y = run(net, x=x, padding=padding)
    assert not y[:, 5:].any() and np.allclose(y.sum(1), 1, atol=0.01)


def test_a_huge_constant_that_is_no_mask_keeps_its_value():
    net = net_with(huge=[-1e12], w=normal(8, 8))
    net.Mul([net.MatMul(["x", "w"], "h"), "huge"], "y")
    modifier = MixedPrecision({"x": normal(2, 8)})
    modifier(net)
    assert kept_by(modifier) == ["y"] and net.initializers["huge"] == np.float32(-1e12)


def test_positions_beyond_the_samples_stay_exact():
    net = net_with(rate=[1.0])
    net.Mul([net.Cast("position", "counted", to=core.DataType.FLOAT), "rate"], "angle")
    net.Mul([net.Sin("angle", "wave"), "x"], "y")
    x = np.ones(2, np.float32)
    MixedPrecision({"position": np.int64([1, 2]), "x": x})(net)
    far = np.int64([4097, 4099])
    np.testing.assert_allclose(run(net, position=far, x=x), np.sin(far), atol=1e-3)


def cancelling():
    net = net_with(w=normal(8, 8), offset=[1000.0])
    net.Add([net.MatMul(["x", "w"], "h"), "offset"], "raised")
    net.Sub(["raised", "offset"], "y")
    for _ in range(4):
        net.Relu("y", "y")
    return net


def test_ops_that_lose_precision_are_found_by_the_error():
    net, x = cancelling(), normal(4, 8)
    expected, modifier = run(net, x=x), MixedPrecision({"x": x})
    modifier(net)
    assert [each.op_type for each in modifier.kept] == ["Add", "Sub"]
    assert modifier.comparison.error == pytest.approx(error(run(net, x=x), expected), rel=1e-3)
    assert modifier.comparison.error < 2e-3


def test_a_branch_goes_on_reading_float32():
    net = net_with(w=normal(8, 8))
    branch = core.Net("branch")
    branch.Add(["h", "x"], "y")
    net.Copy(net.MatMul(["x", "w"], "h"), "y")
    net.If(["flag"], ["y"], then_net=branch)
    x = normal(4, 8)
    MixedPrecision({"x": x, "flag": np.array(False)})(net)
    assert 0 < error(run(net, x=x, flag=np.array(True)), x @ normal(8, 8) + x) < 2e-3


def two_layers():
    weights = {"w1": normal(16, 16), "b1": normal(16), "w2": normal(8, 16), "b2": normal(8)}
    net = net_with(**weights)
    net.Relu(net.FC(["x", "w1", "b1"], "h"), "h")
    net.FC(["h", "w2", "b2"], "y")
    return net


def batches(count=4):
    return [{"x": normal(20 + seed, 16, seed=seed)} for seed in range(count)]


@pytest.mark.parametrize("calibration", ["mse", "minmax", "percentile"])
def test_int8_meets_its_tolerance_on_new_inputs(calibration):
    net, x = two_layers(), normal(32, 16, seed=9)
    expected, modifier = run(net, x=x), Quantize(iter(batches()), calibration=calibration)
    modifier(net)
    assert [each.form for each in modifier.layers] == ["int8", "int8"]
    assert {each.dtype for each in net.initializers.values() if each.ndim == 2} == {np.dtype("i1")}
    assert 1e-3 < error(run(net, x=x), expected) < 0.05
    alone = np.hypot(*(each.damage for each in modifier.layers))
    assert modifier.comparison.error == pytest.approx(alone, rel=0.3)


def test_a_layer_with_one_huge_row_gets_a_scale_for_each():
    net = net_with(w=normal(8, 16), b=normal(8))
    net.Tanh(net.FC(["x", "w", "b"], "h"), "y")
    x = normal(40, 16, scale=0.2)
    x[0] *= 1000
    expected, modifier = run(net, x=x), Quantize({"x": x})
    modifier(net)
    (layer,) = modifier.layers
    assert layer.form == "int8 by row" and layer.damage > 0.3 > 0.05 > layer.damage_left
    assert error(run(net, x=x), expected) == pytest.approx(layer.damage_left, rel=0.05)


def test_the_mean_error_of_rounded_weights_is_taken_out():
    net, x = net_with(w=normal(64, 8)), 5 + normal(50, 64, scale=0.1)
    net.MatMul(["x", "w"], "y")
    Quantize({"x": x})(net)
    # Left in, 7-bit weights would be off by about a hundredth.
    assert 0 < error(run(net, x=x), x @ normal(64, 8)) < 0.003


def test_tables_and_convolutions_in_an_init_net():
    init = core.Net(init_net_for({"table": normal(50, 32), "w": normal(4, 2, 3, 3)}))
    net = net_with().Proto()
    net.op.extend([
        core.CreateOperator("Gather", ["table", "ids"], "rows"),
        core.CreateOperator("Reshape", "rows", ["image", "was"], shape=[-1, 2, 4, 4]),
        core.CreateOperator("Conv", ["image", "w"], "y", kernel=3, pad=1),
    ])  # fmt: skip
    ids = np.arange(50)
    expected, modifier = run(net, init, ids=ids), Quantize({"ids": ids})
    modifier(net, init)
    assert {x.op_type: x.form for x in modifier.layers} == {
        "Gather": "int8 weights",
        "Conv": "int8",
    }
    assert {"table", "w"}.isdisjoint(name for op in init.Proto().op for name in op.output)
    assert modifier.comparison.bytes_after < 0.3 * modifier.comparison.bytes_before
    assert 1e-3 < error(run(net, init, ids=ids), expected) < 0.03


@pytest.mark.parametrize("kind", [MixedPrecision, Quantize])
def test_a_tolerance_out_of_reach_changes_nothing(kind):
    net = two_layers()
    before = net.Proto().SerializeToString(), list(net.initializers)
    with pytest.raises(ToleranceError, match="1e-07"):
        kind(batches(1), tolerance=1e-7)(net)
    assert (net.Proto().SerializeToString(), list(net.initializers)) == before


def test_mistakes_are_named():
    with pytest.raises(NetError, match="'w1' is in no sample and is no weight"):
        Quantize(batches())(two_layers().Proto())
    training = two_layers()
    training.Scale("w1", "w1", scale=0.5)
    with pytest.raises(NetError, match="updates 'w1'"):
        MixedPrecision(batches())(training)
    with pytest.raises(netgraph.InputError, match="no sample"):
        Quantize([])(two_layers())
    with pytest.raises(NetError, match="float16 or bfloat16"):
        MixedPrecision(batches(), "int8")


@pytest.mark.parametrize("seed", range(5))
def test_the_least_error_range_is_as_good_as_any_tried_on_the_values(seed):
    x = np.random.default_rng(seed).laplace(size=200_000)

    def squared_error(low, high):
        scale, zero = ranges.Grid.over(low, high)
        return np.mean(((np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale - x) ** 2)

    counts, edges = np.histogram(x, 2048)
    best = min(squared_error(x.min() * share, x.max() * share) for share in np.linspace(0.5, 1, 9))
    assert squared_error(*ranges.least_error_range(counts, edges)) < 1.02 * best
    kept = ranges.percentile_range(counts, edges, 0.99)
    np.testing.assert_allclose(kept, np.quantile(x, [0.01, 0.99]), atol=edges[1] - edges[0])


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_the_command(precision, tmp_path, monkeypatch, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    netgraph.save_net(two_layers(), "net.pb")
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(batches()):
        np.save(f"samples/{number}.npy", sample["x"])
    line = f"modify net.pb --precision {precision} --samples samples".split()
    assert main([*line, "-o", "no.onnx", "--tolerance", "1e-7"]) == 1
    assert "tolerance" in capsys.readouterr().err and not (tmp_path / "no.onnx").exists()
    assert main([*line, "-o", "out.onnx", "--report", "out.html"]) == 0
    assert "before" in capsys.readouterr().out and (tmp_path / "out.html").exists()
    x = batches()[0]["x"][:7]
    (y,) = onnxruntime.InferenceSession("out.onnx").run(None, {"x": x})
    assert 0 < error(y, run(two_layers(), x=x)) < 0.05
    assert error(y, run(netgraph.load_net("out.onnx"), x=x)) < 0.005
