"""The part of the CPU emitter that records kernel launches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter, HostFunction
from netgraph.ir.origin import Origin
from netgraph.ir.sizes import estimate, larger, less, round_up, select, smaller, varies
from netgraph.ir.types import ceil_div
from netgraph.kernels.jit import Kernel, inline, kernel, kinds_of
from netgraph.kernels.signature import Callee, Scratch, words
from netgraph.kernels.target import CACHE_LINE
from netgraph.kernels.tuning import Tuning

_WORTH_SHARING_NS = 3000
_SMALLEST_CHUNK_NS = 1500
_CHUNKS_PER_THREAD = 16


class Signal(NamedTuple):
    """What Python does when a kernel returns other than 0: `function(context, *arrays)`."""

    function: HostFunction
    buffers: Sequence[Buffer] = ()


class Launch(NamedTuple):
    name: str
    callee: Callee
    words: list[Any]
    items: int
    grain: int
    """How many items a thread takes at a time."""
    cost: float
    """Roughly the nanoseconds that all the items take."""
    flush_denormals: bool
    callback: Signal | None
    origin: Origin
    preparing: bool
    layer: str
    """The key under which its op is tuned, if it is."""

    @property
    def identity(self) -> Any:
        """With `words`, all that its results follow from."""
        return self.callee.key, int(self.items), self.flush_denormals

    @property
    def memories(self) -> list[Memory]:
        buffers = [*self.words, *(self.callback.buffers if self.callback else ())]
        return [each.memory for each in buffers if isinstance(each, Buffer)]


@kernel
def _return_to_python(start: int, stop: int) -> int:
    return 1


@functools.cache
def _loop_over(function: Callable[..., None]) -> Kernel:
    body = inline(function)

    def loop(start: int, stop: int, args: Any) -> None:
        for index in range(start, stop):
            body(index, *args)

    loop.__name__ = function.__name__
    return kernel(loop)


class Launcher(Emitter):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads, self.tuning = threads, Tuning(threads)
        self.unchanging: set[Memory] = set()
        """What the op being bound only reads."""
        self.packed: dict[Any, Any] = {}
        """The panels that `product.pack` has made of that memory, so that the op packs each once."""
        self.packed_weights: dict[Any, Any] = {}
        """The panels made of weights, which later ops may use too."""
        self.tables: dict[Any, Buffer] = {}
        """The tables of offsets that earlier launches have made."""

    def begin(
        self, origin: Origin, engine: str, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        super().begin(origin, engine, inputs, outputs)
        self.unchanging = {each.memory for each in inputs} - {each.memory for each in outputs}
        self.tuning.last_layer, self.packed = "", {}

    def launch(
        self,
        kernel: Kernel,
        items: int,
        *args: Any,
        cost: float,
        flush_denormals: bool = False,
        on_signal: Signal | None = None,
    ) -> None:
        """Run `kernel(start, stop, *args)` over `items` work items of about `cost` ns each.

        A Buffer or NumPy array arrives as a pointer (uint8 for bool), an int as int64, a float as
        float64, and NumPy scalars and (named) tuples as they are. No two items may write the same
        element, and a result must not depend on how the items are shared out.
        """
        if not varies(items) and items <= 0:
            return
        grain, kinds = larger(items, 1), kinds_of(args)
        if self.threads > 1:
            cost = max(cost, 1e-3) if not varies(cost) else cost + 1e-3
            fewest = smaller(round_up(_SMALLEST_CHUNK_NS / cost), ceil_div(grain, self.threads))
            shared = larger(fewest, items // (self.threads * _CHUNKS_PER_THREAD))
            grain = select(less(items, round_up(_WORTH_SHARING_NS / cost)), grain, shared)
        block = [self.constant(w) if isinstance(w, np.ndarray) else w for w in words(args)]
        self.launches.append(
            Launch(
                kernel.name,
                Callee(kernel, kinds, kernel.key_for(kinds)),
                block,
                items,
                grain,
                estimate(items) * estimate(cost),
                flush_denormals,
                on_signal,
                self.origin,
                self.preparing,
                self.tuning.last_layer,
            )
        )

    def for_one_thread(self, emit_work: Callable[..., None], *args: Any) -> list[Launch]:
        """The launches of `emit_work(*args)`, kept off the tape. Work on weights stays on it."""
        first, outer = len(self.launches), (self.threads, self.tuning, self.tables)
        self.threads, self.tuning, self.packed, self.tables = 1, Tuning(1, by_rule=True), {}, {}
        try:
            emit_work(*args)
        finally:
            self.threads, self.tuning, self.tables = outer
        made = self.launches[first:]
        self.launches[first:] = [each for each in made if each.preparing]
        return [each for each in made if not each.preparing]

    def scratch(self, count: int, dtype: DTypeLike) -> Any:
        """A kernel argument: a pointer to `count` uninitialised elements of the thread's own."""
        itemsize = np.dtype(dtype).itemsize
        stride = ceil_div(count * itemsize, CACHE_LINE) * CACHE_LINE
        return Scratch(self.temporary([self.threads * stride // itemsize], dtype), stride)

    def for_each(
        self, function: Callable[..., None], count: int, *args: Any, cost: float = 1
    ) -> None:
        self.launch(_loop_over(function), count, args, cost=cost)

    def host(
        self, function: HostFunction, inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
    ) -> None:
        self.launch(_return_to_python, 1, cost=1, on_signal=Signal(function, [*inputs, *outputs]))
