"""Programs on disk. A file that is missing, damaged or unwritable only costs time."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.compiler import passes, program
from netgraph.compiler.program import Program
from netgraph.compiler.segments import Segment
from netgraph.errors import FileError
from netgraph.io.atomic import atomic_write
from netgraph.kernels import tuning
from netgraph.kernels.cache import cache_folder
from netgraph.kernels.jit import toolchain
from netgraph.kernels.loader import address_of
from netgraph.kernels.target import L2_BYTES

_FORMAT = b"netgraph-program-1\n"
_DIGEST_BYTES = 32
_MOST_PER_SEGMENT, _MOST_FILES = 8, 2000
_LARGEST_SHARE = 16
"""No program may take more than one part in this many of the cache."""
_IMPORTED_AT = time.time_ns()
_RECORDS = {
    name: each
    for name, each in vars(program).items()
    if hasattr(each, "_fields") or each is Program
}
_usage: dict[Path, tuple[int, int]] = {}
"""The files and bytes in a folder of programs, as far as this process knows."""


def program_folder() -> Path:
    return cache_folder() / "programs"


@functools.cache
def _source_stamp() -> str | None:
    """It changes with any of netgraph's files. None if one may have changed since it was imported."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    stamps = [(str(file), (stat := file.stat()).st_mtime_ns, stat.st_size) for file in files]
    if not stamps or max(stamp[1] for stamp in stamps) > _IMPORTED_AT - 1e9:
        return None
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def key_of(net_key: str, segment: Segment) -> str | None:
    """A digest of all that a program follows from, but for the blobs. None if none may be kept."""
    if settings.guard or tuning.in_trial() or not settings.max_program_bytes or not _source_stamp():
        return None
    own = (
        [each.origin.position for each in segment.instructions],
        (segment.start, segment.limit, segment.threads),
        [names if names is None else sorted(names) for names in (segment.kept, segment.changing)],
    )
    choices = tuning.read_all().get(tuning.cpu_key())
    rules = [rule.__name__ for rule in passes.RULES]
    around = (_source_stamp(), toolchain(), np.__version__, L2_BYTES, settings, choices, rules)
    return hashlib.sha256(repr((net_key, own, around)).encode()).hexdigest()[:40]


def _newest_first(pattern: str) -> list[tuple[Path, int]]:
    found = []
    with contextlib.suppress(OSError):
        for path in program_folder().glob(pattern):
            with contextlib.suppress(OSError):  # another process has just removed it
                stat = path.stat()
                found.append((stat.st_mtime_ns, path, stat.st_size))
    return [(path, size) for _, path, size in sorted(found, reverse=True)]


def stored(key: str, tried: set[str]) -> Iterator[Program]:
    """The programs under a key whose kernels are there too. Each is offered once: see `tried`."""
    for path, _ in _newest_first(f"{key}-*"):
        if path.name not in tried:
            tried.add(path.name)
            found = _read(path)
            if found and all(map(address_of, (*found.code.kernels, *found.preparing.kernels))):
                with contextlib.suppress(OSError):
                    os.utime(path)
                yield found


def _read(path: Path) -> Program | None:
    try:
        data = path.read_bytes().removeprefix(_FORMAT)
    except OSError:
        return None
    digest, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if digest != _digest(path.name.partition("-")[0], body):
        return None
    file = io.BytesIO(body)

    def decoded(fields: dict[str, Any]) -> Any:
        ((kind, values),) = fields.items()
        return np.load(file) if kind == "array" else _RECORDS[kind](*map(_tuples, values))

    return json.loads(file.readline(), object_hook=decoded)


def _tuples(value: Any) -> Any:
    return tuple(value) if type(value) is list else value


def _digest(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _encoded(value: Any, arrays: list[np.ndarray]) -> Any:
    """For JSON. The arrays follow that, in the order in which it mentions them."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": None}
    if isinstance(value, Program):
        return {
            "Program": [_encoded(getattr(value, f.name), arrays) for f in dataclasses.fields(value)]
        }
    if not isinstance(value, tuple):
        return value
    members = [_encoded(each, arrays) for each in value]
    return members if type(value) is tuple else {type(value).__name__: members}


def store(key: str, made: Program, tried: set[str]) -> None:
    """Keep a program, and remove those that were used longest ago to stay within the limit."""
    large = (
        sum(each.nbytes for each in made.constants) > settings.max_program_bytes // _LARGEST_SHARE
    )
    if large or any(port.encoding is not None for port in (*made.inputs, *made.outputs)):
        return
    arrays, body = list[np.ndarray](), io.BytesIO()
    body.write(json.dumps(_encoded(made, arrays), separators=(",", ":")).encode() + b"\n")
    for array in arrays:
        np.save(body, array)
    digest = _digest(key, body.getvalue())
    path = program_folder() / f"{key}-{digest.hex()[:16]}"
    tried.add(path.name)
    with contextlib.suppress(OSError, FileError):
        program_folder().mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(_FORMAT + digest + body.getvalue())
        _remove_all_but(_newest_first(f"{key}-*"), _MOST_PER_SEGMENT, settings.max_program_bytes)
        _make_room(path.stat().st_size)


def _remove_all_but(files: list[tuple[Path, int]], count: int, nbytes: int) -> tuple[int, int]:
    """Keep the first files that come within both limits. Returns how many, and their bytes."""
    kept = total = 0
    for path, size in files:
        if kept < count and total + size <= nbytes:
            kept, total = kept + 1, total + size
        else:
            path.unlink(missing_ok=True)
    return kept, total


def _make_room(added: int) -> None:
    """The folder is counted once, and again only when it may be full."""
    folder, limit = program_folder(), settings.max_program_bytes
    count, total = _usage.get(folder, (_MOST_FILES, 0))
    _usage[folder] = count + 1, total + added
    if count >= _MOST_FILES or total + added > limit:
        _usage[folder] = _remove_all_but(
            _newest_first("[0-9a-f]*"), _MOST_FILES * 7 // 8, limit * 7 // 8
        )
