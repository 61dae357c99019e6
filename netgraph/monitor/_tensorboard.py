"""Samples as TensorBoard events. They are written in the caller's thread, so that errors reach it."""

import os
import re
import secrets
import struct
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.errors import FileError, import_extra
from netgraph.io.atomic import PathLike
from netgraph.monitor._series import Series
from netgraph.monitor._sinks import MEASURES, Log, without_gaps
from netgraph.ops.statistics.printing import Printed
from netgraph.ops.statistics.summary import Statistics

_busy_folders: set[str] = set()
"""TensorBoard follows only the newest file of a folder, so a second monitor takes one inside it."""


def _module(name: str) -> Any:
    return import_extra(f"tensorboardX.{name}", "tensorboard", "Writing TensorBoard events")


class TensorBoard:
    """The folder is made when the first sample arrives."""

    def __init__(self, logdir: PathLike, net_name: str) -> None:
        self._event = _module("proto.event_pb2").Event
        self._checksum = _module("record_writer").masked_crc32c
        if os.path.exists(logdir) and not os.path.isdir(logdir):
            raise FileError(f"Cannot write events to {logdir}: it is not a folder.")
        self._logdir, self._net_name = os.path.realpath(logdir), net_name
        self._log: Log | None = None
        self._tags: dict[tuple[str, ...], str] = {}
        self._taken: set[str] = set()

    def _open(self) -> Log:
        folder = self._logdir
        while folder in _busy_folders:
            folder = os.path.join(folder, re.sub(r"\W", "_", self._net_name)[:100] or "net")
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise FileError(f"Cannot write to {folder}: {error.strerror}.") from None
        _busy_folders.add(folder)
        name = f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
        return Log(os.path.join(folder, name))

    def close(self) -> None:
        if self._log is not None:
            log, self._log = self._log, None
            _busy_folders.discard(os.path.dirname(log.path))
            log.close()

    def _write(self, step: int, values: Sequence[dict[str, Any]]) -> None:
        events = [{"step": step, "summary": {"value": values}}]
        if self._log is None:
            self._log = self._open()
            events.insert(0, {"file_version": "brain.Event:2"})  # type: ignore[dict-item]
        for event in events:
            data = self._event(wall_time=time.time(), **event).SerializeToString()
            parts = (struct.pack("<Q", len(data)), data)
            self._log.write(b"".join(p + struct.pack("<I", self._checksum(p)) for p in parts))

    def _tag(self, prefix: str, label: str, source: str) -> str:
        """A tag that nothing else has."""
        if (key := (prefix, label, source)) not in self._tags:
            tag = prefix + re.sub(r" \((op|rank|input) ?(\d*)\)", _suffix, label).lstrip("/")
            while tag in self._taken:
                tag += "_"
            self._taken.add(self._tags.setdefault(key, tag))
        return self._tags[key]

    def _scalars(self, label: str, source: str, found: Statistics, **more: Any) -> Iterator[Any]:
        scalars = {name: getattr(found, name) for name in MEASURES} | more
        scalars |= {"zero_share": found.zeros / max(found.count, 1)}
        scalars |= {"not_finite": found.count - found.finite}
        for name, value in scalars.items():
            if value is not None:
                yield {"tag": self._tag(f"{name}/", label, source), "simple_value": value}

    def sample(self, step: int, rows: Sequence[Series], sample: str | None) -> None:
        values: list[dict[str, Any]] = []
        for series in rows:
            found, source = series.latest, f"op {series.op_index} {series.blob}"
            more = {"update_ratio": series.update_ratio, "clipped": series.clipped}
            values += self._scalars(series.label, source, found, **more)
            if series.has_histogram and found.finite:
                values.append(
                    {"tag": self._tag("", series.label, source), "histo": _histogram(found)}
                )
        self._write(step, values)

    def printed(self, event: Printed) -> None:
        if isinstance(event.values, Statistics):
            self._write(event.step, list(self._scalars(event.blob, "print", event.values)))
        elif event.values.size == 1:
            tag = self._tag("", event.blob, "print")
            self._write(event.step, [{"tag": tag, "simple_value": float(event.values[0])}])


def _suffix(match: re.Match[str]) -> str:
    return "".join(f"_{part}" for part in match.groups() if part)


def _histogram(found: Statistics) -> dict[str, Any]:
    counts, edges = without_gaps(found)
    buckets = list(zip(edges[1:], counts, strict=True))
    if found.zeros:  # a bucket of next to no width, as an empty one would not be drawn
        tiny = float(np.finfo(np.float32).smallest_subnormal)
        buckets += [(-tiny, 0)] * (found.min < 0) + [(tiny, found.zeros)]
    limits, heights = zip(*sorted(buckets), strict=True)
    sums = {"sum": found.mean * found.finite, "sum_squares": found.l2_norm * found.l2_norm}
    extremes = {"min": found.min, "max": found.max, "num": found.finite}
    return extremes | sums | {"bucket_limit": limits, "bucket": heights}
