"""Finding the writes at which two ways of running a net part."""

import bisect
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph import workspace as workspaces
from netgraph._loading.nets import load_net
from netgraph._settings import settings
from netgraph.errors import InputError, NetError
from netgraph.io.atomic import PathLike
from netgraph.io.content import opened
from netgraph.io.tensors import ARCHIVE_KINDS, read_archive
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.encoding import Encoded
from netgraph.ir.operator import HostOperator
from netgraph.ir.origin import OnnxNode, module_of
from netgraph.ir.registry import parse_quietly
from netgraph.ir.types import HALVES, computed_as
from netgraph.modifiers import NetEditor, Write
from netgraph.modifiers._watching import weights_among
from netgraph.monitor._diagnose import private_copy, scratch_workspace
from netgraph.monitor._difference import Difference, gap_between
from netgraph.monitor._pytorch import is_module, module_values
from netgraph.monitor._report import write_error_report
from netgraph.proto import OperatorDef

Values = dict[Write, Any]
_WAYS_TO_RUN = ("reference", "unoptimized")
EXCUSED = "a constant, whose readers agree although"


def _in_numpy(op: OperatorDef, inputs: list[Any]) -> dict[str, Any]:
    """An op's outputs by its reference, or nothing if that cannot give them."""
    parsed = parse_quietly(op)
    dense = all(isinstance(each, np.ndarray) for each in inputs)
    if not dense or parsed.effects or isinstance(parsed, HostOperator):
        return {}
    try:
        with np.errstate(all="ignore"):
            made = parsed.reference(
                *(x.astype(np.float32) if x.dtype in HALVES else x for x in inputs)
            )
    except NotImplementedError:
        return {}
    outputs = made if isinstance(made, tuple | list) and not isinstance(made, Encoded) else [made]
    named = zip(op.output, outputs, strict=False)
    return {name: np.asarray(value) for name, value in named if not isinstance(value, Encoded)}


