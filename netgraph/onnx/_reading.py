"""Reading an ONNX model as an outline and its large tensors, each of which is held once."""

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from netgraph.errors import FileError, NetError
from netgraph.io import content
from netgraph.io.atomic import PathLike
from netgraph.io.content import Kind, opened
from netgraph.io.mapping import MappedFile
from netgraph.onnx._graphs import constant_of, tensors_in, without
from netgraph.onnx._tensors import DATA_FIELDS, DTYPE_OF_ELEMENT, array_of, array_of_bytes, store_in
from netgraph.onnx._wire import IN_PLACE, parse_around_weights

Source = PathLike | bytes | ModelProto | content.Source

_MOST_ELEMENTS_IN_OUTLINE = 1024
_LEAST_MAPPED_BYTES = 16 << 20
"""A map holds a descriptor, and some models have a file for each tensor."""
_BLOCK_BYTES = 32 << 20
_ALIGNMENT = 64


class Stored(NamedTuple):
    outline: ModelProto
    """The large initializers and Constant nodes of its main graph have no data: see `is_apart`."""
    arrays: dict[str, np.ndarray]
    """Their values, read-only."""

    def whole(self) -> ModelProto:
        """Put the data back. The outline itself becomes the model."""
        for name, tensor in named_tensors(self.outline.graph):
            if name in self.arrays:
                store_in(tensor, self.arrays[name])
        return self.outline


def is_apart(tensor: Any) -> bool:
    return getattr(tensor, "data_location", None) == TensorProto.EXTERNAL


def named_tensors(graph: GraphProto) -> Iterator[tuple[str, TensorProto]]:
    yield from ((each.name, each) for each in graph.initializer)
    yield from ((each.output[0], tensor) for each in graph.node if (tensor := constant_of(each)))


def label_of(source: Source) -> str:
    """What a message calls the model."""
    path = source.path if isinstance(source, content.Source) else source
    return str(path) if isinstance(path, str | os.PathLike) else "The model"


def read_model(source: Source) -> ModelProto:
    """The model with all its data. A ModelProto that has it is returned as it is."""
    if isinstance(source, ModelProto) and not any(map(is_apart, tensors_in(source))):
        return source
    return read_stored(source).whole()


def read_stored(source: Source) -> Stored:
    if isinstance(source, str | os.PathLike):
        with opened(source) as file:
            return read_stored(file)
    if not isinstance(source, bytes | ModelProto | content.Source):
        raise NetError(f"Expected a path, bytes or a ModelProto, not a {type(source).__name__}.")
    try:
        return _Reader(source).stored()
    except (DecodeError, UnicodeError):
        raise FileError(f"{label_of(source)} is truncated, damaged or not ONNX.") from None


