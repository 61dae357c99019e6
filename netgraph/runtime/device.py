"""What the runtime needs from a device."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter

Storage = Any
"""A device's run of bytes: one axis of uint8, which can be sliced."""


class Host(Protocol):
    """Where a tape finds what it needs to return to Python. An op is given by its position."""

    def context(self, op: int | None) -> Context: ...

    def function(self, op: int | None, which: int | str) -> Callable[..., None]: ...


class Tape(abc.ABC):
    """A program's code, ready to run once it has been linked."""

    finished = 0
    """How many launches had run when `run` last raised."""

    @abc.abstractmethod
    def link(self, regions: Sequence[Storage], numbers: np.ndarray) -> None:
        """Say where the program's regions are, and what its numbers are."""

    @abc.abstractmethod
    def run(self, host: Host, start: int, stop: int) -> None: ...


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
    def tape(self, code: Any) -> Tape: ...

    def hold(self, array: np.ndarray) -> Storage:
        """Storage that starts with an array's contents, and may be the array's own."""
        storage = self.allocate(array.nbytes)
        self.write(storage, as_bytes(array))
        return storage


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
