"""Modifiers that look at each write of a blob, and change no result."""

import collections
from collections.abc import Sequence
from typing import Any

from netgraph.errors import NetError
from netgraph.ir.arguments import argument_value
from netgraph.ir.blob import patterns_of
from netgraph.ir.dataflow import Write, is_probe, real_readers
from netgraph.modifiers._base import NetModifier, whole_number
from netgraph.modifiers._editor import NetEditor
from netgraph.proto import OperatorDef


def arguments_of(op: OperatorDef) -> dict[str, Any]:
    return {arg.name: argument_value(arg) for arg in op.arg}


def is_weight(write: Write) -> bool:
    """A guess, for a value from outside: ops take their data first and their parameters after."""
    readers = real_readers(write)
    if write.op is not None or not readers:
        return False
    op, slot = readers[0]
    if any(word in op.type for word in ("Loss", "Entropy", "Distance", "Accuracy")):
        return False
    return slot == 0 if op.type.startswith(("Gather", "SparseLengths")) else slot > 0


def without_carried_weights(writes: Sequence[Write]) -> list[Write]:
    """A weight that the net updates comes in as it was left, so it is looked at only once."""
    return [w for w in writes if w.is_last or not is_weight(w)]


def _channel_axes(writes: Sequence[Write]) -> dict[Write, int]:
    """An op's `order` holds for what follows from it. A weight's channels are its rows."""
    axes: dict[Write, int] = {}
    weights = {write.blob for write in writes if is_weight(write)}
    for write in writes:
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
            axes[write] = next((axes[each] for each in write.sources if axes[each]), 1)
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

    def _writes(self, editor: NetEditor) -> list[Write]:
        return without_carried_weights(editor.select(self._blobs))

    def edit(self, editor: NetEditor) -> None:
        axes = _channel_axes(editor.writes) if self._per_channel else {}
        chosen, records = set(self._writes(editor)), collections.defaultdict(list)
        for write in filter(chosen.__contains__, editor.writes):
            args = {"every_n": self._every, "histogram": self._histogram}
            args |= {"channel_axis": axes[write]} if axes else {}
            if any(op.type == "Watch" and arguments_of(op) == args for op, _ in write.readers):
                continue
            record = editor.new_name(f"{write.blob}/watch{write.op_index}")
            editor.insert_after(write, "Watch", write.blob, record, **args)
            records[id(write._after.net)].append((write, record))
        for pairs in records.values():
            names = [record for _, record in pairs]
            editor.append("ReportWatched", names, beside=pairs[-1][0], every_n=self._every)


class CheckFinite(NetModifier):
    """Stops a run with a `NonFiniteError` at the first NaN or infinity in the chosen blobs.

    A weight whose update fails the check keeps the value that it had.
    """

    observes = True

    def __init__(self, blobs: Any = "*") -> None:
        self._blobs = patterns_of(blobs)

    def edit(self, editor: NetEditor) -> None:
        spare = collections.defaultdict[int, str](lambda: editor.new_name("check_finite/input"))
        saved: set[int] = set()
        for write in editor.select(self._blobs):
            op, args = write.op, {"op_index": write.op_index}
            if any(
                is_probe(each) and (each.type, at) == ("CheckFinite", 0)
                for each, at in write.readers
            ):
                continue
            if op is None:
                editor.insert_after(write, "CheckFinite", write.blob, **args)
                continue
            names = [] if op.type in ("AtomicIter", "Load") else list(op.input)
            # What the op overwrites is held under a second name, which costs no copy.
            sources = [spare[at] if name in op.output else name for at, name in enumerate(names)]
            if id(op) not in saved:
                saved.add(id(op))
                for name, source in zip(names, sources, strict=True):
                    if name != source:
                        editor.insert_before(op, "Copy", name, source)
            editor.insert_after(
                write,
                "CheckFinite",
                [write.blob, *sources],
                made_by=op.type,
                source_names=names or None,
                debug_info=op.debug_info,
                **args,
            )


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
            editor.select(self._blobs, bool(self._args["to_file"]))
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
        axes = _channel_axes(editor.writes)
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
