"""Write docs/operators.md from the registry: python tools/generate_operators.py"""

import collections
import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np

import netgraph.ops  # noqa: F401 (fills the registry)
from netgraph import core
from netgraph.autodiff import backward_pass
from netgraph.errors import GradientError
from netgraph.ir.operator import Effect, HostOperator, Operator
from netgraph.ir.registry import OPERATORS, argument_fields, arity, describe_kind
from netgraph.runtime.cuda.support import cuda_support

GRADIENT_OPS = "Gradient ops"
TITLES = {"conv": "Convolution", "matmul": "Matrix products"}
INTRODUCTION = """\
# Operators

`python tools/generate_operators.py` writes this page from the ops' definitions. To add an op, see
[extending.md](extending.md).

| Entry | Meaning |
|---|---|
| `X, b? -> Y+` | Inputs and outputs. `?` is optional, `+` is one or more, and `*` is any number. |
| Arguments | Each with its default, or its type if it has none. Those in bold are required. |
| In place | The inputs and outputs that may be one blob. |
| Gradient | "yes"; "stops", if no gradient flows back; or blank, if differentiating it is an error. |
| Host step | The run returns to Python for it. |
| CUDA | "yes" runs on the GPU, "host" in Python, and "no" on the CPU. |
| ONNX | It can be exported. A few arguments have no ONNX form, and the export then says so. |

With `broadcast=1`, the second input of a two-input op matches the first's trailing axes, or those
from `axis` on. Without it, NumPy's rules apply. A fill's shape is `shape`; or that of its input,
or the input's values with `input_as_shape`, followed by `extra_shape`.
"""


def prose(text: str) -> str:
    """A docstring as the text of one table cell."""
    paragraphs = (" ".join(each.split()) for each in inspect.cleandoc(text).split("\n\n"))
    pieces = [re.split("(`[^`]*`)", each) for each in paragraphs]
    escaped = (
        "".join(p if p.startswith("`") else re.sub(r"([*<\[])", r"\\\1", p) for p in parts)
        for parts in pieces
    )
    return "<br>".join(escaped).replace("|", r"\|")


def argument(name: str, field: dataclasses.Field) -> str:
    default = field.default
    if default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
        return f"**`{name}`** ({describe_kind(field.type)})"
    if default is dataclasses.MISSING or default in (None, (), b"", ""):
        return f"`{name}` ({describe_kind(field.type)})"
    if isinstance(default, bool | float):
        return f"`{name}={default:g}`"
    return f"`{name}={list(default) if isinstance(default, tuple) else default!r}`"


def in_place(cls: type[Operator]) -> str:
    if cls.in_place is None:
        return "any"
    inputs, outputs = (re.findall(r"\w+", side) for side in cls.signature.split("->"))

    def role(roles: list[str], at: int) -> str:
        return roles[min(at, len(roles) - 1)]

    return ", ".join(f"{role(inputs, i)}={role(outputs, o)}" for i, o in cls.in_place)


def gradient(name: str, cls: type[Operator]) -> str:
    """What happens when the op's samples are differentiated."""
    if cls.gradient is Operator.gradient:
        return ""
    outcomes = set()
    for sample in cls.samples(np.random.default_rng(0)):
        if sample.error is None:
            inputs = [f"x{at}" for at in range(len(sample.inputs))]
            outputs = [f"y{at}" for at in range(sample.outputs or arity(cls.signature)[1][0])]
            op = core.CreateOperator(name, inputs, outputs, **sample.args)
            for seeded in (outputs, *([y] for y in outputs)):
                try:
                    gradients = backward_pass([op], {y: f"d{y}" for y in seeded})[1]
                    outcomes.add("stops" if gradients.keys().isdisjoint(inputs) else "yes")
                except GradientError:
                    continue
    return max(outcomes, default="")


def row(cls: type[Operator], names: list[str]) -> str:
    definition = [f"`{cls.signature.strip()}`", prose(cls.__doc__ or "")]
    if fields := argument_fields(cls):
        definition.append(f"Arguments: {', '.join(argument(*each) for each in fields.items())}")
    cells = [
        "<br>".join([f"**{names[0]}**", *names[1:]]),
        "<br>".join(definition),
        in_place(cls),
        gradient(names[0], cls),
        "yes" if issubclass(cls, HostOperator) or Effect.IO in cls.effects else "",
        cuda_support(cls),
        "" if cls.to_onnx is Operator.to_onnx else "yes",
    ]
    return f"| {' | '.join(cells)} |"


def section_of(cls: type[Operator], name: str) -> str:
    family = cls.__module__.split(".")[2]
    is_gradient = name.endswith(("Gradient", "Grad")) and name != "StopGradient"
    return GRADIENT_OPS if is_gradient else TITLES.get(family, family.capitalize())


def page() -> str:
    names_of = collections.defaultdict(list)
    for name, cls in OPERATORS.items():
        if cls.__module__.startswith("netgraph.ops."):
            names_of[cls].append(name)
    sections = collections.defaultdict(list)
    for cls, names in sorted(names_of.items(), key=lambda pair: pair[1]):
        sections[section_of(cls, names[0])].append(row(cls, names))
    titles = sorted(sections, key=lambda title: (title == GRADIENT_OPS, title))
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    lines = [INTRODUCTION, " · ".join(links)]
    for title in titles:
        lines += ["", f"## {title}", ""]
        lines += ["| Op | Definition | In place | Gradient | Host step | CUDA | ONNX |"]
        lines += ["|---" * 7 + "|", *sections[title]]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/operators.md").write_text(page(), encoding="utf-8")
