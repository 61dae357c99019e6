"""`workspace.C`: Caffe2's other way in, where blobs, nets and databases are objects."""

import functools
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.core import get_ssa, get_undefined_blobs
from netgraph.errors import InputError
from netgraph.io import minidb
from netgraph.io.databases import DATABASE_TYPES
from netgraph.ir.blob import name_of
from netgraph.ir.types import dtype_of_code
from netgraph.proto import DeviceOption
from netgraph.workspace import _current
from netgraph.workspace._databases import Database, Mode
from netgraph.workspace._workspace import Workspace, net_def_of


class Blob:
    """A name in a workspace. It serves as its own tensor."""

    def __init__(self, workspace: Workspace, name: Any) -> None:
        self._workspace, self._name = workspace, name_of(name)

    def fetch(self) -> Any:
        return self._workspace.fetch_blob(self._name)

    def feed(self, value: Any, device_option: DeviceOption | None = None) -> bool:
        return self._workspace.feed_blob(self._name, value, device_option)

    def is_tensor(self) -> bool:
        return not isinstance(self._workspace._store.peek(self._name), bytes)

    def tensor(self) -> "Blob":
        return self

    as_tensor = tensor

    @property
    def data(self) -> np.ndarray:
        """The blob's own memory. Nets see what is written to it before they next run."""
        self.feed(self.fetch())  # counts as a write, so weights that were packed are packed again
        return self._workspace._store.peek(self._name)

    @property
    def shape(self) -> tuple[int, ...]:
        store = self._workspace._store
        tensor = store.existing(self._name).type
        return np.shape(store.peek(self._name)) if tensor is None else tensor.shape

    def init(self, dims: Sequence[int], data_type: int) -> None:
        self.feed(np.zeros(dims, dtype_of_code(data_type)))

    def serialize(self, name: str) -> bytes:
        """A BlobProto."""
        ((_, value),) = minidb.blob_records({name: self.fetch()}, chunk_size=sys.maxsize)
        return value

    def deserialize(self, serialized: bytes) -> None:
        if not isinstance(serialized, bytes):
            raise InputError(f"Expected a serialized blob, not a {type(serialized).__name__}.")
        self.feed(minidb.parsed_blob("What was given", self._name, [serialized]))


class Net:
    """A created net."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.run = functools.partial(workspace.run_net, name)


class _Current:
    def __get__(self, instance: object, owner: type) -> Any:
        view: Any = object.__new__(owner)
        view.__dict__ = _current.current().__dict__
        return view


class ObjectWorkspace(Workspace):
    """A workspace that hands out its blobs and nets. `current` is the module's, in this form."""

    current = _Current()

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: Blob(self, name) for name in self.blob_names()}

    @property
    def nets(self) -> dict[str, Net]:
        return {name: Net(self, name) for name in self._nets}

    def create_blob(self, name: Any) -> Blob:
        if not self.has_blob(name):
            self.feed_blob(name, np.empty(0, np.float32))
        return Blob(self, name)

    def create_net(self, net: Any, overwrite: bool = False, **options: Any) -> Any:
        """The net, whose outputs are among `blobs` from now on."""
        super().create_net(net, overwrite, **options)
        ssa, versions = get_ssa(net_def_of(net))
        for name in versions.keys() - get_undefined_blobs(ssa):
            if versions[name]:
                self.create_blob(name)
        return Net(self, net_def_of(net).name)


def SerializeBlob(name: Any) -> bytes:
    return Blob(_current.current(), name).serialize(name_of(name))


def DeserializeBlob(name: Any, content: bytes) -> None:
    Blob(_current.current(), name).deserialize(content)


C = types.SimpleNamespace(
    Workspace=ObjectWorkspace,
    Blob=Blob,
    Net=Net,
    Mode=Mode,
    create_db=Database,
    registered_dbs=lambda: list(DATABASE_TYPES),
    nets=_current.Nets,
    blobs=_current.Blobs,
    has_blob=_current.HasBlob,
    fetch_blob=_current.FetchBlob,
    root_folder=_current.RootFolder,
    has_mkldnn=False,
    use_mkldnn=False,
    OpSchema=None,
)
