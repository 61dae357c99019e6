"""Ops on images serve every height and width with one program."""

import numpy as np
import pytest

from netgraph import core, settings
from tests.nets import noise
from tests.ops.calls import assert_matches, reference_outputs, run_guarded
from tests.runtime.test_changing_shapes import compiled, predictor_of  # noqa: F401

NONE, NO_SIZES = np.float32([]), np.int64([])
CALLS = {
    "nearest": ("Resize", [NONE, np.float32([1, 1, 2, 1.5]), NO_SIZES], {}),
    "linear": ("Resize", [NONE, NONE, np.int64([1, 2, 7, 40])], {"mode": "linear"}),
    "Caffe2's nearest": ("ResizeNearest", [], {"height_scale": 2.0, "width_scale": 0.5}),
    "maximum": ("MaxPool", [], {"kernel": 2, "stride": 2}),
    "padded mean": ("AveragePool", [], {"kernel": 3, "pad": 1}),
    "global mean": ("AveragePool", [], {"global_pooling": 1}),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_new_image_size_compiles_nothing(compiled, call):  # noqa: F811
    op_type, operands, args = CALLS[call]
    net, weights = core.Net("image"), {f"w{at}": each for at, each in enumerate(operands)}
    predictor = predictor_of(net, getattr(net, op_type)(["x", *weights], "y", **args), **weights)
    for size in [(20, 22), (24, 28), (29, 23), (21, 35), (30, 30)]:
        x = noise(1, 2, *size)
        with settings.override(guard=True):
            (y,) = predictor.run({"x": x})
        assert_matches(y, reference_outputs(net.Proto().op[0], {"x": x, **weights})["y"], call)
    assert len(compiled) == 2


def test_a_scale_that_float32_rounds_gives_the_rounded_size():
    op = core.CreateOperator("ResizeNearest", "x", "y", height_scale=0.7, width_scale=0.75)
    assert run_guarded(op, {"x": noise(1, 1, 10, 10)}).fetch_blob("y").shape == (1, 1, 7, 7)


def test_rounding_up_does_not_change_a_mean_with_automatic_padding():
    window = {"kernel": 3, "stride": 2, "legacy_pad": 2, "ceil_mode": 1, "count_include_pad": 1}
    op = core.CreateOperator("AveragePool", "x", "y", **window)
    y = run_guarded(op, {"x": np.full((1, 1, 5), 3, np.float32)}).fetch_blob("y")
    np.testing.assert_allclose(y.ravel(), [2, 3, 2], 1e-6)
