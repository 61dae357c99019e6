"""What the runtime hands to an op that does its work in Python."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from netgraph.ir.origin import Origin
from netgraph.proto import NetDef


class Starting(NamedTuple):
    """What a workspace's listeners are told before a net's step writes anything."""

    net: str
    step: int


class Context(Protocol):
    """One op's window on the run in progress."""

    @property
    def step(self) -> int:
        """How many runs this net had finished before this one."""

    @property
    def net_name(self) -> str: ...

    @property
    def origin(self) -> Origin:
        """The op's position, type and blob names."""

    @property
    def state(self) -> dict[str, Any]:
        """The op's own, for as long as its net exists."""

    def report(self, event: object) -> bool:
        """Hand something to the workspace's listeners. False if there are none."""

    def path(self, name: str, rooted: bool = True) -> Path:
        """The file that the op may use, in the workspace's folder if `rooted`. A loaded net is confined."""

    def compute(self, op: Any, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The first output of an op without effects, planned and run now on the CPU."""

    def apart(self, net: NetDef) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        """A function that runs the net on the blobs given, elsewhere, and returns what it wrote."""

    # Only for a `HostOperator`: in the middle of a tape, the workspace is not up to date.

    def blob_names(self) -> list[str]: ...

    def fetch(self, name: str) -> Any: ...

    def feed(self, name: str, value: Any) -> None: ...

    def run_net(self, net: NetDef) -> None:
        """Run a nested net in the same workspace. Its plans are kept for the next call."""
