"""Reading an ONNX file around its weights, which protobuf would otherwise copy twice."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

IN_PLACE = "netgraph_in_place"
"""The key in `external_data` that marks a tensor whose data was left in the model's own file."""

_LEAST_BYTES = 1 << 14
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_PATH_TO_WEIGHTS = [
    message.DESCRIPTOR.fields_by_name[name].number << 3 | _DELIMITED
    for message, name in (
        (ModelProto, "graph"),
        (GraphProto, "initializer"),
        (TensorProto, "raw_data"),
    )
]


def parse_around_weights(stream: BinaryIO, size: int) -> ModelProto:
    """The model, in which each large initializer says where in the stream its data is."""
    return ModelProto.FromString(_without(_PATH_TO_WEIGHTS, stream, size))


def _read_varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read(stream: BinaryIO, start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(end - start)


def _without(path: Sequence[int], stream: BinaryIO, end: int) -> bytes:
    """The message from here to `end`, less the large fields that these tags lead to."""
    pieces, note = [], b""
    unread = start = stream.tell()
    while start < end:
        tag, length = _read_varint(stream), 0
        if tag & 7 == _VARINT:
            _read_varint(stream)
        elif tag & 7 == _DELIMITED:
            length = _read_varint(stream)
        elif not (length := _FIXED_BYTES.get(tag & 7, 0)):
            raise DecodeError
        first = stream.tell()
        if first + length > end:
            raise DecodeError
        if tag == path[0] and length >= _LEAST_BYTES:
            pieces.append(_read(stream, unread, start))
            unread = first + length
            if path[1:]:
                stream.seek(first)
                inner = _without(path[1:], stream, unread)
                pieces += [_varint(tag), _varint(len(inner)), inner]
            else:
                note = _whereabouts(first, length)
        start = stream.seek(first + length, os.SEEK_SET)
    return b"".join([*pieces, _read(stream, unread, end), note])


def _whereabouts(offset: int, length: int) -> bytes:
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in ((IN_PLACE, 1), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()
