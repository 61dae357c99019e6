"""Ops that stop a run at a NaN or an infinity."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import RunError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, is_finite
from netgraph.ir.operator import Effect, Operator, Relayout, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, FLOAT64, Shape, TensorType, inverse_permutation
from netgraph.kernels.jit import kernel
from netgraph.kernels.launcher import Signal
from netgraph.kernels.vector import Pointer
from netgraph.ops.sparse.zeros import stored_values
from netgraph.ops.statistics.summary import Statistics


class NonFiniteError(RunError):
    """A checked blob held a NaN or an infinity. `op_index` is the op that made or first read it."""

    located = True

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


def _finite(x: Any) -> Any:
    return is_finite(x if x.dtype == FLOAT64 else cast(x, FLOAT32))


@kernel
def _signal_if_set(start: int, stop: int, flag: Pointer) -> int:
    return 1 if flag[0] else 0


@register("EnforceFinite")
class EnforceFinite(Operator):
    """Stops the run if X holds a NaN or an infinity"""

    signature = "X ->"
    reads_encoded = True
    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def expand(self, graph: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        inputs = [stored_values(graph, each) for each in inputs]
        if inputs[0].dtype.kind == "f" and inputs[0].size:
            graph.add(_Check(user=self, axes=tuple(range(inputs[0].ndim))), *inputs)
        return []

    def explain(
        self, context: Context, found: str, ranges: Sequence[str]
    ) -> tuple[str, int | None]:
        """The message, and the index of the op to blame."""
        return context.origin.explain(found), context.origin.number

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
    source_names are the names under which the op read the sources.
    """

    op_index: int = 0
    made_by: str = ""
    source_names: tuple[str, ...] = ()

    signature = "X, sources* ->"

    def explain(
        self, context: Context, found: str, ranges: Sequence[str]
    ) -> tuple[str, int | None]:
        if not self.made_by:
            return f"CheckFinite: {found}, before op {self.op_index} first reads it", self.op_index
        names = self.source_names or context.origin.inputs[1:]
        lines = [f"op {self.op_index} ({self.made_by}) made a value that is not finite: {found}"]
        lines += [f"input {name!r}: {text}" for name, text in zip(names, ranges, strict=False)]
        if place := context.origin.built_at.strip():
            lines.append(f"built at {place.splitlines()[-1]:.200}")
        return "\n  ".join(lines), self.op_index


class _Check(Operator):
    """The input is the user's tensor transposed by `axes`. The other inputs are only described."""

    user: EnforceFinite
    axes: Shape

    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def _stop(self, context: Context, x: np.ndarray, ranges: Sequence[str]) -> None:
        x, blob = x.transpose(inverse_permutation(self.axes)), context.origin.inputs[0]
        bad = ~np.isfinite(x)
        position = tuple(map(int, np.unravel_index(bad.argmax(), x.shape)))
        found = (
            f"{blob!r} has {'NaN' if np.isnan(x[position]) else x[position]} at {list(position)} "
            f"on step {context.step} ({bad.sum():,} of {x.size:,} values)"
        )
        message, index = self.user.explain(context, found, ranges)
        error = NonFiniteError(message, blob, position, float(x[position]), context.step)
        error.op_index = index
        raise error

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

        emit.check(lambda value, *_: _finite(value), [x, *extremes], stop)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """The sources are looked at only after a failure, and a weight only when it changes."""
        x = inputs[0]
        with emit.ahead(x):
            flag = emit.temporary([1] * x.ndim, FLOAT32)
            emit.reduce("sum", lambda value: cast(~_finite(value), FLOAT32), [x], flag)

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
