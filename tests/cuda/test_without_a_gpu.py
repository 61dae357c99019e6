import subprocess
import sys
import types

import numpy as np
import pytest

from netgraph import core, workspace
from netgraph._settings import settings
from netgraph.errors import DeviceError, NetgraphWarning
from netgraph.runtime.cuda import discovery
from netgraph.runtime.devices import list_gpus
from tests.cuda.harness import CUDA


@pytest.fixture(autouse=True)
def no_driver(monkeypatch):
    monkeypatch.setattr(discovery, "CUDA_DRIVER_LIBRARY", "no-such-library.so")
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    discovery.find_gpus.cache_clear()
    yield
    discovery.find_gpus.cache_clear()


def test_asking_outright_names_what_is_missing():
    assert list_gpus() == []
    with pytest.raises(DeviceError, match=r"NVIDIA driver .* pip install '\.\[cuda\]'"):
        workspace.FeedBlob("x", np.zeros(1), CUDA)
    with pytest.raises(DeviceError, match="NVIDIA driver"):
        workspace.FeedBlob("x", types.SimpleNamespace(__cuda_array_interface__={}))
    assert not workspace.HasBlob("x")


def test_a_loaded_net_runs_on_the_cpu_with_one_notice():
    net = core.Net("net")
    net.Negative(net.Relu("x", "a"), "y")
    net.RunAllOnGPU()
    workspace.FeedBlob("x", np.float32([-1, 2]))
    with pytest.warns(NetgraphWarning, match="running on the CPU") as notices:
        workspace.RunNetOnce(net.Proto())
    assert len(notices) == 1 and workspace.FetchBlob("y").tolist() == [0, -2]
    with settings.override(cuda_strict=True), pytest.raises(DeviceError, match="CUDA_STRICT"):
        workspace.RunNetOnce(net.Proto())


def test_packages_that_do_not_work_are_named_as_the_problem(monkeypatch):
    def toolchain():
        raise RuntimeError('Failure finding "libnvrtc.so.13"\nand a list of folders')

    monkeypatch.setattr(discovery, "_missing_parts", list)
    compiler = types.SimpleNamespace(toolchain=toolchain)
    monkeypatch.setitem(sys.modules, "netgraph.kernels.cuda.compiler", compiler)
    with pytest.raises(DeviceError, match=r'libnvrtc.so.13"\): .* pip install'):
        workspace.FeedBlob("x", np.zeros(1), CUDA)


def test_the_cpu_never_imports_cuda():
    script = "import sys, netgraph.workspace; assert 'netgraph.kernels.cuda' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
