"""The ops of a net as a drawing, left to right."""

import dataclasses
import html
import itertools
from collections.abc import Mapping

from netgraph.ir.dataflow import Write, is_probe
from netgraph.monitor._series import NetMap

_COLUMN, _LANE, _WIDTH, _HEIGHT, _MARGIN = 116, 46, 98, 32, 14
_LETTERS = 14
_GRAVITY = ("unwatched", "healthy", "note", "affected", "fault")


@dataclasses.dataclass(eq=False)
class Box:
    """One op of the outermost net."""

    index: int
    op_type: str
    blob: str
    parents: list["Box"] = dataclasses.field(default_factory=list)
    health: str = "unwatched"
    row: int | None = None
    """The table row that it leads to."""
    column: int = 0
    lane: int = 0

    @property
    def corner(self) -> tuple[int, int]:
        return _MARGIN + self.column * _COLUMN, _MARGIN + self.lane * _LANE

    @property
    def title(self) -> str:
        return html.escape(f"op {self.index} ({self.op_type}): {self.blob}")


def boxes_of(net: NetMap, rows: Mapping[Write, int], health: Mapping[Write, str]) -> list[Box]:
    """A weight's or an input's health shows in the op that first reads it."""
    boxes: dict[int, Box] = {}
    for write in net.writes:
        if write.op is None or is_probe(write.op) or write._is_nested:
            continue
        box = boxes.setdefault(write.op_index, Box(write.op_index, write.op.type, write.blob))
        sources = [each for each in write.sources if each.op and each.op_index != box.index]
        # A gradient op also reads forward values, whose edges would cross the whole drawing.
        sources = [each for each in sources if net.roles[each] == "gradient"] or sources
        indices = dict.fromkeys(each.op_index for each in sources)
        box.parents = [boxes[index] for index in indices if index in boxes]
    for write in sorted(rows, key=lambda each: each.op is None):
        target = boxes.get(write.op_index)
        if target and _GRAVITY.index(health[write]) > _GRAVITY.index(target.health):
            target.health, target.row = health[write], rows[write]
    return list(boxes.values())


def _arrange(boxes: list[Box]) -> None:
    for box in boxes:
        box.column = max((parent.column + 1 for parent in box.parents), default=0)
    latest: dict[Box, int] = {}
    for box in reversed(boxes):  # a side branch ends just before the op that joins it
        box.column = latest.get(box, box.column)
        for parent in box.parents:
            latest[parent] = min(latest.get(parent, box.column - 1), box.column - 1)
    taken = set()
    for box in boxes:
        wanted = min((parent.lane for parent in box.parents), default=0)
        lanes = itertools.chain([wanted], itertools.count())
        box.lane = next(lane for lane in lanes if (box.column, lane) not in taken)
        taken.add((box.column, box.lane))


def _edge(parent: Box, child: Box) -> str:
    (x0, y0), (x1, y1) = parent.corner, child.corner
    if child.column - parent.column > 1:  # over the boxes between
        start, end, top = x0 + _WIDTH - 10, x1 + 10, min(y0, y1) - 8
        return f"M{start} {y0}Q{start} {top} {start + 20} {top}H{end - 20}Q{end} {top} {end} {y1}"
    x0, y0, y1 = x0 + _WIDTH, y0 + _HEIGHT // 2, y1 + _HEIGHT // 2
    return f"M{x0} {y0}C{x0 + 12} {y0} {x1 - 12} {y1} {x1} {y1}"


def _link(box: Box) -> str:
    return f'class="{box.health}"' + ("" if box.row is None else f' href="#row{box.row}"')


def _shortened(text: str, keep_end: bool = False) -> str:
    if len(text) > _LETTERS:
        text = "…" + text[1 - _LETTERS :] if keep_end else text[: _LETTERS - 1] + "…"
    return html.escape(text)


def draw(boxes: list[Box]) -> str:
    """A strip with a square per op, which always fits the page, and the graph, which scrolls."""
    _arrange(boxes)
    squares = "".join(f'<a {_link(box)} title="{box.title}"></a>' for box in boxes)
    edges = "".join(_edge(parent, box) for box in boxes for parent in box.parents)
    nodes = "".join(
        f'<a {_link(box)} transform="translate{box.corner}"><title>{box.title}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
        f'<text x="6" y="13">{_shortened(box.op_type)}</text>'
        f'<text x="6" y="26" class="name">{_shortened(box.blob, keep_end=True)}</text></a>'
        for box in boxes
    )
    width, height = (max((box.corner[axis] for box in boxes), default=0) for axis in (0, 1))
    size = f'width="{width + _COLUMN}" height="{height + _LANE}"'
    return (
        f'<div id="strip">{squares}</div>'
        f'<div id="graph"><svg {size}><path d="{edges}"/>{nodes}</svg></div>'
    )