class _Reader:
    def __init__(self, source: bytes | ModelProto | content.Source) -> None:
        self.label, self._source = label_of(source), source
        self._own = source if isinstance(source, content.Source) else None
        if isinstance(source, bytes):
            self._own = content.Source("", io.BytesIO(source), len(source), Kind.ONNX)
        self._maps: dict[str, MappedFile] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._block = np.empty(0, np.uint8)

    def stored(self) -> Stored:
        model = self._parsed()
        if not model.HasField("graph"):
            raise FileError(f"{self.label} is not an ONNX model: it has no graph.")
        outline = self._outline_of(model) if model is self._source else model
        apart = []
        for name, tensor in named_tensors(outline.graph):
            if _is_large(tensor):
                if name not in self._arrays:
                    self._arrays[name] = self._values(tensor)
                for field in DATA_FIELDS:
                    tensor.ClearField(field)
                apart.append(tensor)
        for tensor in filter(is_apart, tensors_in(outline)):
            tensor.raw_data = self._bytes_of(tensor).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        for tensor in apart:
            tensor.data_location = TensorProto.EXTERNAL
        return Stored(outline, self._arrays)

    def _parsed(self) -> ModelProto:
        if self._own is None:
            assert isinstance(self._source, ModelProto)
            return self._source
        if self._own.kind not in (Kind.ONNX, Kind.BINARY):
            raise self._own.mistaken_for("an ONNX model")
        return parse_around_weights(self._own.stream, self._own.size)

    def _outline_of(self, model: ModelProto) -> ModelProto:
        """A copy, which the caller's large initializers never pass through."""
        outline = without(model, "graph")
        outline.graph.CopyFrom(without(model.graph, "initializer"))
        for tensor in model.graph.initializer:
            if _is_large(tensor):
                self._arrays[tensor.name] = self._values(tensor)
            outline.graph.initializer.append(
                without(tensor, *DATA_FIELDS) if _is_large(tensor) else tensor
            )
        return outline

    def _values(self, tensor: TensorProto) -> np.ndarray:
        data = self._bytes_of(tensor) if is_apart(tensor) else None
        try:
            array = array_of(tensor) if data is None else array_of_bytes(tensor, data)
        except FileError as error:
            raise FileError(f"{self.label} is not valid ONNX: {error}") from None
        if not array.flags.aligned:
            array = array.copy()
        array.flags.writeable = False
        return array

    def _bytes_of(self, tensor: TensorProto) -> np.ndarray:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"{self.label} keeps the tensor {tensor.name!r} in {location!r}"
        if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
            raise FileError(f"{subject}, at an offset or a length that is no whole number.")

        def span(size: int) -> slice:
            offset = int(entries.get("offset", 0))
            end = offset + int(entries.get("length", max(size - offset, 0)))
            if end > size:
                raise FileError(f"{subject}, which is truncated.")
            return slice(offset, end)

        # The model's own file is never mapped: tools save over it, and its data is not aligned.
        if IN_PLACE in entries and self._own is not None:
            return self._read(self._own, span(self._own.size))
        if location not in self._maps:
            with opened(self._path_of(location, subject)) as file:
                if file.size < _LEAST_MAPPED_BYTES:
                    return self._read(file, span(file.size))
                self._maps[location] = MappedFile.of(file)
        mapped = self._maps[location]
        return np.frombuffer(mapped, np.uint8)[span(len(mapped))]

    def _path_of(self, location: str, subject: str) -> Path:
        if not isinstance(self._source, content.Source):
            raise FileError(f"{subject}. Give the model's path, so that the file can be found.")
        model = Path(self._source.path)
        path = Path(os.path.realpath(model.parent / location.replace("\0", "")))
        # A download cache links the model and its data to two files that lie side by side.
        homes = (model.parent.resolve(), model.resolve().parent)
        if os.path.isabs(location) or not any(map(path.is_relative_to, homes)):
            raise FileError(f"{subject}, which is outside the model's own folder.")
        if not os.path.isfile(path):
            beside = "" if model.is_file() else " A model with external data cannot be piped in."
            raise FileError(f"{subject}, which is missing.{beside}")
        return path

    def _read(self, file: content.Source, span: slice) -> np.ndarray:
        """Into blocks that are large enough to get huge pages, which fill several times as fast."""
        length = span.stop - span.start
        if length + _ALIGNMENT > len(self._block):
            self._block = np.empty(max(length, min(file.size, _BLOCK_BYTES)) + _ALIGNMENT, np.uint8)
        start = -self._block.ctypes.data % _ALIGNMENT
        data, self._block = self._block[start : start + length], self._block[start + length :]
        file.stream.seek(span.start)
        if file.stream.readinto(data) != length:  # type: ignore[attr-defined]
            raise file.error("was shortened while it was being read")
        return data


def _is_large(tensor: TensorProto) -> bool:
    is_numeric = tensor.data_type in DTYPE_OF_ELEMENT
    return is_numeric and math.prod(tensor.dims) > _MOST_ELEMENTS_IN_OUTLINE
