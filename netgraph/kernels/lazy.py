"""Numba, for modules that define kernels. It is imported only when a kernel has to be compiled.

Use `types` and `cgutils` inside functions, since the first use of either imports it.
"""

import collections
import dataclasses
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Registration = Callable[[Any], object]


@dataclasses.dataclass(frozen=True)
class Module:
    """Stands for the module of that name."""

    _name: str

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


numba: Any = Module("numba")
types: Any = Module("numba.core.types")
cgutils: Any = Module("numba.core.cgutils")

declared: dict[Callable[..., Any], list[Registration]] = {}
"""The functions that kernels can call, and how Numba gets to know each."""
_unregistered: collections.deque[tuple[Any, Registration]] = collections.deque()


def declare(function: Function, register: Registration) -> Function:
    """Have `register(function)` called once, before the next kernel is compiled."""
    if register not in declared.setdefault(function, []):
        declared[function].append(register)
        _unregistered.append((function, register))
    return function


def register_declared() -> None:
    """Call this with Numba's compiler lock held."""
    while _unregistered:
        function, register = _unregistered.popleft()
        register(function)


def _register_intrinsic(function: Callable[..., Any]) -> None:
    from numba.core.typing.templates import infer_global, make_intrinsic_template

    template = make_intrinsic_template(function, function, function.__name__)
    infer_global(function, types.Function(template))


def _register_inline(function: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    from netgraph.kernels.pipeline import OPTIONS, Pipeline

    register_jitable(forceinline=True, pipeline_class=Pipeline, **OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Mark a function that types a call and emits its LLVM code, as `numba.extending.intrinsic`."""
    return declare(function, _register_intrinsic)


def inline(function: Function) -> Function:
    """Mark a helper that kernels call. Python can still call it too."""
    return declare(function, _register_inline)
