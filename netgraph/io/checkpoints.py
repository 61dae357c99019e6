"""Blobs in a safetensors file. What is not a plain tensor is described in its metadata."""

import contextlib
import io
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from netgraph.errors import FileError, InputError, import_extra
from netgraph.io.atomic import PathLike, replacing
from netgraph.io.content import Kind, Source
from netgraph.ir.emitter import check_size
from netgraph.ir.encoding import Int8Tensor
from netgraph.ir.types import SMALL_FLOATS, SMALL_INTEGERS, TensorType

_VERSION = 1
_METADATA_KEY = "netgraph"
_RESERVED_NAME = "__metadata__"
_ONE_BYTE = {dtype.name: dtype for dtype in SMALL_FLOATS + SMALL_INTEGERS}
_BAD_METADATA = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Checkpoint(NamedTuple):
    blobs: dict[str, Any]
    state: dict[str, Any]
    """Whatever else was saved, as JSON values. Empty for a file that netgraph did not write."""


def _packed(value: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A description of a blob that is no numeric array, and the arrays that make it up."""
    if isinstance(value, bytes):
        return {"kind": "bytes"}, {"data": np.frombuffer(value, np.uint8)}
    if isinstance(value, Int8Tensor):
        description = {"kind": "int8", "scale": value.scale, "zero_point": value.zero_point}
        return description, {"data": value.data}
    if isinstance(value, np.ndarray) and value.dtype != object:
        return {"kind": "bits", "dtype": value.dtype.name}, {"data": value.view(np.uint8)}
    if isinstance(value, np.ndarray):
        ends = np.cumsum([len(each) for each in value.flat], dtype=np.int64)
        data = np.frombuffer(b"".join(value.flat), np.uint8)
        return {"kind": "strings", "shape": value.shape}, {"data": data, "ends": ends}
    entries = value.tocoo()
    description = {"kind": "sparse", "shape": list(map(int, value.shape)), "format": value.format}
    return description, {"data": entries.data, "row": entries.row, "column": entries.col}


def _unpacked(description: Mapping[str, Any], part: Callable[[str], np.ndarray]) -> Any:
    if description["kind"] == "sparse":
        sparse = import_extra("scipy.sparse", "sparse", "A checkpoint with sparse blobs")
        entries = part("data"), (part("row"), part("column"))
        return sparse.coo_array(entries, tuple(description["shape"])).asformat(
            description["format"]
        )
    if description["kind"] == "int8":
        return Int8Tensor(part("data"), float(description["scale"]), int(description["zero_point"]))
    if description["kind"] == "bits":
        return part("data").view(_ONE_BYTE[description["dtype"]])
    data = part("data").tobytes()
    if description["kind"] == "bytes":
        return data
    ends = part("ends").tolist()
    texts = [data[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]
    return np.array(texts, object).reshape(description["shape"])


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"It holds a {type(value).__name__}")
    return value.tolist()


def write_checkpoint(path: PathLike, blobs: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    tensors, compound, parts = {}, {}, {}
    for name, value in blobs.items():
        if isinstance(value, np.ndarray) and value.dtype not in (object, *_ONE_BYTE.values()):
            tensors[name] = value
        else:
            description, arrays = _packed(value)
            compound[name] = description | {"parts": {role: f"{name}:{role}" for role in arrays}}
            parts.update({f"{name}:{role}": array for role, array in arrays.items()})
    for name in tensors.keys() & {*parts, _RESERVED_NAME}:
        raise InputError(f"Cannot write {path}: the blob name {name!r} is taken by the format.")
    try:
        header = json.dumps(
            {"version": _VERSION, "compound": compound, "state": state}, default=_plain
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot write {path}: the metadata is not JSON. {error}.") from None
    # safetensors takes an array's memory as it lies, whatever the strides.
    dense = {name: np.asarray(array, order="C") for name, array in (tensors | parts).items()}
    with replacing(path) as partial:
        try:
            if partial.is_file():
                safetensors.numpy.save_file(dense, partial, {_METADATA_KEY: header})
            else:  # a pipe or a device, which `save_file` would replace with a file
                partial.write_bytes(safetensors.numpy.save(dense, {_METADATA_KEY: header}))
        except safetensors.SafetensorError as error:
            raise FileError(f"Cannot write {path}: {error}.") from None


def _read(source: Source, file: Any, choose: Callable[[list[str]], list[str]]) -> Checkpoint:
    text = (file.metadata() or {}).get(_METADATA_KEY)
    header: Any = json.loads(text) if text else {"version": _VERSION, "compound": {}, "state": {}}
    if header["version"] != _VERSION:
        raise source.error(
            f"has format version {header['version']!r}, and this netgraph reads {_VERSION}"
        )

    def tensor(key: str) -> np.ndarray:
        code = file.get_slice(key).get_dtype()
        if code.startswith(("F8_", "F6_", "F4", "C")):
            raise source.error(f"holds {key!r} as {code}, which netgraph lacks. Save it as F32")
        check_size(TensorType(file.get_slice(key).get_shape(), np.uint8))  # at least a byte each
        return file.get_tensor(key)

    def blob(name: str) -> Any:
        if name not in compound:
            return tensor(name)
        return _unpacked(compound[name], lambda role: tensor(compound[name]["parts"][role]))

    compound = header["compound"]
    parts = {key for each in compound.values() for key in each["parts"].values()}
    names = sorted({*file.keys(), *compound} - parts)
    return Checkpoint({name: blob(name) for name in choose(names)}, dict(header["state"]))


@contextlib.contextmanager
def _on_disk(source: Source) -> Iterator[PathLike]:
    """safetensors maps a file by its name, so what came through a pipe is given one."""
    if not isinstance(source.stream, io.BytesIO):
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "piped")).write_bytes(source.stream.getbuffer())
        yield path


def read_checkpoint(source: Source, choose: Callable[[list[str]], list[str]] = list) -> Checkpoint:
    """The blobs that `choose` picks from the list of their names. Any safetensors file will do."""
    if source.kind is not Kind.SAFETENSORS:
        raise source.mistaken_for("a safetensors checkpoint")
    try:
        with _on_disk(source) as path, safetensors.safe_open(path, "numpy") as file:
            return _read(source, file, choose)
    except (safetensors.SafetensorError, *_BAD_METADATA) as error:
        raise source.error(f"is truncated or damaged: {error!s:.150}") from None
