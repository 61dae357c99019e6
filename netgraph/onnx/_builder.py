"""The `ir.export.Exporter` that ops add their nodes to."""

import collections
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from netgraph.errors import NetError
from netgraph.ir.declarations import Declaration
from netgraph.ir.types import TensorType
from netgraph.onnx._graphs import domain_of
from netgraph.onnx._names import Names
from netgraph.onnx._schemas import Inference, schema_of
from netgraph.onnx._tensors import declaration_of, type_of_array

_NOT_KNOWN = "the type of an input cannot be worked out. Give export_model sample inputs"


def _attribute(value: Any) -> Any:
    if isinstance(value, np.dtype | type):
        return helper.np_dtype_to_tensor_dtype(np.dtype(value))
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    if isinstance(value, list | tuple | range):
        return [_attribute(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value


class _PartlyKnown(TensorType):
    """What ONNX infers where no sample reaches. Most mappings ask for no more than that."""

    def __init__(self, declared: Declaration) -> None:
        self.dtype, self.encoding, self._axes = declared.dtype, None, declared.shape

    @property
    def ndim(self) -> int:
        if self._axes is None:
            raise NetError(_NOT_KNOWN)
        return len(self._axes)

    @property
    def shape(self) -> Any:  # type: ignore[override]
        if self._axes is None or any(isinstance(n, str) for n in self._axes):
            raise NetError(_NOT_KNOWN)
        return self._axes


class Builder:
    def __init__(
        self, weights: Mapping[str, np.ndarray], reserved_names: Iterable[str], opset: int
    ) -> None:
        self.opset = opset
        self.written: list[onnx.NodeProto] = []
        self.constants = dict(weights)
        """The initializers."""
        self.contents = collections.ChainMap({}, self.constants)
        """Those, and what Constant nodes make."""
        self.types: dict[str, TensorType | None] = {}
        """For the values that stand for blobs, given the samples. None where that is not known."""
        self.kinds = {name: type_of_array(x) for name, x in weights.items()}
        """For any value, as far as ONNX can infer."""
        self.names, self.node_names = Names(reserved_names), Names([])
        self._inference = Inference(self.kinds, self.contents)
        self._stem = self._node_name = ""

    def begin(self, stem: str, node_name: str) -> None:
        """What the next values and nodes are named after."""
        self._stem, self._node_name = stem, node_name

    def fresh(self, role: str) -> str:
        return self.names.fresh(f"{self._stem}/{role}")

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(op_type, *inputs, outputs=1, **attributes)[0]

    def nodes(self, op_type: str, *inputs: str, outputs: int, **attributes: Any) -> list[str]:
        given = list(itertools.dropwhile(lambda name: not name, inputs[::-1]))[::-1]
        domain, _, op_type = op_type.rpartition(".")
        made = [self.fresh(op_type) for _ in range(outputs)]
        name = self.node_names.fresh(self._node_name)
        node = helper.make_node(op_type, given, made, name, domain=domain or None)
        for key, value in attributes.items():
            if (value := _attribute(value)) is not None:
                kind = onnx.AttributeProto.INTS if value == [] else None
                node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        self.written.append(node)
        return made

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name, array = self.fresh("constant"), np.asarray(values, dtype)
        self.constants[name], self.kinds[name] = array, type_of_array(array)
        return name

    def type_of(self, value: str) -> TensorType:
        if value in self.contents:
            return TensorType(self.contents[value].shape, self.contents[value].dtype)
        if (tensor := self.types.get(value)) is not None:
            return tensor
        if (declared := declaration_of(self.kinds.get(value))) is None:
            raise NetError(_NOT_KNOWN)
        return _PartlyKnown(declared)

    def dtype_of(self, value: str) -> np.dtype | None:
        known = self.types.get(value) or declaration_of(self.kinds.get(value))
        return None if known is None else known.dtype

    def value_of(self, value: str) -> np.ndarray | None:
        return self.contents.get(value)

    def checks(self, first_node: int) -> bool:
        """Whether the nodes from this one on are valid in the opset. Infers their `kinds`."""
        for node in self.written[first_node:]:
            if domain_of(node) or not onnx.defs.has(node.op_type):
                continue
            if (schema := schema_of(node.op_type, "", self.opset)) is None:
                return False
            try:
                kinds = self._inference.output_types(node, schema)
            except (ValidationError, InferenceError, ValueError):
                return False
            self.kinds.update(
                (n, kind) for n, kind in zip(node.output, kinds, strict=False) if kind
            )
        return True

    def undo(self, first_node: int) -> None:
        for node in self.written[first_node:]:
            self.node_names.release(node.name)
        del self.written[first_node:]

    def name_results(self, results: Iterable[tuple[str, str]], first_node: int) -> None:
        """Give each value its name: by renaming it, unless it stands for a blob already."""
        renamed: dict[str, str] = {}
        for value, name in results:
            if value in self.kinds:
                self.kinds[name] = self.kinds[value]
            if value in self.types or value in renamed:
                self.written.append(helper.make_node("Identity", [value], [name]))
                continue
            renamed[value] = name
            for held in self.contents.maps:
                if value in held:
                    held[name] = held.pop(value)
        for node in self.written[first_node:]:
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
