"""The runtime's side of `ir.context.Context`."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.errors import FileError
from netgraph.ir.operator import Operator
from netgraph.ir.origin import NO_OP, Origin
from netgraph.proto import NetDef
from netgraph.runtime.cpu import CPU
from netgraph.runtime.device import Device, Storage
from netgraph.runtime.store import Store


@dataclasses.dataclass
class NetState:
    """What the ops of one created net share."""

    store: Store
    name: str = ""
    confined: bool = True
    """It came from a file, so its ops may only use files under the current folder."""
    step: int = 0
    laps: tuple[int, ...] = ()
    """For a nested net: how often it, and each nested net around it, has run before in this step."""
    services: Any = None
    """Has `compute`, `apart` and `nest`, which run other nets."""


def _on_host(device: Device, storage: Storage) -> np.ndarray:
    data = np.empty(len(storage), np.uint8)
    device.read(storage, data)
    return data


class OpContext:
    def __init__(
        self,
        net: NetState,
        origin: Origin | None,
        op: Operator | None = None,
        seed: int | None = None,
        nth_writer: int = 1,
    ) -> None:
        self._net, self._seed, self._nth_writer = net, seed, nth_writer
        self.origin, self.op = origin or NO_OP, op
        self.state: dict[str, Any] = {}
        self._tensors: dict[str, tuple[Device, Storage]] = {}
        self._nested: dict[int, tuple[NetDef, Callable[[], None]]] = {}

    @property
    def step(self) -> int:
        return self._net.step

    @property
    def net_name(self) -> str:
        return self._net.name

    def report(self, event: object) -> bool:
        listeners = list(self._net.store.listeners)
        for listener in listeners:
            listener(event)
        return bool(listeners)

    def path(self, name: str, rooted: bool = True) -> Path:
        if "\0" in name:
            raise FileError(f"{name!r} is not a file name")
        root = Path(self._net.store.root)
        path = root / name if rooted else Path(name)
        free = settings.allow_outside_paths or not self._net.confined
        if not (
            free or any(path.resolve().is_relative_to(each.resolve()) for each in (Path(), root))
        ):
            raise FileError(
                f"{name!r} is outside the current folder, which a loaded net may not leave. "
                "To allow it, set NETGRAPH_ALLOW_OUTSIDE_PATHS=1."
            )
        return path

    def compute(self, op: Operator, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._net.services.compute(op, inputs)

    def apart(self, net: NetDef) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        return self._net.services.apart(net)

    def tensor(self, name: str, nbytes: int, device: Device) -> Storage:
        """The bytes that `Emitter.state` promised."""
        place, storage = self._tensors.get(name) or (CPU, np.zeros(nbytes, np.uint8))
        if place is not device:
            storage = device.hold(_on_host(place, storage))
        self._tensors[name] = device, storage
        return storage

    def saved(self) -> tuple[Any, ...]:
        return self.state, {name: _on_host(*each) for name, each in self._tensors.items()}

    def restore(self, saved: tuple[Any, ...]) -> None:
        self.state = saved[0]
        self._tensors = {name: (CPU, data.copy()) for name, data in saved[1].items()}

    def blob_names(self) -> list[str]:
        return self._net.store.names()

    def fetch(self, name: str) -> Any:
        return self._net.store.fetch(name)

    def feed(self, name: str, value: Any) -> None:
        self._net.store.feed(name, value)

    def run_net(self, net: NetDef) -> None:
        if id(net) not in self._nested:
            self._nested[id(net)] = (
                net,
                self._net.services.nest(self._net, self.origin.position, net),
            )
        self._nested[id(net)][1]()

    def random_key(self) -> bytes:
        """An op with a seed of its own draws the same in any workspace. Others follow the store's."""
        store = self._net.store
        # The output's name, unlike the op's position, stays the same when a modifier adds ops.
        shared = (store.seed, store.draws, self.origin.outputs, self._nth_writer)
        source = shared if self._seed is None else (self._seed, self.step, *self._net.laps)
        return hashlib.blake2b(repr(source).encode(), digest_size=8).digest()
