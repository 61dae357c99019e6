"""Caffe2's Save, Load and Checkpoint, on minidb and LMDB databases."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netgraph.errors import FileError, NetError, suggestion
from netgraph.io.databases import database_type, read_blobs, write_blobs
from netgraph.io.minidb import CHUNK_ELEMENTS
from netgraph.ir.context import Context
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, require
from netgraph.ops.readers.handles import reader_of


class _FileOperator(HostOperator):
    db: str = ""
    db_type: str = "minidb"
    strip_prefix: str = ""
    absolute_path: bool = False

    effects = Effect.IO
    ignored_args = ("keep_device",)

    def __post_init__(self) -> None:
        self.db_type = database_type(self.db_type)

    def _path(self, context: Context, db: str) -> Path:
        return context.path(db, rooted=not self.absolute_path)

    def _stripped(self, name: str) -> str:
        return name.split(self.strip_prefix, 1)[-1] if self.strip_prefix else name


@register("Save")
class Save(_FileOperator):
    """Write the inputs to the minidb or lmdb database `db`, which changes only once all is written.

    A relative path starts from the workspace's root folder, unless `absolute_path`.
    A blob is stored under its entry in `blob_name_overrides`, or else under what follows
    `strip_prefix` in its name. Tensors are cut into records of `chunk_size` elements.
    """

    blob_name_overrides: tuple[str, ...] = ()
    chunk_size: int = -1

    signature = "blobs+ ->"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.db:
            raise NetError("argument 'db' must name the file")

    def _save(self, context: Context, db: str, inputs: Sequence[Any]) -> None:
        names = self.blob_name_overrides or tuple(map(self._stripped, context.origin.inputs))
        if len(set(names)) != len(inputs) or len(names) != len(inputs):
            raise NetError(f"its {len(inputs)} inputs need as many different names to go under")
        chunk_size = self.chunk_size if self.chunk_size > 0 else CHUNK_ELEMENTS
        blobs = dict(zip(names, inputs, strict=True))
        write_blobs(self._path(context, db), self.db_type, blobs, chunk_size)

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        self._save(context, self.db, inputs)
        return ()


@register("Checkpoint")
class Checkpoint(Save):
    """Save, when the first input is a multiple of `every`. It replaces the `%d` in `db`."""

    every: int = 1

    signature = "iteration, blobs* ->"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every < 1:
            raise NetError(f"argument 'every' must be positive, not {self.every}")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        counter = inputs[0]
        is_counter = getattr(counter, "dtype", None) == INT64 and counter.size == 1
        require(is_counter, "the iteration must be one int64")
        step = counter.item()
        if step % self.every == 0:
            db = re.sub(r"%(\d{0,2})l*d", lambda match: f"{step:{match[1]}d}", self.db)
            self._save(context, db, inputs)
        return ()


@register("Load")
class Load(_FileOperator):
    """Read the outputs, or with `load_all` every blob, from `db`, `dbs` or the readers' databases.

    A stored name loses what ends with `strip_prefix` and gains `add_prefix`. `source_blob_names`
    gives the name of each output in the file. With `allow_incomplete`, some may be absent.
    """

    dbs: tuple[str, ...] = ()
    add_prefix: str = ""
    source_blob_names: tuple[str, ...] = ()
    load_all: bool = False
    allow_incomplete: bool = False

    signature = "readers* -> blobs*"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.source_blob_names) not in (0, self.output_count):
            raise NetError("argument 'source_blob_names' must have one name per output")

    def _databases(self, context: Context, readers: Sequence[Any]) -> list[tuple[Path, str]]:
        if readers:
            opened = (reader_of(context, blob) for blob in readers)
            return [(Path(reader.path), reader.db_type) for reader in opened]
        if not self.db and not self.dbs:
            raise NetError("argument 'db' or 'dbs' must name the file")
        return [(self._path(context, db), self.db_type) for db in self.dbs or (self.db,)]

    def _renamed(self, stored: str) -> str:
        return self.add_prefix + self._stripped(stored)

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        outputs, databases = context.origin.outputs, self._databases(context, inputs)
        target_of = dict(zip(self.source_blob_names or outputs, outputs, strict=True))
        present, loaded = list[str](), dict[str, Any]()

        def choose(names: list[str]) -> list[str]:
            present.extend(map(self._renamed, names))
            return [name for name in names if self.load_all or self._renamed(name) in target_of]

        for path, db_type in databases:
            for stored, value in read_blobs(path, db_type, choose).items():
                if (name := self._renamed(stored)) in loaded:
                    raise FileError(f"{path} holds {name!r}, which was already loaded.")
                loaded[name] = value
        for name in target_of:
            if name not in loaded and not self.allow_incomplete:
                files = ", ".join(str(path) for path, _ in databases)
                raise FileError(f"{name!r} is not in {files}.{suggestion(name, present)}")
        for name, value in loaded.items():
            context.feed(target_of.get(name, name), value)
        return ()
