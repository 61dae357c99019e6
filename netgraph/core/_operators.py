"""Making one checked `OperatorDef`."""

import os
import sys
from collections.abc import Iterable
from typing import Any

import netgraph.ops  # importing it registers the ops
from netgraph import autodiff, proto, scope
from netgraph.errors import NetError
from netgraph.ir.arguments import make_argument
from netgraph.ir.blob import BlobReference
from netgraph.ir.registry import OPERATORS, has_argument, parse_operator, refuse_argument
from netgraph.ops import python

_PACKAGE = os.path.dirname(netgraph.ops.__path__[0]) + os.sep


class DataType:
    """The codes of `TensorProto.DataType`, as Cast's `to` and the fills' `dtype` take them."""

    UNDEFINED = proto.TensorProto.UNDEFINED
    FLOAT = proto.TensorProto.FLOAT
    INT32 = proto.TensorProto.INT32
    BYTE = proto.TensorProto.BYTE
    STRING = proto.TensorProto.STRING
    BOOL = proto.TensorProto.BOOL
    UINT8 = proto.TensorProto.UINT8
    INT8 = proto.TensorProto.INT8
    UINT16 = proto.TensorProto.UINT16
    INT16 = proto.TensorProto.INT16
    INT64 = proto.TensorProto.INT64
    FLOAT16 = proto.TensorProto.FLOAT16
    DOUBLE = proto.TensorProto.DOUBLE


def IsOperator(op_type: str) -> bool:
    return op_type in OPERATORS


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    """An engine is only a hint, so every op takes every engine."""
    return IsOperator(op_type)


def SetEnginePref(*preferences: Any, **more_preferences: Any) -> None:
    """An engine is only a hint, so a preference among engines changes nothing."""


SetGlobalEnginePref = SetOpEnginePref = SetPerOpEnginePref = SetEnginePref


def ScopedName(name: str) -> str:
    """A name with the current name scope before it."""
    return scope.CurrentNameScope() + name


def ScopedBlobReference(name: str, net: Any = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


def blob_names(blobs: Any) -> list[str]:
    """The full names of one blob, several, or a record's. Strings take the name scope."""
    if isinstance(blobs, str | bytes | BlobReference):
        blobs = [blobs]
    elif hasattr(blobs, "field_blobs"):
        blobs = blobs.field_blobs()
    elif not isinstance(blobs, Iterable) or hasattr(blobs, "dtype"):
        blobs = [] if blobs is None else [blobs]
    return [_blob_name(blob) for blob in blobs]


def _blob_name(blob: Any) -> str:
    if isinstance(blob, BlobReference):
        return str(blob)
    if isinstance(blob, str | bytes):
        return ScopedName(blob if isinstance(blob, str) else blob.decode())
    advice = ""
    if hasattr(blob, "dtype"):
        advice = " Feed an array with workspace.FeedBlob, or add it with net.Const."
    elif isinstance(blob, tuple):
        advice = " An op with several outputs returns a tuple: choose one."
    raise NetError(
        f"A blob is given by its name or a BlobReference, not by a {type(blob).__name__}.{advice}"
    )


def _users_line() -> str:
    """The innermost call from outside netgraph, as "file.py:12"."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    name = os.path.basename(frame.f_code.co_filename).encode(errors="replace").decode()
    return f"{name}:{frame.f_lineno}"


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: proto.DeviceOption | None = None,
    arg: Iterable[proto.Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> proto.OperatorDef:
    """An op in the current scopes. Keywords become its arguments, apart from those that are None.

    An unknown op type or argument, or the wrong number of inputs or outputs, is an error. But a
    type that has a registered gradient may be defined later, and so may its gradient op.
    """
    try:
        op = proto.OperatorDef(
            type=operator_type,
            input=blob_names(inputs),
            output=blob_names(outputs),
            name=str(name) if name else None,
            control_input=blob_names(control_input) if control_input else None,
            device_option=scope.CurrentDeviceScope() if device_option is None else device_option,
            engine=engine or None,
            debug_info=_users_line() if debug_info is None else debug_info,
            arg=arg,
        )
        if (seed := kwargs.pop("random_seed", None)) is not None:
            op.device_option.random_seed = seed
    except (TypeError, ValueError) as error:
        raise NetError(
            f"op {operator_type}: a name, device_option or random_seed is not valid. {error}"
        ) from None
    op.arg.extend(make_argument(key, value) for key, value in kwargs.items() if value is not None)
    if op.type in OPERATORS or op.type.removesuffix("Gradient") not in autodiff.USER_RULES:
        parse_operator(op, on_unknown=refuse_argument)
        for at in reversed(range(len(op.arg))):
            if not has_argument(OPERATORS[op.type], op.arg[at].name):
                del op.arg[at]
    return op


def CreatePythonOperator(
    f: python.Function,
    inputs: Any,
    outputs: Any,
    grad_f: python.Function | None = None,
    pass_workspace: bool = False,
    **kwargs: Any,
) -> proto.OperatorDef:
    """The op that `Net.Python` adds."""
    token = python.token_for(f, grad_f)
    return CreateOperator(
        "Python", inputs, outputs, token=token, pass_workspace=pass_workspace or None, **kwargs
    )
