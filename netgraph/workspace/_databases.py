"""What `C.create_db` returns: a database that a script fills or walks itself."""

import enum
import os
import weakref
from typing import Any

from netgraph.errors import FileError, InputError
from netgraph.io import databases
from netgraph.io.minidb import Record

_MOST_PENDING_BYTES = 16 << 20


class Mode(enum.Enum):
    read = 0
    write = 1
    """Add to what is there."""
    new = 2


def _as_bytes(given: Any) -> bytes:
    if not isinstance(given, str | bytes):
        raise InputError(f"A key or a value is text or bytes, not a {type(given).__name__}.")
    return given.encode() if isinstance(given, str) else given


def _flush(path: str, db_type: str, pending: list[Record]) -> None:
    if pending:
        databases.append_records(path, db_type, pending)
        pending.clear()


class Transaction:
    """What is put is written by `commit`, or when this object, its database or Python ends."""

    def __init__(self, path: str, db_type: str) -> None:
        self._pending, self._size = list[Record](), 0
        self._place = os.path.abspath(path), db_type
        weakref.finalize(self, _flush, *self._place, self._pending)

    def put(self, key: str | bytes, value: str | bytes) -> None:
        self._pending.append((_as_bytes(key), _as_bytes(value)))
        self._size += len(key) + len(value)
        if self._size > _MOST_PENDING_BYTES:
            self.commit()

    def commit(self) -> None:
        _flush(*self._place, self._pending)
        self._size = 0


class Cursor:
    def __init__(self, path: str, db_type: str) -> None:
        self._place = path, db_type
        self.seek_to_first()

    def seek_to_first(self) -> None:
        self._records = databases.read_records(*self._place)
        self.next()

    def next(self) -> None:
        self._record = next(self._records, None)

    def valid(self) -> bool:
        return self._record is not None

    def supports_seek(self) -> bool:
        return False

    def _part(self, index: int) -> bytes:
        if self._record is None:
            raise FileError(f"The cursor is past the last record of {self._place[0]}.")
        return self._record[index]

    def key(self) -> bytes:
        return self._part(0)

    def value(self) -> bytes:
        return self._part(1)


class Database:
    def __init__(self, db_type: str, source: str | os.PathLike[str], mode: Mode) -> None:
        self._path, self._type = os.fsdecode(source), databases.database_type(db_type)
        self._mode, self._transactions = Mode(mode), weakref.WeakSet[Transaction]()
        if self._mode is Mode.new:
            databases.replace_records(self._path, self._type, ())
        elif self._mode is Mode.write:
            databases.append_records(self._path, self._type, ())
        elif not os.path.exists(self._path):
            raise FileError(f"{self._path} does not exist.")

    def new_transaction(self) -> Transaction:
        if self._mode is Mode.read:
            raise FileError(f"{self._path} was opened only to be read.")
        transaction = Transaction(self._path, self._type)
        self._transactions.add(transaction)
        return transaction

    def new_cursor(self) -> Cursor:
        self.close()
        return Cursor(self._path, self._type)

    def close(self) -> None:
        for transaction in getattr(self, "_transactions", ()):
            transaction.commit()

    __del__ = close
