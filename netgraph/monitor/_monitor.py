"""The object that hears a watched net."""

import contextlib
import fnmatch
import functools
import html
import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

from netgraph import workspace as workspaces
from netgraph.errors import (
    BlobError,
    NetError,
    NetgraphError,
    NetgraphWarning,
    import_extra,
    suggestion,
)
from netgraph.io import mpi
from netgraph.io.atomic import PathLike, atomic_write, check_writable
from netgraph.ir.blob import patterns_of
from netgraph.ir.context import Starting
from netgraph.modifiers._base import as_net
from netgraph.monitor import _terminal
from netgraph.monitor._capture import Capture
from netgraph.monitor._finding import Claim, Finding, finding_at
from netgraph.monitor._findings import STOPPED, findings_of
from netgraph.monitor._history import History
from netgraph.monitor._logged_net import encode_net
from netgraph.monitor._ranks import Ranks, drift_finding
from netgraph.monitor._report import render_report
from netgraph.monitor._series import NetMap, Period, Series
from netgraph.monitor._sinks import JsonLines
from netgraph.monitor._tensorboard import TensorBoard
from netgraph.ops.collective import Drifted
from netgraph.ops.statistics.finite import NonFiniteError
from netgraph.ops.statistics.printing import Printed
from netgraph.ops.statistics.summary import NANS
from netgraph.ops.statistics.watching import Watched
from netgraph.proto import NetDef

_WATCHING_OPS = ("Watch", "Print", "CheckFinite", "StopAtHarm")
_EVENTS = (Starting, Watched, Printed, Drifted)


def _about(net: NetDef, fp16: bool) -> dict[str, Any]:
    """What a metrics file needs once, for `netgraph report` to find what the run found."""
    return {"net": encode_net(net)} | ({"fp16": True} if fp16 else {})


