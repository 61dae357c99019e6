"""What the ops that read a table of regions share."""

from typing import Any

import numpy as np

from netgraph.errors import InputError, NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.operator import Operator
from netgraph.ir.types import Shape, TensorType, common_dtype, require
from netgraph.kernels.jit import inline
from netgraph.ops.images import Order, height_axis, with_size

_FARTHEST = 1e9  # so that a coordinate can be rounded to an integer


def require_regions(rois: TensorType, images: int) -> None:
    require(rois.ndim == 2 and rois.shape[1] in (4, 5), "rois must have 4 or 5 columns")
    require(
        rois.shape[1] == 5 or images == 1 or not rois.size,
        f"with {images} images, each of the rois must start with its image's index",
    )


def check_image_indices(emit: Emitter, rois: Buffer, images: int) -> None:
    def explain(context: Context, indices: np.ndarray) -> None:
        row = np.argmin((indices >= 0) & (indices < images))
        raise InputError(f"roi {row} is of image {indices[row]:g}, but there are {images} images")

    if rois.shape[1] == 5:
        emit.check(lambda index: (index >= 0) & (index < images), [rois[:, 0]], explain)


def check_regions(emit: Emitter, rois: Buffer, images: int, scale: float) -> None:
    def explain(context: Context, boxes: np.ndarray) -> None:
        row = np.argmin((abs(boxes) < _FARTHEST / scale).all(axis=1))
        raise InputError(f"roi {row} has the impossible corners {boxes[row].tolist()}")

    check_image_indices(emit, rois, images)
    emit.check(lambda edge: abs(edge) < _FARTHEST / scale, [rois[:, -4:]], explain)


@inline
def image_of(rois: Any, roi: int, columns: int) -> int:
    return int(rois[roi * columns]) if columns == 5 else 0


@inline
def corners(rois: Any, roi: int, columns: int, scale: Any) -> tuple[Any, Any, Any, Any]:
    at = (roi + 1) * columns - 4
    return rois[at] * scale, rois[at + 1] * scale, rois[at + 2] * scale, rois[at + 3] * scale


def split_regions(rois: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For references: the image indices, and the boxes."""
    images = rois[:, 0] if rois.shape[1] == 5 else np.zeros(len(rois))
    return images.astype(int), rois[:, -4:]


class RegionPooling(Operator):
    """The base of ops that cut each region into bins."""

    spatial_scale: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1

    def __post_init__(self) -> None:
        if not (min(self.pooled_h, self.pooled_w) > 0 and 0 < self.spatial_scale < np.inf):
            raise NetError("pooled_h, pooled_w and spatial_scale must be positive")

    def _pooled_shape(self, x: Any, rois: Any, order: Order) -> Shape:
        shape = rois.shape[0], *x.shape[1:]
        return with_size(shape, height_axis(x, order), (self.pooled_h, self.pooled_w))

    def _pooled_type(self, x: TensorType, rois: TensorType, order: Order) -> TensorType:
        axis = height_axis(x, order)
        common_dtype([x, rois])
        require_regions(rois, x.shape[0])
        require(all(x.shape[axis : axis + 2]) or not rois.size, "the images have no pixels")
        return x.like(self._pooled_shape(x, rois, order))

    @staticmethod
    def _sample_inputs(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rois = np.array(
            [[1, 0.3, 1.2, 6.4, 4.7], [0, -3.2, 2.1, 2.2, 13.3], [1, 2.1, 2.2, 2.3, 2.4]]
        )
        return rng.normal(size=(2, 3, 5, 6)).astype(np.float32), rois.astype(np.float32)
