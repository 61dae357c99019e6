"""Puts compiled kernels into the process, without Numba.

It uses MCJIT, the engine that Numba is tested with on every system, and llvmlite's memory manager.
That places the sections of an object side by side. Left to `mmap`, they can land on both sides of
a large array, too far apart for a relative address, and LLVM then aborts the process.
"""

import ctypes
import functools
import importlib
import threading
from typing import Any, NamedTuple

from llvmlite import binding

from netgraph import _system
from netgraph.errors import NetError
from netgraph.kernels import cache, target

Entry = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
"""`int64 entry(int64 *words, int64 start, int64 stop, int64 thread)`"""
FAULT = 1 << 40
"""Returned by a kernel that raised, which is a bug in it."""
PROCESSOR = f"{target.TRIPLE} {target.CPU_NAME} {target.FEATURES}".encode()

lock = threading.RLock()
"""Held while compiling or loading."""
# A child must not inherit a compilation that another thread has half done.
_system.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
_addresses: dict[str, int] = {}


class Compiled(NamedTuple):
    """A kernel as the cache holds it."""

    object_file: bytes
    imports: bytes
    """The names of the functions that it calls, between spaces."""
    processor: bytes = PROCESSOR


def entry_name(key: str) -> str:
    """The one symbol that a kernel's object file exports."""
    return f"netgraph_{key}"


def target_machine() -> Any:
    """With the settings that Numba's JIT has, which on Windows means ELF."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(target.TRIPLE).create_target_machine(
        cpu=target.CPU_NAME,
        features=target.FEATURES,
        opt=3,
        reloc="static" if target.IS_X86 else "pic" if target.TRIPLE[:3] == "pow" else "default",
        codemodel="jitdefault",
        jit=True,
    )


@functools.cache
def _engine() -> Any:
    empty = binding.parse_assembly("")
    engine = binding.create_mcjit_compiler(empty, target_machine(), use_lmm=True)
    # Never freed, since a worker may still be in the code when Python exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _require(names: list[str]) -> None:
    """LLVM ends the process if it cannot find a symbol. Some come with Numba, like `math.gamma`'s."""
    if not (_system.EXPORTS_ALL_OF_LIBM and all(map(binding.address_of_symbol, names))):
        importlib.import_module("numba.core.registry").cpu_target.target_context  # noqa: B018
    if missing := [name for name in names if not binding.address_of_symbol(name)]:
        raise NetError(f"A kernel calls {missing[0]}, which is not in this process.")


def load(key: str, compiled: Compiled) -> int:
    with _system.uninterrupted(), lock:
        if key not in _addresses:
            engine = _engine()
            _require(compiled.imports.decode().split())
            engine.add_object_file(binding.ObjectFileRef.from_data(compiled.object_file))
            engine.finalize_object()
            _addresses[key] = engine.get_function_address(entry_name(key))
    return _addresses[key]


def address_of(key: str) -> int | None:
    """The entry point of a kernel that is loaded, or in the cache for this processor."""
    if key in _addresses:
        return _addresses[key]
    stored = cache.read(key)
    if stored is None or stored[2:] != [PROCESSOR]:
        return None
    return load(key, Compiled(*stored))
