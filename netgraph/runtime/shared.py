"""The memory that all the programs of a workspace share: the arena, and the prepared weights."""

import weakref
from collections.abc import Sequence

from netgraph.runtime.device import Device, Storage


class Arena:
    """Where the values inside a run live. It grows to what the largest run needs."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.block: Storage = None
        self.busy = False

    def reserve(self, nbytes: int) -> None:
        if self.block is None or len(self.block) < nbytes:
            spare = 0 if self.block is None else nbytes // 8  # it may go on growing
            self.block = None
            self.block = self._device.allocate(nbytes + spare)


class Prepared:
    """The results of one `Preparation`."""

    def __init__(self, storage: Sequence[Storage]) -> None:
        self.storage = storage
        self.versions: list[int] | None = None
        """Those of the weights that they were made from."""


class SharedMemory:
    """It holds nothing alive: memory goes when the last program that uses it does."""

    def __init__(self) -> None:
        self._arenas = weakref.WeakValueDictionary[Device, Arena]()
        self.prepared = weakref.WeakValueDictionary[tuple[Device, str], Prepared]()

    def arena(self, device: Device) -> Arena:
        return self._arenas.setdefault(device, Arena(device))
