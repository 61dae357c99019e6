"""Which blob names a backward pass may write."""

import collections
from collections.abc import Iterable
from typing import TypeAlias

from netgraph.ir.backward import GradientSlice

Gradient: TypeAlias = str | GradientSlice


def blobs_of(gradient: Gradient | None) -> tuple[str, ...]:
    if gradient is None:
        return ()
    return (gradient,) if isinstance(gradient, str) else tuple(gradient)


class GradientNames:
    """A name is free unless the forward pass uses it or a gradient that is still needed holds it.

    Several gradients can hold one blob, since a rule may pass its output's gradient straight on.
    """

    def __init__(self) -> None:
        self._protected: set[str] = set()
        self._holders: collections.Counter[str] = collections.Counter()
        self._splits: collections.Counter[str] = collections.Counter()

    def protect(self, names: Iterable[str]) -> None:
        self._protected.update(names)

    def hold(self, gradient: Gradient | None) -> None:
        self._holders.update(blobs_of(gradient))

    def release(self, gradient: Gradient | None) -> None:
        self._holders.subtract(blobs_of(gradient))

    def is_free(self, name: str) -> bool:
        return name not in self._protected and self._holders[name] <= 0

    def claim(self, wanted: str) -> str:
        """Hold `wanted` if it is free, or else the next `_<wanted>_autosplit_N`."""
        name = wanted
        while not self.is_free(name):
            name = f"_{wanted}_autosplit_{self._splits[wanted]}"
            self._splits[wanted] += not self.is_free(name)
        self.hold(name)
        return name
