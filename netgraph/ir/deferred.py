"""Dataclasses that are made on first use.

A net uses a few dozen of the hundreds of ops, and making them all would double the time that
importing netgraph takes.
"""

import dataclasses
import threading
from typing import Any, Self, dataclass_transform

from netgraph._system import at_fork, uninterrupted

_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_pending: set[type] = set()


def _complete(cls: type) -> None:
    with uninterrupted(), _lock:
        if cls in _pending:
            dataclasses.dataclass(kw_only=True, eq=False)(cls)
            _pending.remove(cls)


class _Fields:
    """Stands for a class's fields until `dataclasses` first asks for them."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    def __get__(self, instance: Any, owner: type) -> Any:
        _complete(self._cls)
        return vars(self._cls)["__dataclass_fields__"]


@dataclass_transform(kw_only_default=True, eq_default=False)
class AutoDataclass:
    """Each subclass is a dataclass with keyword-only fields, compared by identity."""

    def __init_subclass__(cls) -> None:
        _pending.add(cls)
        cls.__dataclass_fields__ = _Fields(cls)  # type: ignore[attr-defined]
        if not cls.__module__.startswith("netgraph.ops."):  # a user hears of a mistake at once
            _complete(cls)

    def __new__(cls, *args: Any, **fields: Any) -> Self:
        if cls in _pending:
            _complete(cls)
        return super().__new__(cls)
