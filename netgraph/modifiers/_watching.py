"""Modifiers that look at each write of a blob, and change no result."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from netgraph.errors import NetError
from netgraph.ir.arguments import argument_value
from netgraph.ir.blob import patterns_of
from netgraph.ir.dataflow import Write, is_probe, real_readers
from netgraph.ir.declarations import declared_inputs
from netgraph.modifiers._base import NetModifier, whole_number
from netgraph.modifiers._editor import NetEditor
from netgraph.ops.quantized.watching import quantization_of
from netgraph.proto import NetDef, OperatorDef


def arguments_of(op: OperatorDef) -> dict[str, Any]:
    return {arg.name: argument_value(arg) for arg in op.arg}


def _looks_like_a_weight(write: Write) -> bool:
    """Ops take their data first and their parameters after, unless the order is all the same."""
    op, slot = real_readers(write)[0]
    if any(word in op.type for word in ("Loss", "Entropy", "Distance", "Accuracy")):
        return False
    return slot == 0 if op.type.startswith(("Gather", "SparseLengths")) else slot > 0


def weights_among(writes: Sequence[Write], net: NetDef) -> set[Write]:
    """Those from outside that are not declared as inputs. If none is declared, this is a guess."""
    incoming = [write for write in writes if write.op is None and real_readers(write)]
    if declared := declared_inputs(net):
        return {write for write in incoming if write.blob not in declared}
    weights = set(filter(_looks_like_a_weight, incoming))
    data = set(incoming) - weights
    for write in (each for each in writes if each.op is not None and not is_probe(each.op)):
        first, *others = write.sources or [write]
        # In Add(b, FC(x)) the data comes second.
        if write.op.type in ("Add", "Mul") and first in data and first.op is None:  # type: ignore[union-attr]
            is_first_reader = real_readers(first)[0].op is write.op
            if is_first_reader and any(each.op is not None and each in data for each in others):
                weights.add(first)
                data.remove(first)
        if not data.isdisjoint(write.sources):
            data.add(write)
    return weights


def without_carried_weights(editor: NetEditor, writes: Sequence[Write]) -> list[Write]:
    """A weight that the net updates comes in as it was left, so it is looked at only once."""
    weights = weights_among(editor.writes, editor.net.Proto())
    return [write for write in writes if write.is_last or write not in weights]


def channel_axes(editor: NetEditor) -> dict[Write, int]:
    """An op's `order` holds for what follows from it. A weight's channels are its rows."""
    axes: dict[Write, int] = {}
    weights = {write.blob for write in weights_among(editor.writes, editor.net.Proto())}
    for write in editor.writes:
        ops = [write.op] if write.op is not None else [read.op for read in write.readers]
        orders = [arg.s for op in ops for arg in op.arg if arg.name == "order"]
        made_by = "" if write.op is None else write.op.type
        if write.blob in weights:
            axes[write] = 0
        elif made_by in ("NCHW2NHWC", "FC", "MatMul", "BatchMatMul") or orders[:1] == [b"NHWC"]:
            axes[write] = -1
        elif orders or made_by.startswith(("NHWC2NCHW", "Conv")):
            axes[write] = 1
        else:
            axes[write] = next((axes[each] for each in write.sources if axes.get(each)), 1)
    return axes


class WatchBlobs(NetModifier):
    """Measures each write of the chosen blobs on one step in `every`, for a `monitor.Monitor`.

    Inputs, weights and gradients are blobs like any other. `per_channel` adds statistics for each
    channel, and `histogram=False` leaves the histogram out.
    """

    observes = True

    def __init__(
        self, blobs: Any = "*", every: int = 1, *, per_channel: bool = False, histogram: bool = True
    ) -> None:
        self._blobs, self._every = patterns_of(blobs), whole_number("every", every, 1)
        self._per_channel, self._histogram = per_channel, bool(histogram)

    def _chosen(self, editor: NetEditor) -> list[Write]:
        return editor.select(self._blobs)

    def _measures(self, editor: NetEditor, writes: Sequence[Write]) -> list[dict[str, Any]]:
        """The arguments of each write's Watch op."""
        axes = channel_axes(editor) if self._per_channel else {}
        args = {"every_n": self._every, "histogram": self._histogram}
        return [args | {"channel_axis": axes[write]} if axes else args for write in writes]

    def edit(self, editor: NetEditor) -> None:
        chosen = set(without_carried_weights(editor, self._chosen(editor)))
        writes = list(filter(chosen.__contains__, editor.writes))
        records: dict[int, list[tuple[Write, str]]] = collections.defaultdict(list)
        updates = _Updates(editor, self._every)
        already = collections.defaultdict(list)
        for each in (w for w in editor.writes if w.op and w.op.type == "Watch"):
            already[subject_of(each)].append(arguments_of(each.op))  # type: ignore[arg-type]
        for write, args in zip(writes, self._measures(editor, writes), strict=True):
            if args in already[write]:
                continue
            record = editor.new_name(f"{write.blob}/watch{write.op_index}")
            shown, asides = _real_values(editor, write, self._every)
            editor.insert_after(write, "Watch", shown, record, **args)
            names = (record, *asides, *updates.watch(write))
            records[id(write._after.net)] += [(write, name) for name in names]
        for pairs in records.values():
            gathered = [record for _, record in pairs]
            editor.append("ReportWatched", gathered, beside=pairs[-1][0], every_n=self._every)


