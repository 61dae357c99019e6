"""Graphs, formulas and sizes as text. A size that varies is an expression of n0, n1 and so on."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from netgraph.ir.computation import Computation
from netgraph.ir.formula import Formula
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.primitive import Opaque
from netgraph.ir.sizes import Real, Scalar, Size
from netgraph.ir.types import TensorType

_SIGNS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_MOST_SHOWN, _LONGEST_PART = 8, 120


def _size_text(size: Size) -> str:
    def atom(number: int) -> str:
        op, a, b = size.scope.atoms[number]
        return (
            f"n{a}"
            if op == "variable"
            else f"(({text(a)}) // {text(b)})"
            if op == "//"
            else f"{op}({text(a)}, {text(b)})"
        )

    terms = [
        "*".join([*[str(factor)] * (factor != 1 or not atoms), *map(atom, atoms)])
        for atoms, factor in sorted(size.terms.items(), reverse=True)
    ]
    return "+".join(terms).replace("+-", "-")


def _formula_text(formula: Formula) -> str:
    made: list[str] = []
    for step in formula.steps:
        operands = [made[at] for at in step.operands]
        if step.op == "input":
            part = f"x{step.detail}"
        elif step.op in ("const", "varying"):
            part = str(step.constant) if step.op == "const" else text(step.detail)
        elif step.op in _SIGNS:
            part = f"({f' {_SIGNS[step.op]} '.join(operands)})"
        else:
            part = f"{step.dtype if step.op == 'cast' else step.op}({', '.join(operands)})"
        made.append(part if len(part) <= _LONGEST_PART else f"{part[:_LONGEST_PART]}...")
    return ", ".join(made[at] for at in formula.results)


def text(thing: Any) -> str:
    if isinstance(thing, Size):
        return _size_text(thing)
    if isinstance(thing, Real):
        op, a, b = thing.operation
        return f"({text(a)} {op[0]} {text(b)})"
    if isinstance(thing, Scalar):
        return text(thing.number)
    if isinstance(thing, Formula):
        return f"{{{_formula_text(thing)}}}"
    if isinstance(thing, TensorType) and thing.encoding is None:
        return f"{thing.dtype}{text(list(thing.shape))}"
    if isinstance(thing, tuple | list):
        shown = [*map(text, thing[:_MOST_SHOWN]), *["..."] * (len(thing) > _MOST_SHOWN)]
        return f"[{', '.join(shown)}]"
    if isinstance(thing, Computation):
        return type(thing).__name__
    return "function" if callable(thing) else f"{thing!s:.{_LONGEST_PART}}"


def _settings(node: Node) -> Iterator[str]:
    op = node.op.op if isinstance(node.op, Opaque) else node.op
    for field in dataclasses.fields(op)[len(dataclasses.fields(Computation)) :]:
        if (value := getattr(op, field.name)) is not field.default:
            yield f"{field.name}={text(value)}"


def graph_lines(graph: Graph) -> Iterator[str]:
    """A line for each node, with the numbers of the net's ops whose work it does."""
    names: dict[Value, str] = {value: repr(name) for name, value in graph.inputs.items()}

    def name(value: Value) -> str:
        if value not in names and value.contents is not None:
            return text(value.sizes()) if value.size <= _MOST_SHOWN else f"constant {text(value)}"
        return names.setdefault(value, f"%{len(names) - len(graph.inputs)}")

    for blob, value in graph.inputs.items():
        yield f"{blob!r}: {text(value)}"
    for node in graph.nodes:
        arguments = ", ".join([*map(name, node.inputs), *_settings(node)])
        results = ", ".join(f"{name(value)}: {text(value)}" for value in node.outputs)
        ops = sorted(each.number for each in node.origins if each.number is not None)
        yield f"{results}{' = ' * bool(results)}{node.op.name}({arguments})  # ops {text(ops)}"
    for blob, value in graph.outputs.items():
        yield f"{blob!r} = {name(value)}"
