"""Inputs beyond the samples, on which a reference could part from its kernel."""

import numpy as np

from netgraph import core
from tests.ops.calls import check_against_reference


def check(op_type, *values, outputs=1, **args):
    inputs = {f"x{at}": value for at, value in enumerate(values)}
    op = core.CreateOperator(op_type, list(inputs), [f"y{at}" for at in range(outputs)], **args)
    return check_against_reference(op, inputs).fetch_blob("y0")


def test_adadelta_takes_the_root_of_a_ratio():
    one = np.ones(1, np.float32)
    assert np.isfinite(check("Adadelta", one, -one, -one, one / 2, -one, outputs=3))


def test_a_nan_reaches_only_the_pixels_that_it_was_interpolated_from():
    x, dy = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 8, 8), np.float32)
    dy[0, 0, 1, 1] = np.nan
    dx = check("UpsampleBilinearGradient", dy, x, height_scale=2.0, width_scale=2.0)
    assert np.isnan(dx).sum() == 4


def test_squeeze_takes_one_axis_as_a_scalar():
    assert check("OnnxSqueeze", np.ones((1, 2, 1), np.float32), np.array(0)).shape == (2, 1)


def test_a_nan_is_the_first_of_the_top_values_either_way():
    x = np.float32([1, np.nan, 3])
    for largest, second in ((1, 3), (0, 1)):
        values = check("OnnxTopK", x, np.int64([2]), outputs=2, largest=largest)
        np.testing.assert_array_equal(values, [np.nan, second])


def test_a_pixel_that_is_surely_wrong_has_a_bounded_loss():
    check("SpatialSoftmaxWithLoss", np.float32([[[[0]], [[100]]]]), np.int32([0]), outputs=2)


def test_an_axis_that_is_not_resized_is_not_shifted():
    x, none = np.float32([[0, 2], [4, 6]]), np.float32([])
    modes = {"mode": "linear", "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    assert check("Resize", x, none, none, np.int64([2, 1]), **modes).tolist() == [[2], [6]]
