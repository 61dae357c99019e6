"""Caffe2's minidb files: (key, value) records. A blob is a BlobProto, or is cut into several."""

import collections
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError

from netgraph.errors import FileError, InputError
from netgraph.io.atomic import PathLike, atomic_write
from netgraph.io.content import Kind, Source
from netgraph.ir.emitter import check_size
from netgraph.ir.encoding import Int8Tensor
from netgraph.ir.types import CODE_OF_DTYPE, DTYPE_OF_CODE, MAX_RANK, TensorType
from netgraph.proto import BlobProto, TensorProto

CHUNK_ELEMENTS = 1_000_000

_LENGTHS = struct.Struct("<ii")
_CHUNK_MARK = "#%"
_TEXT_TYPE = "std::string"
_FIELDS = {
    "float32": ("float_data", np.float32),
    "float64": ("double_data", np.float64),
    "int64": ("int64_data", np.int64),
    "object": ("string_data", object),
}
_NARROW_FIELD = ("int32_data", np.int32)

Value = np.ndarray | bytes
Record = tuple[bytes, bytes]


def tensor_chunks(name: str, array: np.ndarray, chunk_size: int) -> Iterator[TensorProto]:
    code = TensorProto.STRING if array.dtype == object else CODE_OF_DTYPE[array.dtype]
    if code not in TensorProto.DataType.values():
        raise InputError(f"minidb cannot hold {name!r}, of {array.dtype}: use netgraph.checkpoint")
    field, carrier = _FIELDS.get(array.dtype.name, _NARROW_FIELD)
    flat = (array.view(np.uint16) if array.dtype == np.float16 else array).ravel()
    for begin in range(0, max(flat.size, 1), chunk_size):
        part = flat[begin : begin + chunk_size]
        chunk = TensorProto(name=name, dims=array.shape, data_type=code)  # type: ignore[arg-type]
        chunk.device_detail.device_type = 0
        chunk.segment.begin, chunk.segment.end = begin, begin + part.size
        getattr(chunk, field).extend(part.astype(carrier).tolist())
        yield chunk


def _records(name: str, value: Value, chunk_size: int) -> Iterator[tuple[str, BlobProto]]:
    if isinstance(value, bytes):
        yield name, BlobProto(name=name, type=_TEXT_TYPE, content=bytes(value))
    elif isinstance(value, np.ndarray):
        for number, chunk in enumerate(tensor_chunks(name, value, chunk_size)):
            yield f"{name}{_CHUNK_MARK}{number}", BlobProto(name=name, type="Tensor", tensor=chunk)
    else:
        kind = "Int8" if isinstance(value, Int8Tensor) else "sparse"
        raise InputError(f"minidb cannot hold the {kind} blob {name!r}: use netgraph.checkpoint")


def blob_records(blobs: Mapping[str, Value], chunk_size: int = CHUNK_ELEMENTS) -> Iterator[Record]:
    for name, value in blobs.items():
        for key, record in _records(name, value, chunk_size):
            yield key.encode(), record.SerializeToString()


def write_records(file: IO[bytes], records: Iterable[Record]) -> None:
    for record in records:
        file.writelines([_LENGTHS.pack(*map(len, record)), *record])


def write_minidb(
    path: PathLike, blobs: Mapping[str, Value], chunk_size: int = CHUNK_ELEMENTS
) -> None:
    with atomic_write(path) as file:
        write_records(file, blob_records(blobs, chunk_size))


def _places(source: Source) -> Iterator[tuple[bytes, int, int]]:
    """Each record's key, and the offset and length of its value."""
    if source.kind not in (Kind.MINIDB, Kind.BINARY):
        raise source.mistaken_for("a minidb database")
    stream, offset, which = source.stream, 0, "the first record"
    while offset < source.size:
        stream.seek(offset)
        key_length, length = _LENGTHS.unpack(stream.read(_LENGTHS.size).ljust(8, b"\xff"))
        offset += _LENGTHS.size + key_length
        key = b""
        if key_length >= 0 and offset <= source.size:
            key = stream.read(key_length)
            which = f"the record {key[:100].decode(errors='backslashreplace')!r}"
        if min(key_length, length) < 0 or offset + length > source.size:
            raise source.error(f"is truncated or damaged: {which} runs past its end")
        yield key, offset, length
        offset, which = offset + length, which.replace("the record", "the record after", 1)


