"""Checking at run time that indices are in range."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import InputError
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.folding import fold_formula
from netgraph.ir.formula import ScalarFunction, trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import (
    INT64,
    TensorType,
)
from netgraph.primitives import elementwise


class Checked(Operator):
    """A copy of the input, made once `condition` has held for all of it."""

    condition: ScalarFunction
    complaint: Callable[[np.ndarray], str]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def explain(context: Context, values: np.ndarray) -> None:
            raise InputError(self.complaint(values))

        emit.check(self.condition, inputs, explain)
        emit.copy(inputs[0], outputs[0])

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        held = fold_formula(trace(self.condition, [outputs[0].dtype]), inputs)
        return inputs[0] if held is not None and held.all() else None


def in_range(graph: Graph, role: str, x: Value, low: int, stop: int) -> Value:
    """Integers as int64. The run stops with an error unless `low <= x < stop` everywhere."""

    def complaint(values: np.ndarray) -> str:
        bad = values[(values < low) | (values >= stop)].flat[0]
        return f"{role} {bad} is out of range [{low}, {stop})"

    wide = elementwise(graph, lambda each: cast(each, INT64), x)
    check = Checked(condition=lambda each: (each >= low) & (each < stop), complaint=complaint)
    return graph.apply(check, wide)
