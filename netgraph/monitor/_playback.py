"""A metrics file, played back into a Monitor, which then finds what it found in the run."""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from netgraph import workspace as workspaces
from netgraph.errors import FileError, NetgraphError
from netgraph.io.atomic import PathLike
from netgraph.ir.types import CODE_OF_DTYPE
from netgraph.monitor._logged_net import decode_net
from netgraph.monitor._monitor import Monitor
from netgraph.monitor._netless_log import Line, StandIn
from netgraph.monitor._report.run import Run
from netgraph.monitor._series import NetMap
from netgraph.monitor._sinks import FORMAT
from netgraph.ops.statistics import summary
from netgraph.ops.statistics.watching import Watched
from netgraph.proto import NetDef

_DTYPES = {dtype.name: dtype for dtype in CODE_OF_DTYPE}
_SPECIAL = ("zeros", "nans", "positive_infs", "negative_infs")
_ASIDES = ("before", "update", "clipping")
"""Fields of a line that hold records of their own."""
_END_BYTES = 1 << 16


def _moments(fields: Line) -> list[float]:
    special = [fields[name] for name in _SPECIAL]
    if not (finite := fields["count"] - sum(special[1:])):
        return [*summary.NO_MOMENTS[: summary.ZEROS], *special]
    mean, std = (math.inf if fields[name] is None else fields[name] for name in ("mean", "std"))
    return [finite, float(fields["min"]), float(fields["max"]), mean, std * std * finite, *special]


def _buckets(line: Line) -> np.ndarray:
    """The outer edges are the extremes, so a bucket is told by its middle."""
    edges = np.array(line["edges"], float)
    if len(edges[1:]) != len(line["counts"]):
        raise ValueError("its edges do not fit its counts")
    middles = np.clip(edges[:-1] / 2 + edges[1:] / 2, -3e38, 3e38).astype(np.float32)
    buckets = middles.view(np.uint32) >> summary.BUCKET_SHIFT
    return np.bincount(buckets, line["counts"], summary.BUCKETS)


def _record(line: Line) -> np.ndarray:
    """The reverse of what the sink does. Early files do not say the dtype."""
    has_histogram = line["kind"] == "histogram"
    dtype, shape = _DTYPES[line.get("dtype", "float32")], tuple(map(int, line["shape"]))
    header = summary.Header(dtype, shape, summary.BUCKETS * has_histogram).encode()
    columns = line.get("channels", {})
    channels = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    parts: list[Any] = [header, _moments(line), _buckets(line) if has_histogram else []]
    if len(header) != summary.HEADER:
        raise ValueError("its shape has too many axes")
    return np.concatenate([*parts, *map(_moments, channels)], dtype=float)


