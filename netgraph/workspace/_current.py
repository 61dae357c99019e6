"""The named workspaces, and the functions that act on the current one."""

import concurrent.futures
import contextlib
import os
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

import numpy as np

from netgraph.errors import FileError, NetError, suggestion
from netgraph.ir.blob import name_of
from netgraph.ir.encoding import Encoded
from netgraph.proto import DeviceOption, OperatorDef, PlanDef
from netgraph.workspace._workspace import Workspace, _message

_workspaces = {"default": Workspace()}
_current_name = "default"


def current() -> Workspace:
    return _workspaces[_current_name]


def CurrentWorkspace() -> str:
    return _current_name


def Workspaces() -> list[str]:
    return list(_workspaces)


def SwitchWorkspace(name: str | bytes, create_if_missing: bool = False) -> None:
    global _current_name
    name = name_of(name)
    if name not in _workspaces:
        if not create_if_missing:
            raise NetError(f"There is no workspace {name!r}.{suggestion(name, _workspaces)}")
        _workspaces[name] = Workspace()
    _current_name = name


@contextlib.contextmanager
def WorkspaceGuard(workspace_name: str | bytes) -> Iterator[None]:
    before = _current_name
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(before)


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Forget every blob and net. A `root_folder` is made, and stays until another is given.

    Save, Checkpoint, Load and Print take their relative paths from it.
    """
    root = RootFolder() if root_folder is None else os.fsdecode(root_folder)
    try:
        if root_folder is not None:
            os.makedirs(root or ".", exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {root}: {error.strerror}.") from None
    current().reset()
    current()._store.root = root
    return True


def RootFolder() -> str:
    return current()._store.root


def seed(seed: int) -> None:
    current().seed(seed)


def FeedBlob(name: Any, arr: Any, device_option: DeviceOption | None = None) -> bool:
    return current().feed_blob(name, arr, device_option)


def FetchBlob(name: Any) -> Any:
    return current().fetch_blob(name)


FetchInt8Blob = FetchBlob


def fetch_device_array(name: Any) -> Any:
    return current().fetch_device_array(name)


def FetchBlobs(names: Iterable[Any]) -> list[Any]:
    return [FetchBlob(name) for name in names]


def HasBlob(name: Any) -> bool:
    return current().has_blob(name)


def Blobs() -> list[str]:
    return current().blob_names()


def Nets() -> list[str]:
    return list(current()._nets)


def CreateNet(
    net: Any,
    overwrite: bool = False,
    input_blobs: Any = None,
    *,
    outputs: Iterable[Any] | None = None,
) -> bool:
    """See `Workspace.create_net`. Inputs need not exist yet, so `input_blobs` does nothing."""
    return current().create_net(net, overwrite, outputs=outputs)


def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    return current().run_net(name, num_iter, allow_fail)


def RunNetOnce(net: Any) -> bool:
    return current().run_net_once(net)


def RunOperatorOnce(operator: OperatorDef | bytes) -> bool:
    return current().run_operator_once(operator)


def RunOperatorsOnce(operators: Iterable[OperatorDef]) -> bool:
    return all(RunOperatorOnce(op) for op in operators)


def RunOperatorMultiple(operator: OperatorDef | bytes, num_runs: int) -> bool:
    return current().run_operator_once(operator, num_runs)


def RunPlan(plan_or_step: Any) -> bool:
    if isinstance(plan_or_step, bytes):
        plan_or_step = _message(PlanDef, plan_or_step, "a plan")
    return current().run_plan(plan_or_step)


class BackgroundPlan:
    """A plan that runs on another thread. `wait` raises whatever stopped it."""

    def __init__(self, plan: Any) -> None:
        pool = concurrent.futures.ThreadPoolExecutor(1)
        self._run = pool.submit(current().run_plan, plan)
        pool.shutdown(wait=False)
        self.is_done, self.wait = self._run.done, self._run.result

    def is_succeeded(self) -> bool:
        return self._run.done() and self._run.exception() is None


def RunPlanInBackground(plan_or_step: Any) -> BackgroundPlan:
    return BackgroundPlan(plan_or_step)


def CreateBlob(name: Any) -> bool:
    """Make sure that a blob exists. A new one is an empty float32 tensor."""
    return HasBlob(name) or FeedBlob(name, np.empty(0, np.float32))


def ResetBlob(name: Any) -> None:
    """Free what a blob holds, and leave it an empty float32 tensor."""
    FeedBlob(name, np.empty(0, np.float32))


def GetBlobSizeBytes(name: Any) -> int:
    value = current()._store.peek(name_of(name))
    if isinstance(value, bytes):
        return len(value)
    array = value.data if isinstance(value, Encoded) else value
    return sum(map(len, array.flat)) if array.dtype == object else array.nbytes


class _CurrentBlobs(MutableMapping[Any, Any]):
    """`blobs[name]` fetches from the current workspace, and `blobs[name] = array` feeds it."""

    def __getitem__(self, name: Any) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: Any) -> None:
        current().remove_blob(name)

    def __contains__(self, name: object) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


blobs = _CurrentBlobs()