def subject_of(record: Write) -> Write:
    """The write that a Watch op tells of."""
    source = record.sources[0]
    is_converted = source.op is not None and is_probe(source.op) and source.op.type == "RealValues"
    return source.sources[0] if is_converted else source


def _real_values(editor: NetEditor, write: Write, every: int) -> tuple[str, list[str]]:
    """The blob to measure and, for a quantized one, the record of the share that is clipped."""
    op = write.op
    if op is None or write.blob not in op.output:
        return write.blob, []
    if (found := quantization_of(op, list(op.output).index(write.blob))) is None:
        return write.blob, []
    real, share, record = (
        editor.new_name(f"{write.blob}/{n}") for n in ("real", "clipped", "watch")
    )
    inputs = [write.blob, *found.blobs]
    editor.insert_after(write, "RealValues", inputs, [real, share], every_n=every, **found.args)
    editor.insert_after(write, "Watch", share, record, every_n=every, histogram=False)
    return real, [record]


class _Updates:
    """Measures how a weight that the net updates came in, and how far training moved it.

    Without the first, a fault from a step that was not sampled would be laid on the weight's reader.
    """

    def __init__(self, editor: NetEditor, every: int) -> None:
        self._editor, self._every = editor, every
        weights = weights_among(editor.writes, editor.net.Proto())
        self._incoming = {write.blob: write for write in weights if not write.is_last}
        self._first_writers: dict[str, Write] = {}
        for write in (each for step in editor._flow.steps for each in step.writes):
            self._first_writers.setdefault(write.blob, write)
        gradients = (w.op_index for w in editor.writes if w.op and w.op.is_gradient_op)
        self._backward = next(gradients, math.inf)

    def watch(self, write: Write) -> list[str]:
        """The records of a weight's last write, other than its own."""
        before, editor = self._incoming.get(write.blob), self._editor
        if before is None or write is not editor._flow.last[write.blob]:
            return []
        if any(op.type == "Watch" for op, _ in before.readers):
            return []
        args: dict[str, Any] = {"every_n": self._every, "histogram": False}
        records = [editor.new_name(f"{write.blob}/watch_before")]
        editor.insert_after(before, "Watch", write.blob, records[0], **args)
        first = self._first_writers[write.blob]
        if before.op_index < self._backward < first.op_index and first.op is not None:
            old = editor.new_name(f"{write.blob}/remembered")
            editor.insert_before(first.op, "Remember", write.blob, old, every_n=self._every)
            # The record takes the old value's name, so that the workspace keeps no copy.
            records.append(editor.insert_after(write, "Watch", [write.blob, old], old, **args))
        return records


class LogBlobs(NetModifier):
    """Prints each write of the chosen blobs on one step in `every`: `limit` values, or a summary.

    Lines go to standard error, or with `to_file` to `<blob>.log`.
    """

    observes = True

    def __init__(
        self,
        blobs: Any,
        every: int = 1,
        *,
        summary: bool = False,
        limit: int = 20,
        to_file: bool = False,
    ) -> None:
        self._blobs = patterns_of(blobs)
        self._args = {
            "every_n": whole_number("every", every, 1),
            "limit": whole_number("limit", limit, 1),
            "summary": summary or None,
            "to_file": to_file or None,
        }

    def edit(self, editor: NetEditor) -> None:
        # A file is named after its blob, so it has room for one of the blob's writes.
        for write in without_carried_weights(
            editor, editor.select(self._blobs, bool(self._args["to_file"]))
        ):
            editor.insert_after(write, "Print", write.blob, **self._args)


class NormalizeBlobs(NetModifier):
    """Makes the readers of each chosen blob's last value read `<blob>_<kind>_normalized` instead.

    `kind` is "l1" or "l2", along `axis`, or "lrn". Other keywords are arguments of the op.
    """

    _OPS = {
        "l1": ("NormalizeL1", {"axis": 1}),
        "l2": ("Normalize", {"axis": 1}),
        "lrn": ("LRN", {"size": 5, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}),
    }

    def __init__(self, blobs: Any, kind: str = "l2", **args: Any) -> None:
        if kind not in self._OPS:
            raise NetError(f"kind must be 'l1', 'l2' or 'lrn', not {kind!r}.")
        self._blobs, self._kind, self._args = patterns_of(blobs), kind, args

    def edit(self, editor: NetEditor) -> None:
        op_type, defaults = self._OPS[self._kind]
        axes = channel_axes(editor)
        has_gradients = any(op.is_gradient_op for op in editor.net.Proto().op)
        for write in editor.select(self._blobs, last=True):
            if has_gradients:
                raise NetError(
                    f"Normalizing {write.blob!r} would leave the net's gradients wrong. "
                    "Apply NormalizeBlobs before AddGradientOperators."
                )
            args: dict[str, Any] = dict(defaults)  # type: ignore[call-overload]
            if axes[write] == -1:
                args |= {"order": "NHWC"} if self._kind == "lrn" else {"axis": -1}
            result = editor.new_name(f"{write.blob}_{self._kind}_normalized")
            editor.insert_after(write, op_type, write.blob, result, **args | self._args)
            editor.replace_uses(write, result)
