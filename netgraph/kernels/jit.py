"""The only JIT wrapper. A kernel compiles on first use, once per argument types, into the cache."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import llvmlite
import numpy as np

from netgraph import _system
from netgraph.ir import expr, formula
from netgraph.kernels import approximations, cache, conversions, lanes, loader, loops, vector
from netgraph.kernels.fingerprint import fingerprint, module_code, module_contents, release_of
from netgraph.kernels.lazy import inline
from netgraph.kernels.loader import Entry, address_of
from netgraph.kernels.signature import Kind, kind_of, words

__all__ = ["Entry", "Kernel", "address_of", "compile_all", "inline", "kernel", "kinds_of"]

Kinds = tuple[Kind, ...]

compile_listeners: list[Callable[[str], None]] = []
"""Each is told a kernel's name just before it is compiled."""
progress_listeners: list[Callable[[int, int], None]] = []
"""Each is told how many kernels of a batch are done, and its size. It ends with the two equal."""

_NUMBA_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO")


@functools.cache
def toolchain() -> str:
    """What every kernel depends on without naming it: versions, the CPU and the vector layer."""
    versions = (sys.version, release_of("numba"), llvmlite.__version__)
    switches = [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_SETTINGS]
    modules = (expr, formula, approximations, conversions, loops, lanes, vector)
    unimported = ("compiler", "pipeline", "vector_types", "lazy")
    code = [module_code(f"netgraph.kernels.{name}") for name in unimported]
    machine = (loader.PROCESSOR, loader.target_machine.__code__)
    return fingerprint(versions, switches, machine, list(map(module_contents, modules)), code)


def kinds_of(args: Sequence[Any]) -> Kinds:
    return tuple(map(kind_of, args))


class Kernel:
    """A serial function `(start, stop, *args)` that does the work items from `start` to `stop`.

    It may return a positive integer to signal the tape, which then stops after this launch.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        self._keys: dict[Kinds, str] = {}

    def key(self, args: Sequence[Any]) -> str:
        """Its name in the cache, for arguments of these types. Nothing is compiled."""
        return self.key_for(kinds_of(args))

    def key_for(self, kinds: Kinds) -> str:
        if kinds not in self._keys:
            self._keys[kinds] = fingerprint(toolchain(), self.function, kinds)
        return self._keys[kinds]

    def address(self, args: Sequence[Any]) -> int:
        kinds = kinds_of(args)
        return address_of(self.key_for(kinds)) or compile_all([(self, kinds)])[0]

    def __call__(self, items: int, *args: Any) -> int:
        """Run now, on this thread, on NumPy arrays. For host steps and tests."""
        flat: list[Any] = list(words(args))
        block = np.array([w if isinstance(w, int) else w.ctypes.data for w in flat], np.int64)
        return Entry(self.address(args))(block.ctypes.data, 0, items, 0)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a CPU kernel. To specialise one, define it in a `functools.cache`d function."""
    return Kernel(function)


def compile_all(wanted: Iterable[tuple[Kernel, Kinds]]) -> list[int]:
    """The kernels' addresses, in order. Those not in the cache are compiled, on every core."""
    keyed = [(each.key_for(kinds), each.function, kinds) for each, kinds in wanted]
    if not all(address_of(key) for key, _, _ in keyed):
        with loader.lock:
            _compile(list({job[0]: job for job in keyed if not address_of(job[0])}.values()))
    return [address_of(key) or 0 for key, _, _ in keyed]


def _compile(missing: Sequence[tuple[str, Callable[..., Any], Kinds]]) -> None:
    with _system.uninterrupted():
        from netgraph.kernels.workers import Compilation, compile_jobs

    def tell(done: int) -> None:
        for listener in progress_listeners:
            listener(done, len(missing))

    for _, function, _ in missing:
        for listener in compile_listeners:
            listener(function.__name__)
    try:
        tell(0)
        with contextlib.closing(compile_jobs([Compilation(*each) for each in missing])) as results:
            for done, (key, compiled) in enumerate(results, 1):
                cache.write(key, compiled)
                loader.load(key, compiled)
                if done < len(missing):
                    tell(done)
    finally:
        tell(len(missing))
