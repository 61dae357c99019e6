"""Modifiers that are named on the command line."""

import ast
import importlib
import os
import re
import runpy
import sys
from typing import Any

from netgraph.errors import NetError, suggestion
from netgraph.modifiers import NetModifier

_SPEC = re.compile(r"(?:(?P<module>[^()]+):)?(?P<name>\w+)(?P<arguments>\(.*\))?", re.DOTALL)


def _members(module: str) -> dict[str, Any]:
    """A user's module may be installed, in the current folder, or the path of a .py file."""
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return (
            runpy.run_path(module)
            if module.endswith(".py")
            else vars(importlib.import_module(module))
        )
    except (ImportError, OSError, SyntaxError, TypeError) as error:
        raise NetError(f"Cannot import the modifier's module {module!r}: {error}.") from None


def modifier_from(spec: str) -> NetModifier:
    """`module:Class` or `module:Class(arguments)`, where each argument is a Python literal.

    Without `module:`, the class is one of netgraph's.
    """
    match = _SPEC.fullmatch(spec.strip())
    if not match:
        raise NetError(f"A modifier is written module:Class or module:Class(...), not {spec!r}.")
    module, name = match["module"] or "netgraph.modifiers", match["name"]
    classes = {
        key: value
        for key, value in _members(module).items()
        if isinstance(value, type) and issubclass(value, NetModifier)
    }
    if name not in classes:
        raise NetError(f"{module} has no NetModifier named {name!r}.{suggestion(name, classes)}")
    try:
        call: Any = ast.parse(f"f{match['arguments'] or '()'}", mode="eval").body
        positional = list(map(ast.literal_eval, call.args))
        named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise NetError(
            f"The arguments in {spec!r} must be literals: 3, 'a' or ['a', 'b']."
        ) from None
    try:
        return classes[name](*positional, **named)
    except (TypeError, ValueError) as error:
        raise NetError(f"Cannot make the modifier {spec!r}: {error}.") from None
