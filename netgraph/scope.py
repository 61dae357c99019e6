"""Name and device scopes. Each thread has its own."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from netgraph import proto
from netgraph.errors import NetError

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

_NAMESCOPE_SEPARATOR = "/"


class _Scopes(threading.local):
    name = ""
    device: proto.DeviceOption | None = None


_current = _Scopes()


@contextlib.contextmanager
def _entered(kind: str, value: Any) -> Iterator[None]:
    before = getattr(_current, kind)
    setattr(_current, kind, value)
    try:
        yield
    finally:
        setattr(_current, kind, before)


def CurrentNameScope() -> str:
    """The prefix that blob names given as strings receive, such as "tower/layer/"."""
    return _current.name


def CurrentDeviceScope() -> proto.DeviceOption | None:
    """The device option that new ops receive."""
    return _current.device


@contextlib.contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` before blob names given as strings. `reset` drops the outer scopes."""
    if not isinstance(prefix, str):
        raise NetError(f"A name scope must be a string, not a {type(prefix).__name__}.")
    outer = "" if reset else _current.name
    with _entered("name", outer + prefix + _NAMESCOPE_SEPARATOR if prefix else outer):
        yield


@contextlib.contextmanager
def DeviceScope(scope: proto.DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Mark new ops with a device. The outer scope's node name and extra info carry over."""
    if not isinstance(scope, proto.DeviceOption) and (scope or not node_name):
        raise NetError(f"A device scope needs a core.DeviceOption(...), not {scope!r}.")
    option = proto.DeviceOption()
    if isinstance(scope, proto.DeviceOption):
        option.CopyFrom(scope)
    if node_name:
        option.node_name = node_name
    if (outer := _current.device) is not None:
        if outer.HasField("node_name") and not option.HasField("node_name"):
            option.node_name = outer.node_name
        option.extra_info[:] = sorted([*outer.extra_info, *option.extra_info])
    with _entered("device", option):
        yield


def EmptyNameScope() -> contextlib.AbstractContextManager[None]:
    """Leave every name scope for the length of a `with` block."""
    return _entered("name", "")


def EmptyDeviceScope() -> contextlib.AbstractContextManager[None]:
    """Leave every device scope for the length of a `with` block."""
    return _entered("device", None)
