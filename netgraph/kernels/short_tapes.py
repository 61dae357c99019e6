"""A launch whose work items are short tapes, each run from start to end by one thread.

What passes between an item's steps lies in memory of the thread's own, so it stays in that core's
cache, and no thread waits for another between the steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.arena import aligned, assign_offsets, lifetimes_of
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.types import INT64
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Launch, Launcher
from netgraph.kernels.signature import Table
from netgraph.kernels.vector import Pointer
from netgraph.kernels.walker import ITEMS, ROW_WORDS, address_of, call_row

Work = Callable[[Sequence[Buffer]], None]
"""Emits the work for one example, given a batch of that one from each batched buffer."""


@kernel
def _run_short_tapes(
    start: int,
    stop: int,
    pieces: int,
    first_steps: Pointer,
    first_words: Pointer,
    moves: Pointer,
    row: Pointer,
    words: Pointer,
) -> int:
    """A step is a tape's row and then its arguments. They are moved to this thread and example."""
    for item in range(start, stop):
        example, piece = divmod(item, pieces)
        for step in range(first_steps[piece], first_steps[piece + 1]):
            first = first_words[step]
            for at in range(first, first_words[step + 1]):
                moved = moves[2 * at] * address_of(row) + moves[2 * at + 1] * example
                row[at - first] = words[at] + moved
            signal = call_row(row, 0, row[ITEMS], 0)
            if signal:
                return signal
    return 0


def launch_short_tapes(
    emit: Launcher, pieces: Sequence[Work], batched: Sequence[Buffer], shared: Sequence[Buffer]
) -> None:
    """Run each piece of work on each example. It may also read `shared`, and may not signal."""
    stand_ins = {Memory(each.memory.nbytes): each for each in batched}
    firsts = [each.within(memory)[:1] for memory, each in stand_ins.items()]
    tapes = [emit.for_one_thread(piece, firsts) for piece in pieces]
    steps = [step for tape in tapes for step in tape]
    row_bytes = aligned(INT64.itemsize * (ROW_WORDS + max(len(step.words) for step in steps)))
    outside = {*stand_ins, *(each.memory for each in shared)}

    words: list[Any] = []
    moves: list[tuple[int, int]] = []
    first_words, most_private = [0], 0
    for tape in tapes:
        offsets, private_bytes = _private_offsets(tape, outside)
        most_private = max(most_private, private_bytes)
        for step in tape:
            words += (
                step.callee,
                INT64.itemsize * ROW_WORDS,
                step.items,
                step.items,
                step.flush_denormals,
            )
            moves += (0, 0), (1, 0), (0, 0), (0, 0), (0, 0)
            for word in step.words:
                move = (0, 0)
                if isinstance(word, Buffer) and word.memory in offsets:
                    word, move = row_bytes + offsets[word.memory] + word.offset, (1, 0)
                elif isinstance(word, Buffer) and word.memory in stand_ins:
                    whole = stand_ins[word.memory]
                    word = word.within(whole.memory)
                    move = (0, whole.strides[0] * whole.dtype.itemsize)
                words.append(word)
                moves.append(move)
            first_words.append(len(words))
    emit.launch(
        _run_short_tapes,
        batched[0].shape[0] * len(pieces),
        len(pieces),
        np.cumsum([0, *map(len, tapes)]),
        np.array(first_words, INT64),
        np.array(moves, INT64),
        emit.scratch((row_bytes + most_private) // INT64.itemsize, INT64),
        Table(tuple(words)),
        cost=sum(step.cost for step in steps) / len(pieces),
    )


def _private_offsets(tape: Sequence[Launch], outside: set[Memory]) -> tuple[dict[Memory, int], int]:
    lifetimes = lifetimes_of(tape)
    return assign_offsets(
        {m: life for m, life in lifetimes.items() if not (m.static or m in outside)}
    )
