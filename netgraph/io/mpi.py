"""This process's place in an MPI job, and exchanges between ranks that fail rather than hang.

Every exchange is non-blocking underneath. Beside it travels a note of what each rank takes it to
be, and while a rank waits it also listens for word that another has left.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph._settings import settings
from netgraph._system import allowed_cores, yield_core
from netgraph.errors import RunError, import_extra

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_NOTE_BYTES, _DIGEST_BYTES = 256, 8
_EAGER_SECONDS, _NAP_SECONDS = 1.0, 0.001
_SECONDS_TO_FORWARD_OUTPUT = 0.2
_SECONDS_TO_ANSWER = 3.0
_FAREWELL, _ROLL_CALL = range(2)
_MOST_BYTES_AT_ONCE = 1 << 30  # before MPI 4, a count is a 32-bit integer


class Exchange(NamedTuple):
    """One that has started. It holds the buffers that MPI is still using."""

    number: int
    data: np.ndarray
    notes: np.ndarray
    requests: list[Any]
    """The MPI request for the notes, then the requests for the data."""


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    step = _MOST_BYTES_AT_ONCE // array.itemsize
    return np.split(array.reshape(-1), range(step, array.size, step))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)


class World:
    """The ranks of a job of two or more. All of them must make the same calls in the same order."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self.rank: int = mpi.COMM_WORLD.rank
        self.size: int = mpi.COMM_WORLD.size
        self._pid, self._broken = os.getpid(), False
        self._any_thread = mpi.Query_thread() >= mpi.THREAD_SERIALIZED
        self._started, self._pending = 0, dict[int, Exchange]()
        self._data, self._notes = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()

        machine = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
        cores = allowed_cores()
        self.local_rank: int = machine.rank
        self.core_sharers = sum(not cores.isdisjoint(each) for each in machine.allgather(cores))
        """How many ranks, this one included, may run on its cores."""
        machine.Free()

        self._others = [rank for rank in range(self.size) if rank != self.rank]
        self._left_after = np.zeros((self.size, 1), np.int64)
        self._departures = {
            r: self._notes.Irecv(self._left_after[r], r, _FAREWELL) for r in self._others
        }
        atexit.register(self._leave)

    def abort(self) -> None:
        """End every rank."""
        if os.getpid() == self._pid:
            _flush()
            self._mpi.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH returns from Abort, and ends the process a little later

    def _leave(self) -> None:
        if os.getpid() != self._pid or self._mpi.Is_finalized():
            return
        if self._broken or self._pending:
            self.abort()
        count = np.array([self._started])
        farewells = [self._notes.Isend(count, rank, _FAREWELL) for rank in self._others]
        while not self._mpi.Request.Testall([*farewells, *self._departures.values()]):
            time.sleep(_NAP_SECONDS)

    def _fail(self, problem: str) -> RunError:
        self._broken = True
        return RunError(problem)

    def _start(self, what: str, data: np.ndarray, begin: Callable[[], list[Any]]) -> Exchange:
        if self._broken:
            raise RunError("an earlier exchange between the ranks failed")
        if not (self._any_thread or self._mpi.Is_thread_main()):
            raise RunError("this MPI library lets only the thread that started it make exchanges")
        note = hashlib.blake2b(what.encode(), digest_size=_DIGEST_BYTES).digest() + what.encode()
        notes = np.zeros((self.size, _NOTE_BYTES), np.uint8)
        notes[self.rank, : len(note)] = np.frombuffer(note[:_NOTE_BYTES], np.uint8)
        requests = [self._notes.Iallgather(self._mpi.IN_PLACE, notes), *begin()]
        self._started += 1
        exchange = self._pending[self._started] = Exchange(self._started, data, notes, requests)
        return exchange

    def _note(self, number: int, rank: int) -> str:
        note = self._pending[number].notes[rank, _DIGEST_BYTES:]
        return note.tobytes().rstrip(b"\0").decode(errors="ignore")

    def _roll_call(self, number: int, waited: float) -> RunError:
        """Every rank that is waiting tells the others so. Those that stay silent are stuck."""
        present = np.zeros(1)
        calls = [self._notes.Isend(present, rank, _ROLL_CALL) for rank in self._others]
        deadline = time.monotonic() + _SECONDS_TO_ANSWER
        while time.monotonic() < deadline:
            self._mpi.Request.Testall(calls)
            time.sleep(_NAP_SECONDS)
        silent = [
            str(rank)
            for rank in self._others
            if not (self._notes.Iprobe(rank, _ROLL_CALL) or self._departures[rank].Test())
        ]
        who = f"rank{'s' * (len(silent) > 1)} {', '.join(silent)}" if silent else "the others"
        return self._fail(
            f"rank {self.rank} gave up waiting for {who} after {waited:.0f} s, at "
            f"{self._note(number, self.rank)}. NETGRAPH_MPI_TIMEOUT sets the limit"
        )

    def _wait(self, request: Any, number: int) -> None:
        start = time.monotonic()
        while not request.Test():
            for rank, departure in self._departures.items():
                if departure.Test() and self._left_after[rank, 0] < number:
                    raise self._fail(f"rank {rank} has exited, and rank {self.rank} still needs it")
            waited = time.monotonic() - start
            if waited < _EAGER_SECONDS:
                yield_core()
            elif 0 < settings.mpi_timeout < waited or self._notes.Iprobe(tag=_ROLL_CALL):
                raise self._roll_call(number, waited)
            else:
                time.sleep(_NAP_SECONDS)

    def finish(self, number: int) -> np.ndarray:
        """Wait for an exchange, and return its data."""
        if number not in self._pending:
            raise RunError(f"no exchange numbered {number} is under way")
        _, data, notes, requests = self._pending[number]
        self._wait(requests[0], number)
        for rank in np.flatnonzero((notes != notes[0]).any(axis=1))[:1]:
            first, other = self._note(number, 0), self._note(number, int(rank))
            raise self._fail(
                "the ranks built different nets, or are out of step:\n"
                f"  rank 0 is at {first}\n  rank {rank} is at {other}"
            )
        for request in requests[1:]:
            self._wait(request, number)
        del self._pending[number]
        return data

    def start_sum(self, what: str, data: np.ndarray) -> int:
        """Start adding up a contiguous array in place. Returns the number to `finish` with."""

        def begin() -> list[Any]:
            return [self._data.Iallreduce(self._mpi.IN_PLACE, each) for each in _pieces(data)]

        number = self._start(f"{what} ({data.size} of {data.dtype})", data, begin).number
        # MPI moves data only while it is being called, so this is the earlier sums' chance.
        with contextlib.suppress(self._mpi.Exception):  # `finish` will find the cause in the notes
            self._pending[next(iter(self._pending))].requests[1].Get_status()
        return number

    def _broadcasts(self, data: np.ndarray, root: int) -> list[Any]:
        return [self._data.Ibcast(each, root) for each in _pieces(_as_bytes(data))]

    def broadcast(self, what: str, array: np.ndarray, root: int = 0) -> np.ndarray:
        data = np.array(array, order="C")
        begin = functools.partial(self._broadcasts, data, root)
        what = f"{what} ({data.dtype}{list(data.shape)} from rank {root})"
        return self.finish(self._start(what, data, begin).number)

    def _gather_bytes(self, what: str, mine: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
        data, starts = np.empty(sum(sizes), np.uint8), np.cumsum([0, *sizes]).tolist()
        parts = np.split(data, starts[1:-1])
        parts[self.rank][:] = _as_bytes(mine)

        def begin() -> list[Any]:
            if data.size > _MOST_BYTES_AT_ONCE:
                return [
                    each for at, part in enumerate(parts) for each in self._broadcasts(part, at)
                ]
            return [self._data.Iallgatherv(self._mpi.IN_PLACE, [data, (list(sizes), starts[:-1])])]

        self.finish(self._start(what, data, begin).number)
        return parts

    def gather(self, what: str, array: np.ndarray) -> list[np.ndarray]:
        """Every rank's array, on every rank. They may differ in their first axis."""
        mine = np.ascontiguousarray(array)
        what = f"{what} (rows of {mine.dtype}{list(mine.shape[1:])})"
        counts = self._gather_bytes(what, np.array([len(mine)], np.int64), [8] * self.size)
        rows = [int(each.view(np.int64)[0]) for each in counts]
        row_bytes = mine.dtype.itemsize * int(np.prod(mine.shape[1:]))
        parts = self._gather_bytes(what, mine, [count * row_bytes for count in rows])
        return [
            p.view(mine.dtype).reshape(n, *mine.shape[1:]) for p, n in zip(parts, rows, strict=True)
        ]

    def barrier(self, what: str) -> None:
        self.finish(self._start(what, np.empty(0), lambda: [self._data.Ibarrier()]).number)


def _launched_ranks() -> int:
    """How many processes the launcher says that it started."""
    names = [*_SIZE_VARIABLES, *(["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else [])]
    return next((int(os.environ[n]) for n in names if os.environ.get(n, "").isdecimal()), 1)


@functools.cache
def world() -> World | None:
    """None in a lone process, which never imports mpi4py. The first call waits for all ranks."""
    launched = _launched_ranks()
    if launched < 2 and "mpi4py.MPI" not in sys.modules:
        return None
    mpi = import_extra("mpi4py.MPI", "mpi", "Running on several ranks")
    if mpi.COMM_WORLD.size == 1 < launched:
        raise RunError(
            f"The launcher started {launched} processes, but each is alone in its MPI world. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    if mpi.COMM_WORLD.size == 1:
        return None
    _end_job_on_exceptions()
    return World(mpi)


@functools.cache
def _end_job_on_exceptions() -> None:
    report = sys.excepthook

    def end_job(*exception: Any) -> None:
        report(*exception)
        joined = world() if world.cache_info().currsize else None
        who = f"rank {joined.rank} of {joined.size}" if joined else "a rank"
        print(f"netgraph: {who} failed, which ends the job.", file=sys.stderr)
        if joined:
            return joined.abort()
        # The others may be waiting for this one to join. Launchers react only to a signal then.
        _flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return signal.raise_signal(signal.SIGTERM)

    sys.excepthook = end_job


if _launched_ranks() > 1:
    _end_job_on_exceptions()
