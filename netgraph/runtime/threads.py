"""The worker threads that help with CPU tapes."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph._system import at_fork, available_cores, uninterrupted
from netgraph.kernels import walker
from netgraph.kernels.jit import Entry, Kernel, Kinds, kinds_of

__all__ = ["Pool", "available_cores", "pool_of", "thread_count", "walker_kernels"]

_MOST_THREADS = 1024
_WORDS = np.zeros(0, np.int64)
_LEAD_ARGS, _FOLLOW_ARGS = [_WORDS, _WORDS, 1, _WORDS], [_WORDS]


def thread_count() -> int:
    return min(settings.threads, _MOST_THREADS) if settings.threads > 0 else available_cores()


def walker_kernels(threads: int) -> list[tuple[Kernel, Kinds]]:
    """What a pool needs, to be compiled in one batch with a tape's own kernels."""
    needed = [(walker.lead, kinds_of(_LEAD_ARGS)), (walker.follow, kinds_of(_FOLLOW_ARGS))]
    return needed if threads > 1 else needed[:1]


class Pool:
    """`threads - 1` workers, which sleep between bursts of runs. One caller has them at a time.

    Ctrl-C can come between any two lines of Python, so no lock is taken there.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.state = np.zeros(walker.SHARES + threads * walker.LINE, np.int64)
        self._starting = threading.Lock()
        self._bells: list[queue.SimpleQueue[None]] | None = None

    def walker(self, rows: np.ndarray, signal: np.ndarray) -> Callable[[int, int], int]:
        """`walk(start, stop)`, which runs those rows of a tape with the workers or, if they are
        busy, alone. It returns the index of the row that set `signal[0]`, or `stop`."""
        lead = Entry(walker.lead.address(_LEAD_ARGS))
        words = (rows.ctypes.data, self.state.ctypes.data, self.threads, signal.ctypes.data)
        block = np.array(words, np.int64)
        address = block.ctypes.data

        def walk(start: int, stop: int, keeping_alive: Any = (block, rows, signal)) -> int:
            for bell in self._start() if self._bells is None else self._bells:
                if bell.empty():
                    bell.put(None)
            return lead(address, start, stop, 0)

        return walk

    def forget_workers(self) -> None:
        self.state[:] = 0
        self._starting, self._bells = threading.Lock(), None

    def _start(self) -> list[queue.SimpleQueue[None]]:
        with uninterrupted(), self._starting:
            if self._bells is None:
                self._bells = [self._start_worker(me) for me in range(1, self.threads)]
            return self._bells

    def _start_worker(self, me: int) -> queue.SimpleQueue[None]:
        follow = Entry(walker.follow.address(_FOLLOW_ARGS))
        block = np.array([self.state.ctypes.data], np.int64)
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()

        def serve() -> None:
            while True:
                bell.get()
                follow(block.ctypes.data, me, self.threads, 0)
                # What rang meanwhile has been served, unless its run began only just now.
                while not (bell.empty() or self.state[walker.RUNNING]):
                    bell.get()

        with contextlib.suppress(RuntimeError):  # the leader does an absent worker's share
            threading.Thread(target=serve, name=f"netgraph-{me}", daemon=True).start()
        return bell


_pools: dict[int, Pool] = {}


def pool_of(threads: int) -> Pool:
    return _pools.get(threads) or _pools.setdefault(threads, Pool(threads))


def _after_fork() -> None:
    for pool in _pools.values():
        pool.forget_workers()


at_fork(after_in_child=_after_fork)
