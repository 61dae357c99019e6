import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph import core
from netgraph.ir.emitter import Epilogue
from netgraph.kernels import gemm
from tests.kernels.harness import emitted
from tests.nets import assert_close, kernels_of, noise, reference, run

sizes = st.sampled_from([1, 2, 7, 16, 50, 64, 130])


@given(sizes, sizes | st.just(1500), sizes, st.booleans(), st.booleans())
def test_matmul_of_any_size_and_order(rows, terms, columns, flip_a, flip_b):
    a, b, bias = noise(rows, terms), noise(terms, columns, seed=1), noise(columns)

    def bind(emit, a, b, bias, y):
        add = Epilogue(lambda product, bias: product + bias, [bias])
        emit.matmul(a.T if flip_a else a, b.T if flip_b else b, y, add)

    given = [a.T if flip_a else a, b.T if flip_b else b, bias]
    assert_close([emitted(bind, given, (rows, columns), "f4")], [a.astype("f8") @ b + bias])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_skipping_zero_inputs_hides_no_bad_weight(bad):
    net, feeds = core.Net("dense"), {"x": np.maximum(noise(1, 300), 0), "w": noise(40, 300)}
    net.FC([net.Relu("x", "rectified"), "w"], "y")
    assert "add_scaled_rows" in " ".join(kernels_of(net, feeds, ["y"]))
    assert_close(run(net, feeds, ["y"]), reference(net, feeds, ["y"]))
    feeds["w"][3, np.argmin(feeds["x"])] = bad
    assert np.isnan(run(net, feeds, ["y"])[0]).nonzero()[1].tolist() == [3]


@pytest.mark.parametrize("rows, dtype", [(1, "f4"), (3, "f2"), (1, "bfloat16"), (20, "f2")])
@pytest.mark.parametrize("terms, columns", [(3, 64), (301, 250)])
def test_a_layer_is_one_launch_on_its_stored_weights(rows, dtype, terms, columns):
    x, w, bias = noise(rows, terms), noise(columns, terms, seed=1).astype(dtype), noise(columns)
    net, feeds = core.Net("layer"), {"x": x, "w": w, "b": bias}
    net.Relu(net.FC(["x", net.Cast("w", "wide"), "b"], "sum"), "y")
    assert kernels_of(net, feeds, ["y"]) == ["gemv" if rows <= 4 else "product"]
    assert_close(run(net, feeds, ["y"]), [np.maximum(x @ w.astype("f8").T + bias, 0)])


def test_blas_engine_gives_the_same_product():
    net, feeds = core.Net("blas"), {"x": noise(9, 30), "w": noise(20, 30), "b": noise(20)}
    net.Relu(net.FC(["x", "w", "b"], "h", engine="BLAS"), "y")
    assert "product" not in kernels_of(net, feeds, ["y"])
    assert_close(run(net, feeds, ["y"]), reference(net, feeds, ["y"]))


def test_denormals_are_flushed_only_inside_a_product():
    net, tiny = core.Net("tiny"), np.full((4, 4), 1e-40, "f4")
    net.MatMul(["x", "ones"], "product")
    net.Add(["x", "x"], "sum")
    product, total = run(net, {"x": tiny, "ones": np.ones((4, 4), "f4")}, ["product", "sum"])
    assert not product.any()
    np.testing.assert_array_equal(total, tiny + tiny)
    assert total.all()


@given(sizes, sizes | st.just(300), sizes | st.just(1100), st.sampled_from([0, 1]))
def test_a_prologue_on_either_side(rows, terms, columns, side):
    sides = [noise(rows, terms), noise(terms, columns, seed=1)]

    def bind(emit, a, b, y):
        gemm.matmul(emit, a, b, y, prologue=(side, Epilogue(lambda x: x * x, [])))

    got = emitted(bind, sides, (rows, columns), "f4")
    sides[side] = sides[side].astype("f8") ** 2
    assert_close([got], [sides[0] @ sides[1]])
