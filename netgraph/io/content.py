"""Opening a user's file, and telling what it is from its first bytes rather than its name."""

import contextlib
import enum
import io
import math
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from netgraph._settings import settings
from netgraph.errors import FileError, LimitError, suggestion
from netgraph.io.atomic import PathLike

_HEAD_BYTES = 4096


class Kind(enum.Enum):
    """The values finish the sentence "The file is ..."."""

    TEXT = "text"
    BINARY = "binary data"
    ONNX = "an ONNX model"
    NPY = "a NumPy array"
    ZIP = "a zip archive (such as an .npz, a spreadsheet or a PyTorch file)"
    IMAGE = "an image"
    SAFETENSORS = "a safetensors file"
    MINIDB = "a minidb checkpoint"
    HDF5 = "an HDF5 file"
    PICKLE = "a Python pickle, which netgraph never opens"
    PACKED = "compressed: unpack it first"
    LFS = "a Git LFS pointer: fetch the real file with `git lfs pull`"
    HTML = "an HTML page: download the raw file, not the web page about it"


_MAGIC = {
    Kind.NPY: rb"\x93NUMPY",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.IMAGE: rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0{4}"
    rb"|P[56]\s+[#\d]|....ftyp(avif|hei[cx])",
    Kind.HDF5: rb"\x89HDF",
    Kind.PACKED: rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    Kind.SAFETENSORS: rb"....\0{4}\{",
    Kind.MINIDB: rb"(?!\xff\xfe|.\0{3}[\t-~]\0{3}.\0)..\0\0....[^\0]",  # not UTF-32 text
    Kind.PICKLE: rb"\x80[\x02-\x05]",
    Kind.ONNX: rb"\x08",  # the tag of `ir_version`; a NetDef has no integer as field 1
}
_NARROW_ENCODINGS = ["utf_8", "cp1252", "latin_1"]
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "latin_1"]
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")


def _decoded(data: bytes) -> str:
    from charset_normalizer import from_bytes

    encodings = _WIDE_ENCODINGS if b"\0" in data else _NARROW_ENCODINGS
    readings = from_bytes(data, cp_isolation=encodings, threshold=math.inf)
    # The best comes first, but a few accents among numbers are too little to rank UTF-8 by.
    return str(max(readings, key=lambda each: each.encoding == "utf_8")).lstrip("\ufeff")


def _kind_of(head: bytes) -> Kind:
    for kind, magic in _MAGIC.items():
        if re.match(magic, head, re.DOTALL):
            return kind
    text = _decoded(head)
    # Nearly any bytes can be read as UTF-16, but then hardly any come out as ASCII.
    is_noise = b"\0" in head and len(text.encode("ascii", "ignore")) < len(text) / 4
    if is_noise or _CONTROL_CHARACTER.search(text):
        return Kind.BINARY
    if text.startswith("version https://git-lfs"):
        return Kind.LFS
    if re.match(r"\s*(<[!?][^>]*>\s*)*<(!doctype html|html|head|body)\b", text, re.IGNORECASE):
        return Kind.HTML
    return Kind.TEXT


class Source(NamedTuple):
    """An open file that is not empty and is within the size limit."""

    path: PathLike
    stream: BinaryIO
    size: int
    kind: Kind

    def text(self) -> str:
        """The contents, whatever their encoding, with every line ending as "\\n"."""
        text = _decoded(self.stream.read())
        if "\0" in text:
            raise self.error("is truncated or damaged: it is not valid text")
        return text.rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")

    def error(self, problem: str) -> FileError:
        return FileError(f"{self.path} {problem}.")

    def mistaken_for(self, wanted: str) -> FileError:
        return self.error(f"is not {wanted}. It is {self.kind.value}")


def _not_found(path: PathLike) -> FileError:
    folder, name = os.path.split(path)
    hint = ""
    with contextlib.suppress(OSError):
        hint = suggestion(name, os.listdir(folder or "."))
    return FileError(f"{path} does not exist.{hint}")


def _read_pipe(pipe: BinaryIO) -> BinaryIO:
    held = io.BytesIO()
    while held.tell() <= settings.max_file_bytes and (chunk := pipe.read(1 << 20)):
        held.write(chunk)
    return held


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[Source]:
    """Every reader starts here. An OSError in the block becomes a `FileError`."""
    if "\0" in str(path):
        raise FileError(f"{str(path)!r} is not a file name.")
    try:
        with open(path, "rb") as file:
            is_pipe = stat.S_ISFIFO(os.fstat(file.fileno()).st_mode) or not file.seekable()
            stream = _read_pipe(file) if is_pipe else file
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            kind = _kind_of(stream.read(_HEAD_BYTES))
            stream.seek(0)
            # A checkpoint is read a tensor at a time, and what was saved must load again.
            if size > settings.max_file_bytes and (is_pipe or kind is not Kind.SAFETENSORS):
                raise LimitError(
                    f"{path} is over the limit of {settings.max_file_bytes:,} bytes "
                    "(NETGRAPH_MAX_FILE_BYTES)."
                )
            if size == 0:
                raise FileError(f"{path} is empty.")
            yield Source(path, stream, size, kind)
    except FileNotFoundError:
        raise _not_found(path) from None
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from None
