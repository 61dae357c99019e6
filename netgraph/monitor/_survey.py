"""The probes of a diagnosis: enough to see every fault, and no more."""

from collections.abc import Collection, Sequence
from typing import Any

from netgraph.ir.dataflow import Dataflow, Write
from netgraph.ir.origin import shown_type
from netgraph.ir.types import DTYPE_OF_CODE, is_float
from netgraph.modifiers import NetEditor, WatchBlobs
from netgraph.modifiers._holding import Holder, needed_for_replay
from netgraph.modifiers._selection import holds_data
from netgraph.modifiers._watching import channel_axes
from netgraph.monitor._symptoms import RECTIFIERS, SATURATION, only_rearranges
from netgraph.ops.statistics.replay import results_of

# Most nodes of an exported transformer work out shapes. An op that is not listed is only watched in vain.
_MAKE_INTEGERS = frozenset(
    ("Shape", "Size", "GivenTensorIntFill", "GivenTensorInt64Fill", "GivenTensorBoolFill")
)
_KEEP_INTEGERS = frozenset((
    "Add", "And", "Concat", "Div", "Equal", "Expand", "Gather", "Mod", "Mul", "Neg",
    "Range", "Reshape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where",
))  # fmt: skip

Key = tuple[str, int, bool]


def key_of(write: Write) -> Key:
    """It stays the same when probes are added."""
    return write.blob, -1 if write.op is None else write.op_index, write._is_nested


def _integers(flow: Dataflow, given: Collection[str]) -> set[Write]:
    found = {write for write in flow.writes if write.op is None and write.blob in given}
    for op, reads, writes in flow.steps:
        if op.type == "Cast":
            dtypes = [
                DTYPE_OF_CODE.get(arg.i) for arg in op.arg if arg.name == "to" and arg.HasField("i")
            ]
            is_integer = any(each is not None and not is_float(each) for each in dtypes)
        else:
            keeps = (
                reads
                and found.issuperset(reads)
                and not _KEEP_INTEGERS.isdisjoint((op.type, shown_type(op)))
            )
            is_integer = op.type in _MAKE_INTEGERS or bool(keeps)
        found.update(writes if is_integer else ())
    return found


def _is_one_number(write: Write) -> bool:
    op = write.op
    return op is not None and not op.input and any(len(arg.floats) == 1 for arg in op.arg)


class Survey(WatchBlobs):
    """A report shows every write. Without one, histograms and channels are taken only where a check
    reads them, and what cannot hold news is left out. `integers` names such blobs from outside.
    """

    def __init__(self, integers: Collection[str], for_a_report: bool) -> None:
        super().__init__()
        self._integers, self._for_a_report = integers, for_a_report
        self._results: Collection[Write] = ()
        self.held: dict[Key, str] = {}
        """The blob that keeps each value which a replay needs."""

    def _chosen(self, editor: NetEditor) -> list[Write]:
        if self._for_a_report:
            return editor.select("*")
        integers = _integers(editor._flow, self._integers)

        def is_news(write: Write) -> bool:
            squashed = any(op.type in SATURATION for op, _ in write.readers)
            return squashed or not (only_rearranges(write) or _is_one_number(write))

        candidates = (w for w in editor.writes if not w._is_joined)
        chosen = [w for w in candidates if w in self._results or (w not in integers and is_news(w))]
        return list(filter(holds_data, chosen)) or editor.select("*")

    def _measures(self, editor: NetEditor, writes: Sequence[Write]) -> list[dict[str, Any]]:
        axes, whole = channel_axes(editor), self._for_a_report

        def measures(write: Write) -> dict[str, Any]:
            squashed = any(op.type in SATURATION for op, _ in write.readers)
            if squashed or (write.op is not None and write.op.type in RECTIFIERS):
                return {"histogram": whole or squashed, "channel_axis": axes[write]}
            return {} if whole else {"histogram": False, "floats_only": True}

        return list(map(measures, writes))

    def edit(self, editor: NetEditor) -> None:
        flow, holder = editor._flow, Holder(editor)
        self._results = dict.fromkeys(results_of(flow, editor.net.Proto().external_output))
        needed = needed_for_replay(flow.steps, self._results)
        self.held = {key_of(write): holder.to_the_end(write) for write in needed}
        super().edit(editor)
