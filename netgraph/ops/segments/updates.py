"""Optimizer steps for sparse gradients. Only the indexed rows change, once for each index."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT64,
    INDICES,
    TensorType,
    common_dtype,
    require_scalar,
    require_shape,
)
from netgraph.ops.optimizers.updates import AdagradRule, AdamRule, MomentumRule
from netgraph.ops.segments.checks import check_indices, require_rows
from netgraph.ops.segments.row_updates import update_rows
from netgraph.ops.segments.scatter import reference_rows, sample_rows


def _validate(tables: Sequence[TensorType], indices: Any, grad: TensorType, lr: TensorType) -> None:
    """`tables` are the parameter and its moments."""
    common_dtype([*tables, grad])
    require_scalar("lr", lr)
    require_rows("grad", grad, indices, tables[0])
    for moment in tables[1:]:
        require_shape("a moment", moment, tables[0].shape)


def _bind(
    emit: Emitter,
    step: Callable[..., Any],
    indices: Buffer,
    tables: Sequence[Buffer],
    operands: Sequence[Buffer],
    reports: Sequence[Buffer] = (),
) -> None:
    """`step(*rows, grad, *scalars)` gives the tables' new rows, and last a row to report."""

    def formula(*values: Any) -> Any:
        results = step(*(expr.cast(each, tables[0].dtype) for each in values))
        return results[: len(tables) + len(reports)]

    check_indices(emit, indices, tables[0].shape[0])
    update_rows(emit, formula, indices, tables, operands, reports)


def _reference(
    step: Callable[..., Any], indices: np.ndarray, tables: Sequence[Any], grad: Any
) -> tuple[np.ndarray, ...]:
    """`step(*rows, grad)` gives the tables' new rows, and last a row to report."""
    tables, reports = [table.copy() for table in tables], []
    for index, row in reference_rows(indices, grad, tables[0]):
        *new_rows, report = step(*(table[index] for table in tables), row)
        reports.append(report)
        for table, new_row in zip(tables, new_rows, strict=False):
            table[index] = new_row
    return *tables, np.array(reports, grad.dtype).reshape(grad.shape)


def _samples(
    rng: np.random.Generator, arrange: Callable[..., Sequence[Any]], **args: Any
) -> Iterator[Sample]:
    """`arrange(param, moment, indices, grad, lr)` gives the op's inputs."""
    (param, indices, grad), lr = sample_rows(rng), np.array([0.25], np.float32)
    moment = abs(param[::-1]) + 0.1
    yield Sample(*arrange(param, moment, indices, grad, lr), **args)
    yield Sample(*arrange(param, moment, indices[:0], grad[:0], lr))
    yield Sample(*arrange(param, moment, indices + 1, grad, lr), error="index at position 3 is 5")
    yield Sample(*arrange(param, moment[1:], indices, grad, lr), error="a moment must have shape")


