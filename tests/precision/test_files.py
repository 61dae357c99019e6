"""Compact and quantized blobs keep their values, and their size, in files."""

import ml_dtypes
import numpy as np
import pytest

from netgraph import checkpoint
from netgraph.io.fills import init_net_for
from netgraph.io.tensors import write_tensors
from netgraph.ir.encoding import Int8Tensor
from netgraph.workspace import Workspace

_VALUES = np.tile([[-3, 0, 1.5, 6]], (100, 1))
BLOBS = {
    name: _VALUES.astype(getattr(ml_dtypes, name, name))
    for name in ("float16", "bfloat16", "float8_e4m3fn", "int4", "int8")
} | {"levels": Int8Tensor(np.uint8([[0, 9]]), 0.25, 3), "bias": Int8Tensor(np.int32([-5]), 0.5, 0)}


def assert_holds_the_blobs(workspace):
    for name, expected in BLOBS.items():
        actual = workspace.fetch_blob(name)
        if isinstance(expected, Int8Tensor):
            assert actual[1:] == expected[1:]
            actual, expected = actual.data, expected.data
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()


def test_an_init_net():
    net, workspace = init_net_for(BLOBS), Workspace()
    workspace.run_net_once(net)
    assert_holds_the_blobs(workspace)
    assert net.ByteSize() < _VALUES.size * 7 + 1000


def test_a_checkpoint(tmp_path):
    saved, loaded = Workspace(), Workspace()
    for name, value in BLOBS.items():
        saved.feed_blob(name, value)
    checkpoint.save(tmp_path / "blobs.safetensors", workspace=saved)
    checkpoint.load(tmp_path / "blobs.safetensors", workspace=loaded)
    assert_holds_the_blobs(loaded)


@pytest.mark.parametrize("name, expected", [("bfloat16", _VALUES), ("levels", [[-0.75, 1.5]])])
def test_numpy_files_get_real_values(tmp_path, name, expected):
    write_tensors(tmp_path / "y.npy", {name: BLOBS[name]})
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.float32(expected), strict=True)
