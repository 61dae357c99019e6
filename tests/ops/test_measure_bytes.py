import tracemalloc

import numpy as np
import pytest

from netgraph.monitor import Statistics
from tests.ops.test_statistics import assert_same, watch


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
@pytest.mark.parametrize("rows", [0, 3, 900])
def test_bytes_are_measured_exactly(dtype, rows):
    x = np.random.default_rng(0).integers(-40, 100, (rows, 7)).astype(dtype)
    found, wanted = watch(x, channel_axis=1), Statistics.of(x, channel_axis=1)
    for pair in zip([found, *found.channels], [wanted, *wanted.channels], strict=True):
        assert_same(*pair)


def test_bytes_are_not_widened():
    x = np.ones(4 << 20, np.uint8)
    watch(x[:9])
    tracemalloc.start()
    assert watch(x).count == x.size
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.size
