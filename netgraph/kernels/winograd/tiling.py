"""How images are cut into tiles, and when that pays."""

from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer
from netgraph.ir.sizes import estimate
from netgraph.ir.types import FLOAT32, ceil_div
from netgraph.ir.window import Window
from netgraph.kernels.jit import inline
from netgraph.kernels.product import NS_PER_MULTIPLY_ADD
from netgraph.kernels.target import CACHE_LINE, lanes_of
from netgraph.kernels.winograd.schemes import SCHEMES, Scheme

LINE = CACHE_LINE // FLOAT32.itemsize
_NS_PER_WEIGHT_FROM_MEMORY = 0.45
_NS_PER_POINT_TRANSFORMED = 2.2 / lanes_of(FLOAT32)
_DIRECT_ADVANTAGE = 1.1


class Images(NamedTuple):
    data: Any
    image_step: int
    geometry: tuple[int, ...]
    """Height, width, channels, and the steps to the next row and pixel."""
    top: int
    left: int


class Grid(NamedTuple):
    tiles: int
    down: int
    across: int
    size: int


def images_of(x: Buffer, channels: int, before: tuple[int, ...] = (0, 0)) -> Images:
    geometry = (*x.shape[1:3], channels, *x.strides[1:3])
    return Images(x, x.strides[0], geometry, -before[0], -before[1])


def grid_of(batch: int, window: Window, scheme: Scheme) -> Grid:
    down, across = (ceil_div(extent, scheme.tile) for extent in window.output)
    return Grid(batch * down * across, down, across, scheme.tile)


@inline
def corner(grid: Grid, tile: int) -> tuple[int, int, int]:
    row = tile // grid.across
    return row // grid.down, row % grid.down * grid.size, tile % grid.across * grid.size


def whole_lines(count: int) -> int:
    return ceil_div(count, LINE) * LINE


def point_stride(elements: int) -> int:
    """An odd number of cache lines, which keeps the points out of each other's cache sets."""
    return (ceil_div(elements, LINE) // 2 * 2 + 1) * LINE


def is_possible(x: Buffer, window: Window) -> bool:
    return x.dtype == FLOAT32 and window.kernel == (3, 3) and window.is_dense and x.strides[-1] == 1


def best_algorithm(x: Buffer, window: Window, filters: int, groups: int) -> str:
    """By estimated time. Larger tiles multiply less, but their weights take longer to fetch."""
    channels = x.shape[-1] // groups
    if channels < LINE // 2:
        return "direct"

    def products(points: int, rows: int) -> float:
        per_weight = max(rows * NS_PER_MULTIPLY_ADD, _NS_PER_WEIGHT_FROM_MEMORY)
        return points * channels * filters * per_weight

    times = {
        "direct": products(9, estimate(x.shape[0] * window.output[0] * window.output[1]))
        / _DIRECT_ADVANTAGE
    }
    for name, scheme in SCHEMES.items():
        tiles = estimate(grid_of(x.shape[0], window, scheme).tiles)
        values = tiles * scheme.points * (whole_lines(channels) * groups + whole_lines(filters))
        times[name] = products(scheme.points, tiles) + values * _NS_PER_POINT_TRANSFORMED
    return min(times, key=times.__getitem__)
