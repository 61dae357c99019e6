"""What the planner needs from a device."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter
from netgraph.ir.primitive import Primitive

Storage = Any
"""A device's run of bytes: one axis of uint8, which can be sliced."""


class Tape(abc.ABC):
    """Launches, ready to run once their memory has been located."""

    finished = 0
    """How many launches had run when `run` last raised."""

    @abc.abstractmethod
    def locate(self, storage: Mapping[Memory, Storage]) -> None:
        """Say where some of the memory now is. The caller keeps it alive."""

    @abc.abstractmethod
    def run(self, start: int = 0, stop: int | None = None) -> None: ...


class Device(abc.ABC):
    kind: str
    """"cpu" or "cuda"."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Storage:
        """Uninitialised bytes, aligned to a cache line."""

    @abc.abstractmethod
    def write(self, storage: Storage, data: np.ndarray) -> None:
        """Copy from bytes on the host."""

    @abc.abstractmethod
    def read(self, storage: Storage, data: np.ndarray) -> None:
        """Copy into bytes on the host."""

    @abc.abstractmethod
    def emitter(self) -> Emitter: ...

    @abc.abstractmethod
    def supports(self, op: Primitive) -> bool: ...

    @abc.abstractmethod
    def bind(
        self, op: Primitive, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None: ...

    @abc.abstractmethod
    def tape(self, emit: Emitter, launches: Sequence[Any]) -> Tape: ...

    def hold(self, array: np.ndarray) -> Storage:
        """Storage that starts with an array's contents, and may be the array's own."""
        storage = self.allocate(array.nbytes)
        self.write(storage, as_bytes(array))
        return storage


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
