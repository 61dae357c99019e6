"""The blobs of one workspace."""

import copy
import secrets
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from netgraph import _system
from netgraph.errors import BlobError, InputError, suggestion
from netgraph.io.mapping import MappedFile, file_behind, require_intact
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import check_size
from netgraph.ir.encoding import ENCODERS, Encoded
from netgraph.ir.types import CODE_OF_DTYPE, TensorType
from netgraph.runtime.cpu import CPU
from netgraph.runtime.cuda.discovery import find_array, required_gpus
from netgraph.runtime.device import Device, Storage, as_bytes
from netgraph.runtime.shared import SharedMemory

_ON_CPU = (CPU,)


class Blob:
    """What a name holds. Plans keep these objects, so one lasts as long as its store."""

    __slots__ = (
        "borrowed",
        "current",
        "dropped_by",
        "host",
        "initial_version",
        "key",
        "name",
        "storage",
        "type",
        "version",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.version = 0
        """Goes up with every write, so that prepared weights can follow."""
        self.initial_version: int | None = None
        """The version at which it last took a net's initializer."""
        self.dropped_by: str | None = None
        self.clear()

    def clear(self) -> None:
        self.type: TensorType | None = None
        self.borrowed = False
        """Its storage on the CPU is somebody else's array too, and must not be written."""
        self.key: Any = None
        """The tensor type's key; "object" for anything else; None for no value."""
        self.host: Any = None
        """The CPU's storage as an array, or the value of what is not a numeric tensor."""
        self.storage: dict[Device, Storage] = {}
        self.current: tuple[Device, ...] = ()
        """The devices whose storage holds the latest value."""


class Store:
    """Whoever changes a blob, or runs a plan on it, holds `lock`."""

    def __init__(self) -> None:
        self._blobs: dict[str, Blob] = {}
        self.generation = object()
        """Replaced whenever any blob's type or storage is, so that plans can skip their checks."""
        self.births = 0
        """How often a blob that had no value was given one."""
        self.listeners: list[Callable[[object], None]] = []
        self.seed, self.draws = secrets.randbits(63), 0
        """Random ops follow the seed and how many runs have drawn from it."""
        self.root = "."
        """The folder of the files that ops name by a relative path."""
        self._mapped: weakref.WeakSet[MappedFile] = weakref.WeakSet()
        self.lock, self.shared = threading.RLock(), SharedMemory()
        _stores.add(self)

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            values = {name: copy.copy(self.peek(name)) for name in self.names()}
            return {"values": values, "seed": self.seed, "draws": self.draws, "root": self.root}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Store.__init__(self)
        for name, value in state.pop("values").items():
            self.feed(name, value)
        vars(self).update(state)

    def blob(self, name: str) -> Blob:
        return self._blobs.get(name) or self._blobs.setdefault(name, Blob(name))

    def __contains__(self, name: str) -> bool:
        return name in self._blobs and self._blobs[name].key is not None

    def names(self) -> list[str]:
        return sorted(name for name in list(self._blobs) if name in self)

    def existing(self, name: str) -> Blob:
        blob = self._blobs.get(name)
        if blob is not None and blob.key is not None:
            return blob
        if blob is not None and blob.dropped_by is not None:
            raise BlobError(
                f"Blob {name!r} was not kept by net {blob.dropped_by!r}. "
                "Add it to `outputs`, or leave `outputs` out to keep every blob."
            )
        raise BlobError(f"Blob {name!r} is not in the workspace.{suggestion(name, self.names())}")

    def remove(self, blob: Blob, dropped_by: str | None = None) -> None:
        with self.lock:
            blob.dropped_by = dropped_by
            if blob.key is not None:
                blob.clear()
                self.generation = object()

    def replace(self, blob: Blob, tensor: TensorType, device: Device, storage: Storage) -> None:
        """Give a blob new storage, which holds its value."""
        self.births += blob.key is None
        blob.clear()
        blob.type = tensor if type(tensor) is TensorType else TensorType(*tensor.key)
        blob.key = tensor.key
        self._attach(blob, device, storage)
        blob.current = (device,)
        blob.version += 1

    def _attach(self, blob: Blob, device: Device, storage: Storage) -> None:
        blob.storage[device] = storage
        if device is CPU and blob.type is not None:
            blob.host = np.ndarray(blob.type.shape, blob.type.dtype, storage)
        self.generation = object()

    def own(self, blob: Blob) -> None:
        """Make a blob's storage safe to write."""
        if blob.borrowed:
            storage = CPU.allocate(blob.host.nbytes)
            storage[:] = blob.storage[CPU]
            self._attach(blob, CPU, storage)
            blob.borrowed = False

    def storage_on(self, blob: Blob, device: Device) -> Storage:
        """The blob's storage on a device, which need not hold its latest value."""
        if device not in blob.storage and blob.type is not None:
            self._attach(blob, device, device.allocate(blob.type.nbytes))
        return blob.storage[device]

    def bring_to(self, blob: Blob, device: Device) -> None:
        """Copy the latest value to a device that lacks it."""
        if blob.type is None or device in blob.current:
            return
        with self.lock:
            if CPU not in blob.current:
                source = blob.current[0]
                source.read(blob.storage[source], self.storage_on(blob, CPU))
                blob.current += _ON_CPU
            if device is not CPU:
                device.write(self.storage_on(blob, device), blob.storage[CPU])
                blob.current += (device,)

    def feed(self, name: str, value: Any, borrow: bool = False) -> None:
        """With `borrow`, an ordinary array is not copied."""
        blob, is_array = self.blob(name), type(value) is np.ndarray
        with self.lock:
            if (
                borrow
                and is_array
                and value.dtype in CODE_OF_DTYPE
                and value.flags.c_contiguous
                and value.flags.aligned
            ):
                tensor = TensorType(value.shape, value.dtype)
                check_size(tensor)
                self.replace(blob, tensor, CPU, as_bytes(value))
                blob.borrowed = True
                if not value.flags.writeable and (file := file_behind(value)) is not None:
                    self._mapped.add(file)
            elif (
                is_array
                and blob.key == (value.shape, value.dtype, None)
                and blob.host is not None
                and not blob.borrowed
            ):
                np.copyto(blob.host, value)
                blob.current = _ON_CPU
                blob.version += 1
            elif _is_on_a_gpu(value):
                self._feed_from_gpu(blob, value)
            else:
                self._feed_anything(blob, value)

    def require_files_unchanged(self) -> None:
        """Those that blobs are mapped from. Call it before a run."""
        if self._mapped and any(file.has_changed() for file in list(self._mapped)):
            for blob in list(self._blobs.values()):
                require_intact(blob.host)

    def _feed_anything(self, blob: Blob, value: Any) -> None:
        array, encoding = _normalized(blob.name, value)
        if isinstance(array, bytes) or array.dtype == object:
            self.births += blob.key is None
            blob.clear()
            blob.key, blob.host, self.generation = "object", array, object()
            return
        tensor = TensorType(array.shape, array.dtype.newbyteorder("="), encoding)
        check_size(tensor)
        if blob.key != tensor.key or blob.borrowed:
            self.replace(blob, tensor, CPU, CPU.allocate(tensor.nbytes))
        self.storage_on(blob, CPU)
        np.copyto(blob.host, array)
        blob.current = _ON_CPU
        blob.version += 1

    def _feed_from_gpu(self, blob: Blob, value: Any) -> None:
        try:
            device, source, place = find_array(value)
        except InputError as error:
            raise InputError(f"Cannot feed blob {blob.name!r}: {error}") from None
        check_size(source)
        if blob.key == source.key and not blob.borrowed:
            device.copied(source, place, self.storage_on(blob, device))
            blob.current = (device,)
            blob.version += 1
        else:
            storage = device.allocate(source.nbytes)
            device.copied(source, place, storage)
            self.replace(blob, source, device, storage)

    def fetch_on_gpu(self, name: str) -> Any:
        """A copy with `__cuda_array_interface__`, on the GPU that holds the blob or on the first."""
        blob, gpus = self.existing(name), required_gpus()
        if blob.type is None or blob.type.encoding is not None:
            raise InputError(f"Blob {name!r} is not a dense numeric tensor.")
        device = next((each for each in gpus if each in blob.current), gpus[0])
        self.bring_to(blob, device)
        whole = Buffer(Memory(blob.type.nbytes), blob.type.shape, blob.type.dtype)
        return device.copied(whole, blob.storage[device], device.allocate(whole.nbytes))

    def peek(self, name: str) -> Any:
        """The value on the host, not copied: an array, bytes, or an `Encoded`."""
        with self.lock:
            blob = self.existing(name)
            if blob.type is None:
                return blob.host
            if blob.borrowed and self._mapped:
                require_intact(blob.host)
            self.bring_to(blob, CPU)
            return (
                blob.host if blob.type.encoding is None else Encoded(blob.host, blob.type.encoding)
            )

    def fetch(self, name: str) -> Any:
        with self.lock:
            value = self.peek(name)
            if isinstance(value, Encoded):
                return value.encoding.decode(value.data.copy())
            return value if isinstance(value, bytes) else value.copy()

    def lend(self, name: str) -> Any:
        """Like `fetch`, but an array is not copied. The blob's next value gets other storage."""
        with self.lock:
            blob, value = self.existing(name), self.peek(name)
            if blob.type is None or blob.type.encoding is not None:
                return self.fetch(name)
            blob.borrowed, self.generation = True, object()
            return value.view()


_stores: weakref.WeakSet[Store] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for store in _stores:
        store.lock = threading.RLock()


_system.at_fork(after_in_child=_unlock_after_fork)


def _is_on_a_gpu(value: Any) -> bool:
    try:
        return hasattr(value, "__cuda_array_interface__")
    except (RuntimeError, TypeError):  # PyTorch, for a tensor on a GPU that it will not share
        return True


def _normalized(name: str, value: Any) -> tuple[Any, Hashable]:
    """Bytes, an array of bytes objects or a numeric array; and its encoding."""
    if isinstance(value, str | bytes):
        return (value.encode() if isinstance(value, str) else value), None
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString(), None
    if not isinstance(value, np.ndarray | Encoded):
        value = next(filter(None, (encode(value) for encode in ENCODERS)), value)
    if isinstance(value, Encoded):
        return value.data, value.encoding
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot feed blob {name!r}: {error}") from None
    if array.dtype.newbyteorder("=") in CODE_OF_DTYPE:
        return array, None
    if array.dtype.kind in "OSU" and all(isinstance(each, str | bytes) for each in array.flat):
        texts = [each.encode() if isinstance(each, str) else bytes(each) for each in array.flat]
        return np.array(texts, object).reshape(array.shape), None
    what = (
        f"an array of {array.dtype}"
        if isinstance(value, np.ndarray)
        else f"a {type(value).__name__}"
    )
    raise InputError(
        f"Cannot feed {what} to blob {name!r}: it takes real numbers, bools or strings."
    )
