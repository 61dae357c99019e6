"""Caffe2 loads C++ op libraries here. netgraph loads none: see `netgraph.custom` for new ops."""

_asked_for: set[str] = set()


def InitOpsLibrary(name: str, trigger_lazy: bool = True) -> None:
    """Does nothing. An op that only the library has is named when a net uses it."""
    _asked_for.add(name)


RegisterOpsLibrary = InitOpsLibrary


def GetImportedOpsLibraries() -> set[str]:
    return set(_asked_for)
