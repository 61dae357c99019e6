"""Running one op's gradient rule, so that it overwrites nothing that is still needed."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netgraph import scope
from netgraph.autodiff.names import Gradient, GradientNames, blobs_of
from netgraph.errors import GradientError
from netgraph.ir.backward import Backward, GradientSlice
from netgraph.ir.blob import rename_in_op
from netgraph.ir.origin import Origin
from netgraph.ir.registry import OPERATORS, parse_quietly
from netgraph.proto import OperatorDef

UserRule: TypeAlias = Callable[[OperatorDef, list[Any]], tuple[Any, Sequence[Any]]]

USER_RULES: dict[str, UserRule] = {}
"""Rules in Caffe2's form, by op type. They come before an op's own."""


def named(gradient: Any) -> Gradient | None:
    """A gradient given with references, as plain names."""
    if isinstance(gradient, tuple):
        return GradientSlice(*map(str, gradient))
    return None if gradient is None else str(gradient)


class _Overwritten(str):
    """The name of an input that the op itself replaces with its output."""


class Rule(Backward):
    """`apply` fills `ops` and `input_gradients`, and leaves no name held."""

    def __init__(
        self,
        op: OperatorDef,
        output_gradients: Sequence[Gradient | None],
        names: GradientNames,
        side_results: bool,
    ) -> None:
        super().__init__(op, output_gradients)
        self._follows_side_results = side_results
        self.x = [_Overwritten(name) if name in self.y else name for name in self.x]
        self._names = names
        self._dx: dict[int, str] = {}
        self._claimed: list[str] = []

    def _claim(self, wanted: str) -> str:
        self._claimed.append(self._names.claim(wanted))
        return self._claimed[-1]

    def dx(self, index: int = 0) -> str:
        if index not in self._dx:
            self._dx[index] = self._claim(f"{self.x[index]}_grad")
        self.input_gradients[index] = self._dx[index]
        return self._dx[index]

    def dy(self, index: int = 0) -> str:
        gradient = self.output_gradients[index]
        if isinstance(gradient, GradientSlice):
            dense = self._claim(f"_{self.y[index]}_grad_dense")
            self.add("SparseToDense", [*gradient, self.y[index]], [dense])
            self.output_gradients[index] = dense
        return super().dy(index)

    def add(self, op_type: str, inputs: Sequence[str], *args: Any, **kwargs: Any) -> str:
        shape_only = OPERATORS[op_type].shape_only if op_type in OPERATORS else ()
        for index, name in enumerate(inputs):
            if isinstance(name, _Overwritten) and index not in shape_only:
                raise GradientError(
                    f"its gradient needs the input {str(name)!r}, which it overwrites. "
                    "Give the output another name."
                )
        return super().add(op_type, inputs, *args, **kwargs)

    def apply(self, position: int) -> None:
        if self.op.type in USER_RULES:
            with Origin.of(self.op, position).blamed():
                self._apply_user_rule(USER_RULES[self.op.type])
        else:
            # The workspace warns of a loaded net's unknown arguments, so they pass here.
            operator = parse_quietly(self.op, position)
            with Origin.of(self.op, position).blamed():
                operator.gradient(self)
        self.input_gradients = [named(gradient) for gradient in self.input_gradients]
        self._move_clashing_writes()
        for name in self._claimed:
            self._names.release(name)

    def _apply_user_rule(self, rule: UserRule) -> None:
        with scope.EmptyNameScope(), scope.EmptyDeviceScope():
            ops, gradients = rule(self.op, list(self.output_gradients))
        if len(gradients) != len(self.x):
            raise GradientError(
                f"its registered rule gave {len(gradients)} gradients for {len(self.x)} inputs"
            )
        self.input_gradients = list(gradients)
        for given in [ops] if isinstance(ops, OperatorDef) else ops or ():
            op = OperatorDef()
            if self.op.HasField("device_option"):
                op.device_option.CopyFrom(self.op.device_option)
            op.MergeFrom(given)
            self.ops.append(op)

    def _move_clashing_writes(self) -> None:
        """Rename the blobs that the rule named itself, where something else has that name."""
        moved = {name: name for name in self._claimed}
        for op in self.ops:
            op.input[:] = [moved.get(name, name) for name in op.input]
            for name in op.output:
                if name not in moved:
                    moved[name] = self._claim(name)
            op.output[:] = [moved[name] for name in op.output]
        for index, gradient in enumerate(self.input_gradients):
            if gradient == f"{self.x[index]}_grad" and gradient in moved:
                self._dx.setdefault(index, moved[gradient])  # `reuse_name` may move it back
        self._rename_gradients(moved)

    def _rename_gradients(self, new_names: dict[str, str]) -> None:
        for index, gradient in enumerate(self.input_gradients):
            blobs = [new_names.get(name, name) for name in blobs_of(gradient)]
            if blobs:
                self.input_gradients[index] = GradientSlice(*blobs) if blobs[1:] else blobs[0]

    def reuse_name(self, index: int) -> None:
        """Call an input's gradient `X_grad`, if a later value of X no longer needs that name."""
        old, new = self._dx.get(index), f"{self.x[index]}_grad"
        if old is None or old == new or not self._names.is_free(new):
            return
        if any(new in blobs_of(gradient) for gradient in self.input_gradients):
            return
        written = False
        for op in self.ops:
            if new in op.output or (new in op.input and (written or not _can_share(op, new, old))):
                return
            written |= old in op.output
        for op in self.ops:
            rename_in_op(op, lambda name: new if name == old else name)
        self._rename_gradients({old: new})


def _can_share(op: OperatorDef, source: str, target: str) -> bool:
    """Whether the op may read `source` and write `target` under one name."""
    if target not in op.output:
        return True
    allowed = OPERATORS[op.type].in_place if op.type in OPERATORS else None
    pair = list(op.input).index(source), list(op.output).index(target)
    return allowed is None or pair in allowed
