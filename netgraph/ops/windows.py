"""The arguments that convolution and pooling share, and the layouts that they come in."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import Shape, TensorType, ceil_div, inverse_permutation, require
from netgraph.ir.window import Window
from netgraph.primitives import transpose

VALID, SAME, CAFFE_POOLING, SAME_LOWER = 1, 2, 3, 4
"""The values of `legacy_pad`. The last is ONNX's, and not in Caffe2."""
_LARGEST = 1 << 24


class Windowed(Operator):
    """Each size may be given once for all axes, by `_h` and `_w`, or as a list."""

    kernel: int | None = None
    kernel_h: int | None = None
    kernel_w: int | None = None
    kernels: tuple[int, ...] = ()
    stride: int | None = None
    stride_h: int | None = None
    stride_w: int | None = None
    strides: tuple[int, ...] = ()
    dilation: int | None = None
    dilation_h: int | None = None
    dilation_w: int | None = None
    dilations: tuple[int, ...] = ()
    pad: int | None = None
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None
    pads: tuple[int, ...] = ()
    legacy_pad: Literal[0, 1, 2, 3, 4] = 0
    order: Literal["NCHW", "NHWC"] = "NCHW"

    def __post_init__(self) -> None:
        for name, least in (("stride", 1), ("dilation", 1), ("pad", 0), ("kernel", 0)):
            for value in self._given(name):
                if value is not None and not least <= value <= _LARGEST:
                    raise NetError(f"{name} must be from {least} to {_LARGEST}, not {value}")

    def _given(self, name: str) -> Sequence[int | None]:
        sides = [getattr(self, f"{name}_{side}") for side in ("tlbr" if name == "pad" else "hw")]
        if all(side is None for side in sides):
            return getattr(self, f"{name}s") or [getattr(self, name)]
        return [getattr(self, name) if side is None else side for side in sides]

    def per_axis(self, name: str, defaults: Shape) -> Shape:
        given = list(self._given(name))
        if given == [getattr(self, name)] and not getattr(self, f"{name}s"):
            given *= len(defaults)
        require(
            len(given) == len(defaults),
            f"{name}s has {len(given)} values, but X needs {len(defaults)}",
        )
        return tuple(
            d if value is None else value for value, d in zip(given, defaults, strict=True)
        )

    def channels_last(self, rank: int) -> Shape:
        """The order of axes that puts a tensor's channels last."""
        return (0, *range(2, rank), 1) if self.order == "NCHW" else tuple(range(rank))

    def parts(self, x: TensorType | np.ndarray) -> tuple[int, Shape, int]:
        """The batch size, the spatial size and the channels."""
        named = re.search(r"(\d)D", self.op_type)
        fits = x.ndim == int(named[1]) + 2 if named else 3 <= x.ndim <= 5
        require(
            fits,
            f"X must have a batch axis, a channel axis and {named[1] if named else '1 to 3'} spatial ones",
        )
        batch, *size, channels = (x.shape[axis] for axis in self.channels_last(x.ndim))
        return batch, tuple(size), channels

    def image_shape(self, batch: int, size: Shape, channels: int) -> Shape:
        return (batch, channels, *size) if self.order == "NCHW" else (batch, *size, channels)

    def to_last(self, graph: Graph, x: Value) -> Value:
        return transpose(graph, x, self.channels_last(x.ndim))

    def from_last(self, graph: Graph, x: Value) -> Value:
        return transpose(graph, x, inverse_permutation(self.channels_last(x.ndim)))

    def array_to_last(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.channels_last(x.ndim))

    def array_from_last(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(inverse_permutation(self.channels_last(x.ndim)))

    def window(self, size: Shape, kernel: Shape, round_up: bool = False) -> Window:
        rank, before, output = len(size), [], []
        strides, dilations = (self.per_axis(name, (1,) * rank) for name in ("stride", "dilation"))
        pads = self.per_axis("pad", (0,) * 2 * rank)
        require(min(kernel) > 0, f"the kernel must be at least 1 on each axis, not {list(kernel)}")
        require(all(size), "X has an empty spatial axis")
        require(
            self.legacy_pad in (0, CAFFE_POOLING) or not any(pads),
            "legacy_pad leaves no room for pads",
        )
        for axis, (extent, stride) in enumerate(zip(size, strides, strict=True)):
            span = (kernel[axis] - 1) * dilations[axis] + 1
            head = pads[axis]
            tail = pads[rank + axis]
            if self.legacy_pad in (SAME, SAME_LOWER):
                total = max((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
                head = (total + (self.legacy_pad == SAME_LOWER)) // 2
                tail = total - head
            slack = extent + head + (head if self.legacy_pad == CAFFE_POOLING else tail) - span
            count = slack // stride + 1
            if round_up or self.legacy_pad == CAFFE_POOLING:
                count = ceil_div(slack, stride) + 1
                count -= (count - 1) * stride >= extent + head
            require(
                count > 0, f"the kernel {list(kernel)} is larger than the padded input {list(size)}"
            )
            before.append(head)
            output.append(count)
        return Window(kernel, strides, dilations, tuple(before), tuple(output))

    def onnx_attributes(self, size: Shape, window: Window) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            "kernel_shape": list(window.kernel),
            "strides": list(window.strides),
        }
        if max(window.dilations) > 1:
            attributes["dilations"] = list(window.dilations)
        declared = self.per_axis("pad", (0,) * 2 * len(size))[len(size) :]
        needed = [
            reach - before - n
            for reach, before, n in zip(window.reach, window.before, size, strict=True)
        ]
        after = [
            max(n, min(d, n + s - 1), 0)
            for n, d, s in zip(needed, declared, window.strides, strict=True)
        ]
        return attributes | {"pads": [*window.before, *after]}

    def onnx_channels_first(self, onnx: Exporter, x: str, rank: int, back: bool = False) -> str:
        if self.order == "NCHW":
            return x
        return onnx.node(
            "Transpose",
            x,
            perm=[0, *range(2, rank), 1] if back else [0, rank - 1, *range(1, rank - 1)],
        )
