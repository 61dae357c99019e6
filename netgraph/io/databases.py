"""Caffe2's key-value databases, minidb and LMDB: as records, and as the blobs that those hold."""

import collections
import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from netgraph.errors import FileError, NetError, import_extra, suggestion
from netgraph.io import minidb
from netgraph.io.atomic import PathLike, replacing
from netgraph.io.content import opened
from netgraph.io.minidb import Record, Value

DATABASE_TYPES = ("minidb", "lmdb")

_LMDB_FILE = "data.mdb"
_BYTES_PER_VISIT = 4 << 20
_LMDB_PAGE = 1 << 14  # the largest in use

# A process may have an LMDB open only once, so each visit opens it, works and closes it.
_visiting = threading.Lock()


def database_type(name: str) -> str:
    """The name in lower case, if netgraph has that type."""
    if name.lower() not in DATABASE_TYPES:
        raise NetError(f"db_type must be 'minidb' or 'lmdb', not {name!r}")
    return name.lower()


def _lmdb() -> Any:
    return import_extra("lmdb", "lmdb", "An LMDB database")


@contextlib.contextmanager
def _visit(file: Path, shown: PathLike, **options: Any) -> Iterator[Any]:
    lmdb = _lmdb()
    try:
        with _visiting, lmdb.open(str(file), subdir=False, lock=False, **options) as environment:
            # LMDB maps its pages, and to touch one past the file's end would kill the process.
            pages = environment.info()["last_pgno"] + 1
            if file.stat().st_size < pages * environment.stat()["psize"]:
                raise FileError(f"{shown} is truncated: its last pages are missing.")
            yield environment
    except (lmdb.Error, OSError) as error:
        raise FileError(f"Cannot use {shown} as an LMDB database: {error}.") from None


def _lmdb_file(path: PathLike) -> Path:
    file = Path(path) / _LMDB_FILE if os.path.isdir(path) else Path(path)
    if not file.exists():
        folder = file.parent
        hint = suggestion(file.name, os.listdir(folder)) if folder.is_dir() else ""
        raise FileError(f"{file} does not exist.{hint}")
    return file


def _lmdb_records(path: PathLike) -> Iterator[Record]:
    file, start = _lmdb_file(path), b""
    with contextlib.ExitStack() as cleanup:
        while True:
            part, size = [], 0
            try:
                with _visit(file, path, readonly=True) as environment, environment.begin() as view:
                    cursor = view.cursor()
                    for key, value in cursor if cursor.set_range(start) else ():
                        if size > _BYTES_PER_VISIT:
                            start = key
                            break
                        part.append((key, value))
                        size += len(key) + len(value)
                    else:
                        start = b""
            except FileError as error:
                if "already open" not in str(error):
                    raise
                # The script that made it never closed it, so a copy is read.
                folder = cleanup.enter_context(tempfile.TemporaryDirectory())
                file = Path(shutil.copy(file, folder))
                continue
            yield from part
            if not start:
                return


def _put_in_lmdb(file: Path, shown: PathLike, records: Sequence[Record]) -> None:
    held = file.stat().st_size if file.exists() else 0
    added = sum(len(key) + len(value) + _LMDB_PAGE for key, value in records)
    with (
        _visit(file, shown, map_size=2 * (held + added) + 64 * _LMDB_PAGE) as environment,
        environment.begin(write=True) as change,
    ):
        for key, value in records:
            change.put(key, value)


def _make_folder(path: PathLike) -> None:
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {path}: {error.strerror}.") from None


def _refuse_a_folder(path: PathLike) -> None:
    if (Path(path) / _LMDB_FILE).exists():
        raise FileError(f"{path} is an LMDB database, not a minidb file. Give db_type='lmdb'.")


def read_records(path: PathLike, db_type: str) -> Iterator[Record]:
    """minidb's come in the order written, and LMDB's in the order of their keys."""
    if database_type(db_type) == "lmdb":
        yield from _lmdb_records(path)
    else:
        _refuse_a_folder(path)
        with opened(path) as source:
            yield from minidb.read_records(source)


def append_records(path: PathLike, db_type: str, records: Sequence[Record]) -> None:
    """Add to a database, which is made if need be."""
    if database_type(db_type) == "lmdb":
        _make_folder(path)
        return _put_in_lmdb(Path(path) / _LMDB_FILE, path, records)
    try:
        with open(path, "ab") as file:
            minidb.write_records(file, records)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None


def replace_records(path: PathLike, db_type: str, records: Iterable[Record]) -> None:
    """Write a whole database. An earlier one stays until all is written."""
    if database_type(db_type) == "lmdb":
        _lmdb()
        _make_folder(path)
        with replacing(Path(path) / _LMDB_FILE) as partial:
            _put_in_lmdb(partial, path, list(records))
    else:
        with replacing(path) as partial, open(partial, "wb") as file:
            minidb.write_records(file, records)


def write_blobs(
    path: PathLike,
    db_type: str,
    blobs: Mapping[str, Value],
    chunk_size: int = minidb.CHUNK_ELEMENTS,
) -> None:
    replace_records(path, db_type, minidb.blob_records(blobs, chunk_size))


def read_blobs(
    path: PathLike, db_type: str, choose: Callable[[list[str]], list[str]] = list
) -> dict[str, Value]:
    """The blobs that `choose` picks from the list of their names."""
    if database_type(db_type) == "minidb":
        _refuse_a_folder(path)
        with opened(path) as source:
            return minidb.read_minidb(source, choose)
    chunks = collections.defaultdict(list)
    for key, value in _lmdb_records(path):
        chunks[minidb.blob_name(path, key)].append(value)
    return {name: minidb.parsed_blob(path, name, chunks[name]) for name in choose(list(chunks))}
