"""Samples as JSON Lines, written as they arrive."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import numpy as np

from netgraph.errors import FileError
from netgraph.io.atomic import PathLike
from netgraph.monitor._series import Series
from netgraph.ops.statistics.printing import Printed
from netgraph.ops.statistics.summary import Statistics

FORMAT = 1
_COUNTS = ("count", "zeros", "nans", "positive_infs", "negative_infs")
MEASURES = ("min", "max", "mean", "std", "l2_norm")


class Log:
    """A file that grows by whole entries, with no buffer for a kill to lose.

    An earlier file of its name is left alone until the first entry.
    """

    def __init__(self, path: PathLike) -> None:
        self.path, self._size = os.path.abspath(path), 0
        self._file: IO[bytes] | None = None

    def write(self, entry: bytes) -> None:
        try:
            if self._file is None:
                self._file = open(self.path, "ab" if self._size else "wb", buffering=0)  # noqa: SIM115
            rest = memoryview(entry)
            while rest:
                rest = rest[self._file.write(rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            if self._file is not None:
                with contextlib.suppress(OSError):
                    self._file.truncate(self._size)
            self.close()
            raise FileError(f"Cannot write {self.path}: {error.strerror or error}.") from None
        self._size += len(entry)

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()


def _strict(number: Any) -> Any:
    return number if math.isfinite(number) else None


def _fields(statistics: Statistics) -> dict[str, Any]:
    return {name: _strict(getattr(statistics, name)) for name in (*_COUNTS, *MEASURES)}


def _record_fields(series: Series) -> dict[str, Any]:
    latest = series.latest
    fields: dict[str, Any] = {
        "kind": "histogram" if series.has_histogram else "norm",
        "shape": series.shape,
    }
    fields |= {"dtype": series.dtype.name, "record": series._history.names[series._row]}
    fields |= _fields(latest)
    if series.has_histogram:
        fields |= zip(("counts", "edges"), without_gaps(latest), strict=True)
    if channels := list(map(_fields, latest.channels)):
        fields["channels"] = {name: [each[name] for each in channels] for name in channels[0]}
    return fields


class JsonLines:
    """A line for each sampled blob and each Print. What is not finite is null."""

    def __init__(self, path: PathLike, first_fields: Callable[[], dict[str, Any]]) -> None:
        self._log = Log(path)
        self._first_fields: Callable[[], dict[str, Any]] = first_fields

    def close(self) -> None:
        self._log.close()

    def write(self, step: int, lines: Iterable[dict[str, Any]]) -> None:
        whole = ({"format": FORMAT, "step": step, **line} for line in lines)
        texts = (json.dumps(each, allow_nan=False, separators=(",", ":")) for each in whole)
        self._log.write("".join(f"{text}\n" for text in texts).encode())

    def sample(self, step: int, rows: Sequence[Series], sample: str | None) -> None:
        lines = []
        for series in rows:
            line = {name: getattr(series, name) for name in ("blob", "op_index", "op_type", "role")}
            shares = {"update_ratio": series.update_ratio, "clipped": series.clipped}
            line |= _record_fields(series)
            line |= {name: _strict(share) for name, share in shares.items() if share is not None}
            line |= {k: v for k, v in (("rank", series.rank), ("sample", sample)) if v is not None}
            lines.append(line | {name: _record_fields(s) for name, s in series._asides.items()})
        lines[0] |= self._first_fields()
        self._first_fields = dict
        self.write(step, lines)

    def printed(self, event: Printed) -> None:
        if isinstance(event.values, Statistics):
            fields = {"kind": "summary", **_fields(event.values)}
        else:
            fields = {"kind": "values", "values": list(map(_strict, event.values.tolist()))}
        self.write(event.step, [{"blob": event.blob, **fields}])


def without_gaps(statistics: Statistics) -> tuple[list[int], list[float]]:
    """The histogram, with each run of empty buckets made one."""
    counts, edges = statistics.histogram()
    if not counts.size:
        return [], []
    kept = np.flatnonzero((counts > 0) | (np.roll(counts, 1) > 0))
    return counts[kept].tolist(), [*edges[kept].tolist(), float(edges[-1])]
