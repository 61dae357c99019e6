"""Stopping a run at a NaN or an infinity."""

from collections.abc import Sequence
from typing import Any

from netgraph.ir.blob import patterns_of
from netgraph.ir.dataflow import Read, Step, Write, is_probe
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.origin import shown_type
from netgraph.ir.registry import OPERATORS
from netgraph.modifiers._base import NetModifier
from netgraph.modifiers._editor import NetEditor
from netgraph.modifiers._holding import Holder, needed_for_replay, outline_of
from netgraph.modifiers._selection import holds_data
from netgraph.modifiers._watching import arguments_of
from netgraph.ops.statistics.finite import where_built
from netgraph.ops.statistics.replay import can_replay, decides_on, results_of
from netgraph.ops.statistics.stopping import pack_ops


def _check_outright(editor: NetEditor, holder: Holder, write: Write, passes: str = "") -> None:
    if any(is_probe(op) and (op.type, slot) == ("CheckFinite", 0) for op, slot in write.readers):
        return
    op, args = write.op, dict[str, Any](op_index=write.op_index, passes=passes or None)
    sources: list[str] = []
    if op is not None:
        read = [each for each in write.sources[: len(op.input)] if holds_data(each)]
        read = [] if issubclass(OPERATORS.get(op.type, HostOperator), HostOperator) else read
        sources = [holder.before(op, each) for each in read]
        args |= {"made_by": shown_type(op), "debug_info": where_built(op)}
        args |= {"source_names": [each.blob for each in read] or None}
    editor.insert_after(write, "CheckFinite", [write.blob, *sources], **args)


def _saves_state(step: Step) -> bool:
    cls = OPERATORS.get(step.op.type)
    return cls is not None and issubclass(cls, HostOperator) and bool(cls.effects & Effect.IO)


class _HarmCheck:
    """Tests only the net's results, so that the net stays fused, and keeps what a replay needs."""

    def __init__(self, editor: NetEditor, holder: Holder, chosen: Sequence[Write]) -> None:
        self._editor, self._holder = editor, holder
        self._steps = [step for step in editor._flow.steps if not is_probe(step.op)]
        self._outline, self._numbers = outline_of(editor._flow)
        everything = len(chosen) == len(editor.select("*"))
        self._chosen = [] if everything else chosen
        self._checked = [self._numbers[write] for write in self._chosen]
        declared = editor.net.Proto().external_output
        self._results = [w for w in results_of(editor._flow, declared) if holds_data(w)]

    def is_there_already(self) -> bool:
        stops = [arguments_of(op) for op in self._editor.ops if op.type == "StopAtHarm"]
        ops = pack_ops(self._outline)
        return any(s["ops"] == ops and list(s.get("checked", ())) == self._checked for s in stops)

    def add(self) -> None:
        editor, steps = self._editor, self._steps
        hidden, seen = (editor.new_name(f"check_finite/{name}") for name in ("hidden", "seen"))
        for count in (hidden, seen):
            editor.insert_before(editor._flow.steps[0].op, "ConstantFill", [], count, shape=[1])
        for op, _, writes in steps:
            sources = [name for at, name in enumerate(op.input) if decides_on(Read(op, at))]
            sources = [name for name in sources if name not in op.output]
            if writes and op.output and holds_data(writes[0]):
                data = {each.blob for each in writes[0].sources if holds_data(each)}
                inputs = [hidden, op.output[0], *(name for name in sources if name in data)]
                editor.insert_after(op, "CountNonFinite", inputs, hidden, which="hidden")
        for write in self._chosen:
            editor.insert_after(write, "CountNonFinite", [seen, write.blob], seen)
        for at, step in enumerate(steps):
            if _saves_state(step):
                self._stop(at, [hidden, seen])
        self._stop(len(steps), [hidden, seen])

    def _stop(self, end: int, counts: list[str]) -> None:
        """Before the step at `end`, or after the last."""
        steps = self._steps[:end]
        known = {write for step in steps for write in (*step.reads, *step.writes)}
        known.update(w for w in self._chosen if w._is_nested and w.op_index < end)
        results = [write for write in self._results if write in known]
        if not results:
            return
        writes = results + needed_for_replay(steps, results)
        names = [*counts, *map(self._holder.to_the_end, writes)]
        outline = type(self._outline)(op=self._outline.op[:end])
        outline.external_input[:] = self._outline.external_input
        args: dict[str, Any] = {
            "ops": pack_ops(outline),
            "writes": [self._numbers[write] for write in writes],
            "results": len(results),
            "checked": [self._numbers[write] for write in self._chosen if write in known] or None,
        }
        if self._chosen and not args["checked"]:
            return
        if end < len(self._steps):
            self._editor.insert_before(self._steps[end].op, "StopAtHarm", names, **args)
        else:  # writing over the second names spares the workspace a copy of each
            released = self._holder.names()
            self._editor.append("StopAtHarm", names, released, beside=results[-1], **args)


class CheckFinite(NetModifier):
    """Stops a run with a `NonFiniteError` that names the op which made a NaN or an infinity.

    A blob that is named outright is always checked. Of those that a glob matches, a bad value
    counts only if it does harm: if it reaches an output, a loss or an update. Masks do not.
    A weight whose update fails the check keeps the value that it had.
    """

    observes = True

    def __init__(self, blobs: Any = "*") -> None:
        self._blobs = patterns_of(blobs)

    def edit(self, editor: NetEditor) -> None:
        names, holder = {write.blob for write in editor.writes}, Holder(editor)
        globs = [pattern for pattern in self._blobs if pattern not in names]
        for write in editor.select([name for name in self._blobs if name in names]):
            _check_outright(editor, holder, write)
        if not (chosen := editor.select(globs)):
            return
        # What a nested net does with state or chance cannot be done again, so it is checked as it runs.
        once = {
            w.op_index for op, _, writes in editor._flow.steps if not can_replay(op) for w in writes
        }
        for write in chosen:
            if write._is_nested and write.op_index in once:
                _check_outright(editor, holder, write, passes="-inf")
        check = _HarmCheck(editor, Holder(editor), chosen)
        if not check.is_there_already():
            check.add()
