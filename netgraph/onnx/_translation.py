"""The net that an import has built so far, and what it knows about each blob."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from netgraph._settings import settings
from netgraph.errors import LimitError
from netgraph.io.fills import init_net_for
from netgraph.ir.arguments import make_argument
from netgraph.ir.registry import parse_operator
from netgraph.ir.types import BOOL, CODE_OF_DTYPE, FLOAT32, INT32, INT64
from netgraph.onnx._names import Names
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, element_name, tensor_part
from netgraph.proto import OperatorDef

_EXACT_AS_FILLS = (FLOAT32, INT32, INT64, BOOL)


Problem = tuple[str, str]
"""Something that is not supported, and where it occurs."""


class Translation:
    def __init__(self, reserved_names: Iterable[str]) -> None:
        self.ops: list[OperatorDef] = []
        self.problems: list[Problem] = []
        self.names = Names(reserved_names)
        self.initializers: dict[str, np.ndarray] = {}
        self.constants: dict[str, np.ndarray] = {}
        """The blobs whose values an op may take as arguments."""
        self.types: dict[str, onnx.TypeProto] = {}
        self.unusable: dict[str, str] = {}
        """The blobs of a type that netgraph's ops do not take, and that type."""
        self._op_count = 0

    def refuse(self, what: str, where: str) -> None:
        self.problems.append((what, where))

    def set_type(self, blob: str, kind: onnx.TypeProto | None) -> None:
        if not blob or kind is None:
            return
        if kind.tensor_type.elem_type not in DTYPE_OF_ELEMENT:
            element, form = tensor_part(kind).elem_type, kind.WhichOneof("value")
            if kind.sequence_type.elem_type.HasField("map_type"):
                form = "map_type"
            if form in ("map_type", "sparse_tensor_type", "opaque_type"):
                self.unusable[blob] = f"type {form.removesuffix('_type')}"
            elif not element:
                return
            elif element not in DTYPE_OF_ELEMENT:
                self.unusable[blob] = f"dtype {element_name(element)}"
        self.types[blob] = kind

    def add_op(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], name: str, **args: Any
    ) -> None:
        """Arguments that are None are left out. Raises NetError if the op refuses one."""
        op = OperatorDef(type=op_type, input=inputs, output=outputs, name=name or None)
        op.arg.extend(make_argument(key, value) for key, value in args.items() if value is not None)
        parse_operator(op)
        self.ops.append(op)
        self._op_count += 1
        if self._op_count > settings.max_ops:
            raise LimitError(f"The model has over {settings.max_ops:,} ops (NETGRAPH_MAX_OPS).")

    def add_constant(self, blob: str, array: np.ndarray, name: str) -> None:
        self.constants[blob] = array
        if array.dtype in _EXACT_AS_FILLS:
            (fill,) = init_net_for({blob: array}).op
            fill.name = name
            self.ops.append(fill)
        else:
            args = {"shape": array.shape, "dtype": CODE_OF_DTYPE[array.dtype]}
            self.add_op("Constant", [], [blob], name, data=array.tobytes(), **args)
