"""Choosing a net's values by name or glob."""

import fnmatch
from collections.abc import Iterable

import netgraph.ops  # noqa: F401 (fills the registry)
from netgraph.errors import BlobError, suggestion
from netgraph.ir.dataflow import Write, is_probe, real_readers
from netgraph.ir.registry import OPERATORS
from netgraph.proto import OperatorDef


def _is_bookkeeping(op: OperatorDef, side: int, slot: int) -> bool:
    """Whether an op's input (side 0) or output (side 1) holds no data."""
    if any(a.name == ("text_inputs", "text_outputs")[side] and slot in a.ints for a in op.arg):
        return True
    cls = OPERATORS.get(op.type)
    if cls is None or not cls.bookkeeping:
        return False
    roles = cls.signature.split("->")[side].replace(",", " ").split()
    return slot < len(roles) and roles[slot].rstrip("?+*") in cls.bookkeeping


def holds_data(write: Write) -> bool:
    """False for what a glob passes over: probes, locks, text, shape notes and unused names."""
    op, readers = write.op, real_readers(write)
    if any(_is_bookkeeping(read.op, 0, read.slot) for read in readers):
        return False
    if op is None:
        return bool(readers)
    if is_probe(op) or write.blob not in op.output:
        return not is_probe(op)
    slot = list(op.output).index(write.blob)
    is_unwritten = slot > 0 and any(arg.name == "is_test" and arg.i for arg in op.arg)
    return not (is_unwritten or _is_bookkeeping(op, 1, slot))


def select(writes: Iterable[Write], patterns: Iterable[str], last: bool) -> list[Write]:
    """In the order of the patterns, and of the net within each."""
    by_name: dict[str, list[Write]] = {}
    for write in writes:
        by_name.setdefault(write.blob, []).append(write)
    chosen: dict[Write, None] = {}
    for pattern in patterns:
        names = [pattern] if pattern in by_name else _matching(by_name, pattern)
        found = [each for name in names for each in _values(by_name[name], last)]
        found = [each for each in found if pattern in by_name or holds_data(each)]
        if not found:
            if any(is_probe(write.op) for name in names for write in by_name[name]):
                raise BlobError(
                    f"{pattern!r} matches only what probes write, such as {names[0]!r}. "
                    "Globs pass over those: give the name in full."
                )
            hint = suggestion(pattern, by_name)
            raise BlobError(f"{pattern!r} matches no blob of the net.{hint}")
        chosen.update(dict.fromkeys(found))
    return list(chosen)


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if fnmatch.fnmatchcase(name, pattern)]


def _values(writes: list[Write], last: bool) -> list[Write]:
    """Of one name. A name that only nested nets mention may not exist outside them."""
    plain = [each for each in writes if not each._is_joined]
    if not last:
        return plain
    final = writes[-1]
    declared = final.op is not None and final.blob in final.op.output
    if declared or any(not each._is_nested for each in plain):
        return [final]
    return [each for each in plain if each.is_last]
