"""What the compiler makes and the runtime links: plain data, with no address, closure or context."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

Number = int
"""A position in a program's table of numbers, some of which follow from the sizes of a run."""

NO_BASE, OWN_WORDS, FIRST_REGION = range(3)
"""What a word of `CpuCode` is relative to. After the regions come the kernels."""


class Sizing(NamedTuple):
    """How to work the numbers out. The first `given` are the sizes of a run."""

    start: np.ndarray
    """The table, with its constants."""
    steps: np.ndarray
    """Rows for `kernels.sizing`: arithmetic, and the guards that the sizes must pass."""
    given: int


class Region(NamedTuple):
    """Memory that the runtime supplies.

    The kinds are "blob", which is read and perhaps written; "result", a blob that is only written;
    "arena"; "prepared", made from weights; "scratch", used while preparing; "constant"; "table", of
    numbers; "state", an op's own; and "guarded", which replaces the arena to find stray writes.
    """

    kind: str
    nbytes: Number
    name: str = ""
    owner: int | None = None
    """The position of a state's op, or of a constant among the program's."""


class Place(NamedTuple):
    region: int
    offset: Number
    nbytes: Number


class Port(NamedTuple):
    """A blob that the program reads or writes."""

    name: str
    dtype: str
    shape: tuple[Number, ...]
    region: int
    varies: bool
    ready_after: int = 0
    """How many launches it takes until an output is in its blob."""
    axes: tuple[int, ...] = ()
    """If any, an output is left in the program's layout, and this transpose gives the declared one."""
    encoding: Hashable = None


class View(NamedTuple):
    place: Place
    dtype: str
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]


class Callback(NamedTuple):
    """A return to Python: the function's number, or its name if it is a method of the net's op."""

    function: int | str
    views: tuple[View, ...]


class Row(NamedTuple):
    """One launch of a CPU kernel."""

    name: str
    op: int | None
    callback: Callback | None = None


class CpuCode(NamedTuple):
    """A tape, and after it the launches' arguments. A word is a base address plus a number."""

    rows: tuple[Row, ...]
    kernels: tuple[str, ...]
    """Their keys in the cache."""
    bases: np.ndarray
    numbers: np.ndarray
    threads: int


class CudaCode(NamedTuple):
    """It serves one shape and one process, so it holds its launches as they are."""

    rows: tuple[Any, ...]
    places: dict[Any, Place]


class Preparation(NamedTuple):
    """Work on weights. Programs whose keys agree share its results."""

    key: str
    first: int
    stop: int
    weights: tuple[str, ...]
    results: tuple[int, ...]


class Work(NamedTuple):
    """A node of the graph, as a range of launches."""

    first: int
    stop: int
    ops: tuple[int, ...]
    flops: Number
    nbytes: Number
    layer: str
    """Its key in the tuning file, if it can be tuned."""


class Example(NamedTuple):
    """An input as the compiler met it."""

    name: str
    shape: tuple[int, ...]
    free_axes: tuple[int, ...]
    contents: tuple[Any, ...] | None
    """Its values, if shapes were worked out from them."""
    free_contents: bool
    """Whether the program serves other values too."""


@dataclasses.dataclass(eq=False)
class Program:
    """One segment of a net, for all the sizes that pass its guards."""

    stop: int
    """The position in the schedule of the first op after it."""
    examples: tuple[Example, ...]
    sizing: Sizing
    regions: tuple[Region, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dropped: tuple[str, ...]
    """Blobs that its ops write and it does not keep."""
    constants: tuple[np.ndarray, ...]
    table: np.ndarray
    """The numbers that kernels read from memory, not from their arguments."""
    random_keys: tuple[int, ...]
    """The regions that take a new key on every run."""
    code: Any
    preparing: Any
    preparations: tuple[Preparation, ...]
    work: tuple[Work, ...]
