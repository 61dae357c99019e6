"""Caffe2's Int8 layers. Each is a float op between a dequantization and a quantization.

The passes turn those with weights into products of integers.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.encoding import Encoded, Quantization
from netgraph.ir.expr import maximum
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import argument_fields, operator_class, register
from netgraph.ir.types import FLOAT32, INT32, UINT8, TensorType, require
from netgraph.ops.conv.layers import Conv
from netgraph.ops.detection.roi_align import RoIAlign
from netgraph.ops.elementwise.activations import LeakyRelu, Relu, Sigmoid
from netgraph.ops.elementwise.arithmetic import Add
from netgraph.ops.elementwise.variadic import Sum
from netgraph.ops.matmul.dense import FC
from netgraph.ops.pool.layers import AveragePool, MaxPool
from netgraph.ops.quantized.tensors import (
    Int8Operator,
    int8_reference,
    int8_sample,
    require_int8,
    to_int8,
)
from netgraph.ops.shaping.joining import Concat
from netgraph.ops.shaping.slicing import Slice
from netgraph.ops.shaping.transposing import Transpose
from netgraph.ops.shaping.views import Flatten, Reshape
from netgraph.ops.softmax.ops import Softmax
from netgraph.ops.vision.channels import ChannelShuffle
from netgraph.ops.vision.conv_transpose import ConvTranspose
from netgraph.ops.vision.resizing import ResizeNearest
from netgraph.primitives import elementwise
from netgraph.primitives.quantizing import encoded_as, real_values


class _Int8Layer(Int8Operator):
    float_type: ClassVar[str]
    keeps_levels: ClassVar[bool]
    """Y has X's scale and zero point, unless it is given its own."""
    has_bias: ClassVar[bool]
    plain_operands: ClassVar[bool]
    """The inputs after the first are ordinary tensors, such as a shape."""
    sample: ClassVar[Callable[[np.random.Generator], Sample]]

    def __post_init__(self) -> None:
        super().__post_init__()
        cls = operator_class(self.float_type)
        args = {field.name: getattr(self, field.name) for field in argument_fields(cls).values()}
        self.float_op = cls(op_type=self.float_type, output_count=self.output_count, **args)
        self.rectifies = self.op_type == f"Int8{self.float_type}Relu"

    def _form(self, x: Any) -> Quantization:
        return self.quantization(x.encoding) if self.keeps_levels else self.quantization()

    def _bias_form(self, inputs: Sequence[Any]) -> Quantization | None:
        """A bias is added to the sum of integer products, whatever scale it states."""
        if not self.has_bias or len(inputs) < 3:
            return None
        return Quantization(inputs[0].encoding.scale * inputs[1].encoding.scale, 0)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        for at, x in enumerate(inputs):
            if at and self.plain_operands:
                require(x.encoding is None, f"input {at} must be an ordinary tensor")
            else:
                is_bias = at == 2 and self.has_bias
                require_int8(f"input {at}", x, [INT32 if is_bias else UINT8])
        y, *rest = self.float_op.infer([x.like(dtype=FLOAT32) if x.encoding else x for x in inputs])
        return [TensorType(y.shape, UINT8, self._form(inputs[0])), *rest]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        if form := self._bias_form(inputs):
            inputs = [*inputs[:2], encoded_as(graph, inputs[2], form)]
        y, *rest = graph.add(
            self.float_op, *(real_values(graph, x) if x.encoding else x for x in inputs)
        )
        if self.rectifies:
            y = elementwise(graph, lambda y: maximum(y, 0), y)
        return [to_int8(graph, y, self._form(inputs[0])), *rest]

    def reference(self, *inputs: Any) -> Any:
        if form := self._bias_form(inputs):
            inputs = (*inputs[:2], Encoded(inputs[2].data, form))
        reals = [x.encoding.decode(x.data).toarray() if type(x) is Encoded else x for x in inputs]
        results = self.float_op.reference(*reals)
        y, *rest = results if isinstance(results, tuple | list) else [results]
        y = np.maximum(y, 0) if self.rectifies else y
        return int8_reference(np.asarray(y), self._form(inputs[0])), *rest

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        good = cls.sample(rng)
        yield good
        bare = good.inputs[0].data
        yield Sample(bare, *good.inputs[1:], **good.args, error="must be an Int8 blob")


