"""Numba's pipeline, stopping at optimised LLVM code. Numba's own JIT never sees a kernel."""

from typing import Any

from numba.core import codegen, compiler


class _Engineless:
    """Numba's code generator, for a library that is not in its execution engine."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class Library(codegen.JITCodeLibrary):
    """Code to be linked into a kernel, or written out. It gets no machine code of its own."""

    def __init__(self, generator: Any, name: str) -> None:
        super().__init__(_Engineless(generator), name)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Pipeline(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, Library(target.codegen(), "kernel"), *rest)


# No fast-math: it would hide NaN. No runtime: kernels never allocate.
OPTIONS = {"error_model": "numpy", "_nrt": False}
