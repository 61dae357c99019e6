import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from netgraph import FileError
from netgraph.io.checkpoints import read_checkpoint, write_checkpoint
from netgraph.io.content import opened


def test_metadata_that_nests_too_deep_is_damage(tmp_path):
    path = tmp_path / "deep.safetensors"
    safetensors.numpy.save_file({"w": np.ones(1)}, path, {"netgraph": "[" * 100_000})
    with pytest.raises(FileError, match="damaged"), opened(path) as source:
        read_checkpoint(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_checkpoint_goes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(write_checkpoint, pipe, {"w": np.float32([1, 2])}, {"epoch": 3})
        with opened(pipe) as source:
            blobs, state = read_checkpoint(source)
    assert (blobs["w"].tolist(), state, pipe.is_fifo()) == ([1, 2], {"epoch": 3}, True)
