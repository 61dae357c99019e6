"""Images, filters and feature maps as a grid on matplotlib's current axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph.errors import InputError, import_extra


def ChannelFirst(arr: np.ndarray) -> np.ndarray:
    """HWC to CHW, with any axes before those."""
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: np.ndarray) -> np.ndarray:
    """CHW to HWC, with any axes before those."""
    return np.moveaxis(arr, -3, -1)


def _as_picture(patch: Any) -> np.ndarray:
    """HW or HW3, from those, from HW1 or from a flattened square."""
    pixels = np.asarray(patch, float)
    for channels in (1, 3):
        side = math.isqrt(pixels.size // channels)
        if pixels.ndim == 1 and side * side * channels == pixels.size:
            pixels = pixels.reshape(side, side, channels)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        return pixels[..., 0]
    if pixels.ndim != 2 and pixels.shape[2:] != (3,):
        raise InputError(f"Shape {list(pixels.shape)} is not a picture of 1 or 3 channels.")
    return pixels


def _show(pixels: np.ndarray, cmap: Any) -> np.ndarray:
    pyplot = import_extra("matplotlib.pyplot", "caffe2", "Showing an image")
    finite = pixels[np.isfinite(pixels)]
    if finite.size:
        pixels = (pixels - finite.min()) / (np.ptp(finite) or 1)
    pyplot.imshow(pixels, cmap=cmap or "gray", interpolation="nearest")
    pyplot.axis("off")
    return pixels


class PatchVisualizer:
    """Shows channels-last patches, `gap` pixels apart. Each method returns what it drew, 0 to 1."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def _channels_last(self, patch: Any) -> np.ndarray:
        return np.asarray(patch)

    def _grid(self, patches: Any, ncols: int | None, cmap: Any, bg_func: Any) -> np.ndarray:
        if not len(patches):
            raise InputError("There are no patches to show.")
        pictures = np.stack([_as_picture(each) for each in patches])
        count, height, width, *colour = pictures.shape
        columns = ncols or math.ceil(math.sqrt(count))
        down, across = height + self.gap, width + self.gap
        shape = math.ceil(count / columns) * down - self.gap, columns * across - self.gap
        grid = np.full((*shape, *colour), bg_func(pictures), float)
        for index, picture in enumerate(pictures):
            row, column = divmod(index, columns)
            grid[row * down :, column * across :][:height, :width] = picture
        return _show(grid, cmap)

    def ShowSingle(self, patch: Any, cmap: Any = None) -> np.ndarray:
        return _show(_as_picture(self._channels_last(patch)), cmap)

    def ShowMultiple(
        self,
        patches: Any,
        ncols: int | None = None,
        cmap: Any = None,
        bg_func: Callable[..., Any] = np.mean,
    ) -> np.ndarray:
        return self._grid([self._channels_last(each) for each in patches], ncols, cmap, bg_func)

    ShowImages = ShowMultiple

    def ShowChannels(
        self, patch: Any, cmap: Any = None, bg_func: Callable[..., Any] = np.mean
    ) -> np.ndarray:
        return self._grid(np.moveaxis(self._channels_last(patch), -1, 0), None, cmap, bg_func)


class _ChannelsFirstVisualizer(PatchVisualizer):
    def _channels_last(self, patch: Any) -> np.ndarray:
        return ChannelLast(patch) if np.ndim(patch) == 3 else np.asarray(patch)


NHWC, NCHW = PatchVisualizer(), _ChannelsFirstVisualizer()
