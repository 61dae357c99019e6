"""NetDef files, binary and text."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from netgraph._settings import settings
from netgraph.errors import LimitError, NetgraphWarning
from netgraph.io.atomic import PathLike, atomic_write, check_writable
from netgraph.io.content import Kind, Source
from netgraph.ir.arguments import nested_nets
from netgraph.proto import NetDef

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txt", ".textproto", ".txtpb")

_PROTOBUF_BYTES = (1 << 31) - 1
_CAFFE_LAYER_FIELD = 100
_ORIGINAL_CAFFE = "a net for the original Caffe, not a Caffe2 NetDef. Convert it to ONNX first"
_OTHER_FORMATS = {
    r"layers?|input|input_dim|input_shape|base_lr|test_iter": _ORIGINAL_CAFFE,
    r"node": "a TensorFlow graph, not a NetDef. Convert it to ONNX first",
    r"ir_version": "an ONNX model in text form. Save it as a binary .onnx file",
    r"network|execution_step": "a PlanDef, not a NetDef",
}
# Strings and comments are matched only to be passed over.
_OLD_FIELD_NAME = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*)|\bcuda_gpu_id\b""")


def read_netdef(source: Source) -> NetDef:
    if source.kind not in (Kind.TEXT, Kind.BINARY):
        raise source.mistaken_for("a net")
    net = _parse_text(source) if source.kind is Kind.TEXT else _parse_binary(source)
    _check_limits(net, source.path)
    return net


def _too_deep(path: PathLike) -> LimitError:
    return LimitError(
        f"{path} nests nets too deep: the limit is {settings.max_nesting} (NETGRAPH_MAX_NESTING)."
    )


def _check_limits(net: NetDef, path: PathLike) -> None:
    level, count = [net], 0
    for _ in range(settings.max_nesting + 1):
        count += sum(len(each.op) for each in level)
        if count > settings.max_ops:
            raise LimitError(
                f"{path} is over the limit of {settings.max_ops:,} ops (NETGRAPH_MAX_OPS)."
            )
        level = [inner for each in level for op in each.op for inner in nested_nets(op)]
        if not level:
            return
    raise _too_deep(path)


def _parse_text(source: Source) -> NetDef:
    text, net = source.text(), NetDef()
    if "cuda_gpu_id" in text:
        text = _OLD_FIELD_NAME.sub(lambda match: match[1] or "device_id", text)
    try:
        text_format.Parse(text, net)
    except RecursionError:
        raise _too_deep(source.path) from None
    except (text_format.ParseError, ValueError) as error:
        raise source.error(_text_problem(error, text)) from None
    if not net.ListFields():
        raise source.error("is empty, but for spaces and comments")
    return net


def _text_problem(error: Exception, text: str) -> str:
    for fields, what in _OTHER_FORMATS.items():
        if re.search(rf'NetDef" has no field named "({fields})"', str(error)):
            return f"is {what}"
    # protobuf starts with the position and may quote the whole line, which can be megabytes.
    detail = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)[:200].rstrip(".")
    line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    place = f"line {line}: " if line else ""
    cause = "looks truncated" if text.count("{") > text.count("}") else "is not a valid text NetDef"
    return f"{cause}: {place}{detail}"


def _parse_binary(source: Source) -> NetDef:
    if source.size > _PROTOBUF_BYTES:
        raise LimitError(f"{source.path} is over protobuf's limit of 2 GiB.")
    try:
        net = NetDef.FromString(source.stream.read())
    except (DecodeError, RecursionError, UnicodeDecodeError) as error:
        if re.search("depth|nesting", str(error), re.IGNORECASE):
            raise _too_deep(source.path) from None
        raise source.error(
            "is truncated, damaged or nested too deep, or else it is not a NetDef"
        ) from None
    fields = UnknownFieldSet(net)
    unknown = {fields[at].field_number for at in range(len(fields))}
    if not net.op and _CAFFE_LAYER_FIELD in unknown:
        raise source.error(f"is {_ORIGINAL_CAFFE}")
    if not (any(op.type for op in net.op) if net.op else not unknown):
        raise source.error("is some protobuf message, but not a NetDef: it holds no ops")
    if not _names_are_text(net):
        raise source.error("is damaged, or is not a NetDef: a name in it is not UTF-8")
    return net


def _names_are_text(net: NetDef) -> bool:
    """protobuf hands back a proto2 string as bytes when it cannot decode it."""
    names = [net.name, *net.external_input, *net.external_output]
    for op in net.op:
        names += [op.type, op.name, op.engine, *op.input, *op.output, *(a.name for a in op.arg)]
        if not all(map(_names_are_text, nested_nets(op))):
            return False
    return all(isinstance(name, str) for name in names)


def _too_large(path: PathLike) -> LimitError:
    return LimitError(
        f"Cannot write {path}: the net is over protobuf's limit of 2 GiB. "
        "Keep its weights in a checkpoint instead."
    )


def _fewest_bytes(value: Any) -> int:
    """That it takes in a fill op, where each float has a tag and each integer at least a byte."""
    if not isinstance(value, np.ndarray):
        return 0
    return 5 * value.size if value.dtype in ("f4", "f8") else min(value.nbytes, 2 * value.size)


def check_room(path: PathLike, weights: Mapping[str, Any]) -> None:
    """Refuse now what `write_netdef` would refuse after the slow work of making fill ops."""
    check_writable(path)
    if sum(map(_fewest_bytes, weights.values())) > _PROTOBUF_BYTES:
        raise _too_large(path)


def serialized(net: NetDef, path: PathLike) -> bytes:
    """What to write under `path`: text for the usual text suffixes, and otherwise binary."""
    try:
        data = net.SerializeToString()
    except (EncodeError, ValueError):
        data = None
    if data is None or len(data) > _PROTOBUF_BYTES:
        raise _too_large(path)
    if Path(path).suffix.lower() not in TEXT_SUFFIXES:
        return data
    known = NetDef.FromString(data)
    known.DiscardUnknownFields()
    if known.ByteSize() != len(data):
        notice = f"{path} leaves out fields that netgraph does not know. A binary file keeps them."
        warnings.warn(notice, NetgraphWarning, stacklevel=1)
    return text_format.MessageToString(known, as_utf8=True).encode()


def write_netdef(net: NetDef, path: PathLike) -> None:
    data = serialized(net, path)
    with atomic_write(path) as file:
        file.write(data)
