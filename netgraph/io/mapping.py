"""Files that are mapped, so that the weights in them take no memory of the process's own."""

import mmap
import os
from typing import Any

import numpy as np

from netgraph.errors import FileError
from netgraph.io.content import Source


class MappedFile(mmap.mmap):
    """Read-only. The file may be replaced or deleted, but writing into it shows in the map."""

    path: str
    stamp: os.stat_result

    @classmethod
    def of(cls, source: Source) -> "MappedFile":
        mapped = cls(source.stream.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.path, mapped.stamp = os.path.abspath(source.path), os.fstat(source.stream.fileno())
        return mapped

    def has_changed(self) -> bool:
        try:
            now = os.stat(self.path)
        except OSError:
            return False
        rewritten = (now.st_size, now.st_mtime_ns) != (self.stamp.st_size, self.stamp.st_mtime_ns)
        return rewritten and os.path.samestat(now, self.stamp)


def file_behind(array: Any) -> MappedFile | None:
    """The file that an array is a view of, if any."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, MappedFile) else None


def require_intact(array: Any) -> None:
    """Call this before reading what may be mapped: past the end of a file, a read is fatal."""
    if (file := file_behind(array)) is not None and file.has_changed():
        raise FileError(
            f"{file.path} was written to while its weights were in use. Load the model again."
        )
