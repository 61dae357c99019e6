"""Gradients that reach an output which Caffe2's rules pass over."""

import numpy as np
import pytest

from netgraph import core, workspace
from netgraph.errors import GradientError
from tests.nets import noise

X, LABELS = noise(4, 3), np.int32([0, 2, 1, 1])
P = np.exp(X) / np.exp(X).sum(1, keepdims=True)
FROM_LOSS = (P - np.eye(3)[LABELS]) / 4


def run_backward(op, gradient_ops, **feeds):
    for name, value in {"x": X, "labels": LABELS, **feeds}.items():
        workspace.FeedBlob(name, value)
    workspace.RunOperatorsOnce([op, *gradient_ops])
    return workspace.FetchBlob("x_grad")


def test_a_saved_mean_cannot_be_differentiated():
    net = core.Net("norm")
    net.LayerNorm("x", ["y", "mean", "std"])
    with pytest.raises(GradientError, match="'mean' can be watched"):
        net.AddGradientOperators(["y", "mean"])


def test_the_gradient_of_the_probabilities_adds_to_the_losses():
    op, dp = core.CreateOperator("SoftmaxWithLoss", ["x", "labels"], ["p", "loss"]), noise(4, 3)
    ops, _ = core.GradientRegistry.GetBackwardPass([op], {"p": "dp", "loss": "dloss"})
    from_p = P * (dp - (P * dp).sum(1, keepdims=True))
    found = run_backward(op, ops, dp=dp, dloss=np.float32(1))
    np.testing.assert_allclose(found, FROM_LOSS + from_p, atol=1e-6)


def test_a_name_for_every_output_needs_only_the_main_one_fed():
    op = core.CreateOperator("SoftmaxWithLoss", ["x", "labels"], ["p", "loss"])
    ops, _ = core.GradientRegistry.GetGradientForOp(op, ["dp", "dloss"])
    np.testing.assert_allclose(run_backward(op, ops, dloss=np.float32(1)), FROM_LOSS, atol=1e-6)

    op = core.CreateOperator("LayerNorm", ["x"], ["y", "mean", "std"])
    ops, _ = core.GradientRegistry.GetGradientForOp(op, ["dy", "dmean", "dstd"])
    np.testing.assert_allclose(run_backward(op, ops, dy=np.ones_like(X)), 0, atol=1e-5)
