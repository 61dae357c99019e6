"""Running ops in float64, again and again from the same starting values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.ir.arguments import make_argument
from netgraph.ir.registry import parse_quietly
from netgraph.ir.types import FLOAT32, FLOAT64
from netgraph.ops.elementwise.casting import Cast
from netgraph.ops.fills.base import Fill
from netgraph.ops.fills.given import ConstantFill, GivenTensorFill
from netgraph.proto import NetDef, OperatorDef, TensorProto
from netgraph.workspace import Workspace


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def doubled(value: Any) -> Any:
    """A float64 copy of dense or sparse floats. Anything else stays as it is."""
    if isinstance(value, float | list | np.generic):
        value = np.asarray(value)
    floating = getattr(value, "dtype", np.dtype(object)).kind == "f"
    return value.astype(FLOAT64) if floating else value


def _doubled_op(op: OperatorDef) -> OperatorDef:
    """The op for the CPU, making float64 where its arguments ask for float32."""
    parsed, changes = parse_quietly(op), dict[str, Any]()
    if isinstance(parsed, Cast) and parsed.target.kind == "f":
        changes = {"to": TensorProto.DOUBLE}
    elif isinstance(parsed, GivenTensorFill) and parsed.flat.dtype == FLOAT32:
        changes = {"dtype": TensorProto.DOUBLE, "values": parsed.flat}
    elif isinstance(parsed, Fill) and hasattr(parsed, "dtype"):
        follows_input = isinstance(parsed, ConstantFill) and parsed.like_input
        if not follows_input and parsed.output_dtype([]) == FLOAT32:
            changes = {"dtype": TensorProto.DOUBLE}
    copy = OperatorDef()
    copy.CopyFrom(op)
    copy.ClearField("device_option")
    for at in reversed(range(len(copy.arg))):
        if copy.arg[at].name in changes:
            del copy.arg[at]
    copy.arg.extend(make_argument(name, value) for name, value in changes.items())
    return copy


class DoubledNet:
    """Each `run` starts from `values` and from the same random seed."""

    def __init__(self, ops: Sequence[OperatorDef], values: Mapping[str, Any], seed: int) -> None:
        self._workspace, self._values, self._seed = Workspace(), values, seed
        self._workspace.create_net(NetDef(name="checked", op=map(_doubled_op, ops)))
        self._overwritten = {name for op in ops for name in op.output}
        self._stale = set(values)

    def run(self, changed: Mapping[str, np.ndarray] = {}) -> None:
        for name in self._stale.union(changed):
            self._workspace.feed_blob(name, changed.get(name, self._values[name]))
        self._stale = self._overwritten.intersection(self._values).union(changed)
        self._workspace.seed(self._seed)
        self._workspace.run_net("checked")

    def fetch(self, name: str) -> Any:
        """The blob's value, or None if the ops left it unwritten."""
        return self._workspace.fetch_blob(name) if self._workspace.has_blob(name) else None
