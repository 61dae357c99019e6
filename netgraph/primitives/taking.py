"""The primitives that pick slices by index, and add them back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.primitive import Primitive
from netgraph.ir.sizes import estimate, smaller
from netgraph.ir.types import (
    HALVES,
    TensorType,
    ceil_div,
)
from netgraph.kernels.jit import inline

_CPU_ITEM_ELEMENTS, _VOCABULARY = 1024, 1024


class _Picks(NamedTuple):
    """Y[outer, taken, inner] comes from X[outer, extent, inner]."""

    extent: int
    taken: int
    inner: int
    index_stride: int
    """0 if every outer position has the same indices."""
    run: int
    """How many of the inner elements one work item covers."""
    batch: int
    """How many of the indices one work item covers."""

    @property
    def items_per_outer(self) -> int:
        return ceil_div(self.inner, self.run) * ceil_div(self.taken, self.batch)


@inline
def _share(item: int, picks: _Picks) -> tuple[int, int, int, int, int]:
    """A work item's outer position, range of indices, first inner position and run length."""
    runs = (picks.inner + picks.run - 1) // picks.run
    batches = (picks.taken + picks.batch - 1) // picks.batch
    group = item // runs
    outer, first = group // batches, (item - group * runs) * picks.run
    begin, left = (group - outer * batches) * picks.batch, picks.inner - first
    end = begin + picks.batch if begin + picks.batch < picks.taken else picks.taken
    return outer, begin, end, first, picks.run if picks.run < left else left


def _take(item: int, x: Any, indices: Any, y: Any, picks: _Picks) -> None:
    outer, begin, end, first, length = _share(item, picks)
    for position in range(begin, end):
        index = indices[outer * picks.index_stride + position]
        source = (outer * picks.extent + index) * picks.inner + first
        target = (outer * picks.taken + position) * picks.inner + first
        for at in range(length):
            y[target + at] = x[source + at]


def _add_back(item: int, dy: Any, indices: Any, dx: Any, picks: _Picks) -> None:
    outer, begin, end, first, length = _share(item, picks)
    for position in range(begin, end):
        index = indices[outer * picks.index_stride + position]
        source = (outer * picks.taken + position) * picks.inner + first
        target = (outer * picks.extent + index) * picks.inner + first
        for at in range(length):
            dx[target + at] += dy[source + at]


def _picks(whole: Buffer, indices: Buffer, elements: int) -> _Picks:
    """Work items of about `elements` elements."""
    (_, extent, inner), (rows, taken) = whole.shape, indices.shape
    run = smaller(inner, elements)
    return _Picks(extent, taken, inner, taken if rows > 1 else 0, run, elements // run)


class _Indexing(Primitive):
    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self._bind(emit, *inputs, *outputs, elements=1)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self._bind(emit, *inputs, *outputs, elements=_CPU_ITEM_ELEMENTS)

    def _bind(self, emit: Emitter, *buffers: Buffer, elements: int) -> None:
        raise NotImplementedError


class Take(_Indexing):
    """Y[o, j, i] = X[o, I[o, j], i], for int64 indices known to be in range. I may have one row."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices = inputs
        return [x.like((x.shape[0], indices.shape[1], x.shape[2]))]

    def _bind(self, emit: Emitter, *buffers: Buffer, elements: int) -> None:
        x, indices, y = buffers
        picks = _picks(x, indices, elements)
        x, y = (each.reinterpret(each.shape, f"u{each.dtype.itemsize}") for each in (x, y))
        items = y.shape[0] * picks.items_per_outer
        emit.for_each(_take, items, x, indices, y, picks, cost=10 + y.size / items / 2)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        """A product that shares a 16-bit embedding would else widen all of it on every run."""
        table = inputs[0]
        return [0] if table.dtype in HALVES and estimate(table.shape[1]) >= _VOCABULARY else []

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return np.take_along_axis(inputs[0], inputs[1].astype(np.int64)[..., None], 1)


class AddBack(_Indexing):
    """The adjoint of `Take`: dX[o, I[o, j], i] += dY[o, j, i]."""

    extent: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy = inputs[0]
        return [dy.like((dy.shape[0], self.extent, dy.shape[2]))]

    def _bind(self, emit: Emitter, *buffers: Buffer, elements: int) -> None:
        dy, indices, dx = buffers
        emit.fill(dx, 0)
        if dy.size:
            # Indices may repeat, so one work item takes them all.
            picks = _picks(dx, indices, elements)._replace(batch=indices.shape[1])
            items = dx.shape[0] * picks.items_per_outer
            emit.for_each(_add_back, items, dy, indices, dx, picks, cost=10 + dy.size / items / 2)
