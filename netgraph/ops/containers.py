"""ONNX's sequences and optionals.

A sequence is an encoded blob: the bytes of its tensors, one after another. An optional that holds
a value is that value. So `Copy` and the watching ops take both as they are.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netgraph.errors import InputError
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.emitter import Emitter
from netgraph.ir.encoding import ENCODERS, Encoded
from netgraph.ir.export import Exporter
from netgraph.ir.operator import HostOperator, Operator
from netgraph.ir.registry import argument_fields, register
from netgraph.ir.types import (
    CODE_OF_DTYPE,
    FLOAT32,
    INDICES,
    UINT8,
    Shape,
    TensorType,
    dtype_of_code,
    normalize_axis,
    require,
)
from netgraph.proto import NetDef, TensorProto

_SEQUENCE_INPUTS, _OPTIONAL_INPUTS = "sequence_inputs_v1", "optional_inputs_v1"


class TensorSequence(list):
    """A list of arrays of one dtype that is fed as a sequence. A plain list would be stacked."""

    def __init__(self, tensors: Iterable[Any] = (), dtype: DTypeLike | None = None) -> None:
        super().__init__(np.asarray(each, dtype) for each in tensors)
        self.dtype = self[0].dtype if self else np.dtype(FLOAT32 if dtype is None else dtype)


@dataclasses.dataclass(frozen=True)
class ContainerLayout:
    dtype: np.dtype
    shapes: tuple[Shape, ...] | None
    """None for an optional without a value."""

    def __str__(self) -> str:
        if self.shapes is None:
            return "no value"
        return f"sequence of {len(self.shapes)} {self.dtype} tensors"

    @property
    def count(self) -> int:
        return sum(map(math.prod, self.shapes or ()))

    @property
    def shape(self) -> Shape:
        """To be watched, it is one list of all its numbers."""
        return (self.count,)

    def decode(self, data: np.ndarray) -> TensorSequence | None:
        if self.shapes is None:
            return None
        values, ends = data.view(self.dtype), itertools.accumulate(map(math.prod, self.shapes))
        bounds = zip(itertools.pairwise([0, *ends]), self.shapes, strict=True)
        return TensorSequence((values[a:b].reshape(shape) for (a, b), shape in bounds), self.dtype)


NO_VALUE = Encoded(np.empty(0, UINT8), ContainerLayout(FLOAT32, None))


def _packed(tensors: Sequence[Any], dtype: np.dtype) -> Encoded:
    for each in tensors:
        is_numeric = isinstance(each, np.ndarray) and each.dtype in CODE_OF_DTYPE
        require(is_numeric, "a sequence holds dense numeric tensors")
        require(each.dtype == dtype, f"a sequence of {dtype} cannot hold {each.dtype}")
    values = np.concatenate([np.empty(0, dtype), *(each.ravel() for each in tensors)])
    return Encoded(values.view(UINT8), ContainerLayout(dtype, tuple(x.shape for x in tensors)))


def _encode(value: Any) -> Encoded | None:
    if not isinstance(value, TensorSequence):
        return None
    return _packed(value, getattr(value[0], "dtype", value.dtype) if value else value.dtype)


ENCODERS.append(_encode)


def declare_containers(net: NetDef, sequences: Sequence[str], optionals: Sequence[str]) -> None:
    """Note which of the net's inputs are such. `declared_inputs` has their dtypes."""
    for argument, names in ((_SEQUENCE_INPUTS, sequences), (_OPTIONAL_INPUTS, optionals)):
        if names:
            net.arg.add(name=argument, strings=[name.encode() for name in names])


