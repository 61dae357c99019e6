"""Ops that search a tensor. The result's shape depends on the data."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.operator import HostOperator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import ANY_DTYPE, INT64, computed_as, normalize_axis, require
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.sample_tensors import bools, floats, integers
from netgraph.ops.small_inputs import int64


def _dense(x: Any) -> np.ndarray:
    require(isinstance(x, np.ndarray) and x.dtype in ANY_DTYPE, "it takes a dense tensor")
    return x.astype(computed_as(x.dtype), copy=False)


@register("NonZero")
class NonZero(ExportedAsIs, HostOperator):
    """Y[:, k] = the position of the k-th element of X that is not 0, as int64"""

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [np.ascontiguousarray(np.argwhere(_dense(inputs[0])).T, INT64)]

    def reference(self, x: Any) -> Any:
        found = [at for at in np.ndindex(x.shape) if x[at]]
        return np.array(found, INT64).reshape(len(found), x.ndim).T

    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(bools(rng, 3, 4))
        yield Sample(floats(rng, 0, 2))


@register("OnnxUnique")
class OnnxUnique(ExportedAsIs, HostOperator):
    """The distinct elements of X, or its distinct slices along `axis`

    They are `sorted`, or else in the order of their `first` positions. `Y[inverse]` is X again.
    """

    axis: int | None = None
    sorted: bool = True
    signature = "X -> Y, first?, inverse?, counts?"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        values = _dense(inputs[0])
        axis = None if self.axis is None else normalize_axis(self.axis, values.ndim)
        _, first, inverse, counts = np.unique(values, True, True, True, axis)
        if not self.sorted:
            order = first.argsort()
            first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
        return [
            inputs[0].take(first, axis),
            *(e.ravel().astype(INT64) for e in (first, inverse, counts)),
        ]

    def reference(self, x: Any) -> Any:
        slices = x.ravel() if self.axis is None else np.moveaxis(x, self.axis, 0)
        keys = [tuple(each.ravel().tolist()) for each in slices]
        distinct = sorted(set(keys)) if self.sorted else list(dict.fromkeys(keys))
        first, counts = (int64(*map(find, distinct)) for find in (keys.index, keys.count))
        return x.take(first, self.axis), first, int64(*map(distinct.index, keys)), counts

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = integers(rng, 2, 9, within=(0, 2), dtype=np.float32)
        yield Sample(x, axis=-1, outputs=4)
        yield Sample(np.array([[5, 2], [5, -1]]), sorted=0, outputs=4)
        yield Sample(x[:0])
        yield Sample(x, axis=2, error="out of range")
