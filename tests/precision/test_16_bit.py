"""float16 and bfloat16: each op works in float32, and its result is rounded."""

import numpy as np
import pytest

from netgraph import core
from netgraph._settings import settings
from netgraph.errors import InputError
from netgraph.ir.graph import Graph
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import OPERATORS, parse_operator
from netgraph.ir.types import BFLOAT16, FLOAT16, HALVES, ValuesUnknown
from netgraph.workspace import Workspace
from tests.nets import kernels_of
from tests.ops.calls import NAMES, calls_of, run_guarded


def run(net, output, **inputs):
    workspace = Workspace()
    for name, value in inputs.items():
        workspace.feed_blob(name, value)
    workspace.create_net(net, outputs=[output])
    workspace.run_net(net)
    return workspace.fetch_blob(output)


def add_and_take_away():
    net = core.Net("there_and_back")
    net.Sub([net.Transpose(net.Add(["x", "big"], "sum"), "moved"), "big"], "y")
    return net


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_fusion_keeps_each_rounding(dtype):
    x, big = np.arange(40).reshape(5, 8).astype(dtype), np.array(8192, dtype)
    y = run(add_and_take_away(), "y", x=x, big=big)
    assert y.dtype == dtype
    np.testing.assert_array_equal(np.float32(y), np.float32((x + big).T - big))
    assert (y != x.T).any()


def test_the_setting_gives_float32_arithmetic():
    x = np.arange(40, dtype=FLOAT16).reshape(5, 8)
    with settings.override(round_16_bit=False):
        y = run(add_and_take_away(), "y", x=x, big=np.float16(8192))
    np.testing.assert_array_equal(y, x.T, strict=True)


def test_a_cast_rounds_underflows_and_overflows():
    net = core.Net("casts")
    net.HalfToFloat(net.Relu(net.FloatToHalf("x", "half"), "same"), "y")
    y = run(net, "y", x=np.float32([3e-11, 2049, 9e4]))
    np.testing.assert_array_equal(y, [0, 2048, np.inf])


def test_sums_inside_an_op_are_float32():
    net = core.Net("sums")
    net.ReduceMean("x", "y", axes=[0], keepdims=False)
    assert run(net, "y", x=np.full(5000, 60000, FLOAT16)) == np.float16(60000)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("rows", [1, 13])
def test_a_layer_rounds_once_and_its_scale_is_not_folded(dtype, rows):
    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-40, 40, shape).astype(dtype) for shape in [(rows, 70), (37, 70), 37])
    scale = rng.standard_normal(37).astype(dtype)
    net = core.Net("layer")
    net.Mul([net.FC(["x", "w", "b"], "sum"), "scale"], "y")
    expected = (np.float32(x) @ np.float32(w).T + np.float32(b)).astype(dtype) * scale
    y = run(net, "y", x=x, w=w, b=b, scale=scale)
    np.testing.assert_array_equal(np.float32(y), np.float32(expected))


@pytest.mark.parametrize("cast", [False, True])
def test_a_shared_embedding_is_not_widened_on_every_run(cast):
    table = np.random.default_rng(0).integers(-9, 9, (2000, 16)).astype(FLOAT16)
    net, feeds = core.Net("tied"), {"table": table, "ids": np.int64([7])}
    weights = net.HalfToFloat("table", "wide") if cast else "table"
    net.FC([net.Gather([weights, "ids"], "row"), weights], "y")
    np.testing.assert_array_equal(run(net, "y", **feeds), table[[7]] @ table.T)
    assert "gemv" in kernels_of(net, feeds, ["y"])


def test_parameters_may_be_float32_and_stay_so():
    ones, x = np.ones(2, np.float32), np.arange(8, dtype=FLOAT16).reshape(2, 2, 2, 1)
    inputs = {"x": x, "scale": ones, "bias": ones, "mean": ones, "var": ones}
    op = core.CreateOperator("SpatialBN", list(inputs), ["y", "mean", "var", "m", "v"], is_test=0)
    workspace = run_guarded(op, inputs)
    assert [workspace.fetch_blob(name).dtype for name in ("y", "mean")] == [FLOAT16, np.float32]


@pytest.mark.parametrize("op_type", ["Add", "Concat"])
def test_mixed_operands_are_refused(op_type):
    inputs = {"a": np.ones((2, 2), FLOAT16), "b": np.ones((2, 2), np.float32)}
    with pytest.raises(InputError, match="share a dtype"):
        run_guarded(core.CreateOperator(op_type, ["a", "b"], "y"), inputs)


def halved(call, dtype):
    singles = {n for n, v in call.inputs.items() if getattr(v, "dtype", None) == np.float32}
    return {n: v.astype(dtype) if n in singles else v for n, v in call.inputs.items()}


def runs_a_loop_of_its_own_on_16_bits(call):
    inputs, graph = halved(call, BFLOAT16).values(), Graph()
    dtypes = [getattr(each, "dtype", np.dtype(object)) for each in inputs]
    if call.sample.error or BFLOAT16 not in dtypes or object in dtypes:
        return False
    op = parse_operator(call.op())
    try:
        outputs = graph.add(op, *map(graph.constant, inputs))
    except (InputError, ValuesUnknown):
        return False
    opaque = any(node.op.name != type(node.op).__name__ for node in graph.nodes)
    return opaque and Effect.RANDOM not in op.effects and BFLOAT16 in [y.dtype for y in outputs]


def test_ops_that_accept_16_bits_do_not_compute_on_the_bits():
    names = [name for name in NAMES if not issubclass(OPERATORS[name], HostOperator)]
    calls = [next(filter(runs_a_loop_of_its_own_on_16_bits, calls_of(n)), None) for n in names]
    assert any(calls)
    for call in filter(None, calls):
        op, inputs = call.op(), halved(call, BFLOAT16)
        wide = {n: np.float32(v) if v.dtype == BFLOAT16 else v for n, v in inputs.items()}
        expected = run_guarded(op, wide).fetch_blob("y0")
        actual = run_guarded(op, inputs).fetch_blob("y0")
        np.testing.assert_allclose(np.float32(actual), expected, 2**-6, 1e-2, err_msg=str(call))