@register("SparseMomentumSGDUpdate")
class SparseMomentumSGDUpdate(MomentumRule):
    """MomentumSGDUpdate on the rows `indices` of `moment` and `param`, one index after another."""

    signature = "grad, moment, lr, param, indices -> step, moment, param"
    in_place = [(0, 0), (1, 1), (3, 2)]
    updates = {0: 0, 1: 1, 2: 3}

    def _apply(self, param: Any, moment: Any, grad: Any, lr: Any) -> Any:
        step, moment = self.step(lr, grad, moment)
        return param - step, moment, step

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        grad, moment, lr, param, indices = inputs
        _validate([param, moment], indices, grad, lr)
        return [grad.like(), moment.like(), param.like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (grad, moment, param), lr, indices = outputs, inputs[2], inputs[4]
        _bind(emit, self._apply, indices, [param, moment], [grad, lr], [grad])

    def reference(self, grad: Any, moment: Any, lr: Any, param: Any, indices: Any) -> Any:
        def row(param: Any, moment: Any, grad: Any) -> Any:
            step, moment = self.reference_step(lr.item(), grad, moment)
            return param - step, moment, step

        return _reference(row, indices, [param, moment], grad)[::-1]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        return _samples(rng, lambda p, m, i, g, lr: (g, m, lr, p, i), momentum=0.9, nesterov=1)


@register("SparseAdagrad")
class SparseAdagrad(AdagradRule):
    """Adagrad on the rows `indices` of `param` and `moment`, one index after another."""

    signature = "param, moment, indices, grad, lr -> param, moment"
    in_place = [(0, 0), (1, 1)]
    updates = {0: 0, 1: 1}

    def _apply(self, param: Any, moment: Any, grad: Any, lr: Any) -> Any:
        return self.step(lr, param, moment, grad)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _validate(inputs[:2], *inputs[2:])
        return [inputs[0].like()] * 2

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        _bind(emit, self._apply, inputs[2], outputs, inputs[3:])

    def reference(self, param: Any, moment: Any, indices: Any, grad: Any, lr: Any) -> Any:
        row = functools.partial(self.reference_step, lr.item())
        return _reference(row, indices, [param, moment], grad)[:2]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        return _samples(rng, lambda *inputs: inputs, weight_decay=0.1)


@register("SparseAdam")
class SparseAdam(AdamRule):
    """Adam on the rows `indices` of `param` and its moments, one index after another.

    `enableRAdam` rectifies the step as in arXiv 1908.03265, and uses momentum alone while the
    second moment's effective length is below 5.
    """

    enableRAdam: bool = False

    signature = "param, m1, m2, indices, grad, lr, iter -> param, m1, m2, step?"
    in_place = [(0, 0), (1, 1), (2, 2)]
    updates = {0: 0, 1: 1, 2: 2}

    def _factors(self, iteration: Any) -> tuple[Any, Any]:
        """Of `m1 / sqrt(m2)`; and of `m1`, which is used instead unless it is 0."""
        correction, count = self.correction(iteration), iteration + 1
        if not self.enableRAdam:
            return correction, count * 0
        longest, faded = 2 / (1 - self.beta2) - 1, expr.power(self.beta2, count)
        length = longest - 2 * count * faded / (1 - faded)
        share = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        plain = expr.where(length < 5, 1 / (1 - expr.power(self.beta1, count)), 0)
        return correction * expr.sqrt(abs(share)), plain

    def _apply(self, *values: Any) -> Any:
        param, m1, m2, grad, lr, adaptive, plain = values
        _, m1, m2, direction = self.step(lr, adaptive, param, m1, m2, grad)
        if self.enableRAdam:
            direction = expr.where(plain != 0, plain * m1, direction)
        return param + lr * direction, m1, m2, direction

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _validate(inputs[:3], *inputs[3:6])
        require_scalar("iter", inputs[6], INDICES)
        return [inputs[0].like()] * 3 + [inputs[4].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        indices, grad, lr, iteration = inputs[3:]
        factors = [emit.temporary(iteration.shape, grad.dtype) for _ in range(2)]
        emit.map(
            lambda i: [expr.cast(f, grad.dtype) for f in self._factors(expr.cast(i, FLOAT64))],
            [iteration],
            factors,
        )
        _bind(emit, self._apply, indices, outputs[:3], [grad, lr, *factors], outputs[3:])

    def reference(self, *inputs: Any) -> Any:
        *tables, indices, grad, lr, iteration = inputs
        t, limit = iteration.item() + 1, 2 / (1 - self.beta2) - 1

        def row(param: Any, *state: Any) -> Any:
            m1, m2, step = self.reference_step(t, param, *state)
            if self.enableRAdam:
                rho = limit - 2 * t * self.beta2**t / (1 - self.beta2**t)
                if rho < 5:
                    step = m1 / (1 - self.beta1**t)
                else:
                    step *= ((rho - 4) * (rho - 2) / rho * limit / (limit - 4) / (limit - 2)) ** 0.5
            return param + lr.item() * step, m1, m2, step

        return _reference(row, indices, tables, grad)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        def at_step(count: int) -> Callable[..., Sequence[Any]]:
            return lambda param, moment, *rest: (param, -moment, moment, *rest, np.array([count]))

        yield from _samples(rng, at_step(3), beta2=0.9)
        yield next(_samples(rng, at_step(3), outputs=4, enableRAdam=1))
        yield next(_samples(rng, at_step(9), outputs=4, enableRAdam=1))