class Containers:
    """Lets a request give a plain list for a net's sequence, and None or nothing for an optional."""

    def __init__(self, net: NetDef) -> None:
        def listed(argument: str) -> list[str]:
            texts = (each for arg in net.arg if arg.name == argument for each in arg.strings)
            return [each.decode(errors="replace") for each in texts]

        sequences, self.optionals = listed(_SEQUENCE_INPUTS), listed(_OPTIONAL_INPUTS)
        self.names = {*sequences, *self.optionals}
        self._dtypes = {n: d.dtype for n, d in declared_inputs(net).items() if n in sequences}

    def encoded(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        changes: dict[str, Any] = {n: NO_VALUE for n in self.optionals if request.get(n) is None}
        for name, dtype in self._dtypes.items():
            if isinstance(given := request.get(name), list | tuple):
                changes[name] = TensorSequence(given, None if given else dtype)
        return {**request, **changes} if changes else request


class SequenceValues(Operator):
    """The numbers of all of a sequence's tensors, in one list."""

    reads_encoded = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(inputs[0].encoding.shape, inputs[0].encoding.dtype)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(inputs[0].reinterpret(outputs[0].shape, outputs[0].dtype), outputs[0])


def _is_missing(value: Any) -> bool:
    return isinstance(value, Encoded) and value.encoding == NO_VALUE.encoding


def _unpacked(value: Any) -> TensorSequence:
    layout = getattr(value, "encoding", None)
    if not isinstance(layout, ContainerLayout) or layout.shapes is None:
        raise InputError("S must be a sequence: feed one as netgraph.onnx.TensorSequence(arrays)")
    return layout.decode(value.data)  # type: ignore[return-value]


def _integers(role: str, value: Any) -> np.ndarray:
    require(isinstance(value, np.ndarray) and value.dtype in INDICES, f"{role} must be integers")
    return value


class _SameInOnnx(HostOperator):
    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        attributes = {name: int(getattr(self, name)) for name in argument_fields(type(self))}
        return [onnx.node(self.op_type, *inputs, **attributes)]


def _position(value: Any, length: int, last: int) -> int:
    require(_integers("position", value).size == 1, "position must be one number")
    at = value.item()
    require(-length <= at <= last, f"position {at} is out of range for a sequence of {length}")
    return at + length if at < 0 else at


@register("SequenceConstruct")
class SequenceConstruct(HostOperator):
    """S = [X, ...]. `dtype` is that of an empty one."""

    dtype: int = TensorProto.FLOAT
    signature = "X* -> S"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        dtype = dtype_of_code(self.dtype)
        return [_packed(inputs, getattr(inputs[0], "dtype", dtype) if inputs else dtype)]

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if inputs:
            return [onnx.node("SequenceConstruct", *inputs)]
        return [onnx.node("SequenceEmpty", dtype=dtype_of_code(self.dtype))]


@register("SequenceInsert")
class SequenceInsert(_SameInOnnx):
    """T = S with X put in before `position`, or at the end"""

    signature = "S, X, position? -> T"
    in_place = [(0, 0)]

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        tensors = _unpacked(inputs[0])
        at = _position(inputs[2], len(tensors), len(tensors)) if inputs[2:] else len(tensors)
        tensors.insert(at, inputs[1])
        return [_packed(tensors, tensors.dtype)]


@register("SequenceErase")
class SequenceErase(_SameInOnnx):
    """T = S without the tensor at `position`, or without the last"""

    signature = "S, position? -> T"
    in_place = [(0, 0)]

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        tensors, given = _unpacked(inputs[0]), inputs[1] if inputs[1:] else np.array(-1)
        del tensors[_position(given, len(tensors), len(tensors) - 1)]
        return [_packed(tensors, tensors.dtype)]


@register("SequenceAt")
class SequenceAt(_SameInOnnx):
    """Y = S[position]"""

    signature = "S, position -> Y"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        tensors = _unpacked(inputs[0])
        return [tensors[_position(inputs[1], len(tensors), len(tensors) - 1)]]


@register("SequenceLength")
class SequenceLength(_SameInOnnx):
    """The number of tensors in S, as an int64"""

    signature = "S -> length"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [np.int64(len(_unpacked(inputs[0])))]


@register("SplitToSequence")
class SplitToSequence(_SameInOnnx):
    """S = the parts of X along `axis`

    `split` lists their lengths, or is one length for all but the last. Without it each has length
    1, and keeps that axis only with `keepdims`.
    """

    axis: int = 0
    keepdims: bool = True
    signature = "X, split? -> S"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        x, split = inputs[0], _integers("split", inputs[1]) if inputs[1:] else np.array(1)
        require(isinstance(x, np.ndarray), "X must be a dense tensor")
        axis = normalize_axis(self.axis, x.ndim)
        extent = x.shape[axis]
        if split.ndim == 0:
            require(split > 0, f"split must be above 0, not {split}")
            bounds = [*range(0, extent, split.item()), extent]
        else:
            bounds = [0, *itertools.accumulate(split.ravel().tolist())]
            fits = bounds[-1] == extent and (split >= 0).all()
            require(fits, f"split must be lengths that add up to {extent}")
        parts = [x[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.pairwise(bounds)]
        if not (self.keepdims or inputs[1:]):
            parts = [each.squeeze(axis) for each in parts]
        return [_packed(parts, x.dtype)]


def joined(tensors: Sequence[np.ndarray], axis: int, new_axis: bool) -> np.ndarray:
    axis = normalize_axis(axis, tensors[0].ndim + new_axis)
    if new_axis:
        tensors = [np.expand_dims(each, axis) for each in tensors]
    first = tensors[0]
    rest = first.shape[:axis], first.shape[axis + 1 :], first.ndim, first.dtype
    for each in tensors:
        if (each.shape[:axis], each.shape[axis + 1 :], each.ndim, each.dtype) != rest:
            kinds = " and ".join(f"{x.dtype}{list(x.shape)}" for x in (first, each))
            raise InputError(f"{kinds} cannot be joined along axis {axis}")
    return np.concatenate(tensors, axis)


@register("ConcatFromSequence")
class ConcatFromSequence(_SameInOnnx):
    """Y = the tensors of S joined along `axis`, which is a new one with `new_axis`"""

    axis: int
    new_axis: bool = False
    signature = "S -> Y"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        tensors = _unpacked(inputs[0])
        require(tensors, "the sequence is empty")
        return [joined(tensors, self.axis, self.new_axis)]


@register("OptionalEmpty")
class OptionalEmpty(HostOperator):
    """An optional without a value. Fetching it gives None."""

    signature = "-> Y"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [NO_VALUE]


@register("OptionalHasElement")
class OptionalHasElement(_SameInOnnx):
    """Y = whether X is given and has a value"""

    signature = "X? -> Y"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [np.bool_(bool(inputs) and not _is_missing(inputs[0]))]


@register("OptionalGetElement")
class OptionalGetElement(_SameInOnnx):
    """Y = X, which must have a value"""

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        require(not _is_missing(inputs[0]), "the optional has no value")
        return inputs
