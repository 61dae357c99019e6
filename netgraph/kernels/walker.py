"""The native loops that run a tape: a leader walks its rows, and workers help with the large ones.

Threads claim chunks of a row's items with an atomic add: from the front of their own share, then
from the back of the others'. So each keeps to the same parts of a tensor from layer to layer, and
little data moves between caches. The leader waits for the chunks, never for a thread, so a run
finishes even if no worker turns up.
"""

from typing import Any

from llvmlite import ir

from netgraph._system import NATIVE_NAP, NATIVE_YIELD
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.lanes import I8, I32, I64, call
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.target import IS_ARM, IS_X86
from netgraph.kernels.vector import Pointer

ADDRESS, ARGS, ITEMS, GRAIN, FLUSH, ROW_WORDS = range(6)
"""The columns of a tape."""

LINE = 16  # words between counters, so that no two share a pair of cache lines
ROW, SIGNAL, RUNNING, DONE, SHARES = 0, 1, LINE, 2 * LINE, 3 * LINE
"""The words of a pool's state. A share holds its end in the high half and its next chunk below."""

_SPINS_BEFORE_YIELDING, _YIELDS_BEFORE_SLEEPING = 2000, 3000
_LOW_HALF = (1 << 32) - 1
_ENTRY_TYPE = ir.FunctionType(I64, [I64.as_pointer(), I64, I64, I64])


@intrinsic
def call_row(typing: Any, row: Any, start: Any, stop: Any, thread: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        def word(column: int) -> Any:
            return b.load(b.gep(values[0], [I64(column)]))

        flushing = b.icmp_signed("!=", word(FLUSH), I64(0))
        saved = cgutils.alloca_once(b, I64)
        with b.if_then(flushing):
            b.store(_float_mode(b), saved)
            _set_float_mode(b, b.or_(b.load(saved), I64(0x8040 if IS_X86 else 1 << 24)))
        entry = b.inttoptr(word(ADDRESS), _ENTRY_TYPE.as_pointer())
        signal = b.call(entry, [b.inttoptr(word(ARGS), I64.as_pointer()), *values[1:]])
        with b.if_then(flushing):
            _set_float_mode(b, b.load(saved))
        return signal

    return types.int64(row, types.int64, types.int64, types.int64), lower


def _float_mode(b: Any) -> Any:
    if not IS_X86:
        return call(b, "llvm.aarch64.get.fpcr", I64) if IS_ARM else I64(0)
    slot = cgutils.alloca_once(b, I32)
    call(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), b.bitcast(slot, I8.as_pointer()))
    return b.zext(b.load(slot), I64)


def _set_float_mode(b: Any, mode: Any) -> None:
    if IS_X86:
        slot = cgutils.alloca_once_value(b, b.trunc(mode, I32))
        call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), b.bitcast(slot, I8.as_pointer()))
    elif IS_ARM:
        call(b, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, word: Any, value: Any) -> Any:
        def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
            return b.atomic_rmw(operation, *values, "seq_cst")

        return types.int64(word, types.int64), lower

    return update


_fetch_add, _fetch_or, _exchange = _atomic("add"), _atomic("or"), _atomic("xchg")


@intrinsic
def _read(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda _, b, __, values: b.load_atomic(values[0], "acquire", 8)


@intrinsic
def _words_at(typing: Any, address: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        return b.inttoptr(values[0], I64.as_pointer())

    return types.CPointer(types.int64)(types.int64), lower


@intrinsic
def _wait(typing: Any, waited: Any) -> Any:
    """Spin at first, then give up the core, then nap."""

    def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
        spinning = b.icmp_signed("<", values[0], I64(_SPINS_BEFORE_YIELDING))
        yielding = b.icmp_signed(
            "<", values[0], I64(_SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_SLEEPING)
        )
        with b.if_else(spinning) as (spin, rest):
            with spin:
                if IS_X86:
                    call(b, "llvm.x86.sse2.pause", ir.VoidType())
                elif IS_ARM:  # `yield` takes no time on most cores; this waits as `pause` does
                    call(b, "llvm.aarch64.isb", ir.VoidType(), I32(15))
            with rest, b.if_else(yielding) as (give_way, nap):
                with give_way:
                    call(b, NATIVE_YIELD, I32)
                with nap:
                    call(b, NATIVE_NAP[0], I32, I32(NATIVE_NAP[1]))

    return types.none(types.int64), lower


@inline
def _take_part(state: Pointer, me: int, threads: int) -> None:
    finished = 0
    for turn in range(threads):
        share = state + (SHARES + (me + turn) % threads * LINE)
        while True:
            seen = _read(share)
            if seen & _LOW_HALF >= seen >> 32:
                break
            claim = _fetch_add(share, -1 << 32 if turn else 1)
            if claim & _LOW_HALF < claim >> 32:
                # The row cannot change now: the leader is waiting for this chunk.
                row = _words_at(_read(state + ROW))
                first = ((claim >> 32) - 1 if turn else claim & _LOW_HALF) * row[GRAIN]
                signal = call_row(row, first, min(first + row[GRAIN], row[ITEMS]), me)
                if signal:
                    _fetch_or(state + SIGNAL, signal)
                finished += 1
    if finished:
        _fetch_add(state + DONE, finished)


@kernel
def lead(
    start: int, stop: int, tape: Pointer, state: Pointer, threads: int, signal_out: Pointer
) -> int:
    """Run rows until one signals, and return its index; or `stop`.

    It claims the workers itself, so no interrupt can come between that and letting them go. If
    another caller has them, it runs alone.
    """
    if threads > 1 and _exchange(state + RUNNING, 1):
        threads = 1
    index, signal = start, 0
    while index < stop:
        row = tape + index * ROW_WORDS
        if threads == 1 or row[GRAIN] >= row[ITEMS]:
            signal = call_row(row, 0, row[ITEMS], 0)
        else:
            chunks = (row[ITEMS] + row[GRAIN] - 1) // row[GRAIN]
            state[ROW], state[SIGNAL], state[DONE] = address_of(row), 0, 0
            for owner in range(threads):
                bounds = (chunks * (owner + 1) // threads << 32) + chunks * owner // threads
                _exchange(state + (SHARES + owner * LINE), bounds)
            _take_part(state, 0, threads)
            waited = 0
            while _read(state + DONE) < chunks:
                _wait(waited)
                waited += 1
            signal = _read(state + SIGNAL)
        if signal:
            break
        index += 1
    if threads > 1:
        _exchange(state + RUNNING, 0)
    signal_out[0] = signal
    return index


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, b, __, values: b.ptrtoint(values[0], I64)


@kernel
def follow(me: int, threads: int, state: Pointer) -> None:
    """Help until no tape has been running for a while."""
    share, waited = state + (SHARES + me * LINE), 0
    while waited < _SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_SLEEPING or _read(state + RUNNING):
        seen = _read(share)
        if seen & _LOW_HALF < seen >> 32:
            _take_part(state, me, threads)
            waited = 0
        else:
            _wait(waited)
            waited += 1
