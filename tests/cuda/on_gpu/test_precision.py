"""The compact dtypes on the GPU give what they give on the CPU."""

import numpy as np
import pytest

from netgraph import core
from netgraph._settings import settings
from tests.cuda.harness import device_or_skip, noise, on_gpu
from tests.ops.calls import run_guarded


def assert_same_on_both(op, inputs):
    device_or_skip()
    expected = run_guarded(op, inputs).fetch_blob("y")
    with settings.override(cuda_strict=True):
        actual = run_guarded(on_gpu(op), inputs).fetch_blob("y")
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(np.float32(actual), np.float32(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_layer(dtype):
    x, w = (np.rint(40 * noise(shape)).astype(dtype) for shape in [(3, 9), (4, 9)])
    assert_same_on_both(core.CreateOperator("FC", ["x", "w"], "y"), {"x": x, "w": w})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fnuz", "int4"])
def test_casts(dtype):
    x = np.float32([0, -3e-8, 1e-3, -1.7, 2049, 6e4])
    assert_same_on_both(core.CreateOperator("Cast", "x", "y", to=dtype), {"x": x})
    assert_same_on_both(core.CreateOperator("Cast", "x", "y"), {"x": x.astype(dtype)})
