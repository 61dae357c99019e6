"""Blobs left in the plan's own layout, and put in their declared one only if somebody reads them."""

import dataclasses

import numpy as np

from netgraph.ir.types import Shape, TensorType
from netgraph.runtime.cpu import CPU


@dataclasses.dataclass(frozen=True)
class Reordered:
    """To a store, one more place that a blob's latest value can be in."""

    shape: Shape
    dtype: np.dtype
    axes: Shape

    @property
    def declared(self) -> TensorType:
        return TensorType((self.shape[axis] for axis in self.axes), self.dtype)

    def allocate(self, nbytes: int) -> np.ndarray:
        return CPU.allocate(nbytes)

    def read(self, storage: np.ndarray, data: np.ndarray) -> None:
        source = storage.view(self.dtype).reshape(self.shape).transpose(self.axes)
        np.copyto(data.view(self.dtype).reshape(source.shape), source)
