"""Tables of offsets: constants where the sizes are fixed, and else made by a kernel on each run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.sizes import identity, table, varies
from netgraph.ir.types import INT64
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.vector import Pointer


class Offsets(NamedTuple):
    """Those of the elements of a strided view, in order."""

    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@kernel
def _fill_offsets(
    start: int, stop: int, result: Pointer, views: Pointer, rank: int, columns: int
) -> None:
    """`views` has the shape, and then a start and strides for each column. Innermost axes are first."""
    for column in range(columns):
        view, filled = views + (rank + column * (rank + 1)), columns
        result[column] = view[0]
        for axis in range(rank):
            for at in range(column, filled * (views[axis] - 1), columns):
                result[at + filled] = result[at] + view[1 + axis]
            filled *= views[axis]


@kernel
def _fill_shares(start: int, stop: int, result: Pointer, count: int, parts: int) -> None:
    each, rest, owed, result[0] = count // parts, count % parts, 0, 0
    for part in range(parts):
        owed += rest
        result[part + 1] = result[part] + each + (owed >= parts)
        owed -= parts * (owed >= parts)


def offset_table(emit: Launcher, shape: Sequence[int], *columns: Offsets) -> Any:
    """A row for each element of `shape`, which must not be empty. A column of no axes is one number."""
    strides = [each.strides or (0,) * len(shape) for each in columns]
    words = [
        *shape[::-1],
        *(n for each, s in zip(columns, strides, strict=True) for n in (each.start, *s[::-1])),
    ]
    if varies(*words):
        args = (table(words), len(shape), len(columns))
        return _made_on_each_run(emit, _fill_offsets, math.prod(shape) * len(columns), words, args)
    rows = np.array([[each.start for each in columns]], np.int64)
    for extent, steps in zip(shape, zip(*strides, strict=True), strict=True):
        rows = (rows[:, None] + np.outer(np.arange(extent), steps)).reshape(-1, len(columns))
    return rows


def share_starts(emit: Launcher, count: int, parts: int) -> Any:
    """Where each of `parts` shares starts, and the last ends. Their sizes differ by one at most."""
    if varies(count, parts):
        return _made_on_each_run(emit, _fill_shares, parts + 1, [count, parts], (count, parts))
    return np.arange(parts + 1, dtype=np.int64) * count // parts


def _made_on_each_run(
    emit: Launcher, fill: Any, size: int, words: Sequence[Any], args: Sequence[Any]
) -> Any:
    """The layers of a net mostly want the same tables, and share them."""
    key = (fill, identity((size, *words, *args[1:])), emit.preparing)
    if key not in emit.tables:
        emit.tables[key] = emit.temporary([size], INT64)
        emit.launch(fill, 1, emit.tables[key], *args, cost=1)
    return emit.tables[key]
