"""Watching every write of a net in order to find its faults."""

import copy
from typing import Any, Literal

from netgraph import core
from netgraph import workspace as workspaces
from netgraph.io.atomic import PathLike
from netgraph.ir.dataflow import is_probe
from netgraph.modifiers import NetEditor, WatchBlobs, Write
from netgraph.modifiers._base import as_net, whole_number
from netgraph.monitor._findings import Finding
from netgraph.monitor._monitor import Monitor


def private_copy(net: Any) -> core.Net:
    """A copy without probes, under the same name."""
    source = as_net(net)
    clone = as_net(copy.deepcopy(source.Proto()))
    clone.initializers, clone.from_file = dict(source.initializers), source.from_file
    editor = NetEditor(clone)
    for op in filter(is_probe, editor.ops):
        editor.remove(op)
    editor.commit()
    return clone


def scratch_workspace(net: core.Net, source: workspaces.Workspace | None) -> workspaces.Workspace:
    """A copy of the blobs that the net mentions. Its random ops draw the same each time."""
    source, scratch = source or workspaces.current(), workspaces.Workspace()
    scratch.seed(0)
    for name in filter(source.has_blob, net.UsedBlobNames()):
        scratch.feed_blob(name, source.fetch_blob(name))
    return scratch


class _WatchEverything(WatchBlobs):
    """Also the first values of the weights that the net updates: the fault may be there."""

    def _writes(self, editor: NetEditor) -> list[Write]:
        return editor.select("*")


def diagnose(
    net: Any,
    workspace: workspaces.Workspace | None = None,
    steps: int = 1,
    *,
    fp16: bool = False,
    report: PathLike | None = None,
) -> list[Finding]:
    """Run a net `steps` times on a copy of a workspace's blobs, and say what is wrong with it.

    Neither the net nor the workspace changes. The root cause comes first.
    """
    watched = private_copy(net)
    scratch = scratch_workspace(watched, workspace)
    _WatchEverything(per_channel=True)(watched)
    together = any(op.type.endswith("Allreduce") for op in watched.Proto().op)
    ranks: Literal["merged", "own"] = "merged" if together else "own"
    with Monitor(watched, scratch, report=report, fp16=fp16, ranks=ranks) as monitor:
        scratch.create_net(watched, outputs=[])
        scratch.run_net(watched, whole_number("steps", steps, 1))
    return monitor.findings()
