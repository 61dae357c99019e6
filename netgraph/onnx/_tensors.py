"""Between ONNX's types and tensors and netgraph's."""

import functools
import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netgraph.errors import FileError
from netgraph.io.mapping import require_intact
from netgraph.ir.declarations import Declaration
from netgraph.ir.emitter import check_size
from netgraph.ir.types import CODE_OF_DTYPE, SMALL_FLOATS, SMALL_INTEGERS, TensorType

DTYPE_OF_ELEMENT: dict[int, np.dtype] = {
    element: dtype
    for element in helper.get_all_tensor_dtypes()  # an older onnx lacks some of netgraph's
    if (dtype := helper.tensor_dtype_to_np_dtype(element)) in CODE_OF_DTYPE
}
DATA_FIELDS = (
    *(each.name for each in onnx.TensorProto.DESCRIPTOR.fields if each.name.endswith("_data")),
    "data_location",
)


def element_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else str(code)


@functools.lru_cache(4096)
def tensor_type(element: int, shape: tuple[int | None, ...] | None) -> onnx.TypeProto:
    """Shared, so not to be changed."""
    return helper.make_tensor_type_proto(element, shape)


def type_of_array(array: np.ndarray) -> onnx.TypeProto:
    return tensor_type(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def tensor_part(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    """Of a tensor, or of what a sequence or an optional holds. Empty for anything else."""
    if kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    return (kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind).tensor_type


def without_shape(kind: onnx.TypeProto) -> onnx.TypeProto:
    if kind.HasField("tensor_type"):
        return tensor_type(kind.tensor_type.elem_type, None)
    copy = onnx.TypeProto()
    copy.CopyFrom(kind)
    if tensor_part(copy).HasField("shape"):
        tensor_part(copy).ClearField("shape")
    return copy


def byte_count(tensor: onnx.TensorProto) -> int:
    """At most this many, if it is numeric. Reading its data to see would copy that."""
    dtype = DTYPE_OF_ELEMENT.get(tensor.data_type)
    return tensor.ByteSize() if dtype is None else math.prod(tensor.dims) * dtype.itemsize


def values_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> onnx.TensorProto:
    """The part that has the name and the dtype."""
    return tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
    """The dense values of a tensor whose data is in the message."""
    try:
        if isinstance(tensor, onnx.SparseTensorProto):
            return _densified(tensor)
        if min(tensor.dims, default=0) < 0:
            raise ValueError("it has a negative dimension")
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError, KeyError) as error:
        name = values_of(tensor).name
        raise FileError(f"the tensor {name!r} is malformed: {error}") from None


def array_of_bytes(tensor: onnx.TensorProto, data: np.ndarray) -> np.ndarray:
    """The values of a tensor whose `raw_data` is apart from it: a view, unless they are packed."""
    dtype = DTYPE_OF_ELEMENT[tensor.data_type]
    if byte_count(tensor) == data.nbytes and min(tensor.dims) >= 0:
        return data.view(dtype).reshape(tensor.dims)
    fields: dict[str, Any] = {
        "name": tensor.name,
        "dims": tensor.dims,
        "data_type": tensor.data_type,
    }
    return array_of(onnx.TensorProto(**fields, raw_data=data.tobytes()))


def store_in(tensor: onnx.TensorProto, array: np.ndarray) -> None:
    """Give a tensor these values. Its name and its notes stay."""
    require_intact(array)
    for field in (*DATA_FIELDS, "dims"):
        tensor.ClearField(field)
    tensor.dims.extend(array.shape)
    if array.dtype in SMALL_FLOATS + SMALL_INTEGERS or array.dtype not in CODE_OF_DTYPE:
        packed = numpy_helper.from_array(array)
        packed.ClearField("dims")
        tensor.MergeFrom(packed)
    else:  # merging would serialize it, which fails at 2 GiB
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.raw_data = array.tobytes()


def _densified(tensor: onnx.SparseTensorProto) -> np.ndarray:
    values, indices = array_of(tensor.values), array_of(tensor.indices)
    check_size(TensorType(tensor.dims, values.dtype))
    dense = np.zeros(tensor.dims, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def declaration_of(kind: onnx.TypeProto | None) -> Declaration | None:
    """None unless it is a tensor of a dtype that netgraph has."""
    if kind is None or kind.tensor_type.elem_type not in DTYPE_OF_ELEMENT:
        return None
    tensor = kind.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Declaration(
        DTYPE_OF_ELEMENT[tensor.elem_type], shape if tensor.HasField("shape") else None
    )


def value_info(name: str, declaration: Declaration) -> onnx.ValueInfoProto:
    dtype, shape = declaration
    dims = None if shape is None else [None if n == "" else n for n in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)
