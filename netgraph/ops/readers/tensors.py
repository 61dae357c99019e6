"""Batches of tensors from a database."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netgraph.errors import NetError
from netgraph.io.batches import DamagedRecord, Request
from netgraph.io.databases import database_type
from netgraph.io.minidb import Record, joined_chunks
from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ops.readers.handles import next_batch, open_reader
from netgraph.proto import DBReaderProto, TensorProtos


@register("CreateDB")
class CreateDB(HostOperator):
    """A reader of the minidb or lmdb database `db`, which starts again after the last record.

    It takes record `shard_id` and every `num_shards`-th after it. A saved reader keeps its place.
    """

    db: str
    db_type: str
    num_shards: int = 1
    shard_id: int = 0

    signature = "-> reader"
    effects = Effect.IO | Effect.STATE

    def __post_init__(self) -> None:
        self.db_type = database_type(self.db_type)
        if not 0 <= self.shard_id < self.num_shards < 2**31:
            raise NetError(f"shard_id {self.shard_id} is not among {self.num_shards} shards")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        described = DBReaderProto(
            name=context.origin.outputs[0],
            source=self.db,
            db_type=self.db_type,
            num_shards=self.num_shards,
            shard_id=self.shard_id,
        )
        return [open_reader(context, described)]


def tensors_of(record: Record, count: int, exactly: bool = True) -> list[np.ndarray]:
    """The first `count` tensors of a record that is a TensorProtos."""
    key, value = record
    try:
        tensors = TensorProtos.FromString(value).protos
        if len(tensors) < count or (exactly and len(tensors) > count):
            raise DamagedRecord(key, f"holds {len(tensors)} tensors, not {count}")
        return [joined_chunks([tensor]) for tensor in tensors[:count]]
    except DecodeError:
        raise DamagedRecord(key, "is damaged, or is not a TensorProtos") from None
    except ValueError as error:
        raise DamagedRecord(key, f"is damaged: a tensor {error}") from None


def stacked(records: Sequence[Record], rows: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """A batch of each column, if all rows agree in shape and dtype."""
    for (key, _), row in zip(records, rows, strict=True):
        for each, first in zip(row, rows[0], strict=True):
            if (each.shape, each.dtype) != (first.shape, first.dtype):
                found, usual = (f"{x.dtype}{list(x.shape)}" for x in (each, first))
                raise DamagedRecord(key, f"holds {found}, where its batch starts with {usual}")
    return [np.stack(column) for column in zip(*rows, strict=True)]


class BatchInput(HostOperator):
    """The base of ops whose outputs are the next `batch_size` records of a reader."""

    batch_size: int = 0

    effects = Effect.IO | Effect.STATE

    def __post_init__(self) -> None:
        if self.batch_size < 0:
            raise NetError(f"batch_size cannot be {self.batch_size}")

    def decode(self, records: Sequence[Record]) -> Sequence[np.ndarray]:
        """Called on another thread, while the net runs on the batch before."""
        raise NotImplementedError

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return next_batch(context, inputs[0], Request(self.batch_size or 1, self.decode))

    def gradient(self, back: Backward) -> None:
        pass


@register("TensorProtosDBInput")
class TensorProtosDBInput(BatchInput):
    """The next `batch_size` records, each a TensorProtos with a tensor for each output.

    A `batch_size` of 0 gives one record, without a batch axis. It reads ahead on another thread.
    """

    signature = "reader -> tensors+"

    def decode(self, records: Sequence[Record]) -> Sequence[np.ndarray]:
        rows = [tensors_of(record, self.output_count) for record in records]
        return stacked(records, rows) if self.batch_size else rows[0]
