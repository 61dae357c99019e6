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
    made = [
        [m for m in each.memories if m.contents is None and m not in blobs] for each in launches
    ]
    users: dict[Memory, list[int]] = {}
    for position, memories in enumerate(made):
        for memory in memories:
            users.setdefault(memory, []).append(position)
    parts, taken = [], set[int]()
    for first in (at for at in range(len(launches)) if at not in taken):
        group, pending = {first}, [first]
        while pending:
            fresh = {at for memory in made[pending.pop()] for at in users.pop(memory, ())} - group
            group |= fresh
            pending += fresh
        taken |= group
        parts.append(_part([launches[at] for at in sorted(group)], blobs, read_later))
    return parts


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
