"""How every fill finds its shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.operator import Operator
from netgraph.ir.types import MAX_RANK, Shape, TensorType, require
from netgraph.ops.small_inputs import integer_list


class Fill(Operator):
    """The shape is `shape`; or the input's shape, or its values, followed by `extra_shape`."""

    shape: tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False
    signature = "like? -> Y"
    in_place = [(0, 0)]

    def __post_init__(self) -> None:
        if any(n < 0 for n in (*self.shape, *self.extra_shape)):
            raise NetError(f"a shape cannot be negative: {[*self.shape, *self.extra_shape]}")

    def output_shape(self, inputs: Sequence[Any]) -> Shape:
        """`inputs` are tensor types or, for a reference, arrays."""
        if not inputs:
            needs_input = self.extra_shape or self.input_as_shape
            require(not needs_input, "extra_shape and input_as_shape need an input")
            return self.shape
        require(not self.shape, "it takes either an input or the argument 'shape'")
        like = inputs[0]
        if not self.input_as_shape:
            return like.shape + self.extra_shape
        given = integer_list("the shape", like, MAX_RANK)
        require(all(n >= 0 for n in given), f"a shape cannot be negative: {given}")
        return (*given, *self.extra_shape)

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.output_shape(inputs), self.output_dtype(inputs))]

    def gradient(self, back: Backward) -> None:
        pass


def converted(values: Any, dtype: np.dtype) -> np.ndarray:
    """Numbers from an argument as `dtype`. Floats may round; integers must stay as they are."""
    given = np.asarray(values)
    with np.errstate(all="ignore"):
        result = given.astype(dtype, copy=False)
    if dtype.kind in "iu" and (changed := result != given).any():
        raise NetError(f"{given[changed].flat[0]} does not fit in {dtype}")
    return result
