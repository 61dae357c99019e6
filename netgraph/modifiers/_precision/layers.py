"""The ops of a net whose weights can be integers, and how each uses its weight."""

import dataclasses
from typing import Any

import numpy as np

from netgraph.ir.registry import parse_quietly
from netgraph.modifiers._precision.subject import Subject
from netgraph.ops.conv.layers import Conv
from netgraph.ops.matmul.dense import FC
from netgraph.ops.matmul.matrices import BatchMatMul, MatMul
from netgraph.ops.shaping.gathering import Gather
from netgraph.ops.vision.conv_transpose import ConvTranspose
from netgraph.proto import OperatorDef


@dataclasses.dataclass(eq=False)
class Layer:
    position: int
    op: OperatorDef
    axis: int
    """The weight has a scale for each index of this axis."""
    has_integer_input: bool = True
    """Whether its input can be 8 bits too, and not only its weight."""
    is_table: bool = False
    """It looks rows up. The weight is then its first input, and not its second."""
    is_matrix: bool = False
    """Each row of its input, along the last axis, makes one row of its result."""
    weight: np.ndarray = dataclasses.field(init=False)
    input_means: np.ndarray | None = None
    """The mean of each channel of a matrix product's input, once it is calibrated."""

    @property
    def weight_name(self) -> str:
        return self.op.input[0 if self.is_table else 1]

    @property
    def input_name(self) -> str:
        return self.op.input[1 if self.is_table else 0]

    def rows(self) -> np.ndarray:
        """The weight as a matrix with a row for each scale."""
        return np.moveaxis(self.weight, self.axis, 0).reshape(self.weight.shape[self.axis], -1)

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        shape = np.moveaxis(self.weight, self.axis, 0).shape
        return np.ascontiguousarray(np.moveaxis(rows.reshape(shape), 0, self.axis))


def _layer(subject: Subject, position: int, op: OperatorDef) -> Layer | None:
    if len(op.input) < 2 or not all(name in subject.types for name in op.input[:2]):
        return None
    x, w = (subject.types[name] for name in op.input[:2])
    parsed: Any = parse_quietly(op)
    if isinstance(parsed, Gather):
        is_table = x.ndim == 2 and parsed.axis == 0 and x.shape[1] >= 8  # or scales outweigh it
        return Layer(position, op, 0, has_integer_input=False, is_table=True) if is_table else None
    if isinstance(parsed, ConvTranspose):
        return Layer(position, op, 1 if parsed.order == "NCHW" else w.ndim - 1, False)
    if isinstance(parsed, Conv):
        return Layer(position, op, 0)
    if is_dense := isinstance(parsed, FC):
        axis, turned = 0 if parsed.outputs_first else w.ndim - 1, False
    elif isinstance(parsed, MatMul | BatchMatMul) and w.ndim == 2:
        axis, turned = 0 if parsed.trans_b else 1, parsed.trans_a
    else:
        return None
    y = subject.types.get(op.output[0], x)
    is_matrix = w.ndim == 2 and x.ndim >= 2 and not turned and x.shape[-1] == w.shape[1 - axis]
    is_matrix = is_matrix and x.shape[:-1] == y.shape[:-1] and len(op.input) <= 2 + is_dense
    return Layer(position, op, axis, is_matrix=is_matrix)


def find_layers(subject: Subject) -> list[Layer]:
    """The layers whose weight is a finite float32 constant, and whose input is no constant."""
    ops, constant = subject.draft.net.op, subject.constants
    found = (_layer(subject, position, op) for position, op in enumerate(ops))
    layers = [
        each
        for each in found
        if each and each.weight_name in constant and subject.is_float32(each.weight_name)
        if each.input_name not in constant and subject.rewritten.isdisjoint(each.op.input)
    ]
    weights = subject.values_of(subject.draft, {each.weight_name for each in layers})
    for each in layers:
        each.weight = weights[each.weight_name]
    return [each for each in layers if each.weight.size and np.isfinite(each.weight).all()]
