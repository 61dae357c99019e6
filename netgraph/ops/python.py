"""Ops that call a function of this process. A net holds only a token for it, never code."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError, NetError, RunError
from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, dtype_of_code

Function = Callable[..., None]

_functions: dict[str, tuple[Function, Function | None]] = {}


def token_for(function: Function, gradient: Function | None) -> str:
    """The token is random, so that a net from a file cannot name a function."""
    token = f"{getattr(function, '__name__', 'function')}:{secrets.token_hex(8)}"
    _functions[token] = function, gradient
    return token


class Tensor:
    """An input or an output, as the function sees it. `data` is a NumPy array."""

    def __init__(self, data: Any = None) -> None:
        self.data = data

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.data)

    def fetch(self) -> np.ndarray:
        return np.array(self.data)

    def feed(self, array: Any) -> None:
        self.data = np.array(array)

    def init(self, dims: Sequence[int], data_type: int) -> None:
        self.data = np.zeros(dims, dtype_of_code(data_type))

    def reshape(self, dims: Sequence[int]) -> None:
        """Give `data` this shape. Its values stay if their number does, and are otherwise 0."""
        old = np.empty(0, FLOAT32) if self.data is None else self.data
        self.data = old.reshape(dims) if old.size == np.prod(dims) else np.zeros(dims, old.dtype)


class _BlobView:
    def __init__(self, context: Context, name: str) -> None:
        self.fetch = functools.partial(context.fetch, name)
        self.feed = functools.partial(context.feed, name)


class _WorkspaceView:
    """The workspace, as the function sees it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.fetch_blob, self.feed_blob = context.fetch, context.feed

    @property
    def blobs(self) -> dict[str, _BlobView]:
        return {name: self.create_blob(name) for name in self._context.blob_names()}

    def has_blob(self, name: str) -> bool:
        return name in self._context.blob_names()

    def create_blob(self, name: str) -> _BlobView:
        return _BlobView(self._context, name)


class _Calling(HostOperator):
    token: str
    pass_workspace: bool = False
    grad_output_indices: tuple[int, ...] = ()
    grad_input_indices: tuple[int, ...] = ()

    signature = "X* -> Y*"
    in_place = None
    effects = Effect.STATE

    def _function(self, gradient: bool) -> Function:
        if self.token not in _functions:
            raise NetError("its function belongs to the process that built the net")
        function = _functions[self.token][gradient]
        if function is None:
            raise GradientError("it was given no grad_f")
        return function

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        origin = context.origin
        tensors = {name: Tensor(context.fetch(name)) for name in origin.inputs}
        outputs = [tensors.get(name) or Tensor() for name in origin.outputs]
        function = self._function(gradient=self.op_type == "PythonGradient")
        workspace = [_WorkspaceView(context)] if self.pass_workspace else []
        function([tensors[name] for name in origin.inputs], outputs, *workspace)
        for name, output in zip(origin.outputs, outputs, strict=True):
            if output.data is None:
                raise RunError(f"its function gave the output {name!r} no value")
        return [output.data for output in outputs]


@register("Python")
class Python(_Calling):
    """Calls `f(inputs, outputs)`. Add it with `net.Python(f)(inputs, outputs)`."""

    def gradient(self, back: Backward) -> None:
        self._function(gradient=True)
        chosen = (self.grad_output_indices, back.y), (self.grad_input_indices, back.x)
        if any(not -len(names) <= at < len(names) for indices, names in chosen for at in indices):
            raise GradientError("grad_output_indices or grad_input_indices is out of range")
        dys = [back.dy(at) for at in self.grad_output_indices or range(len(back.y))]
        dxs = [back.dx(at) for at in self.grad_input_indices or range(len(back.x))]
        back.add("PythonGradient", [*back.x, *back.y, *dys], dxs, inherit=True)


@register("PythonGradient")
class PythonGradient(_Calling):
    """Calls `grad_f` on the inputs, the outputs and their gradients, for the inputs' gradients."""
