"""Tensors as an op's `bind` sees them: strided views of memory that has no address yet."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netgraph.ir.sizes import estimate, extents, known_equal, pinned, same, same_shape, varies
from netgraph.ir.types import Shape, Span, TensorType


class Memory:
    """A run of bytes. The plan decides where it lives once every kernel is known."""

    __slots__ = ("contents", "nbytes", "static")

    def __init__(
        self, nbytes: int, static: bool = False, contents: np.ndarray | None = None
    ) -> None:
        self.nbytes = nbytes
        self.static = static
        """It changes only when a weight does, so work on it can be done ahead of the runs."""
        self.contents = contents
        """The value of a constant. If its elements are objects, each is a word that varies."""

    def pin(self) -> None:
        """Make `contents` plain numbers."""
        if self.contents is not None and self.contents.dtype == object:
            self.contents = np.array(list(map(pinned, self.contents.ravel().tolist())))


def dense_strides(shape: Sequence[int]) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(reversed(strides))


class Buffer(TensorType):
    """Views work as in NumPy and never copy. `strides` count elements; `offset` counts bytes."""

    __slots__ = ("memory", "offset", "strides")

    def __init__(
        self,
        memory: Memory,
        shape: Sequence[int],
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        encoding: Hashable = None,
    ) -> None:
        super().__init__(shape, dtype, encoding)
        self.memory, self.offset = memory, offset
        self.strides = dense_strides(self.shape) if strides is None else extents(strides)

    @property
    def contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return (
            all(same(have, want) or extent == 1 for extent, have, want in pairs) or self.size == 0
        )

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "Buffer":
        """Any view that stays inside the memory, starting `skip` elements from here."""
        view = Buffer(
            self.memory, shape, self.dtype, strides, self.offset + skip * self.dtype.itemsize
        )
        view._check_bounds()
        return view

    def reinterpret(self, shape: Sequence[int], dtype: DTypeLike, skip_bytes: int = 0) -> "Buffer":
        """A dense view of the same bytes as another dtype."""
        view = Buffer(self.memory, shape, dtype, None, self.offset + skip_bytes)
        view._check_bounds()
        return view

    def within(self, memory: Memory) -> "Buffer":
        """The same view of another memory of the same size."""
        return Buffer(memory, self.shape, self.dtype, self.strides, self.offset)

    def pinned(self) -> "Buffer":
        """The same view, in plain integers."""
        shape, strides = list(map(int, self.shape)), list(map(int, self.strides))
        return Buffer(self.memory, shape, self.dtype, strides, int(self.offset), self.encoding)

    def _check_bounds(self) -> None:
        itemsize, offset = self.dtype.itemsize, estimate(self.offset)
        reaches = [
            (estimate(n) - 1) * estimate(s) * itemsize
            for n, s in zip(self.shape, self.strides, strict=True)
        ]
        low = offset + sum(reach for reach in reaches if reach < 0)
        high = offset + sum(reach for reach in reaches if reach > 0) + itemsize
        if all(map(estimate, self.shape)) and not (
            low >= 0 and high <= estimate(self.memory.nbytes)
        ):
            raise ValueError(f"the view {self} with strides {self.strides} leaves its memory")

    def try_reshape(self, shape: Sequence[int]) -> "Buffer | None":
        """The view with this shape, or None if the strides allow none."""
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot view {self} as {list(shape)}")
        if self.contiguous:
            return Buffer(self.memory, shape, self.dtype, None, self.offset)
        runs: list[list[int]] = []  # [extent, stride] of axes that merge, innermost first
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and same(runs[-1][0] * runs[-1][1], stride):
                runs[-1][0] *= extent
            elif varies(extent) or extent > 1:
                runs.append([extent, stride])
        strides = []
        for extent in reversed(shape):
            if same(runs[0][0], 1) and len(runs) > 1:
                runs.pop(0)
            if not same(runs[0][0] % extent, 0):
                return None
            strides.append(runs[0][1])
            runs[0] = [runs[0][0] // extent, runs[0][1] * extent]
        return Buffer(self.memory, shape, self.dtype, strides[::-1], self.offset)

    def reshape(self, *shape: int) -> "Buffer":
        view = self.try_reshape(shape)
        if view is None:
            raise ValueError(f"{self} with strides {self.strides} has no view as {list(shape)}")
        return view

    def flat(self) -> "Buffer":
        return self.reshape(self.size)

    def transpose(self, *axes: int) -> "Buffer":
        shape, strides = [self.shape[a] for a in axes], [self.strides[a] for a in axes]
        return Buffer(self.memory, shape, self.dtype, strides, self.offset)

    @property
    def T(self) -> "Buffer":
        """The last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def broadcast_to(self, shape: Sequence[int]) -> "Buffer":
        if same_shape(self.shape, shape):
            return self
        strides = [0] * (len(shape) - self.ndim)
        for have, want, stride in zip(self.shape, shape[len(strides) :], self.strides, strict=True):
            if not (same(have, want) or have == 1):
                raise ValueError(f"cannot broadcast {self} to {list(shape)}")
            strides.append(stride if varies(have) or have > 1 else 0)
        return Buffer(self.memory, shape, self.dtype, strides, self.offset)

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "Buffer":
        parts = key if isinstance(key, tuple) else (key,)
        parts += (slice(None),) * (self.ndim - len(parts))
        shape, strides, skip = [], [], 0
        for part, extent, stride in zip(parts, self.shape, self.strides, strict=True):
            if isinstance(part, slice):
                start, count, step = Span.of(part, extent)
                shape.append(count)
                strides.append(stride * step if varies(count) or count > 1 else stride)
                skip += 0 if known_equal(count, 0) else start * stride
            else:
                if not -extent <= part < extent:
                    raise IndexError(f"{self} has no position {part}")
                skip += (part + extent if part < 0 else part) * stride
        return Buffer(
            self.memory, shape, self.dtype, strides, self.offset + skip * self.dtype.itemsize
        )

    def along(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Buffer":
        """A slice of one axis."""
        return self[(slice(None),) * (axis % self.ndim) + (slice(start, stop, step),)]


def coalesce(buffers: Sequence[Buffer]) -> list[tuple[int, tuple[int, ...]]]:
    """Buffers of one shape as the fewest axes, outermost first: (extent, each one's stride)."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis, extent in enumerate(buffers[0].shape):
        if known_equal(extent, 1):
            continue
        strides = tuple(buffer.strides[axis] for buffer in buffers)
        if axes and same_shape(axes[-1][1], [stride * extent for stride in strides]):
            axes[-1] = (axes[-1][0] * extent, strides)
        else:
            axes.append((extent, strides))
    return axes
