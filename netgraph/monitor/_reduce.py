"""Cutting a net down to the few ops that still show a failure."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph import core
from netgraph import workspace as workspaces
from netgraph._loading.nets import onnx_support
from netgraph.errors import NetError, NetgraphError
from netgraph.ir.arguments import nested_nets
from netgraph.ir.dataflow import Step, Write
from netgraph.ir.declarations import Declaration, declare_inputs
from netgraph.ir.origin import OnnxNode
from netgraph.modifiers._selection import holds_data
from netgraph.monitor._diagnose import diagnose
from netgraph.monitor._diff import NetWithBlobs, diff
from netgraph.proto import NetDef

Unit = Sequence[Step]
"""Ops that stay together, since they came from one ONNX node."""

_MOST_TRIED_SINGLY = 200
_LARGEST_SHAPE = 8


class Reduced(NamedTuple):
    """A part of a net, with its weights in `net.initializers`, and the inputs that it was given."""

    net: core.Net
    inputs: dict[str, Any]


class NothingToReduce(NetError):
    """The whole net does not show the failure."""


def _loaded(part: Reduced) -> workspaces.Workspace:
    workspace = workspaces.Workspace()
    for name, value in part.inputs.items():
        workspace.feed_blob(name, value)
    return workspace


def _differing(part: Reduced, against: str, tolerance: float) -> list[str]:
    other: Any = against
    if against == "onnxruntime":
        onnx = onnx_support()
        other = onnx.onnxruntime_blobs(onnx.export_model(part.net, part.inputs), part.inputs)
    found = diff(part.net, other, _loaded(part), tolerance=tolerance)
    return [each.blob for each in found if not each.agrees]


class _Cutter:
    """Makes a net of any of the ops. What they read from the others is as one run recorded it."""

    def __init__(self, net: Any, workspace: workspaces.Workspace | None) -> None:
        self._subject = subject = NetWithBlobs(net, workspace)
        steps = subject.editor._flow.steps
        needed = dict.fromkeys(write for step in steps for write in step.reads)
        self._values = subject.run([w for w in needed if not w._is_joined or w in subject.writes])

        def node_of(step: Step) -> Any:
            node = OnnxNode.of(step.op)
            return id(step.op) if node is None else (node.position,)

        self.units: list[Unit] = [list(group) for _, group in itertools.groupby(steps, node_of)]

    def part(self, kept: Sequence[int]) -> Reduced:
        whole, steps = self._subject.net.Proto(), [s for at in kept for s in self.units[at]]
        proto, current, outside = NetDef(), dict[str, Write](), dict[str, Write]()
        proto.name = whole.name
        proto.op.extend(step.op for step in steps)
        proto.arg.extend(whole.arg)
        if whole.HasField("device_option"):
            proto.device_option.CopyFrom(whole.device_option)
        for op, (_, reads, writes) in zip(proto.op, steps, strict=True):
            for write in reads:
                name = write.blob
                if current.get(name, write) is not write:  # the op that wrote over it is cut out
                    if name in op.output or any(nested_nets(op)):
                        raise NetError(f"These ops read two values of {name!r}.")
                    name = f"{name}/op{write.op_index}"
                    op.input[:] = [name if each == write.blob else each for each in op.input]
                if name not in current:
                    current[name] = outside[name] = write
            current.update({write.blob: write for write in writes})
        read = {write for step in steps for write in step.reads}
        ends = [w for _, _, writes in steps if read.isdisjoint(writes) for w in writes[:1]]
        ends += [w for w in current.values() if w.is_last and w.blob in whole.external_output]
        outputs = [
            w.blob for w in ends if current[w.blob] is w and holds_data(w) and w.op is not None
        ]
        values = {
            name: self._values[write] for name, write in outside.items() if write in self._values
        }
        fixed = {name for name in values if self._is_fixed(outside[name])}
        inputs = {name: value for name, value in values.items() if name not in fixed}
        proto.external_input[:] = [*inputs, *(name for name in values if name in fixed)]
        proto.external_output[:] = dict.fromkeys(outputs)
        dense = {
            name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype != object
        }
        declare_inputs(proto, {name: Declaration(x.dtype, x.shape) for name, x in dense.items()})
        net = core.Net(proto, inplace=True)
        net.initializers = {name: values[name] for name in values if name in fixed}
        net.from_file = self._subject.net.from_file
        return Reduced(net, inputs)

    def _is_fixed(self, write: Write) -> bool:
        """Constants become weights, and so do shapes, which other tools want to know ahead."""
        x = self._values[write]
        is_shape = write.op is not None and getattr(x, "dtype", None) == np.int64 and x.ndim <= 1
        return write in self._subject.constants or (is_shape and x.size <= _LARGEST_SHAPE)

    def upstream(self, last: int, among: Sequence[int]) -> list[int]:
        """The units that `last` depends on, itself included."""
        wanted, found = set[Write](), []
        for at in sorted((each for each in among if each <= last), reverse=True):
            unit = self.units[at]
            if at == last or any(not wanted.isdisjoint(step.writes) for step in unit):
                found.append(at)
                wanted.update(write for step in unit for write in step.reads)
        return found[::-1]

    def unit_at(self, op_index: int) -> int:
        return bisect.bisect_right(list(itertools.accumulate(map(len, self.units))), op_index)


def _smallest(
    cutter: _Cutter, fails: Callable[[Sequence[int]], bool], suspect: int | None
) -> list[int]:
    """Cut from the end, then from the start, and then try without each stretch that is left."""
    kept = list(range(len(cutter.units)))
    if suspect is not None and fails([suspect]):
        return [suspect]
    if suspect is None or not fails(kept[: suspect + 1]):
        suspect = bisect.bisect_left(
            kept, True, hi=len(kept) - 1, key=lambda n: fails(kept[: n + 1])
        )
    kept = kept[: suspect + 1]
    if fails([suspect]):
        return [suspect]
    if (needed := cutter.upstream(suspect, kept)) != kept and fails(needed):
        kept = needed
    first = bisect.bisect_left(range(len(kept)), True, lo=1, key=lambda n: not fails(kept[n:]))
    kept, size = kept[first - 1 :], (len(kept) - first + 1) // 2
    while size and len(kept) // size <= _MOST_TRIED_SINGLY:
        for start in reversed(range(0, len(kept), size)):
            rest = kept[:start] + kept[start + size :]
            kept = rest if rest and fails(rest) else kept
        size //= 2
    return kept


def reduce(
    net: Any,
    workspace: workspaces.Workspace | None = None,
    *,
    against: str | None = None,
    check: Callable[[core.Net, dict[str, Any]], bool] | None = None,
    tolerance: float = 1e-3,
    fp16: bool = False,
    bf16: bool = False,
) -> Reduced:
    """The smallest part of a net that still shows its first fault, and the inputs for that part.

    With `against` ("onnxruntime", "reference" or "unoptimized"), that still differs from that.
    With `check`, for which `check(net, inputs)` still returns True.
    """
    if against is not None and check is not None:
        raise NetError(
            "A net is reduced either against another way of running it or under a check."
        )
    cutter, suspect = _Cutter(net, workspace), None
    whole = cutter.part(range(len(cutter.units)))
    if check is not None:
        shows: Callable[[Reduced], bool] = lambda part: bool(check(*part))  # noqa: E731
        if not shows(whole):
            raise NothingToReduce(
                "The check passes on the whole net, so there is nothing to reduce."
            )
    elif against is not None:
        shows = lambda part: bool(_differing(part, against, tolerance))  # noqa: E731
        if not (blobs := _differing(whole, against, tolerance)):
            raise NothingToReduce(f"The net agrees with {against}, so there is nothing to reduce.")
        suspect = next(
            n for n, unit in enumerate(cutter.units) for s in unit if blobs[0] in s.op.output
        )
    else:
        # The net itself says which values are its results. A part ends wherever it is cut.
        faults = [each for each in diagnose(net, workspace, fp16=fp16, bf16=bf16) if each.is_fault]
        if not faults:
            raise NothingToReduce("The net has no fault, so there is nothing to reduce.")
        first, suspect = faults[0], cutter.unit_at(faults[0].op_index)

        def shows(part: Reduced) -> bool:  # type: ignore[no-redef]
            found = diagnose(part.net, _loaded(part), fp16=fp16, bf16=bf16)
            return any(f.is_fault and (f.kind, f.blob) == (first.kind, first.blob) for f in found)

    verdicts: dict[tuple[int, ...], bool] = {}

    def fails(kept: Sequence[int]) -> bool:
        if (key := tuple(kept)) not in verdicts:
            try:
                part = cutter.part(kept)
                verdicts[key] = bool(part.net.Proto().external_output) and shows(part)
            except NetgraphError:  # these ops do not make a net by themselves
                verdicts[key] = False
        return verdicts[key]

    return cutter.part(_smallest(cutter, fails, suspect))
