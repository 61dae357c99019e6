"""Keeping the step on which a run first goes wrong."""

from typing import Any

from netgraph._loading.nets import save_net
from netgraph.core import Net
from netgraph.io.atomic import PathLike
from netgraph.modifiers._holding import remove_probes
from netgraph.monitor._series import NetMap
from netgraph.proto import NetDef
from netgraph.workspace import Workspace


class Capture:
    """Copies the batch and the weights before each step, until one step is worth saving."""

    def __init__(self, path: PathLike, net: NetMap, workspace: Workspace) -> None:
        self._path, self._workspace, self._net = path, workspace, net.proto
        self._names = net.flow.needed()
        self._blobs: dict[str, Any] = {}
        self.is_wanted = True

    def take(self) -> None:
        if self.is_wanted:
            names = filter(self._workspace.has_blob, self._names)
            self._blobs = {name: self._workspace.fetch_blob(name) for name in names}

    def save(self) -> None:
        """One file: the net without its probes, with those blobs as its weights."""
        if self.is_wanted:
            proto = NetDef()
            proto.CopyFrom(self._net)
            remove_probes(proto)
            net = Net(proto, inplace=True)
            net.initializers, self._blobs, self.is_wanted = self._blobs, {}, False
            save_net(net, self._path)
