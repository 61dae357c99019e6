"""Turns a kernel's Python into an object file, with Numba. Only a cache miss imports this."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import compiler, registry
from numba.core.compiler_lock import global_compiler_lock

from netgraph.kernels import lazy, loader, pipeline, vector_types  # noqa: F401
from netgraph.kernels.lanes import I8, I64, Lanes, element_type
from netgraph.kernels.signature import Kind

_OPTIONS = pipeline.OPTIONS | dict.fromkeys(
    ("nopython", "no_cpython_wrapper", "no_cfunc_wrapper"), True
)
_target_machine = functools.cache(loader.target_machine)


def numba_type(kind: Kind) -> Any:
    if isinstance(kind.form, type):
        return types.BaseTuple.from_types([numba_type(each) for each in kind.of], kind.form)
    scalar = numba.from_dtype(kind.of)
    return scalar if kind.form == "scalar" else types.CPointer(scalar)


def _unpack(
    context: Any, builder: ir.IRBuilder, kind: Kind, words: Iterator[Any], thread: Any
) -> Any:
    if isinstance(kind.form, type):
        members = [_unpack(context, builder, each, words, thread) for each in kind.of]
        return context.make_tuple(builder, numba_type(kind), members)
    if kind.form == "scalar":
        return Lanes(builder, 0).load(next(words), kind.of)
    if kind.form == "table":
        return next(words)
    address = builder.inttoptr(builder.load(next(words)), I8.as_pointer())
    if kind.form == "scratch":
        address = builder.gep(address, [builder.mul(thread, builder.load(next(words)))])
    return builder.bitcast(address, element_type(kind.of).as_pointer())


def _entry_point(compiled: Any, kinds: Sequence[Kind], name: str) -> ir.Module:
    """A function with the tape's calling convention that calls the one Numba compiled."""
    context, described = compiled.target_context, compiled.fndesc
    module = compiled.library.create_ir_module(name)
    entry = ir.Function(module, ir.FunctionType(I64, [I64.as_pointer(), I64, I64, I64]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    block, start, stop, thread = entry.args
    words = (builder.gep(block, [I64(at)]) for at in range(1 << 30))
    args = [start, stop, *(_unpack(context, builder, kind, words, thread) for kind in kinds)]
    callee_type = context.call_conv.get_function_type(described.restype, described.argtypes)
    callee = ir.Function(module, callee_type, described.llvm_func_name)
    status, result = context.call_conv.call_function(
        builder, callee, described.restype, described.argtypes, args, attrs=("noinline",)
    )
    returns_nothing = described.restype == types.none
    signal = (
        I64(0) if returns_nothing else context.cast(builder, result, described.restype, types.int64)
    )
    builder.ret(builder.select(status.is_error, I64(loader.FAULT), signal))
    return module


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Numba, locked, knowing every helper, and switched on even if NUMBA_DISABLE_JIT is set."""
    with global_compiler_lock:
        numba.config.reload_config()
        was_disabled, was_collecting = numba.config.DISABLE_JIT, gc.isenabled()
        numba.config.DISABLE_JIT = 0
        # Numba makes so many small objects that collecting meanwhile adds a twentieth to its time.
        gc.disable()
        try:
            lazy.register_declared()
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled
            if was_collecting:
                gc.enable()


@compiling()
def warm_up() -> None:
    """What the first compilation would spend on loading Numba's libraries."""
    registry.cpu_target.typing_context.refresh()
    registry.cpu_target.target_context.refresh()


@compiling()
def compile_kernel(
    function: Callable[..., Any], kinds: Sequence[Kind], key: str
) -> loader.Compiled:
    flags, name = compiler.Flags(), loader.entry_name(key)
    registry.cpu_target.options.parse_as_flags(flags, _OPTIONS)
    flags.no_compile = True
    compiled = compiler.compile_extra(
        registry.cpu_target.typing_context,
        registry.cpu_target.target_context,
        function,
        (types.int64, types.int64, *map(numba_type, kinds)),
        None,
        flags,
        {},
        pipeline_class=pipeline.Pipeline,
    )
    compiled.library.add_ir_module(_entry_point(compiled, kinds, name))
    compiled.library.finalize()
    module, imports = compiled.library._final_module, []
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == name or symbol.name.startswith("llvm."):
            continue
        if symbol.is_declaration:
            imports.append(symbol.name)
        elif symbol.linkage.name != "private":
            # Numba numbers its functions afresh in each process, so their names may clash.
            symbol.linkage = "internal"
    return loader.Compiled(_target_machine().emit_object(module), " ".join(imports).encode())