def _value_at(source: Source, offset: int, length: int) -> bytes:
    source.stream.seek(offset)
    return source.stream.read(length)


def read_records(source: Source) -> Iterator[Record]:
    return ((key, _value_at(source, *place)) for key, *place in _places(source))


def blob_name(path: PathLike, key: bytes) -> str:
    try:
        whole = key.decode()
    except UnicodeDecodeError:
        raise FileError(f"{path} is damaged: a blob's name is not UTF-8.") from None
    name, mark, number = whole.rpartition(_CHUNK_MARK)
    return name if mark and number.isdecimal() else whole


def _elements(chunk: TensorProto, dtype: np.dtype) -> np.ndarray:
    if chunk.data_format == TensorProto.FMT_BFLOAT16 and dtype == np.float32:
        return (np.frombuffer(chunk.raw_data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if chunk.byte_data and dtype.itemsize == 1:
        return np.frombuffer(chunk.byte_data, np.uint8).astype(dtype)
    field, carrier = _FIELDS.get(dtype.name, _NARROW_FIELD)
    held = getattr(chunk, field)
    values = np.array(list(held) if carrier is object else held, carrier)
    return values.astype(np.uint16).view(dtype) if dtype == np.float16 else values.astype(dtype)


def joined_chunks(chunks: Sequence[TensorProto]) -> np.ndarray:
    """Raises ValueError unless the chunks hold each element exactly once."""
    dims, code = list(chunks[0].dims), chunks[0].data_type
    other_dtypes = {TensorProto.STRING: np.dtype(object), TensorProto.BYTE: np.dtype("u1")}
    dtype = DTYPE_OF_CODE.get(code, other_dtypes.get(code))
    if dtype is None or len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise ValueError("has an unknown type or an impossible shape")
    check_size(TensorType(dims, dtype))
    parts, end = [], 0
    for chunk in sorted(chunks, key=lambda chunk: chunk.segment.begin):
        parts.append(_elements(chunk, dtype))
        span, end = (end, end + parts[-1].size), end + parts[-1].size
        if (list(chunk.dims), chunk.data_type) != (dims, code):
            raise ValueError("has chunks of different shapes or types")
        if chunk.HasField("segment") and (chunk.segment.begin, chunk.segment.end) != span:
            raise ValueError("has a chunk missing, repeated or of the wrong length")
    if end != math.prod(dims):
        raise ValueError(f"has {end} of its {math.prod(dims)} elements")
    return np.concatenate(parts).reshape(dims)


def parsed_blob(path: PathLike, name: str, values: Iterable[bytes]) -> Value:
    """A blob, from the values of its records."""
    try:
        records = list(map(BlobProto.FromString, values))
        if all(record.HasField("tensor") for record in records):
            return joined_chunks([record.tensor for record in records])
    except (DecodeError, ValueError) as error:
        problem = "cannot be parsed" if isinstance(error, DecodeError) else error
        raise FileError(f"{path} is truncated or damaged: blob {name!r} {problem}.") from None
    if len(records) == 1 and "mutex" in str(records[0].type):  # Caffe2's optimizers save one
        return b""
    if len(records) > 1 or records[0].type not in (_TEXT_TYPE, "DBReader"):
        raise FileError(
            f"{path} holds {name!r} as a {records[0].type!r:.60}, which is not a tensor."
        )
    return records[0].content


def read_minidb(
    source: Source, choose: Callable[[list[str]], list[str]] = list
) -> dict[str, Value]:
    """The blobs that `choose` picks from the list of their names. The rest are not parsed."""
    places = collections.defaultdict(list)
    for key, *place in _places(source):
        places[blob_name(source.path, key)].append(place)
    return {
        name: parsed_blob(source.path, name, (_value_at(source, *each) for each in places[name]))
        for name in choose(list(places))
    }
