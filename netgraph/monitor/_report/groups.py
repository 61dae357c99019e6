"""Ops in nested groups, by their name scopes. No group is too crowded to lay out or to read."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from netgraph.ir.origin import OnnxNode
from netgraph.monitor._report.outline import Node, Outline

_CROWDED, _RUN = 60, 24
_MOST_LEVELS = 12
_GRADIENTS, _UPDATES = ("gradients",), ("updates",)

Path = tuple[str, ...]


class Member(NamedTuple):
    node: Node
    path: Path
    """What is left of its name, below the group that it is in."""


@dataclasses.dataclass
class Group:
    label: str
    children: list["Group | Member"]


def _split(name: str) -> Path:
    """At slashes, or else at dots. A number stays with its list: `layer.3` is one level."""
    parts = name.split("/") if "/" in name else re.split(r"\.(?!\d)", name)
    levels = [part for part in parts if part] or [name]
    return (*levels[:_MOST_LEVELS], *filter(None, ["/".join(levels[_MOST_LEVELS:])]))


def _own_path(node: Node) -> Path:
    blob = node.outputs[0].write.blob
    if (origin := OnnxNode.of(node.op)) and origin.module:
        return (*_split(origin.module), blob)
    by_op, by_blob = _split(node.op.name), _split(blob)
    return by_op if len(by_op) >= max(len(by_blob), 2) or node.op.name[:1] == "/" else by_blob


def _shared(paths: Sequence[Path]) -> Path:
    alike = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return tuple(parts[0] for parts in alike)


def _members(outline: Outline) -> list[Member]:
    nodes = [node for node in outline.nodes.values() if not node.is_folded]
    paths = {node: _own_path(node) for node in nodes}
    # An op with no scope, such as one that a converter added, joins the ops on both sides of it.
    before: dict[Node, list[Path]] = {}
    after: dict[Node | None, list[Path]] = {}
    for node in nodes:
        makers = [each for each in map(outline.maker, node.inputs) if each in before]
        scopes = [scope for each in makers for scope in before[each]]
        scopes += [() for each in node.inputs if each.role == "input"]
        before[node] = (
            [paths[node][:-1]] if len(paths[node]) > 1 else [_shared(scopes)] * bool(scopes)
        )
    for node in reversed(nodes):
        if len(paths[node]) == 1 and node in after:
            paths[node] = (*_shared([*before[node], *after[node]]), *paths[node])
        for value in node.inputs:
            after.setdefault(outline.maker(value), []).append(paths[node][:-1])
    phases = _phases(outline, nodes)
    return [Member(node, (*phases[node], *paths[node])) for node in nodes]


def _phases(outline: Outline, nodes: Sequence[Node]) -> dict[Node, Path]:
    """The backward pass and the optimizer's ops, with those that only serve it, are groups too."""
    phases: dict[Node, Path] = {}
    served: dict[Node | None, set[Path]] = {}
    for node in reversed(nodes):
        roles = {each.role for each in node.outputs}
        reads_gradient = any(each.role == "gradient" for each in node.inputs)
        updates = (reads_gradient and "weight" in roles) or served.get(node) == {_UPDATES}
        if updates and not node.op.is_gradient_op:
            phases[node] = _UPDATES
        else:
            phases[node] = _GRADIENTS if "gradient" in roles else ()
        for value in node.inputs:
            served.setdefault(outline.maker(value), set()).add(phases[node])
    return phases


def _by_scope(members: Sequence[Member]) -> list["Group | Member"]:
    scopes = {each.path[0] for each in members if len(each.path) > 1}
    parts: dict[object, list[Member]] = {}
    for each in members:
        is_scoped = each.path and each.path[0] in scopes
        parts.setdefault(each.path[0] if is_scoped else each.node, []).append(each)
    children: list[Group | Member] = []
    for part in parts.values():
        if len(part) == 1:
            children += part
            continue
        depth = min(len(_shared([each.path for each in part])), max(len(e.path) for e in part) - 1)
        inner = [each._replace(path=each.path[depth:]) for each in part]
        children.append(Group("/".join(part[0].path[:depth]), _by_scope(inner)))
    return _thinned(children)


def _name(child: Group | Member) -> str:
    return child.label if isinstance(child, Group) else "/".join(child.path)


def _end(child: Group | Member, side: int) -> Member:
    return _end(child.children[side], side) if isinstance(child, Group) else child


def _thinned(children: list[Group | Member], words: int = 1) -> list[Group | Member]:
    """Neighbours are gathered by the start of their names, as `res2_0_...`, or else by count."""
    if len(children) <= _CROWDED:
        return children
    runs = [
        (stem, list(run))
        for stem, run in itertools.groupby(
            children, lambda c: "_".join(_name(c).split("_")[:words])
        )
    ]
    if len(runs) == 1 and any(_name(each).count("_") >= words for each in children):
        return _thinned(children, words + 1)
    if 1 < len(runs) <= min(len(children) / 3, _CROWDED):
        return [
            Group(stem, _thinned(run, words + 1)) if len(run) > 1 else run[0] for stem, run in runs
        ]
    size = _RUN ** math.ceil(math.log(len(children) / _CROWDED, _RUN))
    return [
        Group(f"ops {_end(run[0], 0).node.index} to {_end(run[-1], -1).node.index}", _thinned(run))
        for run in (children[start : start + size] for start in range(0, len(children), size))
    ]


def grouped(outline: Outline) -> Group:
    """The ops that are not folded away, under one root."""
    return Group("", _by_scope(_members(outline)))
