"""A sparse Adam that makes up for the steps on which a row had no gradient."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, power, sqrt, where
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT64,
    INDICES,
    INT64,
    TensorType,
    common_dtype,
    require_dtype,
    require_scalar,
    require_shape,
)
from netgraph.ops.segments.checks import check_indices, require_rows, row_width
from netgraph.ops.segments.row_updates import update_rows
from netgraph.ops.segments.scatter import reference_rows, sample_rows


def _count_steps(_: int, indices: Any, count: int, iteration: Any, seen: Any, steps: Any) -> None:
    for position in range(count):
        steps[position] = iteration[0] + 1 - seen[indices[position]]
        seen[indices[position]] = iteration[0] + 1


@register("SmartDecaySparseAdam")
class SmartDecaySparseAdam(Operator):
    """Adam without bias correction on the rows `indices`, one index after another.

    A row has missed k - 1 steps, where k = iter + 1 - last_seen. Its moments decay k times, and it
    also moves by what m1 was on each of those steps, over the new sqrt(m2) + epsilon.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5
    signature = "param, m1, m2, last_seen, indices, grad, lr, iter -> param, m1, m2, last_seen"
    in_place = [(0, 0), (1, 1), (2, 2), (3, 3)]
    updates = {0: 0, 1: 1, 2: 2, 3: 3}

    def __post_init__(self) -> None:
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1):
            raise NetError("beta1 and beta2 must be at least 0 and below 1")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        param, m1, m2, last_seen, indices, grad, lr, iteration = inputs
        common_dtype([param, m1, m2, grad])
        require_rows("grad", grad, indices, param)
        for moment in (m1, m2):
            require_shape("a moment", moment, param.shape)
        require_dtype("last_seen", last_seen, [INT64])
        require_shape("last_seen", last_seen, param.shape[:1])
        require_scalar("lr", lr)
        require_scalar("iter", iteration, INDICES)
        return [each.like() for each in inputs[:4]]

    def _factors(self, steps: Any) -> tuple[Any, Any, Any]:
        """Of the old m1 and m2 in the new ones, and of the old m1 in the missed steps' sum."""
        first, second = (power(beta, cast(steps, FLOAT64)) for beta in (self.beta1, self.beta2))
        return first, second, where(steps > 1, (self.beta1 - first) / (1 - self.beta1), 0)

    def _step(self, *values: Any) -> tuple[Any, Any, Any]:
        param, old_m1, m2, grad, lr, first, second, missed = values
        m1 = first * old_m1 + (1 - self.beta1) * grad
        m2 = second * m2 + (1 - self.beta2) * grad * grad
        direction = (m1 + missed * old_m1) / (sqrt(m2) + self.epsilon)
        return param + cast(lr, param.dtype) * direction, m1, m2

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (*tables, last_seen), (indices, grad, lr, iteration) = outputs, inputs[4:]
        count, width = indices.size, row_width("param", tables[0])
        check_indices(emit, indices, tables[0].shape[0])
        if not count:
            return
        steps = emit.temporary([count, 1], INT64)
        emit.for_each(_count_steps, 1, indices, count, iteration, last_seen, steps, cost=count)
        by_row = [emit.temporary([count, 1], grad.dtype) for _ in range(3)]
        emit.map(lambda k: [cast(each, grad.dtype) for each in self._factors(k)], [steps], by_row)
        factors = [emit.dense(each.broadcast_to([count, width])) for each in by_row]
        update_rows(emit, self._step, indices, tables, [grad, lr, *factors])

    def reference(self, *inputs: Any) -> Any:
        param, m1, m2, last_seen, indices, grad, lr, iteration = (each.copy() for each in inputs)
        now = iteration.item() + 1
        for at, row in reference_rows(indices, grad, param):
            steps, last_seen[at] = now - last_seen[at], now
            m2[at] = self.beta2**steps * m2[at] + (1 - self.beta2) * row**2
            missed = m1[at] * np.sum(self.beta1 ** np.arange(1, min(steps, 100_000)))
            m1[at] = self.beta1**steps * m1[at] + (1 - self.beta1) * row
            param[at] += lr.item() * (missed + m1[at]) / (np.sqrt(m2[at]) + self.epsilon)
        return param, m1, m2, last_seen

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        (param, indices, grad), rest = sample_rows(rng), (np.array([-0.25], "f4"), np.array([6]))
        state = param, param[::-1], abs(param) + 0.1, np.array([6, 0, 1, 2, 5])
        yield Sample(*state, indices, grad, *rest, beta2=0.8)
        yield Sample(*state, indices[:0], grad[:0], *rest)
        yield Sample(*state, indices + 1, grad, *rest, error="position 3 is 5")
        yield Sample(*state[:3], state[3][1:], indices, grad, *rest, error="last_seen must have")
