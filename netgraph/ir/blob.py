"""References to blobs, and the blob names that an op mentions."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from netgraph.errors import NetError, suggestion
from netgraph.ir.arguments import nested_nets
from netgraph.ir.operator import Operator
from netgraph.ir.registry import OPERATORS
from netgraph.proto import NetDef, OperatorDef


class NoSuchMethod(NetError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on objects that have a method per op."""


def name_of(name: Any) -> str:
    """A name that is given as text, as UTF-8 bytes or as a reference."""
    try:
        return name.decode() if isinstance(name, bytes) else str(name)
    except UnicodeDecodeError:
        raise NetError(f"The name {name!r} is not UTF-8.") from None


def require_op_method(owner: object, name: str) -> None:
    """For a `__getattr__` that stands for the ops."""
    if name.startswith("_"):
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")
    if name not in OPERATORS:
        raise NoSuchMethod(
            f"{name!r} is neither an op type nor a method of {type(owner).__name__}."
            f"{suggestion(name, dir(owner))}"
        )


def _arithmetic(op_type: str, swapped: bool = False) -> Callable[..., Any]:
    def method(self: "BlobReference", other: Any) -> Any:
        if op_type == "Add" and isinstance(other, str):
            return BlobReference(other + self._name if swapped else self._name + other, self._net)
        if isinstance(other, numbers.Real):
            other = self._builder(op_type).Const(float(other))
        if not isinstance(other, BlobReference):
            return NotImplemented
        return getattr(self._builder(op_type), op_type)([other, self] if swapped else [self, other])

    return method


class BlobReference:
    """The full name of a blob: unlike a string, it takes no prefix from a name scope.

    It equals, and hashes as, its name, and `blob + "_suffix"` is another reference. One that a
    net returned also adds ops to that net: `blob.Relu()`, `blob * other`, `blob - 0.5`.
    """

    def __init__(self, name: Any, net: Any = None) -> None:
        self._name: str = name_of(name)
        self._net = net
        self.meta: dict[str, Any] = {}

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bytes):
            return self._name.encode() == other
        return isinstance(other, str | BlobReference) and self._name == str(other)

    def __lt__(self, other: "str | BlobReference") -> bool:
        return self._name < str(other)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add", True)
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", True)
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul", True)
    __truediv__, __rtruediv__ = _arithmetic("Div"), _arithmetic("Div", True)

    def __neg__(self) -> "BlobReference":
        return self.Negative()

    def Net(self) -> Any:
        """The net that made this reference, if any."""
        return self._net

    def GetNameScope(self) -> str:
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self._name[self._name.rfind("/") + 1 :]

    def _builder(self, op_type: str) -> Any:
        if self._net is None:
            raise NoSuchMethod(f"{self!r} belongs to no net. Call net.{op_type}(...) instead.")
        return self._net

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_op_method(self, op_type)
        add = getattr(self._builder(op_type), op_type)

        def add_with_self_first(inputs: Any = (), *args: Any, **kwargs: Any) -> Any:
            others = [inputs] if isinstance(inputs, str | bytes | BlobReference) else inputs or ()
            return add([self, *others], *args, **kwargs)

        return add_with_self_first

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})


def patterns_of(blobs: Any) -> list[str]:
    """One name or glob, or several."""
    if isinstance(blobs, str | bytes | BlobReference):
        blobs = [blobs]
    given = list(blobs) if isinstance(blobs, Iterable) else [blobs]
    for each in given:
        if not isinstance(each, str | bytes | BlobReference):
            raise NetError(f"Blobs are chosen by name or glob, not by a {type(each).__name__}.")
    return [str(BlobReference(each)) for each in given]


def shares_names(op: OperatorDef) -> bool:
    """Whether a name in the op's nested nets is the blob of that name in the net around it."""
    return not OPERATORS.get(op.type, Operator).has_private_names


def with_nested_ops(op: OperatorDef) -> Iterator[OperatorDef]:
    """An op, then every op of the nets inside it."""
    yield op
    for net in nested_nets(op):
        for inner in net.op:
            yield from with_nested_ops(inner)


def all_ops(net: NetDef) -> Iterator[OperatorDef]:
    """A net's ops, and those of the nets inside them."""
    return (inner for op in net.op for inner in with_nested_ops(op))


def rename_in_op(op: OperatorDef, rename: Callable[[str], str]) -> None:
    for names in (op.input, op.output, op.control_input):
        names[:] = map(rename, list(names))
    if shares_names(op):
        for net in nested_nets(op):
            rename_in_net(net, rename)


def rename_in_net(net: NetDef, rename: Callable[[str], str]) -> None:
    for names in (net.external_input, net.external_output):
        names[:] = map(rename, list(names))
    for op in net.op:
        rename_in_op(op, rename)
