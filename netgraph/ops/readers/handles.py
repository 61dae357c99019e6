"""Blobs that stand for a live object, such as a reader or a queue."""

import os
from typing import Any

from google.protobuf.message import DecodeError

from netgraph.io.batches import Reader, Request
from netgraph.ir.context import Context
from netgraph.ir.types import require
from netgraph.proto import DBReaderProto


class Handle(bytes):
    """To a checkpoint or to `FetchBlob` it is text. The object lasts as long as the blob."""

    target: Any

    @classmethod
    def of(cls, target: Any, description: bytes) -> "Handle":
        handle = cls(description)
        handle.target = target
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


def _description(blob: Any) -> DBReaderProto:
    try:
        described = DBReaderProto.FromString(blob if isinstance(blob, bytes) else b"")
    except DecodeError:
        described = DBReaderProto()
    is_valid = isinstance(described.source, str) and 0 <= described.shard_id < described.num_shards
    require(is_valid and described.source and described.db_type, "it needs a reader, from CreateDB")
    return described


def open_reader(context: Context, described: DBReaderProto) -> Handle:
    path = os.path.abspath(context.path(described.source, rooted=False))
    shard = described.num_shards, described.shard_id
    reader = Reader(path, described.db_type, *shard, start=described.key)
    return Handle.of(reader, described.SerializeToString())


def reader_of(context: Context, blob: Any) -> Reader:
    """One that was loaded from a checkpoint is opened again."""
    is_open = isinstance(blob, Handle) and isinstance(blob.target, Reader)
    return (blob if is_open else open_reader(context, _description(blob))).target


def next_batch(context: Context, blob: Any, request: Request) -> Any:
    """Read from the op's first input. That blob keeps the place, so a checkpoint of it resumes."""
    described, reader = _description(blob), reader_of(context, blob)
    batch = reader.batch(request)
    described.key = reader.next_key
    context.feed(context.origin.inputs[0], Handle.of(reader, described.SerializeToString()))
    return batch
