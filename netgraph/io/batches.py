"""Reading a database in batches, round and round, with the next batch made on another thread."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from netgraph.errors import FileError
from netgraph.io.databases import read_records
from netgraph.io.minidb import Record


class DamagedRecord(Exception):
    """From a decoder: the record's key, and what finishes the sentence "The record ..."."""


class Request(NamedTuple):
    size: int
    decode: Callable[[Sequence[Record]], Any]


def shown_key(key: bytes) -> str:
    return repr(key.decode(errors="backslashreplace"))


class Reader:
    """Takes record `shard_id` and every `num_shards`-th after it, and starts again at the end.

    A batch that was made ahead uses up no record until it is asked for, so any number of ops and
    runs see each record once, in order.
    """

    def __init__(
        self, path: str, db_type: str, num_shards: int = 1, shard_id: int = 0, start: bytes = b""
    ) -> None:
        self.path, self.db_type = path, db_type
        self.num_shards, self.shard_id = num_shards, shard_id
        self._stream = _endless(path, db_type, slice(shard_id, None, num_shards), start)
        self._failure: Exception | None = None
        self._upcoming = collections.deque[Record]()
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._made_ahead: tuple[Request, Any] | None = None
        self.next_key = self._peek(1)[0][0]

    def _peek(self, count: int) -> list[Record]:
        while len(self._upcoming) < count:
            if self._failure:
                raise self._failure
            try:
                self._upcoming.append(next(self._stream))
            except Exception as error:
                self._failure = error
        return list(itertools.islice(self._upcoming, count))

    def _make(self, request: Request) -> Any:
        try:
            return request.decode(self._peek(request.size))
        except DamagedRecord as damage:
            key, problem = damage.args
            raise FileError(f"{self.path}: the record {shown_key(key)} {problem}.") from None

    def _make_ahead(self, request: Request) -> None:
        with contextlib.suppress(Exception):  # the run that needs this batch meets the fault again
            self._made_ahead = request, self._make(request)

    def batch(self, request: Request) -> Any:
        with self._lock:
            if self._worker:
                self._worker.join()
            ahead, self._made_ahead = self._made_ahead, None
            batch = ahead[1] if ahead and ahead[0] == request else self._make(request)
            for _ in range(request.size):
                self._upcoming.popleft()
            with contextlib.suppress(FileError):
                self.next_key = self._peek(1)[0][0]
            self._worker = threading.Thread(target=self._make_ahead, args=(request,))
            self._worker.start()
            return batch


def _endless(path: str, db_type: str, shard: slice, start: bytes) -> Iterator[Record]:
    while True:
        is_empty = True
        for record in itertools.islice(read_records(path, db_type), shard.start, None, shard.step):
            if start in (b"", record[0]):
                start, is_empty = b"", False
                yield record
        if is_empty:
            lacking = f"the record {shown_key(start)}" if start else "records"
            share = f" for shard {shard.start}" if shard.step > 1 else ""
            raise FileError(f"{path} lacks {lacking}{share}.")
