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

    def require_unchanged(self) -> None:
        """Call this before reading: past the end of a shortened file, a read kills the process."""
        try:
            now = os.stat(self.path)
        except OSError:
            return
        rewritten = (now.st_size, now.st_mtime_ns) != (self.stamp.st_size, self.stamp.st_mtime_ns)
        if rewritten and os.path.samestat(now, self.stamp):
            raise FileError(
                f"{self.path} was written to while its weights were in use. Load the model again."
            )


def file_behind(array: Any) -> MappedFile | None:
    """The file that an array is a view of, if any."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, MappedFile) else None
