"""The part of the CUDA emitter that records launches and steps on the host."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter, HostFunction
from netgraph.ir.origin import Origin
from netgraph.kernels.cuda.language import CudaKernel, Geometry
from netgraph.kernels.signature import words


class Callback(NamedTuple):
    """A call of `function(context, *inputs, *outputs)`."""

    function: HostFunction
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer] = ()
    arrays: Literal["host", "device"] = "host"
    """Whether it is given copies on the host, or the GPU's own memory."""


class Launch(NamedTuple):
    """A kernel; a callback; or a checking kernel and what to call if it finds a fault."""

    origin: Origin
    preparing: bool
    kernel: CudaKernel | None = None
    blocks: int = 0
    args: tuple[Any, ...] = ()
    callback: Callback | None = None

    @property
    def name(self) -> str:
        return self.kernel.body.__name__ if self.kernel else "host"

    @property
    def words(self) -> list[Any]:
        return list(words(self.args))

    @property
    def identity(self) -> Any:
        """With `words`, all that its results follow from."""
        return id(self.kernel), self.blocks

    @property
    def memories(self) -> list[Memory]:
        called_with = [*self.callback.inputs, *self.callback.outputs] if self.callback else []
        used = [*words(self.args), *called_with]
        return [each.memory for each in used if isinstance(each, Buffer)]


def with_leaves(args: Any, change: Callable[[Any], Any]) -> Any:
    """Nested (named) tuples, with `change` applied to whatever is not one."""
    if not isinstance(args, tuple):
        return change(args)
    members = [with_leaves(each, change) for each in args]
    return getattr(args, "_make", tuple)(members)


class Launcher(Emitter):
    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry

    def launch(
        self, kernel: CudaKernel, blocks: int, *args: Any, on_fault: Callback | None = None
    ) -> None:
        """Run `kernel.body(*args)` in each thread. Arguments arrive as they do on the CPU."""
        if blocks > 0:
            args = with_leaves(args, lambda x: self.constant(x) if isinstance(x, np.ndarray) else x)
            self.launches.append(
                Launch(self.origin, self.preparing, kernel, blocks, args, on_fault)
            )

    def call(self, callback: Callback) -> None:
        self.launches.append(Launch(self.origin, self.preparing, callback=callback))

    def host(
        self, function: HostFunction, inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
    ) -> None:
        self.call(Callback(function, inputs, outputs))
