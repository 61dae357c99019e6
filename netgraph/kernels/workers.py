"""Compiles a batch of kernels in this process and, if the batch is worth it, in others too.

Numba compiles one function at a time, so more cores take more processes. They are started afresh,
which unlike a fork is safe beside threads and works on every system. Whatever goes wrong with
one only costs time: its kernel is then compiled here, where an error in it can be raised.
"""

import collections
import contextlib
import importlib
import io
import marshal
import os
import pickle
import queue
import subprocess
import sys
import threading
import types
from collections.abc import Callable, Generator, Sequence
from typing import IO, Any, NamedTuple

from netgraph import _system
from netgraph._settings import settings
from netgraph.kernels import jit, lazy
from netgraph.kernels.loader import Compiled

_MOST_WORKERS = 7
_KERNELS_PER_WORKER = 6
_KERNELS_WHILE_ONE_STARTS = 10
_SHARED_PACKAGES = frozenset({"netgraph", "numba", "llvmlite", "numpy", *sys.stdlib_module_names})
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__dict__")


class Compilation(NamedTuple):
    key: str
    function: Callable[..., Any]
    kinds: jit.Kinds


def _compiler() -> Any:
    """Interrupted, Numba stays half imported or half set up, and every later compilation fails."""
    with _system.uninterrupted():
        from netgraph.kernels import compiler

    return compiler


def _compile(job: Compilation) -> Compiled:
    with _system.uninterrupted():
        return _compiler().compile_kernel(job.function, job.kinds, job.key)


def _declared(module: str, name: str, registrations: list[lazy.Registration]) -> Any:
    function = getattr(importlib.import_module(module), name)
    for register in registrations:
        lazy.declare(function, register)
    return function


def _new_function(code: bytes, module: str) -> types.FunctionType:
    loaded = marshal.loads(code)
    cells = tuple(types.CellType() for _ in loaded.co_freevars)
    return types.FunctionType(loaded, vars(importlib.import_module(module)), closure=cells)


def _fill_function(function: Any, state: tuple[list[Any], dict[str, Any], list[Any]]) -> None:
    contents, attributes, registrations = state
    for cell, value in zip(function.__closure__ or (), contents, strict=True):
        cell.cell_contents = value
    for name, value in attributes.items():
        setattr(function, name, value)
    for register in registrations:
        lazy.declare(function, register)


class _Pickler(pickle.Pickler):
    """Takes closures too, which most kernels are, with what `lazy` knows of them."""

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, types.FunctionType | type):
            return NotImplemented
        if thing.__module__.partition(".")[0] not in _SHARED_PACKAGES:
            raise pickle.PicklingError("importing a user's module could do anything")
        is_global = getattr(sys.modules[thing.__module__], thing.__qualname__, None) is thing
        if isinstance(thing, type) or (is_global and thing not in lazy.declared):
            return NotImplemented
        if is_global:  # `for_each` declares one long after its module is imported
            return _declared, (thing.__module__, thing.__qualname__, lazy.declared[thing])
        state = (
            [cell.cell_contents for cell in thing.__closure__ or ()],
            {name: getattr(thing, name) for name in _FUNCTION_ATTRIBUTES},
            lazy.declared.get(thing, []),
        )
        made_from = (marshal.dumps(thing.__code__), thing.__globals__["__name__"])
        return _new_function, made_from, state, None, None, _fill_function


def _pickled(job: Compilation) -> bytes:
    _Pickler(stream := io.BytesIO()).dump(job)
    return stream.getvalue()


def _send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


def serve() -> None:
    """A worker's life: say that it is ready, then answer each job with its result or None."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _compiler().warm_up()
    _send(replies, None)
    while True:
        pickled, compiled = pickle.load(sys.stdin.buffer), None
        with contextlib.suppress(Exception):
            job = pickle.loads(pickled)
            # The key differs if the source was edited after the other process read it.
            if jit.Kernel(job.function).key_for(job.kinds) == job.key:
                compiled = _compile(job)
        _send(replies, compiled)


def _worker_count(jobs: int) -> int:
    if getattr(sys, "frozen", False):  # then sys.executable is the user's program
        return 0
    if "netgraph.kernels.compiler" in sys.modules:
        jobs -= _KERNELS_WHILE_ONE_STARTS
    cores = min(settings.threads or _MOST_WORKERS + 1, _system.available_cores())
    return min(cores - 1, jobs // _KERNELS_PER_WORKER, _MOST_WORKERS)


def _start_worker(cleanup: contextlib.ExitStack) -> subprocess.Popen:
    def stop() -> None:
        worker.kill()
        worker.wait()

    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as workers; workers.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    cleanup.callback(stop)
    return worker


def _supply(
    worker: Any, waiting: collections.deque[Compilation], answers: queue.SimpleQueue
) -> None:
    """Keeps a worker busy until it dies or no job is left."""
    with contextlib.suppress(Exception), worker.stdin, worker.stdout:
        pickle.load(worker.stdout)
        while worker.poll() is None:
            job, compiled = waiting.popleft(), None
            try:
                with contextlib.suppress(Exception):
                    _send(worker.stdin, _pickled(job))
                    compiled = pickle.load(worker.stdout)
            finally:
                answers.put((job, compiled))


def compile_jobs(jobs: Sequence[Compilation]) -> Generator[tuple[str, Compiled], None, None]:
    """Each job's key and result, as they are done."""
    # The longest first, so that nobody is left with a long one at the end.
    waiting = collections.deque(sorted(jobs, key=lambda job: -len(job.function.__code__.co_code)))
    answers: queue.SimpleQueue[tuple[Compilation, Compiled | None]] = queue.SimpleQueue()
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError, RuntimeError), _system.uninterrupted():
            workers = [_start_worker(cleanup) for _ in range(_worker_count(len(jobs)))]
            _compiler()
            for worker in workers:
                args = (worker, waiting, answers)
                threading.Thread(target=_supply, args=args, daemon=True).start()
        cleanup.callback(waiting.clear)
        for _ in jobs:
            try:
                job, compiled = (waiting.popleft(), None) if answers.empty() else answers.get()
            except IndexError:
                job, compiled = answers.get()
            yield job.key, compiled or _compile(job)
