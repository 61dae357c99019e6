"""Print the public API: python tools/public_api.py > tests/public_api.txt

Names and optional parameters may be added. Nothing that was released may go, or change its place.
"""

import argparse
import importlib
import inspect
import pkgutil

import netgraph
import netgraph.cli
import netgraph.ops
from netgraph.ir.computation import Computation
from netgraph.ir.registry import OPERATORS, argument_fields

INTERNAL = {"compiler", "primitives", "autodiff", "cli", "io", "ir", "kernels", "ops", "runtime"}
# Of the classes that `netgraph.custom` exports, only what docs/extending.md offers to users is public.
PLANNER_HOOKS = {
    "bind", "bind_cpu", "bind_cuda", "flops", "in_layout", "is_repeatable", "key", "may_overwrite",
    "period", "takes_pitched", "to_onnx", "view", "weight_inputs",
}  # fmt: skip


def _parameters(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return name
    shown = [
        {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        + p.name
        + "=" * (p.default is not p.empty)
        for p in parameters
        if p.name != "self"
    ]
    return f"{name}({', '.join(shown)})"


def _members(cls):
    """Its own, and those of an internal base that stands in for part of it."""
    return {**vars(Computation), **vars(cls)} if Computation in cls.__bases__ else vars(cls)


def _describe(name, thing):
    ours = (
        getattr(thing, "__module__", "").startswith("netgraph.") and "pb2" not in thing.__module__
    )
    yield (
        _parameters(name, thing)
        if ours and (inspect.isfunction(thing) or inspect.isclass(thing))
        else name
    )
    if ours and inspect.isclass(thing):
        for member, value in _members(thing).items():
            if name.startswith("netgraph.custom.") and member in PLANNER_HOOKS:
                continue
            if not member.startswith("_") and (
                inspect.isfunction(value) or isinstance(value, property)
            ):
                yield _parameters(f"{name}.{member}", value)


def _python_names():
    found = [each.name for each in pkgutil.iter_modules(netgraph.__path__)]
    public = [f"netgraph.{name}" for name in found if name[0] != "_" and name not in INTERNAL]
    for module_name in ["netgraph", *public]:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            yield from _describe(f"{module_name}.{name}", getattr(module, name))


def _commands():
    for command in pkgutil.iter_modules(netgraph.cli.__path__):
        if command.name[0] != "_":
            parser = argparse.ArgumentParser(add_help=False)
            importlib.import_module(f"netgraph.cli.{command.name}").add_arguments(parser)
            flags = sorted(flag for action in parser._actions for flag in action.option_strings)
            yield f"command {command.name}({', '.join(flag + '=' for flag in flags)})"


def lines():
    ops = (
        f"op {name}({', '.join(arg + '=' for arg in sorted(argument_fields(cls)))})"
        for name, cls in OPERATORS.items()
        if cls.__module__.startswith("netgraph.")
    )
    return sorted({*_python_names(), *_commands(), *ops})


if __name__ == "__main__":
    print(*lines(), sep="\n")
