"""What an op's `bind` talks to. Each call appends work to a device's tape; nothing runs yet."""

import abc
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netgraph._settings import settings
from netgraph.errors import LimitError
from netgraph.ir import expr
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.origin import NO_OP, Origin
from netgraph.ir.sizes import Scalar, as_array
from netgraph.ir.types import INT64, TensorType

Reduction = Literal["sum", "prod", "max", "min"]
HostFunction = Callable[..., None]
"""Called as `function(context, *arrays)`. The arrays are views: copy what must outlive the call."""


class Epilogue(NamedTuple):
    """`function(product, *operands)`, applied to a matrix product before it is stored."""

    function: ScalarFunction
    operands: Sequence[Buffer] = ()
    """Each broadcasts to the output."""


def check_size(tensor: TensorType) -> None:
    # An empty tensor counts as if its empty axes had one element: loops and tables follow the rest.
    if (
        math.prod([n or 1 for n in tensor.shape]) * tensor.dtype.itemsize
        > settings.max_tensor_bytes
    ):
        raise LimitError(
            f"a tensor of {tensor} is over the limit of {settings.max_tensor_bytes:,} bytes "
            "(NETGRAPH_MAX_TENSOR_BYTES)"
        )


class Emitter(abc.ABC):
    """The calls that work on every device. All of them accept strided and empty buffers."""

    def __init__(self) -> None:
        self.preparing = False
        self.launches: list[Any] = []
        """The work so far. Each has `memories`, `preparing`, `origin`, `words` and `callback`."""
        self.states: dict[tuple[int | None, str], Memory] = {}
        """By the position of the op, and a name."""
        self.random_keys: list[Memory] = []
        self.origin, self.engine = NO_OP, ""
        """Those of the op being bound."""

    def begin(
        self, origin: Origin, engine: str, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        """The calls that follow do the work of one node."""
        self.origin, self.engine = origin, engine

    def temporary(self, shape: Sequence[int], dtype: DTypeLike) -> Buffer:
        """Uninitialised memory that lives from its first use in a run to its last."""
        tensor = TensorType(shape, dtype)
        check_size(tensor)
        return Buffer(Memory(tensor.nbytes, self.preparing), shape, dtype)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Buffer:
        """Its elements may be `Size`s."""
        array, dtype = as_array(values, dtype)
        if array.dtype != object:
            return Buffer(Memory(array.nbytes, True, array), array.shape, dtype)
        if array.size == 1:
            word = np.array(Scalar(array.item(), dtype), object)
            return Buffer(Memory(INT64.itemsize, False, word), array.shape, dtype)
        words = Buffer(Memory(array.size * INT64.itemsize, False, array), array.shape, INT64)
        if dtype == INT64:
            return words
        narrow = self.temporary(array.shape, dtype)
        self.map(lambda word: expr.cast(word, narrow.dtype), [words], [narrow])
        return narrow

    @contextlib.contextmanager
    def once_for_weights(self, *sources: Buffer) -> Iterator[None]:
        """If `sources` are all weights, do the block's work only when one of them changes.

        The block must write only to temporaries made inside it.
        """
        before = self.preparing
        self.preparing = before or all(source.memory.static for source in sources)
        try:
            yield
        finally:
            self.preparing = before

    def include(self, step: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """Emit the work of a `Computation`, by its binding for this device."""
        step.bind(self, inputs, outputs)

    def fill(self, target: Buffer, value: Any) -> None:
        self.copy(self.constant(expr.constant(value, target.dtype).detail), target)

    def copy(self, source: Buffer, target: Buffer) -> None:
        """`source` broadcasts to `target`."""
        self.map(lambda x: x, [source], [target])

    def dense(self, source: Buffer) -> Buffer:
        """`source` if it is contiguous, or else a copy that is."""
        if source.contiguous:
            return source
        with self.once_for_weights(source):
            target = self.temporary(source.shape, source.dtype)
            self.copy(source, target)
        return target

    def state(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Buffer:
        """Memory that starts as zeros and keeps its contents for as long as the net exists."""
        tensor = TensorType(map(int, shape), dtype)
        check_size(tensor)
        memory = self.states.setdefault(
            (self.origin.position, f"{name} {tensor}"), Memory(tensor.nbytes)
        )
        return Buffer(memory, tensor.shape, dtype)

    def random_key(self) -> Buffer:
        """One uint64, new on every run, that follows from the seed. Hash it with an index."""
        key = self.state("random key", [1], np.uint64)
        self.random_keys.append(key.memory)
        return key

    @abc.abstractmethod
    def map(
        self,
        function: ScalarFunction,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        flush_denormals: bool = False,
    ) -> None:
        """`outputs = function(*inputs)`. Inputs broadcast; one may also be an output."""

    @abc.abstractmethod
    def reduce(
        self, kind: Reduction, function: ScalarFunction, inputs: Sequence[Buffer], output: Buffer
    ) -> None:
        """Fold `function(*inputs)` over the axes where `output`, of the same rank, has extent 1.

        "max" and "min" pass on a NaN. Folding nothing gives the fold's identity.
        """

    @abc.abstractmethod
    def matmul(
        self, a: Buffer, b: Buffer, output: Buffer, epilogue: Epilogue | None = None
    ) -> None:
        """`output[..., M, N] = a[..., M, K] @ b[..., K, N]` on floats; leading axes broadcast."""

    @abc.abstractmethod
    def for_each(
        self, function: Callable[..., None], count: int, *args: Any, cost: float = 1
    ) -> None:
        """Call `function(index, *args)` for each index below `count`, in parallel.

        `function` is plain scalar Python that Numba can compile for any device: `math`, loops
        and `@inline` helpers. A Buffer or NumPy array arrives as a flat sequence that starts at
        its first element; numbers and (named) tuples arrive as they are, so pass float32
        arithmetic `np.float32`s. No two indices may write the same element. `cost` is roughly
        the nanoseconds that one index takes.
        """

    @abc.abstractmethod
    def check(
        self, condition: ScalarFunction, inputs: Sequence[Buffer], explain: HostFunction
    ) -> None:
        """Unless `condition(*inputs)` holds everywhere, call `explain`, which should raise.

        No later work starts before the check has passed.
        """

    @abc.abstractmethod
    def host(
        self, function: HostFunction, inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
    ) -> None:
        """Return to Python for `function(context, *inputs, *outputs)`."""
