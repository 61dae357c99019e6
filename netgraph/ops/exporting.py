"""The ONNX mapping of ops that take ONNX's own inputs and arguments."""

from collections.abc import Sequence

from netgraph.ir.export import Exporter
from netgraph.ir.operator import Operator
from netgraph.ir.registry import argument_fields


class ExportedAsIs(Operator):
    """An op that is exported as the ONNX node of its own name, inputs and arguments.

    Where Caffe2 has taken the name, the op's starts with `Onnx`. An empty tensor stands for an
    optional input that is left out.
    """

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        arguments = {name: getattr(self, name) for name in argument_fields(type(self))}
        return onnx.nodes(
            self.op_type.removeprefix("Onnx"),
            *self.exported_inputs(onnx, inputs),
            outputs=self.output_count,
            **{name: value for name, value in arguments.items() if value not in (None, ())},
        )

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return inputs


def unless_empty(onnx: Exporter, names: Sequence[str]) -> list[str]:
    """Optional inputs as ONNX has them: without a name where they are left out."""
    values = map(onnx.value_of, names)
    return ["" if v is not None and not v.size else n for n, v in zip(names, values, strict=True)]
