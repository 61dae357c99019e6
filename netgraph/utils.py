"""Small helpers under Caffe2's names: arguments, tensors as messages, and layouts."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from netgraph import proto
from netgraph.errors import NetError
from netgraph.io import minidb
from netgraph.ir.arguments import argument_value, make_argument
from netgraph.ir.blob import BlobReference
from netgraph.ir.types import CODE_OF_DTYPE

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "debug",
    "raiseIfNotEqual",
]

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"


def MakeArgument(key: str, value: Any) -> proto.Argument:
    """The `Argument` that holds a number, a string, a net or a list. An array is flattened."""
    return make_argument(key, value)


def ArgsToDict(args: Iterable[proto.Argument]) -> dict[str, Any]:
    values = {arg.name: argument_value(arg) for arg in args}
    return {key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in values.items()}


def NumpyArrayToCaffe2Tensor(arr: np.ndarray, name: str | None = None) -> proto.TensorProto:
    array = np.asarray(arr)
    if array.dtype not in CODE_OF_DTYPE:
        raise NetError(f"A TensorProto cannot hold {array.dtype}.")
    (tensor,) = minidb.tensor_chunks(name or "", array, max(array.size, 1))
    tensor.ClearField("segment")
    tensor.ClearField("device_detail")
    return tensor


def Caffe2TensorToNumpyArray(tensor: proto.TensorProto) -> np.ndarray:
    try:
        return minidb.joined_chunks([tensor])
    except ValueError as error:
        raise NetError(f"The tensor {tensor.name!r} {error}.") from None


def OpAlmostEqual(
    op_a: proto.OperatorDef, op_b: proto.OperatorDef, ignore_fields: Any = None
) -> bool:
    """Whether two ops are equal, apart from `debug_info` and the fields named."""
    ignored = [ignore_fields] if isinstance(ignore_fields, str) else ignore_fields or []

    def compared(op: proto.OperatorDef) -> proto.OperatorDef:
        copy = proto.OperatorDef()
        copy.CopyFrom(op)
        for field in ("debug_info", *ignored):
            copy.ClearField(field)  # type: ignore[arg-type]
        return copy

    return compared(op_a) == compared(op_b)


def BuildUniqueMutexIter(
    init_net: Any,
    net: Any,
    iter: str | None = None,
    iter_mutex: str | None = None,
    iter_val: int = 0,
) -> BlobReference:
    """The int64 blob that counts a net's runs. Its ops are added on the first call only."""
    counter = BlobReference(iter or OPTIMIZER_ITERATION_NAME, net)
    if not init_net.BlobIsDefined(counter):
        cpu = proto.DeviceOption(device_type=proto.CPU, extra_info=["device_type_override:cpu"])
        mutex = BlobReference(iter_mutex or ITERATION_MUTEX_NAME)
        init_net.ConstantFill(
            [], counter, shape=[1], value=iter_val, dtype=proto.TensorProto.INT64, device_option=cpu
        )
        init_net.CreateMutex([], mutex, device_option=cpu)
        net.AtomicIter([mutex, counter], counter, device_option=cpu)
    return counter


def NHWC2NCHW(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, 1, -1)


def raiseIfNotEqual(a: Any, b: Any, msg: str) -> None:
    if a != b:
        raise NetError(f"{msg}: {a} is not {b}.")


def debug(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function so that, in a terminal, an error in it opens the debugger."""

    @functools.wraps(f)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return f(*args, **kwargs)
        except Exception:
            if sys.stdin and sys.stdin.isatty():
                import pdb

                traceback.print_exc()
                pdb.post_mortem()
            raise

    return watched
