"""Compiled kernels on disk. A file that is missing, damaged or unwritable only costs time."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path

from netgraph._settings import settings
from netgraph.errors import FileError
from netgraph.io.atomic import atomic_write

_FORMAT = b"netgraph-kernel-1\n"
_DIGEST_BYTES, _LENGTH_BYTES = 32, 8


def cache_folder() -> Path:
    return Path(settings.cache_dir or user_cache_path("netgraph", appauthor=False))


def kernel_folder() -> Path:
    return cache_folder() / "kernels"


def read(key: str) -> list[bytes] | None:
    """The object files stored under `key`."""
    try:
        stored = (kernel_folder() / key).read_bytes().removeprefix(_FORMAT)
    except OSError:
        return None
    digest, body = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != hashlib.sha256(key.encode() + body).digest():
        return None
    objects = []
    while body:
        end = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
        objects.append(body[_LENGTH_BYTES:end])
        body = body[end:]
    return objects


def write(key: str, objects: Sequence[bytes]) -> None:
    """Readers, and other writers of the same kernel, see the whole file or none of it."""
    body = b"".join(len(each).to_bytes(_LENGTH_BYTES, "little") + each for each in objects)
    with contextlib.suppress(OSError, FileError):
        kernel_folder().mkdir(parents=True, exist_ok=True)
        with atomic_write(kernel_folder() / key) as file:
            file.write(_FORMAT + hashlib.sha256(key.encode() + body).digest() + body)
