"""The object that hears a watched net."""

import contextlib
import fnmatch
import html
from collections.abc import Callable
from typing import Any, Literal, Self

from netgraph import workspace as workspaces
from netgraph.errors import BlobError, NetError, RunError, suggestion
from netgraph.io import mpi
from netgraph.io.atomic import PathLike, atomic_write, check_writable
from netgraph.ir.blob import patterns_of
from netgraph.modifiers._base import as_net
from netgraph.monitor import _terminal
from netgraph.monitor._findings import Finding, findings_of
from netgraph.monitor._history import History
from netgraph.monitor._ranks import Ranks, drift_finding
from netgraph.monitor._report import render_report
from netgraph.monitor._series import NetMap, Series, op_type_of
from netgraph.monitor._sinks import JsonLines, TensorBoard
from netgraph.ops.collective import Drifted
from netgraph.ops.statistics.finite import NonFiniteError
from netgraph.ops.statistics.printing import Printed
from netgraph.ops.statistics.watching import Watched


class Monitor:
    """Collects what a net's WatchBlobs ops measure while a `with` block runs it.

    `metrics` (JSON Lines) and `report` (HTML) are written when the block ends, also if a run is
    stopped part-way. `logdir` gets TensorBoard events as they come, and so does
    `on_sample(step, series)`. `fp16` makes it a fault to leave float16's range.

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
    ) -> None:
        proto = as_net(net).Proto()
        self._net, self._workspace = NetMap(proto), workspace or workspaces.current()
        if not any(op.type in ("Watch", "Print", "CheckFinite") for op in self._net.ops):
            raise NetError(f"Nothing in net {proto.name!r} is watched: apply WatchBlobs first.")
        if ranks not in ("merged", "each", "own"):
            raise NetError(f"ranks must be 'merged', 'each' or 'own', not {ranks!r}.")
        world = None if ranks == "own" else mpi.world()
        self._ranks, self._per_rank = Ranks(world, self._net) if world else None, ranks == "each"
        if world and world.rank:
            metrics = report = logdir = None
        for path in filter(None, (metrics, report)):
            check_writable(path)
        self._metrics, self._report, self._on_sample, self._fp16 = metrics, report, on_sample, fp16
        self._board = None if logdir is None else TensorBoard(logdir)
        self._sinks: list[JsonLines | TensorBoard] = []
        self._groups: dict[tuple[tuple[str, ...], int | None], tuple[History, list[Series]]] = {}
        self._heard, self._stop, self._drifts = False, list[Finding](), list[Finding]()
        self._listening: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        if self._listening is not None:
            raise NetError("This Monitor is already listening.")
        with contextlib.ExitStack() as stack:
            self._sinks = []
            if self._metrics is not None:
                self._sinks.append(JsonLines(stack.enter_context(atomic_write(self._metrics, "w"))))
            if self._board is not None:
                self._sinks.append(self._board)
                stack.callback(self._board.close)
            stack.enter_context(self._workspace.listening(self._hear))
            self._listening = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        assert self._listening is not None
        listening, self._listening = self._listening, None
        if isinstance(error, NonFiniteError):
            self._note_stop(error)
        stopped = isinstance(error, RunError | KeyboardInterrupt) and (self._heard or self._stop)
        if error is not None and not stopped:
            listening.__exit__(kind, error, traceback)
            return
        listening.close()
        if self._report is not None:
            self.write_report(self._report)

    def _note_stop(self, error: NonFiniteError) -> None:
        for write in self._net.writes:
            if (write.blob, write.op_index) == (error.blob, error.op_index):
                kind = "inf" if error.value == error.value else "nan"
                place = (write.op_index, op_type_of(write), write.blob)
                self._stop = [Finding(kind, *place, f"The run was stopped: {error}", error.step)]

    def _hear(self, event: Any) -> None:
        if not isinstance(event, Watched | Printed | Drifted) or event.net != self._net.name:
            return
        self._heard = True
        if isinstance(event, Printed):
            for sink in self._sinks:
                sink.printed(event)
        elif isinstance(event, Drifted):
            self._drifts.append(drift_finding(self._net, event))
        elif not self._net.watched.keys() >= set(event.names):
            raise NetError("The net was modified after its Monitor was made.")
        elif self._ranks is None:
            self._take(event)
        else:
            events = self._ranks.gather(event)
            for rank, each in enumerate(events if self._per_rank else ()):
                self._take(each, rank)
            self._take(self._ranks.merge(events))

    def _take(self, event: Watched, rank: int | None = None) -> None:
        if (event.names, rank) not in self._groups:
            history, writes = History(event), [self._net.watched[name] for name in event.names]
            rows = [
                Series(self._net, write, history, row, rank) for row, write in enumerate(writes)
            ]
            self._groups[event.names, rank] = history, rows
        history, rows = self._groups[event.names, rank]
        history.add(event)
        for take in filter(None, [*(sink.sample for sink in self._sinks), self._on_sample]):
            for series in rows:
                take(event.step, series)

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
        found = findings_of(self._net, self.series(), self._fp16)
        if self._ranks is not None:
            self._ranks.name_ranks(found)
        return sorted(found + self._stop + self._drifts, key=lambda each: not each.is_fault)

    def show(self, console: Any = None, blobs: Any = "*") -> None:
        """Draw a line with a histogram for each blob, then the findings. `console` is rich's."""
        _terminal.show(console, self._shown(blobs), self.findings())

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
