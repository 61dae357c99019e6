"""Queues of blobs, between nets that run on different threads or in turn."""

import collections
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError, RunError
from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import require
from netgraph.ops.readers.handles import Handle

_SECONDS_BETWEEN_CHECKS = 0.1


class _Queue:
    def __init__(self, capacity: int, width: int) -> None:
        self.capacity, self.width = capacity, width
        self._rows = collections.deque[Sequence[Any]]()
        self._is_closed = False
        self._changed = threading.Condition()

    def _wait(self, is_ready: Callable[[], Any], state: str, seconds: float = 0) -> None:
        start = time.monotonic()
        while not self._changed.wait_for(
            lambda: is_ready() or self._is_closed, _SECONDS_BETWEEN_CHECKS
        ):
            if 0 < seconds < time.monotonic() - start:
                raise RunError(f"the queue was still {state} after {seconds:g} seconds")
            if threading.active_count() == 1 and not seconds:
                raise RunError(f"the queue is {state}, and no other thread could change that")

    def put(self, row: Sequence[Any]) -> bool:
        """False if it is closed."""
        with self._changed:
            self._wait(lambda: len(self._rows) < self.capacity, "full")
            if not self._is_closed:
                self._rows.append(row)
                self._changed.notify_all()
            return not self._is_closed

    def take(self, seconds: float = 0) -> Sequence[Any] | None:
        """None once it is closed and empty."""
        with self._changed:
            self._wait(lambda: self._rows, "empty", seconds)
            self._changed.notify_all()
            return self._rows.popleft() if self._rows else None

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class _QueueOperator(HostOperator):
    effects = Effect.STATE
    in_place = None

    def _queue(self, blob: Any, width: int | None = None) -> _Queue:
        queue: Any = blob.target if isinstance(blob, Handle) else None
        require(isinstance(queue, _Queue), "it needs a queue, from CreateBlobsQueue")
        require(width in (None, queue.width), f"the queue takes {queue.width} blobs, not {width}")
        return queue

    def gradient(self, back: Backward) -> None:
        pass


@register("CreateBlobsQueue")
class CreateBlobsQueue(_QueueOperator):
    """A queue for up to `capacity` entries of `num_blobs` blobs each."""

    capacity: int = 1
    num_blobs: int = 1

    signature = "-> queue"
    ignored_args = ("enforce_unique_name", "field_names")

    def __post_init__(self) -> None:
        if min(self.capacity, self.num_blobs) < 1:
            raise NetError("capacity and num_blobs must be positive")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [Handle.of(_Queue(self.capacity, self.num_blobs), b"a queue of blobs")]


@register("CloseBlobsQueue")
class CloseBlobsQueue(_QueueOperator):
    """Nothing more can be put into the queue. What it holds can still be taken."""

    signature = "queue ->"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        self._queue(inputs[0]).close()
        return ()


@register("SafeEnqueueBlobs")
class SafeEnqueueBlobs(_QueueOperator):
    """Put a copy of the blobs into the queue, once it has room. `closed` says that it failed."""

    signature = "queue, blobs+ -> blobs+, closed"

    def _put(self, context: Context, inputs: Sequence[Any]) -> tuple[list[Any], bool]:
        row = [context.fetch(name) for name in context.origin.inputs[1:]]
        return row, not self._queue(inputs[0], len(row)).put(row)

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        require(self.output_count == len(inputs), "it needs an output for each blob, and one more")
        row, is_closed = self._put(context, inputs)
        return [*row, is_closed]


@register("EnqueueBlobs")
class EnqueueBlobs(SafeEnqueueBlobs):
    """Put a copy of the blobs into the queue, once it has room. A closed queue is an error."""

    signature = "queue, blobs+ -> blobs*"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        row, is_closed = self._put(context, inputs)
        if is_closed:
            raise RunError("the queue is closed")
        return row


@register("DequeueBlobs")
class DequeueBlobs(_QueueOperator):
    """The queue's oldest entry. It waits for one, for at most `timeout_secs` if that is given."""

    timeout_secs: float = 0.0

    signature = "queue -> blobs+"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        row = self._queue(inputs[0], self.output_count).take(self.timeout_secs)
        if row is None:
            raise RunError("the queue is closed and empty")
        return row


@register("SafeDequeueBlobs")
class SafeDequeueBlobs(_QueueOperator):
    """Up to `num_records` entries, joined along the first axis. `closed` says that none is left."""

    num_records: int = 1

    signature = "queue -> blobs+, closed"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        queue, rows = self._queue(inputs[0], self.output_count - 1), list[Sequence[Any]]()
        while len(rows) < self.num_records and (row := queue.take()) is not None:
            rows.append(row)
        if len(rows) == 1:
            return [*rows[0], False]
        if not rows:  # as in Caffe2, the blobs keep their last values
            held = set(context.blob_names())
            names = context.origin.outputs[:-1]
            return [*(context.fetch(n) if n in held else np.empty(0, "f") for n in names), True]
        columns = list(zip(*rows, strict=True))
        for column in columns:
            kinds = {(np.shape(each)[1:], getattr(each, "dtype", None)) for each in column}
            require(len(kinds) == 1 and all(map(np.ndim, column)), "its entries cannot be joined")
        return [*map(np.concatenate, columns), False]
