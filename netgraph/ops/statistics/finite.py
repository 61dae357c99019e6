"""Ops that stop a run at a NaN or an infinity."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import RunError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, is_finite
from netgraph.ir.operator import Effect, Operator, Relayout, Sample
from netgraph.ir.origin import OnnxNode, module_of, source_line_of
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
    FLOAT64,
    Shape,
    TensorType,
    computed_as,
    inverse_permutation,
    is_float,
)
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Signal
from netgraph.kernels.vector import Pointer
from netgraph.ops.sparse.zeros import stored_values
from netgraph.ops.statistics.summary import Statistics
from netgraph.proto import OperatorDef


class NonFiniteError(RunError):
    """A checked blob held a NaN or an infinity. `op_index` is the op that made or first read it."""

    located = True
    _counts, _is_from_outside = (0, 0), False

    def __init__(
        self,
        message: str,
        blob: str = "",
        position: Shape = (),
        value: float = np.nan,
        step: int = 0,
    ) -> None:
        super().__init__(message)
        self.blob, self.position, self.value, self.step = blob, position, value, step


Found = tuple[Shape, float, int, int]
"""The position and value of the first bad element, how many there are, and of how many."""

_TESTS = {"": is_finite, "-inf": lambda x: x < np.inf, "inf": lambda x: x == x}


def first_bad(x: Any, passes: str = "") -> Found | None:
    if not (isinstance(x, np.ndarray) and is_float(x.dtype)):
        return None
    x = x.astype(computed_as(x.dtype), copy=False)
    bad = ~(_TESTS[passes](x) if passes else np.isfinite(x))
    if not bad.any():
        return None
    position = tuple(map(int, np.unravel_index(bad.argmax(), x.shape)))
    return position, float(x[position]), int(bad.sum()), x.size


def _in_words(blob: str, found: Found, step: int) -> str:
    position, value, count, size = found
    what = f"{'NaN' if np.isnan(value) else value} at {list(position)}"
    return f"{blob!r} has {what} on step {step} ({count:,} of {size:,} values)"


def _error(message: str, blob: str, found: Found, step: int, index: int | None) -> NonFiniteError:
    error = NonFiniteError(message, blob, *found[:2], step)
    error.op_index, error._counts = index, found[2:]
    return error


def complaint(
    blob: str, found: Found, step: int, op_index: int, made_by: str, more: Sequence[str], place: str
) -> NonFiniteError:
    """Without `made_by`, the blob came from outside."""
    what = _in_words(blob, found, step)
    lines = [f"op {op_index} ({made_by}) made a value that is not finite: {what}", *more]
    if not made_by:
        lines[0] = f"CheckFinite: {what}, before op {op_index} first reads it"
    elif place := place.strip():
        lines.append(f"built at {place.splitlines()[-1]:.200}")
    error = _error("\n  ".join(lines), blob, found, step, op_index)
    error._is_from_outside = not made_by
    return error


def where_built(op: OperatorDef) -> str:
    """The line that built an op, or what its ONNX node says of its origin. It may be empty."""
    if OnnxNode.of(op):
        return " in ".join(filter(None, (source_line_of(op), module_of(op))))
    return "".join(str(op.debug_info).strip().splitlines()[-1:])[:200]


@kernel
def _signal_if_set(start: int, stop: int, flag: Pointer) -> int:
    return 1 if flag[0] else 0


@register("EnforceFinite")
class EnforceFinite(Operator):
    """Stops the run if X holds a NaN or an infinity"""

    signature = "X ->"
    reads_encoded = True
    effects = Effect.IO

    def passed_over(self) -> str:
        return ""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def expand(self, graph: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        inputs = [stored_values(graph, each) for each in inputs]
        if is_float(inputs[0].dtype) and inputs[0].size:
            graph.add(_Check(user=self, axes=tuple(range(inputs[0].ndim))), *inputs)
        return []

    def explain(self, context: Context, found: Found, ranges: Sequence[str]) -> NonFiniteError:
        origin, step = context.origin, context.step
        message = origin.explain(_in_words(origin.inputs[0], found, step))
        return _error(message, origin.inputs[0], found, step, origin.number)

    def reference(self, *inputs: np.ndarray) -> Any:
        return ()

    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((3, 5)).astype(np.float32))
        yield Sample(np.zeros((0, 2)))
        yield Sample(np.array([[1, 2], [np.inf, 3]], np.float32), error=r"inf at \[1, 0\]")


@register("CheckFinite")
class CheckFinite(EnforceFinite):
    """Stops the run if X holds a NaN or an infinity, and blames the op that made X from `sources`

    op_index and made_by name that op; without made_by, X came from outside and op_index reads it.
    source_names are the names under which the op read the sources. `passes` lets -inf, or both
    infinities, through.
    """

    op_index: int = 0
    made_by: str = ""
    source_names: tuple[str, ...] = ()
    passes: Literal["", "-inf", "inf"] = ""

    signature = "X, sources* ->"

    def passed_over(self) -> str:
        return self.passes

    def explain(self, context: Context, found: Found, ranges: Sequence[str]) -> NonFiniteError:
        blob, *names = context.origin.inputs
        pairs = zip(self.source_names or names, ranges, strict=False)
        more, place = [f"input {name!r}: {text}" for name, text in pairs], context.origin.built_at
        return complaint(blob, found, context.step, self.op_index, self.made_by, more, place)


class _Check(Operator):
    """The input is the user's tensor transposed by `axes`. The other inputs are only described."""

    user: EnforceFinite
    axes: Shape

    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def _is_fine(self, x: Any) -> Any:
        return _TESTS[self.user.passed_over()](cast(x, computed_as(x.dtype)))

    def _stop(self, context: Context, x: np.ndarray, ranges: Sequence[str]) -> None:
        if found := first_bad(x.transpose(inverse_permutation(self.axes)), self.user.passed_over()):
            raise self.user.explain(context, found, ranges)

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, *sources = inputs
        extremes = []
        for source in sources:
            for kind in ("min", "max"):
                extreme = emit.temporary([1] * source.ndim, FLOAT64)
                emit.reduce(kind, lambda value: cast(value, FLOAT64), [source], extreme)  # type: ignore[arg-type]
                extremes.append(extreme.reshape())

        def stop(context: Context, values: np.ndarray, *ends: np.ndarray) -> None:
            pairs = zip(ends[::2], ends[1::2], strict=True)
            self._stop(context, values, [f"min {low:.4g}, max {high:.4g}" for low, high in pairs])

        emit.check(lambda value, *_: self._is_fine(value), [x, *extremes], stop)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """The sources are looked at only after a failure, and a weight only when it changes."""
        x = inputs[0]
        with emit.once_for_weights(x):
            flag = emit.temporary([1] * x.ndim, FLOAT32)
            emit.reduce("sum", lambda value: cast(~self._is_fine(value), FLOAT32), [x], flag)

        def stop(context: Context, values: np.ndarray, *sources: np.ndarray) -> None:
            self._stop(context, values, [str(Statistics.of(each, False)) for each in sources])

        emit.launch(_signal_if_set, 1, flag, cost=1, on_signal=Signal(stop, inputs))

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return range(len(inputs))

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout | None:
        x = inputs[0]
        if len(axes) != x.ndim:  # only a source is in another layout
            return None
        alike = [
            at for at, v in enumerate(inputs) if (v.ndim, v.shape[:1]) == (x.ndim, x.shape[:1])
        ]
        moved = dataclasses.replace(self, axes=tuple(self.axes[axis] for axis in axes))
        return Relayout(moved, alike, ())
