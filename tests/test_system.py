import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import netgraph
from netgraph import _system, settings
from netgraph.kernels import cache, tuning

LIKE_WINDOWS = """
import ctypes, importlib, os, pathlib, pkgutil, sys
import pytest
from llvmlite import binding
from netgraph import _system

for name in ("fork", "register_at_fork", "sched_yield", "sched_getaffinity"):
    delattr(os, name)
sys.platform = "win32"
importlib.reload(_system)
sys.platform = "linux"
for theirs, ours in (("SwitchToThread", "sched_yield"), ("Sleep", "usleep")):
    binding.add_symbol(theirs, ctypes.cast(ctypes.CDLL(None)[ours], ctypes.c_void_p).value)

def replace(source, target, replace=os.replace):
    held = {os.path.realpath(each) for each in pathlib.Path("/proc/self/fd").iterdir()}
    assert held.isdisjoint(map(str, (source, target))), "Windows cannot replace an open file"
    replace(source, target)
os.replace = replace

import netgraph.distributed, netgraph.cli.run
_system.yield_core()
assert _system.allowed_cores() == set(range(os.cpu_count()))
from tests.test_this_machine import test_a_watched_conv_net_on_two_threads as run
run(pathlib.Path(sys.argv[1]))
"""


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"cpu.max": "800 100", "a/cpu.max": "400 100", "a/b/cpu.max": "300 100"}, 3),
        ("0::/outside/the/container", {"cpu.max": "100 100"}, 1),
        ("0::/a", {"b/cpu.max": "100 100"}, math.inf),
        (
            "3:memory:/m\n2:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "50", "cpu/a/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_nested_groups(tmp_path, groups, files, cores):
    tree(tmp_path / "sys/fs/cgroup", files)
    assert _system.cpu_quota(tree(tmp_path, {"proc/self/cgroup": groups})) == cores


def test_what_the_system_does_not_say_has_a_default(tmp_path, monkeypatch):
    monkeypatch.setattr(_system, "IS_MACOS", False)
    assert (_system.cpu_quota(tmp_path), _system.level_2_cache_bytes(tmp_path)) == (
        math.inf,
        1 << 19,
    )
    tree(tmp_path, {"sys/devices/system/cpu/cpu0/cache/index2/size": "1280K\n"})
    assert _system.level_2_cache_bytes(tmp_path) == 1280 << 10


def test_an_apple_processor_counts_its_performance_cores(monkeypatch):
    facts = {"logicalcpu": 4, "l2cachesize": 12 << 20, "cpusperl2": 4}
    monkeypatch.setattr(_system, "_sysctl", lambda name: facts[name.removeprefix("hw.perflevel0.")])
    monkeypatch.setattr(_system, "cpu_quota", lambda: math.inf)
    assert (_system.available_cores(), _system.level_2_cache_bytes()) == (4, 3 << 20)


def test_ctrl_c_waits_for_the_end_of_the_block():
    before, steps = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt), _system.uninterrupted():
            with _system.uninterrupted():
                signal.raise_signal(signal.SIGINT)
            steps.append("finished")
    finally:
        after = signal.signal(signal.SIGINT, before)
    assert (steps, after) == (["finished"], signal.default_int_handler)


@pytest.mark.skipif(sys.platform != "linux", reason="makes Linux look like Windows")
def test_a_net_runs_without_the_calls_that_windows_lacks(tmp_path):
    command = [sys.executable, "-c", LIKE_WINDOWS, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_other_module_depends_on_the_system():
    calls = r"sys\.platform|os\.(name|fork|register_at_fork|sched_\w+)\b|import (fcntl|resource)\b"
    package = Path(netgraph.__file__).parent
    found = [
        each.name for each in package.rglob("*.py") if re.search(calls, each.read_text("utf-8"))
    ]
    assert found == ["_system.py"]


def test_tuning_in_the_old_folder_still_loads(tmp_path, monkeypatch):
    choices = {"cpu": {"layer": tuning.Choice("direct")}}
    tree(tmp_path, {"netgraph/tuning.json": tuning.serialize(choices)})
    monkeypatch.setitem(os.environ, "XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "user_cache_path", lambda *_, **__: tmp_path / "Library/Caches")
    with settings.override(cache_dir=""):
        assert tuning.read_all() == choices
