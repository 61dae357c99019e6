import math
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from netgraph import settings
from netgraph.kernels import cache, jit, loader, walker, workers
from netgraph.kernels.launcher import _loop_over
from netgraph.runtime.threads import Pool

PRELUDE = """
import sys
import numpy as np
from netgraph import core, workspace
def run(op):
    workspace.FeedBlob("x", np.float32([[-1, 2]]))
    workspace.RunOperatorOnce(core.CreateOperator(op, "x", "y"))
    return workspace.FetchBlob("y").tolist()
"""


def python(script, **variables):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_addresses", {})
    with settings.override(cache_dir=str(tmp_path)):
        yield


def adding(step):
    @jit.inline
    def stepped(value):
        return value + step

    def add(start, stop, x):
        x[0] = stepped(x[0])

    return jit.kernel(add)


def test_a_key_finds_a_kernel_once_it_is_compiled(empty_cache):
    x, kernel = np.int64([1]), adding(2)
    key = kernel.key([x])
    assert key != kernel.key([np.float32([1])]) and jit.address_of(key) is None
    jit.compile_all([(kernel, jit.kinds_of([x]))])
    loader._addresses.clear()
    block = np.int64([x.ctypes.data])
    jit.Entry(jit.address_of(key))(block.ctypes.data, 0, 1, 0)
    assert x[0] == 3


def test_code_for_another_processor_is_not_loaded(empty_cache):
    cache.write("key", loader.Compiled(b"code", b"", b"another processor"))
    assert jit.address_of("key") is None


def test_a_kernel_can_call_a_helper_of_numbas():
    @jit.kernel
    def gamma(start, stop, x):
        x[0] = math.gamma(x[0])

    x = np.float64([5])
    gamma(1, x)
    assert x[0] == pytest.approx(24)


def test_first_compilation_survives_ctrl_c_and_a_disabled_jit_then_numba_is_not_needed(tmp_path):
    interrupted = """
import signal
class Interrupter:
    def find_spec(self, name, *rest):
        if name in ("numba.core.lowering", "numba.np.arraymath"):
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
for attempt in range(3):
    try:
        print(run("Relu"))
    except KeyboardInterrupt:
        print("stopped")
"""
    folder = str(tmp_path)
    said = python(interrupted, NETGRAPH_CACHE_DIR=folder, NUMBA_DISABLE_JIT="1").splitlines()
    assert (said[0], said[-1]) == ("stopped", "[[0.0, 2.0]]")
    warm = python("print(run('Relu'), 'numba' in sys.modules)", NETGRAPH_CACHE_DIR=folder)
    assert warm == "[[0.0, 2.0]] False"


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts new mappings")
def test_kernels_load_on_both_sides_of_a_large_array():
    script = """
import mmap
from netgraph.kernels import cache, loader
run("Relu")
stored = {key: loader.Compiled(*cache.read(key)) for key in loader._addresses}
held = []
for pages in range(40):  # each round leaves a small hole on the far side of 3 GiB
    held.append(mmap.mmap(-1, 4096 * (1 + pages % 5)))
    held.append(mmap.mmap(-1, 3 << 30, prot=0))
    held[-2].close()
    loader._addresses.clear()
    for key, compiled in stored.items():
        loader.load(key, compiled)
print(run("Relu"))
"""
    assert python(script) == "[[0.0, 2.0]]"


def test_another_process_compiles_our_kernels_but_not_a_users(empty_cache, monkeypatch):
    x = np.int64([0])
    ours = _loop_over(_in_netgraph("def body(index, x):\n    x[0] += 5"))
    wanted = [(ours, jit.kinds_of([(x,)])), (adding(7), jit.kinds_of([x]))]
    compiled_here, compile_here = [], workers._compile
    taken = threading.Semaphore(0)

    def pickled(job, pickled=workers._pickled):
        taken.release()
        return pickled(job)

    def compile_slowly(job):
        if job.function.__name__ == "decoy":
            assert all(taken.acquire(timeout=120) for _ in wanted)
        compiled_here.append(job.function.__name__)
        return compile_here(job)

    def decoy(start, stop, x):  # the longest, so this process takes it
        x[0] = x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7] + x[8] + x[9] + x[10] + x[11]

    monkeypatch.setattr(workers, "_worker_count", lambda jobs: 1)
    monkeypatch.setattr(workers, "_pickled", pickled)
    monkeypatch.setattr(workers, "_compile", compile_slowly)
    jit.compile_all([*wanted, (jit.kernel(decoy), jit.kinds_of([x]))])
    ours(1, (x,))
    wanted[1][0](1, x)
    assert (x[0], compiled_here) == (12, ["decoy", "add"])


def _in_netgraph(source):
    module = {"__name__": "netgraph.kernels.launcher"}
    exec(source, module)
    return module["body"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_interrupts_leave_the_pool_free():
    @jit.kernel
    def count(start, stop, counts):
        for item in range(start, stop):
            counts[item] += 1

    def interrupt(number, frame):
        raise KeyboardInterrupt

    pool, counts = Pool(2), np.zeros(8, np.int64)
    block = np.int64([counts.ctypes.data])
    rows = np.int64([[count.address([counts]), block.ctypes.data, 8, 1, 0]])
    walk = pool.walker(rows, np.zeros(1, np.int64))
    walk(0, 1)
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(1000):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    walk(0, 1)
            assert not pool.state[walker.RUNNING]
    finally:
        signal.signal(signal.SIGALRM, before)
    assert walk(0, 1) == 1 and len(set(counts)) == 1