def _as_type_of(value: np.ndarray, like: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return value.astype(computed_as(value.dtype), copy=False).astype(like.dtype, copy=False)


class NetWithBlobs:
    """A net with its blobs. Every run starts from the same state."""

    def __init__(
        self,
        net: Any,
        workspace: workspaces.Workspace | None,
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        self.net, self.workspace, self.inputs = private_copy(net), workspace, inputs or {}
        self.editor = NetEditor(self.net)
        chosen = set(self.editor.select("*"))
        self.writes = [
            write
            for write in self.editor.writes
            if (write in chosen or write._is_joined)
            and not write._is_nested
            and (write.op is None or write.blob in write.op.output)
        ]
        self.weights = weights_among(self.editor.writes, self.net.Proto())
        self.constants = set(self.weights)
        """The weights, and what is worked out from them alone."""
        for _, reads, writes in self.editor._flow.steps:
            self.constants.update(writes if self.constants.issuperset(reads) else ())

    def run(
        self, wanted: Sequence[Write], optimize: bool = True, forced: Values | None = None
    ) -> Values:
        """The fewer values are wanted, the more of the net is fused.

        The readers of a write in `forced` get that value in place of the op's own.
        """
        net = private_copy(self.net)
        editor, names = NetEditor(net, observing=True), {}
        twins = dict(zip(self.editor.writes, editor.writes, strict=True))
        scratch = scratch_workspace(self.net, self.workspace)
        for write in wanted:
            names[write] = editor.new_name(f"{write.blob}/diff{write.op_index}")
            editor.insert_after(twins[write], "Copy", write.blob, names[write])
        for write, value in (forced or {}).items():
            name = editor.new_name(f"{write.blob}/theirs{write.op_index}")
            editor.insert_after(twins[write], "Copy", name, write.blob)
            scratch.feed_blob(name, value)
        editor.commit()
        with settings.override(optimize=optimize and settings.optimize):
            scratch.create_net(net, outputs=list(names.values()))
            for name, value in self.inputs.items():
                scratch.feed_blob(name, value)
            scratch.run_net(net)
        return {write: scratch.fetch_blob(name) for write, name in names.items()}

    def reference(self, ours: Values) -> Values:
        """Each op in NumPy. One that is random, has state or runs nets keeps our result."""
        values = {write: value for write, value in ours.items() if write.op is None}
        for op, reads, writes in self.editor._flow.steps:
            results = _in_numpy(op, [values.get(write) for write in reads])
            for write in writes:
                values[write] = results.get(write.blob, own := ours.get(write))
                if write.blob in results and isinstance(own, np.ndarray) and own.dtype in HALVES:
                    values[write] = _as_type_of(values[write], own)
        return values

    def matched(self, other: Mapping[str, list[np.ndarray]]) -> Values:
        """Our writes of a name pair with theirs if there are as many, or else only the last two."""
        pairs: Values = {}
        for name, writes in _by_name({write: write for write in self.writes}).items():
            if theirs := other.get(name):
                count = len(writes) if len(writes) == len(theirs) else 1
                pairs.update(zip(writes[-count:], theirs[-count:], strict=True))
        return pairs

    def real_inputs(self, values: Values) -> dict[str, Any]:
        """In the order that the net declares them."""
        given = {w.blob: x for w, x in values.items() if w.op is None and w not in self.weights}
        source = self.workspace or workspaces.current()
        names = declared_inputs(self.net.Proto()) or given
        known = {**given, **self.inputs}
        return {name: known[name] if name in known else source.fetch_blob(name) for name in names}


def _by_name(values: Mapping[Write, Any]) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for write, value in values.items():
        grouped.setdefault(write.blob, []).append(value)
    return grouped


def _their_values(subject: NetWithBlobs, ours: Values, other: Any, other_workspace: Any) -> Values:
    if isinstance(other, Mapping):
        return subject.matched({str(name): [_array(value)] for name, value in other.items()})
    if not isinstance(other, str):
        second = NetWithBlobs(other, other_workspace or subject.workspace, subject.inputs)
        found = subject.matched(_by_name(second.run(second.writes)))
        # Weights may differ and still give the same results, as they do after folding.
        return {write: value for write, value in found.items() if write.op is not None}
    return subject.reference(ours) if other == "reference" else subject.run(subject.writes, False)


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _opened(other: Any) -> Any:
    """A file of activations, or of a net."""
    if not isinstance(other, str | os.PathLike) or other in _WAYS_TO_RUN:
        return other
    if not os.path.exists(other):
        raise NetError(
            f"A net is compared with 'reference', 'unoptimized' or a file, not {other!r}."
        )
    with opened(other) as source:
        return read_archive(source) if source.kind in ARCHIVE_KINDS else load_net(other)


class _Comparison:
    def __init__(
        self, subject: NetWithBlobs, other: Any, other_workspace: Any, tolerance: float
    ) -> None:
        self._subject, self._tolerance = subject, tolerance
        self._ours = ours = subject.run(subject.writes)
        self._declared = subject.net.Proto().external_output
        self._modules: dict[Write, str] = {}
        if is_module(other):
            theirs, self._modules = module_values(
                other, subject.real_inputs(ours), ours, self._declared
            )
        else:
            theirs = _their_values(subject, ours, other, other_workspace)
        self._theirs = {
            write: theirs[write]
            for write in subject.writes
            if write.op and all(isinstance(x.get(write), np.ndarray) for x in (ours, theirs))
        }
        if not self._theirs:
            raise NetError(
                "The two sides compute no blob of the same name, so nothing was compared."
            )
        self._found = {write: self._compare(write, ours[write]) for write in self._theirs}

    def _compare(self, write: Write, ours: np.ndarray) -> Difference:
        assert write.op is not None
        gap, node = gap_between(ours, self._theirs[write], self._tolerance), OnnxNode.of(write.op)
        return Difference(
            *(write.op_index, write.op.type, write.blob),
            agrees=gap.error <= self._tolerance,
            local_error=gap.error,
            node_type=node.op_type if node else "",
            module=self._modules.get(write) or module_of(write.op),
            **gap._asdict(),
        )

    def _find_local_errors(self) -> None:
        """One more run, in which each op reads the other side's values. Constants stay our own."""
        ours, subject = self._ours, self._subject
        forced = {
            write: _as_type_of(x, ours[write])
            for write, x in self._theirs.items()
            if self._found[write].error
            and x.shape == ours[write].shape
            and x.dtype.kind not in "OSU"
            if write not in subject.constants and write.readers
        }
        try:
            own = subject.run(list(self._theirs), forced=forced) if forced else {}
        except InputError:  # an op refuses their values
            return
        for write, x in own.items():
            local = gap_between(x, self._theirs[write], self._tolerance).error
            self._found[write] = dataclasses.replace(self._found[write], local_error=local)

    def _excuse_constants(self) -> None:
        """A constant that another type rounds or clamps matters only if its readers show it."""
        found, constants = self._found, self._subject.constants
        verdicts: dict[Write, set[bool]] = {}
        for write in reversed(self._subject.editor.writes):
            own = verdicts.get(write, set())
            if write.is_last and write.blob in self._declared and write in constants:
                own = {False}
            elif write in found and write not in constants:
                own = {found[write].local_error <= self._tolerance}
            if write in found and write in constants and own == {True} and not found[write].agrees:
                message = f"{EXCUSED} {found[write].message}"
                found[write] = dataclasses.replace(found[write], agrees=True, message=message)
            for source in write.sources:
                verdicts.setdefault(source, set()).update(own)

    def _try_fused(self) -> None:
        """Keeping every value prevents fusion, so the net's results are also computed on their own."""
        shared, found = list(self._theirs), self._found

        def fused_run_differs(write: Write) -> bool:
            difference = self._compare(write, self._subject.run([write])[write])
            if differs := not (difference.agrees or found[write].error > self._tolerance):
                found[write] = difference
            return differs

        results = [w for w in shared if w.is_last and w.blob in self._declared] or shared[-1:]
        fused = self._subject.run(results)
        for write in results:
            if not (difference := self._compare(write, fused[write])).agrees:
                found[write] = difference
                bisect.bisect_left(shared, True, hi=shared.index(write), key=fused_run_differs)
                return

    def differences(self) -> list[Difference]:
        self._find_local_errors()
        self._excuse_constants()
        if all(each.agrees for each in self._found.values()):
            self._try_fused()
        return list(self._found.values())


def worst_of(
    known: Iterable[Difference], more: Iterable[Difference], sample: str | None
) -> list[Difference]:
    """For each write, the sample with the largest error, and the largest local error of any."""
    worst = {(each.op_index, each.blob): each for each in known}
    for each in (dataclasses.replace(each, sample=sample) for each in more):
        before = worst.get(place := (each.op_index, each.blob), each)
        chosen = max(before, each, key=lambda found: (not found.agrees, found.error))
        local = max(before.local_error, each.local_error)
        worst[place] = dataclasses.replace(chosen, local_error=local)
    return list(worst.values())


def diff(
    net: Any,
    other: Any = "reference",
    workspace: workspaces.Workspace | None = None,
    other_workspace: workspaces.Workspace | None = None,
    *,
    tolerance: float = 1e-3,
    inputs: Mapping[str, Any] | None = None,
    report: PathLike | None = None,
) -> list[Difference]:
    """Run a net once, on a copy of a workspace's blobs and `inputs`, and compare each write, in order.

    `other` is a second net, with `other_workspace` if its blobs differ; arrays by blob name, or an
    archive of them; the `torch.nn.Module` that the net was exported from; "reference", for each
    op in NumPy; or "unoptimized". A net may be given as its file.
    """
    net = load_net(net) if isinstance(net, str | os.PathLike) else net
    subject = NetWithBlobs(
        net, workspace, {str(name): _array(x) for name, x in (inputs or {}).items()}
    )
    found = _Comparison(subject, _opened(other), other_workspace, tolerance).differences()
    if report is not None:
        write_error_report(report, subject.net, found)
    return found