class Monitor:
    """Collects what a net's WatchBlobs ops measure while a `with` block runs it.

    `metrics` (JSON Lines), `logdir` (TensorBoard events) and `on_sample(step, series)` get each
    sample as it comes. `report` (HTML) is written when the block ends, however it ends. `capture`
    gets the net with its blobs as they were before the first faulty step, for `diagnose`.
    `fp16` makes it a fault to leave float16's range. Set `sample` to name what is being fed.

    Under MPI, every rank makes one. Their samples are merged, and rank 0 alone writes the files.
    `ranks="each"` adds a series per rank, and `ranks="own"` keeps a monitor to its own process.
    """

    def __init__(
        self,
        net: Any,
        workspace: workspaces.Workspace | None = None,
        *,
        metrics: PathLike | None = None,
        report: PathLike | None = None,
        logdir: PathLike | None = None,
        on_sample: Callable[[int, Series], None] | None = None,
        fp16: bool = False,
        ranks: Literal["merged", "each", "own"] = "merged",
        capture: PathLike | None = None,
    ) -> None:
        proto = as_net(net).Proto()
        self._net, self._workspace = NetMap(proto), workspace or workspaces.current()
        if not any(op.type in _WATCHING_OPS for op in self._net.ops):
            raise NetError(f"Nothing in net {proto.name!r} is watched: apply WatchBlobs first.")
        if ranks not in ("merged", "each", "own"):
            raise NetError(f"ranks must be 'merged', 'each' or 'own', not {ranks!r}.")
        world = None if ranks == "own" else mpi.world()
        self._ranks, self._per_rank = Ranks(world, self._net) if world else None, ranks == "each"
        if world and world.rank:
            metrics = report = logdir = capture = None
        for path in filter(None, (metrics, report, capture)):
            check_writable(path)
        self.sample: str | None = None
        """The name of the input that is being run, for findings and logs to give."""
        self._report, self._on_sample, self._fp16 = report, on_sample, fp16
        about = functools.partial(_about, self._net.proto, fp16)
        self._lines = None if metrics is None else JsonLines(metrics, about)
        board = None if logdir is None else TensorBoard(logdir, proto.name)
        self._sinks = [sink for sink in (self._lines, board) if sink is not None]
        self._capture = None if capture is None else Capture(capture, self._net, self._workspace)
        self._groups: dict[tuple[tuple[str, ...], int | None], tuple[History, list[Series]]] = {}
        self._heard, self._drifts = False, list[Finding]()
        self._evidence: list[Claim] | None = None
        """What a replay or CheckFinite has shown of the values that are not finite."""
        self._next_step = self._earlier_steps = 0
        self._listening: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        if self._listening is not None:
            raise NetError("This Monitor is already listening.")
        with contextlib.ExitStack() as stack:
            for sink in self._sinks:
                stack.callback(sink.close)
            stack.enter_context(self._workspace.listening(self._hear))
            self._listening = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        assert self._listening is not None
        listening, self._listening = self._listening, None
        try:
            with listening:
                self._finish(error)
        except NetgraphError as failure:
            if error is None:
                raise
            warnings.warn(str(failure), NetgraphWarning, stacklevel=2)  # the caller's comes first

    def _finish(self, error: BaseException | None) -> None:
        stopped = isinstance(error, NonFiniteError) and self._note_stop(error)
        if error is not None and not (self._heard or stopped):
            return  # it was refused before any sample, so earlier files stay
        if self._lines is not None:
            self._lines.write(0, [])
        if self._capture is not None and stopped:
            self._capture.save()
        if self._report is not None:
            self.write_report(self._report)

    def _note_stop(self, error: NonFiniteError) -> bool:
        place, step = (error.blob, error.op_index), error.step + self._earlier_steps
        writes = [w for w in self._net.writes if (w.blob, w.op_index) == place and not w._is_joined]
        if writes:
            write = writes[0 if error._is_from_outside else -1]
            kind = "inf" if error.value == error.value else "nan"
            more: dict[str, Any] = {"position": list(error.position), "sample": self.sample}
            finding = finding_at(write, kind, f"{STOPPED}: {error}", step, **more)
            self._evidence = [Claim(write, finding, step, is_not_finite=True)]
        return bool(writes)

    def _hear(self, event: Any) -> None:
        if not isinstance(event, _EVENTS) or event.net != self._net.name:
            return
        if isinstance(event, Starting):
            # A net that is created again counts from zero, and its monitor goes on.
            step = max(event.step + self._earlier_steps, self._next_step)
            self._earlier_steps, self._next_step = step - event.step, step + 1
            if self._capture is not None:
                self._capture.take()
            return
        self._heard = True
        if self._earlier_steps:
            event = event._replace(step=event.step + self._earlier_steps)
        if isinstance(event, Printed):
            for sink in self._sinks:
                sink.printed(event)
        elif isinstance(event, Drifted):
            self._drifts.append(drift_finding(self._net, event))
        elif self._ranks is None:
            self._take(event)
        else:
            self._require_known(event)
            events = self._ranks.gather(event)
            for rank, each in enumerate(events if self._per_rank else ()):
                self._take(each, rank)
            self._take(self._ranks.merge(events))

    def _require_known(self, event: Watched) -> None:
        if not self._net.watched.keys() >= set(event.names):
            raise NetError("The net was modified after its Monitor was made.")

    def _new_group(self, event: Watched, rank: int | None) -> tuple[History, list[Series]]:
        self._require_known(event)
        net, history, rows = self._net, History(event), list[Series]()
        for row, name in enumerate(event.names):
            series = Series(net, net.watched[name], history, row, rank)
            if name in net.asides and rows:  # it follows the record that it adds to
                rows[-1]._asides[net.asides[name]] = series
            else:
                rows.append(series)
        return history, rows

    def _take(self, event: Watched, rank: int | None = None) -> None:
        if (group := self._groups.get((event.names, rank))) is None:
            group = self._groups[event.names, rank] = self._new_group(event, rank)
        history, rows = group
        history.add(event, self.sample)
        for sink in self._sinks:
            sink.sample(event.step, rows, self.sample)
        capture = self._capture if event.step in history.onsets else None
        if capture and capture.is_wanted and any(each.is_fault for each in self.findings()):
            capture.save()
        for series in rows if self._on_sample else ():
            self._on_sample(event.step, series)  # type: ignore[misc]

    def _not_finite_at(self, step: int) -> list[Series]:
        """The series whose sample of this step, the latest, has a NaN or an infinity."""
        found = []
        for history, rows in self._groups.values():
            bad: Any = history.latest.moments[:, NANS:].any(axis=1) & (
                history.latest.last_step == step
            )
            if bad.any():
                found += [
                    s for row in rows for s in (row._asides.get("before"), row) if s and bad[s._row]
                ]
        return found

    def series(self, blobs: Any = "*", rank: int | None = None) -> list[Series]:
        """The sampled writes of the blobs with these names or globs, in the net's order."""
        everything = [each for _, rows in self._groups.values() for each in rows]
        everything = [each for each in everything if each.rank == rank]
        everything.sort(key=lambda each: each.has_histogram)  # of two for one write, this one wins
        by_write = {each._write: each for each in everything}
        names, chosen = {write.blob for write in by_write}, set()
        for pattern in patterns_of(blobs):
            found = {pattern} & names or {n for n in names if fnmatch.fnmatchcase(n, pattern)}
            if not found and pattern != "*":
                raise BlobError(f"{pattern!r} matches no sampled blob.{suggestion(pattern, names)}")
            chosen |= found
        writes = sorted(by_write, key=self._net.order.__getitem__)
        return [by_write[write] for write in writes if write.blob in chosen]

    def _shown(self, blobs: Any = "*") -> list[Series]:
        """Each write's series per rank, if there are any, and then its merged one."""
        ranks = dict.fromkeys(rank for _, rank in self._groups)
        by_rank = [self.series(blobs, rank) for rank in ranks or [None]]
        return [each for of_one_write in zip(*by_rank, strict=True) for each in of_one_write]

    def __getitem__(self, blob: Any) -> Series:
        """The series of a blob's last watched write."""
        return self.series([blob])[-1]

    def findings(self) -> list[Finding]:
        """What is wrong, the root cause first, and then notes."""
        found = findings_of(self._net, self.series(), self._fp16, self._evidence)
        if self._ranks is not None:
            self._ranks.name_ranks(found)
        return sorted(found + self._drifts, key=lambda each: not each.is_fault)

    def show(self, console: Any = None, blobs: Any = "*") -> None:
        """Draw a line with a histogram for each blob, then the findings. `console` is rich's."""
        _terminal.show(console, self._net, self._shown(blobs), self.findings())

    def to_frame(self, blobs: Any = "*") -> Any:
        """A pandas table with a row for each period of each series. It needs pandas."""
        pandas = import_extra("pandas", "pandas", "Monitor.to_frame")
        about = ("blob", "label", "op_index", "op_type", "role", "rank")
        measures = ("count", "zeros", "nans", "infs", "min", "max", "mean", "std", "rms")
        rows = [
            (
                *(getattr(series, name) for name in about),
                *period[:3],
                *(getattr(period.statistics, name) for name in measures),
                ratio,
            )
            for series in self._shown(blobs)
            for period, ratio in zip(series.history, series._update_ratios(), strict=True)
        ]
        columns = [*about, *Period._fields[:3], *measures, "update_ratio"]
        return pandas.DataFrame(rows, columns=columns)

    def write_report(self, path: PathLike) -> None:
        """One HTML file that needs nothing else."""
        page = render_report(self._net, self._shown(), self.findings())
        with atomic_write(path, "w") as file:
            file.write(page)

    def _repr_html_(self) -> str:
        """The report, in a frame that keeps its styles and script apart from the notebook's."""
        page = html.escape(render_report(self._net, self._shown(), self.findings()))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
