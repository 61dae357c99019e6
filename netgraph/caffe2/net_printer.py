"""Nets, steps and plans as text that reads like the Python that would build them."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from netgraph import core, proto
from netgraph.errors import NetError
from netgraph.ir.arguments import argument_value


def _literal(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, proto.NetDef):
        return f"<net {value.name!r}>"
    if isinstance(value, bytes):
        return repr(value.decode(errors="backslashreplace"))
    return str(np.float32(value)) if isinstance(value, float) else " ".join(str(value).split())


def _indented(lines: Iterator[str]) -> str:
    return textwrap.indent("\n".join(lines) or "pass", "    ")


def _op_lines(op: proto.OperatorDef, owner: str) -> Iterator[str]:
    parts = [repr(list(op.input)), repr(list(op.output))]
    parts += [f"{a.name}={_literal(argument_value(a))}" for a in op.arg if not a.HasField("n")]
    if op.device_option.device_type:
        device = op.device_option
        parts.append(f"device_option=DeviceOption({device.device_type}, {device.device_id})")
    yield f"{owner}{op.type}({', '.join(parts)})"
    for arg in op.arg:
        if arg.HasField("n"):
            yield _indented(iter([f"# {arg.name}", *_lines(arg.n)]))


def _lines(thing: Any) -> Iterator[str]:
    if isinstance(thing, proto.OperatorDef):
        yield from _op_lines(thing, "")
    elif isinstance(thing, core.Net | proto.NetDef):
        net = thing if isinstance(thing, proto.NetDef) else thing.Proto()
        variable = net.name if net.name.isidentifier() else "net"
        yield f"{variable} = core.Net({net.name!r})"
        for op in net.op:
            yield from _op_lines(op, f"{variable}.")
    elif isinstance(thing, core.ExecutionStep):
        step = thing.Proto()
        fields = [f"{f.name}={value!r}" for f, value in step.ListFields() if np.isscalar(value)]
        parts = [*thing.Substeps(), *map(thing.get_net, step.network)]
        yield f"with step({', '.join(fields)}):"
        yield _indented(line for part in parts for line in _lines(part))
    elif isinstance(thing, core.Plan):
        yield from (line for step in thing.Steps() for line in _lines(step))
    elif hasattr(thing, "param_init_net"):
        yield from _lines(thing.net)
    else:
        raise NetError(f"Expected an op, a net, a step or a plan, not a {type(thing).__name__}.")


def to_string(obj: Any, **options: Any) -> str:
    return "\n".join(_lines(obj))
