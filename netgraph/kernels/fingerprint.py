"""A digest of everything that a kernel's machine code follows from.

It is taken from the loaded bytecode, not from files, so that neither an edit to a callee nor an
edit made after import can leave a stale kernel in the cache.
"""

import functools
import hashlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_VERSIONED_PACKAGES = frozenset({"numba", "llvmlite", "numpy", *sys.stdlib_module_names})


def _is_library(module_name: str | None) -> bool:
    # An attribute that is also named `kernel` leads to the JIT wrapper, and so to its live state.
    is_wrapper = module_name in ("netgraph.kernels.jit", "netgraph.kernels.lazy")
    return is_wrapper or (module_name or "").partition(".")[0] in _VERSIONED_PACKAGES


@functools.cache
def _code_text(code: types.CodeType) -> str:
    def constant_text(constant: Any) -> str:
        if isinstance(constant, types.CodeType):
            return _code_text(constant)
        return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)

    layout = (code.co_code, code.co_names, code.co_varnames, code.co_freevars)
    return repr((layout, [constant_text(constant) for constant in code.co_consts]))


def _names_used(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_used(constant)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    names = list(dict.fromkeys(_names_used(function.__code__)))
    yield _code_text(function.__code__)
    yield function.__defaults__
    yield function.__kwdefaults__
    reached = [cell.cell_contents for cell in function.__closure__ or ()]
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for each in reached:
        if isinstance(each, types.ModuleType) and not _is_library(each.__name__):
            yield [vars(each)[name] for name in names if name in vars(each)]
        else:
            yield each


def _parts(thing: Any) -> Any:
    """What to look at next, or the text that stands for `thing`."""
    if isinstance(thing, types.ModuleType):
        return thing.__name__
    if isinstance(thing, types.FunctionType | type) and _is_library(thing.__module__):
        return f"{thing.__module__}.{thing.__qualname__}"
    if isinstance(thing, types.FunctionType):
        return _function_parts(thing)
    if isinstance(thing, type):
        members = [
            each for each in vars(thing).values() if isinstance(each, types.FunctionType | property)
        ]
        written = [
            each
            for each in members
            if not isinstance(each, property) and each.__globals__.get("__file__")
        ]
        getters = [each.fget for each in members if isinstance(each, property)]
        return [thing.__qualname__, getattr(thing, "_fields", None), *written, *getters]
    if isinstance(thing, types.CodeType):
        return _code_text(thing)
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return thing
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, np.ndarray):
        return repr((thing.dtype, thing.shape, thing.tobytes()))
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if callable(thing) and hasattr(thing, "__wrapped__"):  # a cached function, for one
        return [thing.__wrapped__]
    # Where a repr holds an address, the kernel misses the cache, which is safe.
    return (
        repr(thing).partition(" at 0x")[0] if _is_library(type(thing).__module__) else repr(thing)
    )


def fingerprint(*roots: Any) -> str:
    digest = hashlib.sha256()
    visited: dict[Any, int] = {}

    def visit(thing: Any) -> None:
        if isinstance(thing, types.FunctionType | type):
            if thing in visited:
                digest.update(f"@{visited[thing]}".encode())
                return
            visited[thing] = len(visited)
        parts = _parts(thing)
        if isinstance(parts, str):
            digest.update(parts.encode() + b"\0")
            return
        digest.update(b"(")
        for part in parts:
            visit(part)
        digest.update(b")")

    visit(roots)
    return digest.hexdigest()


def module_contents(module: types.ModuleType) -> list[Any]:
    """The functions and classes that a module defines."""
    return [
        each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__
    ]


def module_code(name: str) -> types.CodeType:
    """The bytecode of a module that is too slow to import just for its fingerprint."""
    spec: Any = importlib.util.find_spec(name)
    return spec.loader.get_code(name)


def release_of(package: str) -> str:
    """Numba's version, in the form of the file that holds it. Importing Numba takes 0.4 s."""
    spec: Any = importlib.util.find_spec(package)
    return Path(spec.origin).with_name("_version.py").read_text("utf-8")
