"""Printing. Results go to standard output, and notices and progress to standard error."""

import collections
import contextlib
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from netgraph.kernels.jit import compile_listeners, progress_listeners

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")

_NUMBER = re.compile(r"(-?(\d[\d,.e+-]*|inf|nan) ?[a-zA-Zµ%]{0,3})?")


def printable(text: object) -> str:
    """A name from a file must not be able to steer the terminal, or fail to encode."""
    escaped = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def notice(text: str) -> None:
    print(f"netgraph: {text}", file=sys.stderr)


def show_warning(message: Warning | str, *details: Any, **more_details: Any) -> None:
    notice(str(message))


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def _strict(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """Strict JSON: a NaN or an infinity becomes null."""
    print(json.dumps(_strict(value), indent=2, default=str))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, with numbers to the right. Nothing is cut or wrapped, so `grep` works."""
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    body = [list(map(printable, row)) for row in rows]
    table = Table(box=None, padding=(0, 2, 0, 0))
    for header, *cells in zip(headers, *body, strict=True):
        table.add_column(
            header,
            justify="right" if all(map(_NUMBER.fullmatch, cells)) else "left",
            width=max(map(cell_len, (header, *cells))),  # rich takes far longer to measure it
            no_wrap=True,
        )
    for row in body:
        table.add_row(*map(Text, row))
    output = console()
    output.width = 1 << 20
    with output.capture() as captured:
        output.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """`items`, under a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.progress import track

    return track(items, description, total, console=console(stderr=True), transient=True)


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say why the first run is slow and, on a terminal, how far it has got."""

    compiled: list[str] = []
    steps: Iterator[int] = iter(())

    def announce(kernel_name: str) -> None:
        if not compiled:
            notice("compiling kernels for this machine. Later runs take them from the cache.")
        compiled.append(kernel_name)

    def show(done: int, total: int) -> None:
        nonlocal steps
        if not done and total > 1:
            steps = iter(progress(range(total), "compiling", total))
        next(steps, None)
        if done == total:
            collections.deque(steps, maxlen=0)

    compile_listeners.append(announce)
    progress_listeners.append(show)
    try:
        yield
    finally:
        compile_listeners.remove(announce)
        progress_listeners.remove(show)
