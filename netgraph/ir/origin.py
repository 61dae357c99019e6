"""Where a piece of work came from, so that an error can point at the user's op."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netgraph.errors import NetgraphError
from netgraph.proto import OperatorDef

PROBE = "netgraph probe"
"""The name of each op that a modifier adds only to observe. Op numbers do not count these."""

ONNX_SOURCE = "onnx_source_v1"
"""The argument in which an imported net keeps its model, less the large tensors."""

_MOST_BLOBS_SHOWN = 6
_ONNX_NODE = re.compile(r"ONNX node (\d{1,9}): (.+)(?:\nin (.+))?(?:\nat (.+))?")


class OnnxNode(NamedTuple):
    """The node that an op was imported from. Its text is the op's `debug_info`."""

    position: int
    """In the main graph. What is in a subgraph or a function has that of the node around it."""
    op_type: str
    module: str = ""
    source_line: str = ""

    def __str__(self) -> str:
        module = self.module and f"\nin {self.module}"
        line = self.source_line and f"\nat {self.source_line}"
        return f"ONNX node {self.position}: {self.op_type}{module}{line}"

    @classmethod
    def of(cls, op: OperatorDef) -> "OnnxNode | None":
        found = None if op.is_gradient_op else _ONNX_NODE.fullmatch(str(op.debug_info))
        return cls(int(found[1]), *found.groups("")[1:]) if found else None


def shown_type(op: OperatorDef) -> str:
    """The type that the user knows an op by: that of its ONNX node, or else its own."""
    node = OnnxNode.of(op)
    return node.op_type if node else op.type


def module_of(op: OperatorDef) -> str:
    """The PyTorch module that an op was exported from, such as "encoder.layer.5.mlp", or ""."""
    node = OnnxNode.of(op)
    if node is None or node.module or not str(op.name).startswith("/"):
        return node.module if node else ""
    # TorchScript's exporter spells it in the name, and repeats a list: /layer1/layer1.0/conv/Conv.
    steps = str(op.name).split("/")[1:-1]
    pairs = zip(steps, [*steps[1:], ""], strict=False)
    return ".".join(step for step, following in pairs if not following.startswith(f"{step}."))


def source_line_of(op: OperatorDef) -> str:
    """The line of Python that made an op or its ONNX node, such as "model.py:61", or ""."""
    found = _ONNX_NODE.fullmatch(str(op.debug_info))
    return (found[4] or "") if found else str(op.debug_info).strip().rpartition("\n")[2][:200]


class Origin(NamedTuple):
    position: int | None
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = ""
    built_at: str = ""
    """The user's line, as the builder or an exporter noted it."""
    probes_before: int = 0
    node_type: str = ""
    """The type of the ONNX node that the op was imported from, if any."""

    @classmethod
    def of(cls, op: OperatorDef, index: int | None, probes_before: int = 0) -> "Origin":
        blobs = tuple(op.input), tuple(op.output)
        if not op.debug_info:
            return cls(index, op.type, *blobs, op.name, "", probes_before)
        node_type = node.op_type if (node := OnnxNode.of(op)) else ""
        return cls(index, op.type, *blobs, op.name, source_line_of(op), probes_before, node_type)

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


NO_OP = Origin(None, "Copy", (), ())
"""For work that no op asked for."""
