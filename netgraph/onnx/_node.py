"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from netgraph.errors import FileError, NetError
from netgraph.ir.declarations import Declaration
from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32, HALVES
from netgraph.onnx._tensors import declaration_of, value_info
from netgraph.onnx._translation import Translation

Converter = Callable[["Node"], None]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    """An op of another domain is named with it, as in "com.microsoft.FastGelu"."""

    def decorate(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return decorate


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Node:
    """Inputs and outputs are blob names. An attribute that its converter never reads is refused.

    ONNX has no schema for the ops of other domains, so it neither checks them nor knows their
    defaults or the types of their outputs. Their converters use `get`, `require` and `declare`.
    """

    def __init__(
        self,
        proto: onnx.NodeProto,
        schema: onnx.defs.OpSchema | None,
        translation: Translation,
        place: str,
    ) -> None:
        self.op_type, self.version = proto.op_type, schema.since_version if schema else 1
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.unread = {attribute.name for attribute in proto.attribute}
        self.inputs_seen: set[int] = set()
        self._name, self._place, self._translation = proto.name, place, translation
        known = schema.attributes if schema else {}
        self._attributes = {name: each.default_value for name, each in known.items()}
        self._attributes.update((each.name, each) for each in proto.attribute)
        self.has_schema, self.attribute_names = schema is not None, sorted(known)

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its default in this version of the op, or None."""
        self.unread.discard(name)
        attribute = self._attributes.get(name)
        if attribute is None or not attribute.type:
            return None
        return _decoded(onnx.helper.get_attribute_value(attribute))

    def get(self, name: str, default: Any) -> Any:
        value = self[name]
        return default if value is None else value

    def attributes(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names}

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def input(self, index: int) -> str:
        """Empty if it is left out."""
        self.inputs_seen.add(index)
        return self.inputs[index] if index < len(self.inputs) else ""

    def output(self, index: int) -> str:
        return self.outputs[index] if index < len(self.outputs) else ""

    def _declared(self, blob: str) -> Declaration:
        # A type is unknown only after a node that was refused. Any guess lets the listing go on.
        return declaration_of(self._translation.types.get(blob)) or Declaration(FLOAT32, None)

    def dtype(self, index: int = 0) -> np.dtype:
        return self._declared(self.input(index)).dtype

    def output_dtype(self) -> np.dtype:
        return self._declared(self.output(0)).dtype

    def shape(self, index: int = 0) -> tuple[int | str, ...] | None:
        """An input's shape, as far as the model tells."""
        return self._declared(self.input(index)).shape

    def rank(self, index: int = 0) -> int | None:
        shape = self.shape(index)
        return None if shape is None else len(shape)

    def value(self, index: int) -> np.ndarray | None:
        """An input's contents, if they are constant."""
        return self._translation.constants.get(self.input(index))

    def ints(self, attribute: str, index: int) -> list[int] | None:
        """What old opsets give as an attribute and new ones as an input, if it is constant."""
        value = self.value(index)
        return self[attribute] if value is None else value.ravel().tolist()

    def operand(self, attribute: str, index: int, dtype: DTypeLike = np.int64) -> str:
        """The same, as a blob. An empty tensor stands for one that is left out."""
        given = self[attribute]
        return self.input(index) or self.constant([] if given is None else given, dtype)

    def refuse(self, what: str) -> None:
        self._translation.refuse(f"{self.op_type} {what}", self._place)

    def require(self, inputs: Sequence[int] = (), attributes: Sequence[str] = ()) -> None:
        """Raise FileError if one of these is left out, as ONNX's checker would with a schema."""
        missing = [f"input {index}" for index in inputs if not self.input(index)]
        missing += [f"the attribute {name}" for name in attributes if self[name] is None]
        if missing:
            raise FileError(f"{self._place} ({self.op_type}): it lacks {' and '.join(missing)}")

    def declare(
        self, index: int, dtype: DTypeLike, shape: Sequence[int | str] | None = None
    ) -> None:
        """State an output's type. Without this it has the first input's dtype, and any shape."""
        if blob := self.output(index):
            declaration = Declaration(np.dtype(dtype), None if shape is None else tuple(shape))
            self._translation.set_type(blob, value_info(blob, declaration).type)

    def require_dtype(self, allowed: Sequence[np.dtype], index: int = 0) -> None:
        """An op for float32 also runs on the 16-bit floats."""
        dtype = self.dtype(index)
        if dtype not in allowed and not (dtype in HALVES and FLOAT32 in allowed):
            self.refuse(f"on {dtype}")

    def temporary(self, role: str) -> str:
        return self._translation.names.fresh(f"{next(filter(None, self.outputs), '')}/{role}")

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, blob: str = "") -> str:
        blob = blob or self.temporary("constant")
        self._translation.add_constant(blob, np.asarray(values, dtype), self._name)
        return blob

    def emit(
        self,
        op_type: str,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        random_seed: int | None = None,
        **args: Any,
    ) -> None:
        """Add an op, by default from the node's inputs to its outputs."""
        inputs = [name for name in self.inputs if name] if inputs is None else inputs
        named = [name or self.temporary("unused") for name in outputs or self.outputs]
        try:
            self._translation.add_op(op_type, inputs, named, self._name, **args)
        except NetError as error:
            self.refuse(f"where {str(error).splitlines()[0].partition(': ')[2] or error}")
        else:
            if random_seed is not None:
                self._translation.ops[-1].device_option.random_seed = random_seed

    def emit_and_cast(
        self, op_type: str, inputs: Sequence[str], gives: np.dtype, **args: Any
    ) -> None:
        """Add the op that makes the one output, and a Cast if it `gives` another dtype than that."""
        if gives == self.output_dtype():
            return self.emit(op_type, inputs, **args)
        self.emit(
            "Cast", [self.step(op_type, *inputs, **args)], to=CODE_OF_DTYPE[self.output_dtype()]
        )

    def cast(self, blob: str, dtype: np.dtype) -> str:
        return self.step("Cast", blob, to=CODE_OF_DTYPE[dtype])

    def step(self, op_type: str, *inputs: str, **args: Any) -> str:
        """Add an op on the way to the outputs, and return the blob that it writes."""
        blob = self.temporary(op_type)
        self.emit(op_type, inputs, [blob], **args)
        return blob
