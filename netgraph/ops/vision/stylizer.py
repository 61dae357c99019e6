"""The first and last ops of Caffe2's style-transfer nets."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, INT64, UINT8, TensorType, require, require_dtype
from netgraph.ops.fills.random import GaussianFill
from netgraph.ops.images import TO_NCHW, TO_NHWC
from netgraph.primitives import concatenate, elementwise, reshape, transpose

_COLOURS = 3


def _check_mean(mean: TensorType) -> None:
    require_dtype("the mean", mean, [FLOAT32])
    require(mean.size == _COLOURS, f"the mean must have {_COLOURS} values, not {mean.size}")


def _onnx_mean(onnx: Exporter, mean: str) -> str:
    return onnx.node("Reshape", mean, onnx.constant([_COLOURS], INT64))


class _CentredColours(Operator):
    """The first three channels of NHWC bytes as floats, less their means."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType((*inputs[0].shape[:3], _COLOURS), FLOAT32)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        colours, mean = inputs[0].along(3, 0, _COLOURS), inputs[1].flat()
        emit.map(lambda x, mean: cast(x, FLOAT32) - mean, [colours, mean], outputs)


@register("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
class StylizerPreprocess(Operator):
    """From (N, H, W, 4) bytes to (N, 3, H, W) floats: `colour - mean + noise`.

    The noise is Gaussian, with the standard deviation `noise_std`.
    """

    noise_std: float = 10.0
    signature = "X, mean -> Y"
    ignored_args = ("noise_size",)

    def __post_init__(self) -> None:
        if not self.noise_std >= 0:
            raise NetError(f"noise_std cannot be {self.noise_std}")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, mean = inputs
        require_dtype("the image", x, [UINT8])
        require(x.ndim == 4 and x.shape[3] == 4, "the image must have shape [N, H, W, 4]")
        _check_mean(mean)
        return [TensorType((x.shape[0], _COLOURS, *x.shape[1:3]), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        y = graph.apply(_CentredColours(), *inputs)
        if self.noise_std:
            noise = graph.apply(GaussianFill(shape=y.shape, std=self.noise_std))
            y = elementwise(graph, lambda y, noise: y + noise, y, noise)
        return [transpose(graph, y, TO_NCHW)]

    def reference(self, *inputs: Any) -> Any:
        """Without the noise."""
        x, mean = inputs
        return (x[..., :_COLOURS] - mean.ravel()).transpose(TO_NCHW)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        colours = onnx.node("Gather", inputs[0], onnx.constant(range(_COLOURS), INT64), axis=3)
        y = onnx.node("Sub", onnx.node("Cast", colours, to=FLOAT32), _onnx_mean(onnx, inputs[1]))
        if self.noise_std:
            y = onnx.node("Add", y, onnx.node("RandomNormalLike", y, scale=self.noise_std))
        return [onnx.node("Transpose", y, perm=list(TO_NCHW))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.integers(256, size=(2, 3, 5, 4), dtype=UINT8)
        mean = np.array([104, 117, 123.5], "f4")
        yield Sample(x, mean, noise_std=0.0)
        yield Sample(x[:0], mean, noise_std=0.0)
        yield Sample(x[..., :3], mean, error="N, H, W, 4")


def _to_byte(x: Any, mean: Any) -> Any:
    value = x + mean
    return cast(where(value > 255, 255, where(value > 0, value, 0)), UINT8)


@register("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
class StylizerDeprocess(Operator):
    """From (N, 3, H, W) floats to (N, H, W, 4) bytes: `floor(clip(X + mean, 0, 255))`, then 255."""

    signature = "X, mean -> Y"
    picture_form = ("bgra", "nhwc")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, mean = inputs
        require_dtype("the image", x, [FLOAT32])
        require(x.ndim == 4 and x.shape[1] == _COLOURS, "the image must have shape [N, 3, H, W]")
        _check_mean(mean)
        return [TensorType((x.shape[0], *x.shape[2:], 4), UINT8)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, mean = transpose(graph, inputs[0], TO_NHWC), reshape(graph, inputs[1], [_COLOURS])
        opaque = graph.constant(np.full((*x.shape[:3], 1), 255), UINT8)
        return [concatenate(graph, [elementwise(graph, _to_byte, x, mean), opaque], 3)]

    def reference(self, *inputs: Any) -> Any:
        colours = np.clip(inputs[0].transpose(TO_NHWC) + inputs[1].ravel(), 0, 255).astype(UINT8)
        return np.pad(colours, [(0, 0)] * 3 + [(0, 1)], constant_values=255)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.node("Transpose", inputs[0], perm=list(TO_NHWC))
        low, high = onnx.constant(0, FLOAT32), onnx.constant(255, FLOAT32)
        colours = onnx.node("Clip", onnx.node("Add", x, _onnx_mean(onnx, inputs[1])), low, high)
        opaque = onnx.node("Pad", colours, onnx.constant([0] * 7 + [1], INT64), high)
        return [onnx.node("Cast", opaque, to=UINT8)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(0, 150, (2, 3, 4, 5)).astype(FLOAT32)
        mean = np.array([104, 117, 123.5], "f4")
        yield Sample(x, mean)
        yield Sample(x[:0], mean)
        yield Sample(x, mean[:2], error="3 values")