def _define(
    float_class: type[Operator],
    *inputs: Any,
    keeps_levels: bool = False,
    has_bias: bool = False,
    plain_operands: bool = False,
    with_relu: bool = False,
    **args: Any,
) -> None:
    """Register the Int8 form of an op. `inputs` (shapes, or values) and `args` make its sample."""
    float_type, name = float_class.__name__, f"Int8{float_class.__name__}"
    fields = argument_fields(float_class).values()
    members: dict[str, Any] = {
        f.name: f.default for f in fields if f.default is not dataclasses.MISSING
    }
    if "order" in members and float_type != "Concat":
        members["order"] = "NHWC"
    if float_class is AveragePool:
        members["count_include_pad"] = True
    if not keeps_levels:
        args |= {"Y_scale": 0.03, "Y_zero_point": 110}

    def sample(rng: np.random.Generator) -> Sample:
        return Sample(*(int8_sample(rng, *x) if type(x) is tuple else x for x in inputs), **args)

    formula = f"Y = {float_type} on Int8 blobs, with Y_scale and Y_zero_point"
    remarks = ["Y has X's scale and zero point by default."] * keeps_levels
    remarks += [f"{name}Relu also takes the maximum with 0."] * with_relu
    remarks += ["b is int32, in units of X's scale times W's."] * has_bias
    members |= {
        "__doc__": f"{formula}\n\n{' '.join(remarks)}".strip(),
        "__module__": __name__,
        "__annotations__": {field.name: field.type for field in fields},
        "signature": float_class.signature,
        "in_place": float_class.in_place,
        "ignored_args": float_class.ignored_args,
        "float_type": float_type,
        "keeps_levels": keeps_levels,
        "has_bias": has_bias,
        "plain_operands": plain_operands,
        "sample": staticmethod(sample),
    }
    register(name, *[f"{name}Relu"] * with_relu)(type(name, (_Int8Layer,), members))


_IMAGE = (2, 4, 5, 6)
_BIAS = Encoded(np.array([900, -4000, 70], np.int32), Quantization(1.0, 0))

_define(Conv, _IMAGE, (3, 3, 3, 6), _BIAS, has_bias=True, kernel=3, pad=1, with_relu=True)
_define(ConvTranspose, _IMAGE, (6, 2, 2, 3), _BIAS, has_bias=True, kernel=2, stride=2)
_define(FC, (5, 12), (3, 12), _BIAS, has_bias=True)
_define(Add, _IMAGE, _IMAGE, with_relu=True)
_define(Sum, _IMAGE, _IMAGE, with_relu=True)
_define(AveragePool, _IMAGE, kernel=2, with_relu=True)
_define(LeakyRelu, _IMAGE, alpha=0.25)
_define(Sigmoid, _IMAGE)
_define(Softmax, (3, 7))
_define(
    RoIAlign,
    _IMAGE,
    np.array([[1, 0, 1, 3, 3]], np.float32),
    pooled_h=2,
    pooled_w=2,
    plain_operands=True,
)
_define(MaxPool, _IMAGE, kernel=2, keeps_levels=True, with_relu=True)
_define(Relu, _IMAGE, keeps_levels=True)
_define(ChannelShuffle, _IMAGE, group=2, keeps_levels=True)
_define(Concat, _IMAGE, _IMAGE, order="NHWC", keeps_levels=True)
_define(Flatten, _IMAGE, keeps_levels=True)
_define(Reshape, _IMAGE, shape=[8, -1], keeps_levels=True, plain_operands=True)
_define(ResizeNearest, _IMAGE, width_scale=2.0, keeps_levels=True)
_define(Slice, (3, 7), starts=[1, 2], ends=[-1, 5], keeps_levels=True, plain_operands=True)
_define(Transpose, _IMAGE, keeps_levels=True)
