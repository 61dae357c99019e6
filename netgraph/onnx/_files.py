"""Writing ONNX files."""

import math
import os
from pathlib import Path
from typing import IO

from onnx import ModelProto, TensorProto, checker

from netgraph.errors import FileError, LimitError
from netgraph.io.atomic import PathLike, atomic_write, check_writable
from netgraph.onnx._graphs import tensors_in, without
from netgraph.onnx._tensors import byte_count

MOST_BYTES_IN_ONE_FILE = checker.MAXIMUM_PROTOBUF - (64 << 20)
"""Of tensors. The rest of protobuf's 2 GiB is left for the nodes."""
_MOST_ELEMENTS_INSIDE = 1024
_ALIGNMENT = 4096


def fits_one_file(model: ModelProto) -> bool:
    held = (each for each in tensors_in(model) if each.data_location != TensorProto.EXTERNAL)
    return sum(map(byte_count, held)) <= MOST_BYTES_IN_ONE_FILE


def save_model(model: ModelProto, path: PathLike) -> None:
    if fits_one_file(model):
        with atomic_write(path) as file:
            file.write(model.SerializeToString())
        return
    check_writable(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileError(f"Cannot write {path}: a model over 2 GiB needs a second file beside it.")
    data_path = Path(f"{os.fspath(path)}.data")
    # Neither file takes its place until both are written.
    with atomic_write(path) as file, atomic_write(data_path) as data:
        outline = _with_external_data(model, data, data_path.name)
        if not fits_one_file(outline):
            raise LimitError("The model is over 2 GiB even without the weights of its main graph.")
        file.write(outline.SerializeToString())
        file.flush()


def _with_external_data(model: ModelProto, data: IO[bytes], location: str) -> ModelProto:
    outline = without(model, "graph")
    outline.graph.CopyFrom(without(model.graph, "initializer"))
    for tensor in model.graph.initializer:
        if not tensor.HasField("raw_data") or math.prod(tensor.dims) <= _MOST_ELEMENTS_INSIDE:
            outline.graph.initializer.append(tensor)
            continue
        data.write(bytes(-data.tell() % _ALIGNMENT))
        where = {"location": location, "offset": data.tell(), "length": data.write(tensor.raw_data)}
        moved = without(tensor, "raw_data")
        moved.data_location = TensorProto.EXTERNAL
        for key, value in where.items():
            moved.external_data.add(key=key, value=str(value))
        outline.graph.initializer.append(moved)
    return outline
