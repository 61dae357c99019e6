"""Where a piece of work came from, so that an error can point at the user's op."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netgraph.errors import NetgraphError
from netgraph.proto import OperatorDef

PROBE = "netgraph probe"
"""The name of each op that a modifier adds only to observe. Op numbers do not count these."""

_MOST_BLOBS_SHOWN = 6
_ONNX_NODE = re.compile(r"ONNX node (\d{1,9}): (.+)")


class OnnxNode(NamedTuple):
    """The node that an op was imported from. Its text is the op's `debug_info`."""

    position: int
    """In the main graph. What is in a subgraph or a function has that of the node around it."""
    op_type: str

    def __str__(self) -> str:
        return f"ONNX node {self.position}: {self.op_type}"

    @classmethod
    def of(cls, op: OperatorDef) -> "OnnxNode | None":
        found = None if op.is_gradient_op else _ONNX_NODE.fullmatch(str(op.debug_info))
        return cls(int(found[1]), found[2]) if found else None


def shown_type(op: OperatorDef) -> str:
    """The type that the user knows an op by: that of its ONNX node, or else its own."""
    node = OnnxNode.of(op)
    return node.op_type if node else op.type


class Origin(NamedTuple):
    position: int | None
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = ""
    built_at: str = ""
    """The op's `debug_info`, where the builder notes the user's line."""
    probes_before: int = 0
    node_type: str = ""
    """The type of the ONNX node that the op was imported from, if any."""

    @classmethod
    def of(cls, op: OperatorDef, index: int | None, probes_before: int = 0) -> "Origin":
        blobs = tuple(op.input), tuple(op.output)
        if node := OnnxNode.of(op):
            return cls(index, op.type, *blobs, op.name, "", probes_before, node.op_type)
        return cls(index, op.type, *blobs, op.name, op.debug_info, probes_before)

    @property
    def shown_type(self) -> str:
        return self.node_type or self.op_type

    @property
    def number(self) -> int | None:
        """The op's position in the net as it was before any probes were added."""
        return None if self.position is None else self.position - self.probes_before

    def __str__(self) -> str:
        named = f"{self.shown_type} {self.name!r}" if self.name else self.shown_type
        return f"op {named}" if self.position is None else f"op {self.number} ({named})"

    def explain(self, problem: str, input_types: Sequence[object] = ()) -> str:
        types = [f" {each}" for each in input_types] or [""] * len(self.inputs)
        inputs = [f"{name!r}{kind}" for name, kind in zip(self.inputs, types, strict=False)]
        lines = [f"{self}: {problem}"]
        for label, blobs in (("inputs", inputs), ("outputs", list(map(repr, self.outputs)))):
            if blobs:
                more = ", ..." if len(blobs) > _MOST_BLOBS_SHOWN else ""
                lines.append(f"{label}: {', '.join(blobs[:_MOST_BLOBS_SHOWN])}{more}")
        if place := str(self.built_at).strip():
            lines.append(f"built at {place.splitlines()[-1]:.200}")
        return "\n  ".join(lines)

    @contextlib.contextmanager
    def blamed(self, input_types: Sequence[object] = ()) -> Iterator[None]:
        """Add the op to the message of any netgraph error that the block raises."""
        try:
            yield
        except NetgraphError as error:
            if not error.located:
                error.args = (self.explain(str(error), input_types),)
                error.op_index = self.number
            raise
