"""Edges of the elementwise, shaping and reduction ops that their samples do not reach."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from netgraph import GradientError, InputError, core, workspace
from netgraph.ir.registry import OPERATORS
from netgraph.ops.elementwise.base import Unary
from netgraph.testing import check_backward
from tests.ops.calls import NAMES, reference_outputs, run_guarded

EXTREMES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, -1e-30, 80, -80, 1e30, -1e30], "f4")
UNARY = [
    name
    for name in NAMES
    if issubclass(OPERATORS[name], Unary)
    and OPERATORS[name].signature == "X -> Y"
    and EXTREMES.dtype in OPERATORS[name].dtypes
]


def assert_as_reference(op_type, *values, outputs=1, **args):
    inputs = {f"x{at}": value for at, value in enumerate(values)}
    op = core.CreateOperator(op_type, list(inputs), [f"y{at}" for at in range(outputs)], **args)
    results = run_guarded(op, inputs)
    for name, expected in reference_outputs(op, inputs).items():
        np.testing.assert_allclose(results.fetch_blob(name), expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("name", UNARY)
def test_extreme_values_neither_hide_nor_invent_a_nan(name):
    assert_as_reference(name, EXTREMES)


@pytest.mark.parametrize("exponent", [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0])
def test_small_exponents_agree_with_the_general_power(exponent):
    assert_as_reference("Pow", EXTREMES, exponent=exponent)


def test_gelu_is_differentiable_in_its_fast_form():
    op = core.CreateOperator("Gelu", "x", "y", fast_gelu=1)
    assert check_backward(op, [np.linspace(-3, 3, 12)])


def test_leaky_relu_is_differentiable_with_a_negative_slope():
    op = core.CreateOperator("LeakyRelu", "x", "y", alpha=-0.5)
    assert check_backward(op, [np.array([-1.0, 1.0])])


WITH_TIES = arrays("f4", array_shapes(max_side=9), elements=st.sampled_from([0, 1, 2, 3, np.nan]))


@given(WITH_TIES, st.integers(0, 10), st.sampled_from([0, -1]))
def test_top_k_breaks_ties_by_position(x, k, axis):
    assert_as_reference("TopK", x, k=k, axis=axis, outputs=3)


@given(WITH_TIES)
def test_arg_max_finds_the_first_nan_or_maximum(x):
    assert_as_reference("ArgMax", x.ravel())


def test_an_alias_follows_in_place_writes_and_a_copy_does_not():
    workspace.FeedBlob("x", np.ones(2, np.float32))
    net = core.Net("net")
    net.Alias("x", "alias")
    net.Copy("x", "copy")
    net.Scale("x", "x", scale=2.0)
    workspace.RunNetOnce(net)
    assert np.array(workspace.FetchBlobs(["alias", "copy"])).tolist() == [[2, 2], [1, 1]]


def test_a_part_of_a_split_without_a_gradient_counts_as_zeros():
    op = core.CreateOperator("Split", "x", ["a", "b"], axis=0)
    assert check_backward(op, [np.arange(4.0)], outputs=["b"])


def test_a_reshape_that_overwrites_its_input_needs_the_old_shape():
    net = core.Net("net")
    net.Flatten("x", "x")
    with pytest.raises(GradientError, match="loses its input's shape"):
        net.AddGradientOperators({"x": "dx"})


def test_indices_are_checked_again_on_every_run():
    workspace.FeedBlob("x", np.arange(3.0))
    net = core.Net("net")
    net.Gather(["x", "indices"], "y")
    workspace.CreateNet(net)
    for index, valid in ((2, True), (3, False), (-3, True), (-4, False)):
        workspace.FeedBlob("indices", np.array([index]))
        assert workspace.RunNet(net, allow_fail=True) == valid


@pytest.mark.parametrize("op", ["Elu", "Selu"])
def test_a_negative_alpha_is_not_given_a_wrong_gradient(op):
    net = core.Net("negative")
    y = getattr(net, op)("x", "y", alpha=-0.5)
    with pytest.raises(GradientError, match="negative alpha"):
        net.AddGradientOperators([y])


@pytest.mark.parametrize("axis", [-(2**63), -2, 2**63 - 1])
def test_a_wild_broadcast_axis_is_refused(axis):
    workspace.FeedBlob("a", np.ones((2, 3), "f4"))
    workspace.FeedBlob("b", np.ones(3, "f4"))
    with pytest.raises(InputError, match="B must match"):
        workspace.RunOperatorOnce(
            core.CreateOperator("Add", ["a", "b"], "y", broadcast=1, axis=axis)
        )
