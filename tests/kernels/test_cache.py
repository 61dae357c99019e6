import gc
import subprocess
import sys

import numpy as np
import pytest

from netgraph import settings
from netgraph.kernels import cache, jit, loader

SOURCE = """
@inline
def helper(x):
    return x + {step}

def add(start, stop, x):
    x[0] = helper(x[0]) * SCALE
"""
SCRIPT = """
import numpy as np
from netgraph import core, workspace
workspace.FeedBlob("x", np.float32([-1, 2]))
workspace.RunOperatorOnce(core.CreateOperator("Relu", "x", "y"))
print(workspace.FetchBlob("y").tolist())
"""


@pytest.fixture
def compiled(tmp_path):
    """The names of the kernels compiled, into an empty cache."""
    names = []
    jit.compile_listeners.append(names.append)
    with settings.override(cache_dir=str(tmp_path)):
        yield names
    jit.compile_listeners.pop()


def result(step=1, scale=1):
    """Of a kernel made afresh, as a new process would make it."""
    loader._addresses.clear()
    module = {"__name__": "sample", "inline": jit.inline, "SCALE": scale}
    exec(SOURCE.format(step=step), module)
    x = np.int64([10])
    jit.kernel(module["add"])(1, x)
    return x[0]


def test_a_kernel_compiles_once(compiled):
    assert (result(), result(), compiled) == (11, 11, ["add"])


@pytest.mark.parametrize("collecting", [False, True])
def test_compiling_leaves_the_garbage_collector_as_it_was(compiled, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        assert (result(), compiled, gc.isenabled()) == (11, ["add"], collecting)
    finally:
        gc.enable()


def test_an_edit_to_a_callee_or_a_constant_is_seen(compiled):
    assert (result(), result(step=2), result(scale=3)) == (11, 12, 33)


@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda data: data[:-9] + b"123456789"])
def test_a_damaged_kernel_is_rebuilt(compiled, damage):
    result()
    (file,) = cache.kernel_folder().iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert (result(), result(), compiled) == (11, 11, ["add", "add"])


def test_kernels_run_without_a_place_to_keep_them(compiled, tmp_path):
    (tmp_path / "kernels").write_text("not a folder")
    assert result() == 11


def test_two_processes_fill_one_cache_for_a_third(tmp_path, monkeypatch):
    monkeypatch.setenv("NETGRAPH_CACHE_DIR", str(tmp_path))

    def outputs(count):
        command = [sys.executable, "-c", SCRIPT]
        started = [
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)
        ]
        return {each.communicate()[0] for each in started}

    assert outputs(2) == {"[0.0, 2.0]\n"}
    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "kernels").iterdir()}
    assert outputs(1) == {"[0.0, 2.0]\n"}
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "kernels").iterdir()} == written
