"""Named tensors in any format: told by content when read, and by suffix when written."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netgraph.errors import FileError
from netgraph.io.arrays import read_npz, write_npy, write_npz
from netgraph.io.atomic import PathLike, check_writable
from netgraph.io.checkpoints import read_checkpoint, write_checkpoint
from netgraph.io.content import Kind, Source
from netgraph.io.images import IMAGE_SUFFIXES, ImageOptions, write_image
from netgraph.io.minidb import read_minidb, write_minidb
from netgraph.io.tables import write_table
from netgraph.ir.types import COMPACT, FLOAT16, computed_as

ARCHIVE_KINDS = (Kind.ZIP, Kind.SAFETENSORS, Kind.MINIDB)
ARCHIVE_SUFFIXES = (".npz", ".safetensors", ".minidb")

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SINGLE_SUFFIXES = (".npy", *_DELIMITERS, *IMAGE_SUFFIXES)


def read_archive(source: Source, choose: Callable[[list[str]], list[str]] = list) -> dict[str, Any]:
    """The tensors that `choose` picks from the list of their names."""
    if source.kind is Kind.SAFETENSORS:
        return read_checkpoint(source, choose).blobs
    return (read_npz if source.kind is Kind.ZIP else read_minidb)(source, choose)


def check_destination(path: PathLike, names: list[str]) -> None:
    """Refuse now what `write_tensors` would refuse after the work is done."""
    check_writable(path)
    suffix = Path(path).suffix.lower()
    if suffix not in (*ARCHIVE_SUFFIXES, *_SINGLE_SUFFIXES):
        known = ", ".join((*ARCHIVE_SUFFIXES, *_SINGLE_SUFFIXES[:5]))
        raise FileError(f"Cannot tell the format of {path}. End it in one of {known}.")
    if suffix in _SINGLE_SUFFIXES and len(names) != 1:
        raise FileError(
            f"{path} can hold one blob, and there are {len(names)}. "
            "Choose one with --output, or write an .npz file."
        )


def _plain(value: Any) -> Any:
    """Dense, and in a dtype that NumPy has without `ml_dtypes`. No value changes."""
    value = value.toarray() if hasattr(value, "toarray") else value
    is_foreign = getattr(value, "dtype", None) in COMPACT - {FLOAT16}
    return value.astype(computed_as(value.dtype)) if is_foreign else value


def write_tensors(
    path: PathLike, values: Mapping[str, Any], images: ImageOptions | None = None
) -> None:
    check_destination(path, list(values))
    suffix = Path(path).suffix.lower()
    if suffix == ".safetensors":
        return write_checkpoint(path, values, {})
    dense = {name: _plain(value) for name, value in values.items()}
    if suffix in ARCHIVE_SUFFIXES:
        return (write_npz if suffix == ".npz" else write_minidb)(path, dense)
    (value,) = map(np.asarray, dense.values())
    if suffix == ".npy":
        return write_npy(path, value)
    if value.dtype.kind not in "biuf":
        raise FileError(f"{path} can hold only numbers, and the blob is text.")
    if suffix in _DELIMITERS:
        return write_table(path, value, _DELIMITERS[suffix])
    return write_image(path, value, images or ImageOptions())
