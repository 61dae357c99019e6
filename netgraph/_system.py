"""Everything that depends on the operating system. No other module asks which one it is."""

import contextlib
import ctypes
import functools
import math
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

IS_WINDOWS, IS_MACOS = sys.platform == "win32", sys.platform == "darwin"
CUDA_DRIVER_LIBRARY = "nvcuda.dll" if IS_WINDOWS else "libcuda.so.1"

NATIVE_YIELD = "SwitchToThread" if IS_WINDOWS else "sched_yield"
"""The C function with which a kernel gives up its core."""
# Windows cannot sleep for less than a timer tick, of up to 16 ms, so there a nap only yields.
NATIVE_NAP = ("Sleep", 0) if IS_WINDOWS else ("usleep", 50)
"""The C function with which a kernel sleeps for a moment, and its argument."""
EXPORTS_ALL_OF_LIBM = not IS_WINDOWS
"""Windows has some functions, such as `fabsf` and `ldexpf`, only in its headers."""


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where processes can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def yield_core() -> None:
    if hasattr(os, "sched_yield"):
        os.sched_yield()
    else:
        time.sleep(0)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the end of a block that must not be left half done."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *details: held.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def _sysctl(name: str) -> int:
    """A number that macOS reports, or 0."""
    value = ctypes.c_int64(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    if IS_MACOS:
        ctypes.CDLL(None).sysctlbyname(
            name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
    return value.value


def _words_in(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except (OSError, ValueError):
        return []


def _quota_in(group: Path) -> float:
    words = _words_in(group / "cpu.max") or [
        *_words_in(group / "cpu.cfs_quota_us"),
        *_words_in(group / "cpu.cfs_period_us"),
    ]
    is_limited = len(words) == 2 and all(word.isdecimal() and int(word) for word in words)
    return int(words[0]) / int(words[1]) if is_limited else math.inf


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that the process may use: the least of its nested cgroups'."""
    quotas = [math.inf]
    for line in _words_in(root / "proc/self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            group = Path(name.lstrip("/"))
            quotas += [_quota_in(mount / each) for each in (group, *group.parents)]
    return min(quotas)


def allowed_cores() -> set[int]:
    """The numbers of the cores that the process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def available_cores() -> int:
    """Apple's efficiency cores are left out, since a layer ends with its slowest thread."""
    cores = _sysctl("hw.perflevel0.logicalcpu") or len(allowed_cores())
    return math.ceil(min(cores, cpu_quota()))


def level_2_cache_bytes(root: Path = Path("/")) -> int:
    """What one core can count on."""
    if shared := _sysctl("hw.perflevel0.l2cachesize"):
        found = shared // max(_sysctl("hw.perflevel0.cpusperl2"), 1)
    else:
        size = "".join(_words_in(root / "sys/devices/system/cpu/cpu0/cache/index2/size"))
        found = int(size[:-1]) << 10 if size[:-1].isdecimal() else _sysctl("hw.l2cachesize")
    return max(found, 256 << 10) if found else 512 << 10


def split_command(text: str) -> list[str]:
    """On Windows, a backslash is part of a path and escapes nothing."""
    return shlex.split(text, posix=not IS_WINDOWS)
