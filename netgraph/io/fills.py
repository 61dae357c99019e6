"""Weights as the fill ops of an init net, in op types that Caffe2 has too.

int8 and the compact dtypes are written as their bytes, which Caffe2 cannot read.
"""

import warnings
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from netgraph.errors import InputError, NetgraphWarning
from netgraph.ir.arguments import make_argument
from netgraph.ir.encoding import Int8Tensor
from netgraph.ir.types import CODE_OF_DTYPE, COMPACT
from netgraph.proto import NetDef

_FILLS = {
    "float32": "GivenTensorFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "bool": "GivenTensorBoolFill",
    "object": "GivenTensorStringFill",
}
_FLOAT32S_IN_A_FLOAT64 = 3


def _add(net: NetDef, op_type: str, inputs: list[str], output: str, **args: Any) -> None:
    op = net.op.add(type=op_type, input=inputs, output=[output])
    op.arg.extend(make_argument(name, value) for name, value in args.items())


def _spare_name(wanted: str, taken: Container[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted


def _add_float64(net: NetDef, name: str, array: np.ndarray, spare: str) -> None:
    """An argument's floats have 32 bits, so the value is written as a sum of such terms."""
    rest = array
    for term in range(_FLOAT32S_IN_A_FLOAT64):
        target = spare if term else name
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = rest.astype(np.float32)
            rest = np.where(np.isfinite(rest), rest - rounded, 0)
        _add(net, "GivenTensorDoubleFill", [], target, shape=array.shape, values=rounded)
        if term:
            _add(net, "Add", [name, target], name)
        if not rest.any() or np.isinf(rest).any():
            break
    if rest.any():
        notice = f"Blob {name!r} holds values beyond float32's range, which a NetDef cannot keep."
        warnings.warn(notice, NetgraphWarning, stacklevel=1)


def _add_int8(net: NetDef, name: str, value: Int8Tensor) -> None:
    data, is_bias = value.data, value.data.dtype == np.int32
    args = {"shape": data.shape, "Y_scale": value.scale, "Y_zero_point": value.zero_point}
    op_type = "Int8GivenIntTensorFill" if is_bias else "Int8GivenTensorFill"
    _add(net, op_type, [], name, values=data if is_bias else data.tobytes(), **args)


def add_fills(net: NetDef, weights: Mapping[str, Any]) -> None:
    for name, value in weights.items():
        if isinstance(value, Int8Tensor):
            _add_int8(net, name, value)
            continue
        if not isinstance(value, np.ndarray | np.generic | bytes):
            raise InputError(f"A NetDef cannot hold the sparse blob {name!r}: use a checkpoint.")
        array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
        if array.dtype.name in _FILLS:
            _add(net, _FILLS[array.dtype.name], [], name, shape=array.shape, values=array)
        elif array.dtype == np.float64:
            _add_float64(net, name, array, _spare_name(f"{name}_term", weights))
        elif array.dtype == np.uint8:
            values = [array.tobytes()]
            _add(
                net, "GivenTensorByteStringToUInt8Fill", [], name, shape=array.shape, values=values
            )
        elif array.dtype in COMPACT or array.dtype == np.int8:
            args = {"shape": array.shape, "dtype": CODE_OF_DTYPE[array.dtype]}
            _add(net, "GivenTensorFill", [], name, values=array.tobytes(), **args)
        elif array.dtype in CODE_OF_DTYPE:  # converted from a dtype that has a fill
            spare = _spare_name(f"{name}_wide", weights)
            add_fills(net, {spare: array.astype(np.int64)})
            _add(net, "Cast", [spare], name, to=CODE_OF_DTYPE[array.dtype])
        else:
            raise InputError(f"A NetDef cannot hold {name!r}, of {array.dtype}.")


def init_net_for(weights: Mapping[str, Any], name: str = "init") -> NetDef:
    net = NetDef(name=name, external_output=list(weights))
    add_fills(net, weights)
    return net
