"""A kernel's arguments: their types, and the block of 64-bit words that carries them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.sizes import Real, Scalar, Size
from netgraph.ir.types import BOOL, FLOAT64, INT64, UINT8, stored_as


class Scratch(NamedTuple):
    """Memory of which each thread gets its own part, `stride` bytes from the last."""

    buffer: Buffer
    stride: int


class Table(NamedTuple):
    """Any number of words, which arrive as one pointer to int64. It must be the last argument."""

    words: tuple[Any, ...]


class Kind(NamedTuple):
    """The type of one argument."""

    form: Any
    """"scalar", "pointer", "scratch", "table", or the class of a tuple."""
    of: Any
    """A dtype, or the kinds of a tuple's members."""


@dataclasses.dataclass(frozen=True)
class Callee:
    """A kernel for arguments of certain kinds. As a word, it stands for its address."""

    kernel: Any
    kinds: tuple[Kind, ...]
    key: str


_ONE_WORD = (Buffer, np.ndarray, Size, Scalar, Callee)


def kind_of(arg: Any) -> Kind:
    if type(arg) in (int, Size):
        return Kind("scalar", INT64)
    if type(arg) in (Real, Scalar):
        return Kind("scalar", getattr(arg, "dtype", FLOAT64))
    if isinstance(arg, np.ndarray) and arg.dtype == object:
        return Kind("pointer", INT64)
    if isinstance(arg, Table):
        return Kind("table", INT64)
    if isinstance(arg, Scratch):
        return Kind("scratch", kind_of(arg.buffer).of)
    if isinstance(arg, Buffer | np.ndarray):
        return Kind("pointer", UINT8 if arg.dtype == BOOL else stored_as(arg.dtype))
    if isinstance(arg, tuple):
        return Kind(type(arg), tuple(map(kind_of, arg)))
    if isinstance(arg, int | np.bool_):
        return Kind("scalar", INT64)
    if isinstance(arg, float | np.number):
        return Kind("scalar", getattr(arg, "dtype", FLOAT64))
    raise TypeError(f"a kernel cannot take a {type(arg).__name__}")


def words(args: Sequence[Any]) -> Iterator[Any]:
    """The arguments, flattened. A tensor stands for its address."""
    for arg in args:
        if isinstance(arg, tuple):
            yield from words(arg)
        elif isinstance(arg, _ONE_WORD):
            yield arg
        elif isinstance(arg, Real):
            yield Scalar(arg, FLOAT64)
        elif isinstance(arg, int | np.bool_):
            yield int(arg)
        else:
            yield int.from_bytes(np.asarray(arg).tobytes(), "little", signed=True)
