"""The net that an import has built so far, and what it knows about each blob."""

from collections.abc import Callable, Hashable, Iterable, Sequence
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
_MOST_ELEMENTS_IN_A_KEY = 64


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
        self._op_count, self._made = 0, dict[Hashable, bytes]()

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
        args = {key: value for key, value in args.items() if value is not None}
        is_in_place, plain = not set(inputs).isdisjoint(outputs), _plain(list(args.values()))
        key = (
            None
            if is_in_place or plain is None
            else (op_type, len(inputs), len(outputs), *args, plain)
        )

        def checked() -> OperatorDef:
            arguments = [make_argument(*each) for each in args.items()]
            op = OperatorDef(type=op_type, input=inputs, output=outputs, arg=arguments)
            parse_operator(op)
            return op

        self._append(key, checked, inputs, outputs, name)

    def add_constant(self, blob: str, array: np.ndarray, name: str) -> None:
        self.constants[blob] = array
        if array.dtype in _EXACT_AS_FILLS:
            self._append(_plain(array), lambda: init_net_for({blob: array}).op[0], [], [blob], name)
        else:
            args = {"shape": array.shape, "dtype": CODE_OF_DTYPE[array.dtype]}
            self.add_op("Constant", [], [blob], name, data=array.tobytes(), **args)

    def _append(
        self,
        key: Hashable,
        make: Callable[[], OperatorDef],
        inputs: Sequence[str],
        outputs: Sequence[str],
        name: str,
    ) -> None:
        """Layers repeat, so an op is made and checked once for each key, and then copied."""
        self._op_count += 1
        if self._op_count > settings.max_ops:
            raise LimitError(f"The model has over {settings.max_ops:,} ops (NETGRAPH_MAX_OPS).")
        if key in self._made:
            op = OperatorDef.FromString(self._made[key])
        else:
            op = make()
            del op.input[:], op.output[:]
            if key is not None:
                self._made[key] = op.SerializeToString()
        op.input.extend(inputs)
        op.output.extend(outputs)
        if name:
            op.name = name
        self.ops.append(op)


def _plain(value: Any) -> Hashable:
    """What tells a small argument from all others. None for a large one, or a message."""
    if isinstance(value, np.ndarray):
        is_small = value.size <= _MOST_ELEMENTS_IN_A_KEY and value.dtype != object
        return (value.dtype, value.shape, value.tobytes()) if is_small else None
    if isinstance(value, list | tuple):
        items = tuple(map(_plain, value))
        return None if None in items else items
    return repr(value) if isinstance(value, int | float | str) else None
