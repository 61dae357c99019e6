"""The geometry of a window that slides over the spatial axes of a channels-last tensor."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from netgraph.ir.types import Shape, ceil_div


class Window(NamedTuple):
    """Output position `o` reads inputs `o * stride - before + k * dilation`, for each tap `k`."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    output: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def reach(self) -> Shape:
        """The extent, padding included, that the windows cover."""
        axes = zip(self.output, self.strides, self.kernel, self.dilations, strict=True)
        return tuple((o - 1) * s + (k - 1) * d + 1 for o, s, k, d in axes)

    @property
    def is_dense(self) -> bool:
        return all(step == 1 for step in self.strides + self.dilations)

    def stays_inside(self, size: Shape) -> bool:
        return not any(self.before) and all(r <= n for r, n in zip(self.reach, size, strict=True))

    def with_rank(self, rank: int) -> "Window":
        """The same window, with leading axes of extent 1."""
        ones, zeros = ((fill,) * (rank - len(self.kernel)) for fill in (1, 0))
        return Window(
            ones + self.kernel,
            ones + self.strides,
            ones + self.dilations,
            zeros + self.before,
            ones + self.output,
        )


def _axis_taps(
    extent: int, kernel: int, stride: int, dilation: int, before: int, count: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        shift = tap * dilation - before
        first, end = max(ceil_div(-shift, stride), 0), min(ceil_div(extent - shift, stride), count)
        if first < end:
            yield (
                tap,
                slice(first, end),
                slice(first * stride + shift, end * stride + shift, stride),
            )


def tap_slices(
    size: Shape, window: Window
) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
    """For each tap, the outputs where it is not padding, and the inputs that it reads there."""
    for axes in itertools.product(*map(_axis_taps, size, *window)):
        tap, outputs, inputs = zip(*axes, strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *inputs)
