"""From a kernel's Python to PTX, and on to machine code. Neither step needs a GPU."""

import functools
import importlib.metadata
import sys
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

from cuda.bindings import nvjitlink, nvrtc, nvvm
from cuda.core import Linker, LinkerOptions, ObjectCode

from netgraph._system import uninterrupted
from netgraph.kernels import cache
from netgraph.kernels.compiler import compiling, numba_type
from netgraph.kernels.cuda.language import CudaKernel, cuda
from netgraph.kernels.fingerprint import fingerprint
from netgraph.kernels.jit import compile_listeners, inline
from netgraph.kernels.signature import Kind

Capability = tuple[int, int]


@functools.cache
def toolchain() -> tuple[Any, ...]:
    """The versions that machine code follows from. It raises if a library is missing."""
    packages = map(importlib.metadata.version, ("numba", "numba-cuda"))
    libraries = (nvvm.version(), nvvm.ir_version(), nvjitlink.version(), nvrtc.nvrtcVersion()[1:])
    return (sys.version, *packages, *libraries)


def _entry_point(kernel: CudaKernel) -> Callable[..., None]:
    """After a check fails, the kernels queued behind it do nothing. So none waits for the host."""
    body = inline(kernel.body)

    def work(fault: Any, number: int, args: Any) -> None:
        if not fault[0]:
            body(*args)

    def check(fault: Any, number: int, args: Any) -> None:
        if not fault[0] and body(*args):
            fault[0] = number

    entry = check if kernel.checks else work
    entry.__qualname__ = kernel.body.__name__  # what a profiler shows
    return entry


def to_ptx(kernel: CudaKernel, kinds: tuple[Kind, ...], capability: Capability) -> str:
    """`kinds` are those of the fault word, the launch's number and the tuple of arguments."""
    signature = tuple(map(numba_type, kinds))
    # For each function that a kernel calls, numba-cuda asks the driver for this instead of `cc`.
    target = types.SimpleNamespace(compute_capability=capability)
    entry = _entry_point(kernel)
    with (
        uninterrupted(),
        compiling(),
        mock.patch.object(cuda.dispatcher, "get_current_device", lambda: target),
    ):
        return cuda.compile_ptx(entry, signature, cc=capability, launch_bounds=kernel.threads)[0]


def assemble(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """The cubin, and the assembler's report of its registers and memory."""
    options = LinkerOptions(arch="sm_{}{}".format(*capability), ptxas_options=["-v"], no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()


def machine_code(
    kernel: CudaKernel, kinds: tuple[Kind, ...], capability: Capability
) -> tuple[bytes, bytes]:
    """The entry point's name and the cubin, from the disk cache if they are there."""
    key = fingerprint(toolchain(), _entry_point(kernel), kernel.threads, kinds, capability)
    stored = cache.read(key)
    if stored is None:
        for listener in compile_listeners:
            listener(kernel.body.__name__)
        ptx = to_ptx(kernel, kinds, capability)
        name = ptx.partition(".entry ")[2].partition("(")[0]
        stored = [name.encode(), assemble(ptx, capability)[0]]
        cache.write(key, stored)
    return stored[0], stored[1]
