"""What a diagnosis says about one place in a net."""

import dataclasses
from typing import Any, NamedTuple

from netgraph.ir.dataflow import Write
from netgraph.ir.origin import OnnxNode, Origin
from netgraph.monitor._series import op_of
from netgraph.ops.statistics.finite import where_built


@dataclasses.dataclass
class Finding:
    """A fault, or a note that needs no action. `consequences` are those that follow from it."""

    kind: str
    op_index: int
    op_type: str
    blob: str
    message: str
    step: int = 0
    is_fault: bool = True
    consequences: list["Finding"] = dataclasses.field(default_factory=list, repr=False)
    rank: int | None = None
    """In an MPI job, the rank where it starts, if that can be told."""
    op_name: str = ""
    position: list[int] | None = None
    """The index of the first bad value, where the values themselves were seen."""
    sample: str | None = None
    """The file or the name of the input that shows it."""
    node_type: str = ""
    """The type of the ONNX node that the op was imported from."""
    built_at: str = ""
    """The line that built the op, or the module and line in its ONNX node's metadata."""

    def to_dict(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"consequences": [each.to_dict() for each in self.consequences]}

    def __str__(self) -> str:
        return f"{self.kind} at {op_in_words(self)}, {self.blob!r}: {self.message}"


class Claim(NamedTuple):
    """A finding, before it is known whether another explains it."""

    write: Write
    finding: Finding
    seen_at: int
    """The step that shows it, which may be later than the one on which it began."""
    is_symptom: bool = False
    """It is shown only under a cause."""
    is_not_finite: bool = False
    is_foreseen: bool = False
    """It is of a run in a narrower type than the net's own."""


def finding_at(write: Write, kind: str, message: str, step: int = 0, **more: Any) -> Finding:
    op = op_of(write)
    node = OnnxNode.of(op)
    names = {"op_name": op.name, "node_type": node.op_type if node else ""}
    more = names | {"built_at": where_built(op)} | more
    return Finding(kind, write.op_index, op.type, write.blob, message, int(step), **more)


def op_in_words(finding: Finding) -> str:
    place = (finding.op_index, finding.op_type, (), (), finding.op_name)
    return str(Origin(*place, node_type=finding.node_type))


def not_finite_in_words(
    write: Write, role: str, kind: str, step: int, count: int, size: int
) -> str:
    subject = "The op's result" if write.op else f"This {role}"
    share = f"{count:,} of {size:,} values are {'NaN' if kind == 'nan' else 'infinite'}"
    return f"{subject} is not finite on step {step}: {share}"
