"""Cuts the work on weights into independent parts, and names each by all that it depends on."""

import hashlib
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.sizes import pinned


class Part(NamedTuple):
    launches: list[Any]
    key: str
    weights: list[str]
    results: list[Memory]


def parts_of(
    launches: Sequence[Any], blobs: Mapping[Memory, str], read_later: Collection[Memory]
) -> list[Part]:
    """Launches belong together if one reads what another has made."""
    group_of: dict[Memory, list[int]] = {}
    groups: dict[int, list[int]] = {}
    made = [
        [m for m in each.memories if m.contents is None and m not in blobs] for each in launches
    ]
    for position, memories in enumerate(made):
        joined = {group_of[memory][0] for memory in memories if memory in group_of}
        group = sorted([position, *(at for first in joined for at in groups.pop(first))])
        groups[group[0]] = group
        group_of.update((memory, group) for at in group for memory in made[at])
    return [
        _part([launches[at] for at in groups[first]], blobs, read_later) for first in sorted(groups)
    ]


def _part(launches: list[Any], blobs: Mapping[Memory, str], read_later: Collection[Memory]) -> Part:
    names: dict[Memory, Any] = {}
    for memory in (memory for each in launches for memory in each.memories):
        if memory.contents is not None:
            memory.pin()
            names[memory] = hashlib.sha256(memory.contents.tobytes()).hexdigest()
        elif memory not in names:
            names[memory] = (
                blobs.get(memory, len(names)),
                int(memory.nbytes),
                memory in read_later and memory not in blobs,
            )

    def named(word: Any) -> Any:
        return (names[word.memory], int(word.offset)) if isinstance(word, Buffer) else pinned(word)

    # What a function of Python does cannot be told from here, so its results are not shared.
    work = [
        secrets.token_hex() if each.callback else (each.identity, list(map(named, each.words)))
        for each in launches
    ]
    return Part(
        launches,
        hashlib.sha256(repr(work).encode()).hexdigest(),
        [blobs[memory] for memory in names if memory in blobs],
        [m for m in names if m in read_later and m.contents is None and m not in blobs],
    )