class Playback:
    """Reads a file that may still be growing, or that a new run may replace."""

    def __init__(self, path: PathLike, name: str) -> None:
        self.path, self._name = path, name
        self._restart()

    def _restart(self) -> None:
        self._offset = self._line_number = 0
        self._end = b""
        self._monitor: Monitor | None = None
        self._stand_in: StandIn | None = None
        self._places: dict[str, tuple[tuple[str, ...], int]] = {}
        self._pending: dict[tuple[tuple[str, ...], int | None], dict[int, np.ndarray]] = {}
        self._logged_net = ""

    @property
    def has_samples(self) -> bool:
        return self._monitor is not None and bool(self._monitor._groups)

    def catch_up(self) -> bool:
        """Takes the whole lines that are new, and says whether anything changed."""
        try:
            with open(self.path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                is_replaced = self._end_so_far(file) != self._end
                if is_replaced or (self._stand_in and size > self._offset):
                    self._restart()
                start = self._offset
                self._read(file, size)
                self._end = self._end_so_far(file)
                return is_replaced or self._offset > start
        except OSError as error:
            raise FileError(f"Cannot read {self.path}: {error.strerror or error}.") from None
        except FileError:
            self._restart()
            raise

    def _end_so_far(self, file: IO[bytes]) -> bytes:
        """The last bytes that were read. If they change, another run has taken the file."""
        start = file.seek(max(self._offset - _END_BYTES, 0))
        return file.read(self._offset - start)

    def _read(self, file: IO[bytes], size: int) -> None:
        with self._blaming_the_line():
            if self._monitor is None:
                first = next(self._samples(file, size), None)
                if first is None:
                    return
                self._offset = self._line_number = 0
                self._begin(first, self._samples(file, size))
                self._offset = self._line_number = 0
            for line in self._samples(file, size):
                self._take(line)
                for name in () if self._stand_in else line.keys() & _ASIDES:
                    self._take(
                        {key: line.get(key) for key in ("step", "rank", "sample")} | line[name]
                    )

    @contextlib.contextmanager
    def _blaming_the_line(self) -> Iterator[None]:
        try:
            yield
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            NetgraphError,
        ) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            place = f"Line {self._line_number:,} of {self.path}"
            raise FileError(f"{place} is not a line of a metrics file: {problem:.200}.") from None

    def _samples(self, file: IO[bytes], size: int) -> Iterator[Line]:
        file.seek(self._offset)
        while self._offset < size and (text := file.readline()):
            self._line_number += 1
            try:
                line = json.loads(text.decode("utf-8-sig")) if text.strip() else None
            except ValueError:
                if text.endswith(b"\n") or not text.startswith(b"{"):
                    raise ValueError("it is not JSON in UTF-8") from None
                self._line_number -= 1
                return  # it is being written, or the run was killed in the middle of it
            if line is not None and not isinstance(line, dict):
                raise ValueError("it is not a JSON object")
            if line is not None and line["format"] != FORMAT:
                raise ValueError(f"its format, {line['format']!r}, needs a later netgraph")
            self._offset += len(text)
            if line is not None and line["kind"] in ("norm", "histogram"):
                yield line

    def _begin(self, first: Line, lines: Iterator[Line]) -> None:
        if "net" in first:
            self._logged_net, net = first["net"], decode_net(first["net"])
        else:
            self._stand_in = StandIn(lines)
            net = self._stand_in.net
        fp16 = bool(first.get("fp16"))
        self._monitor = Monitor(net, workspaces.Workspace(), fp16=fp16, ranks="own")
        if self._stand_in:
            self._stand_in.restore_roles(self._monitor._net)
        for op in self._monitor._net.ops:
            if op.type == "ReportWatched":
                names = tuple(op.input)
                self._places |= {name: (names, row) for row, name in enumerate(names)}

    def _take(self, line: Line) -> None:
        assert self._monitor is not None
        if not self._stand_in and line.get("net", self._logged_net) != self._logged_net:
            raise ValueError("the log of another net starts there. Give each its own file")
        names, row = self._places[
            self._stand_in.record_of(line) if self._stand_in else line["record"]
        ]
        rank = line.get("rank")
        pending = self._pending.setdefault((names[:1], rank), {})
        if row in pending and not self._stand_in:
            raise ValueError("lines of the sample before it are missing")
        pending[row] = _record(line)
        if len(pending) == len(names):
            records = [pending.pop(row) for row in range(len(names))]
            starts, step = np.cumsum([0, *map(len, records)]), int(line["step"])
            net_name, self._monitor.sample = self._monitor._net.name, line.get("sample")
            self._monitor._take(
                Watched(net_name, step, names, starts, np.concatenate(records)), rank
            )

    def run(self) -> Run:
        if self._monitor is None or not self.has_samples:
            return Run(NetMap(NetDef()), [], [], self._name)
        net, series, findings = self._monitor._net, self._monitor._shown(), self._monitor.findings()
        if self._stand_in:
            findings = self._stand_in.under_the_first(findings)
        return Run(net, series, findings, self._name, has_graph=self._stand_in is None)


def playbacks_of(paths: PathLike | Sequence[PathLike]) -> list[Playback]:
    """Each is named by the part of its path that the others do not share."""
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise FileError("A report needs at least one metrics file.")
    full = [os.path.splitext(os.path.abspath(each))[0] for each in files]
    folders = list(map(os.path.dirname, full))
    if len(set(map(os.path.basename, full))) == 1 and len(set(folders)) > 1:
        full = folders
    shared = os.path.commonpath(list(map(os.path.dirname, full)))
    return [
        Playback(file, os.path.relpath(each, shared))
        for file, each in zip(files, full, strict=True)
    ]
