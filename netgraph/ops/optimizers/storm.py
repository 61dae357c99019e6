"""STORM (arXiv 1905.10018), in the form that needs one gradient a step."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, power
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require_scalar, require_shape
from netgraph.ops.segments.checks import check_indices, require_rows
from netgraph.ops.segments.row_updates import update_rows
from netgraph.ops.segments.scatter import reference_rows, sample_rows


@register("Storm")
class Storm(Operator):
    """moment += momentum * rate ** 2 * (grad - moment), and param += rate * moment.

    First squares += sum(grad ** 2), and rate = lr / cbrt(beta + squares). `lr` is negative.
    """

    momentum: float = 10.0
    beta: float = 0.1
    signature = "param, moment, squares, grad, lr -> param, moment, squares"
    in_place = [(0, 0), (1, 1), (2, 2)]
    updates = {0: 0, 1: 1, 2: 2}

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        param, moment, squares, grad, *indices, lr = inputs
        common_dtype([param, moment, squares, grad])
        require_shape("moment", moment, param.shape)
        require_scalar("squares", squares)
        require_scalar("lr", lr)
        if indices:
            require_rows("grad", grad, indices[0], param)
        else:
            require_shape("grad", grad, param.shape)
        return [each.like() for each in inputs[:3]]

    def _step(self, param: Any, moment: Any, grad: Any, rate: Any) -> tuple[Any, Any]:
        moment = moment + self.momentum * rate * rate * (grad - moment)
        return param + rate * moment, moment

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (*tables, squares), (grad, *indices, lr) = outputs, inputs[3:]
        for each in indices:
            check_indices(emit, each, tables[0].shape[0])
        added, rate = emit.temporary([1] * grad.ndim, grad.dtype), emit.temporary([], grad.dtype)
        emit.reduce("sum", lambda g: g * g, [grad], added)
        emit.map(
            lambda old, new, lr: (
                old + new,
                cast(lr, grad.dtype) * power(self.beta + (old + new), -1 / 3),
            ),
            [each.reshape() for each in (squares, added, lr)],
            [squares.reshape(), rate],
        )
        if indices:
            update_rows(emit, self._step, indices[0], tables, [grad, rate])
        else:
            emit.map(self._step, [*tables, grad, rate], tables, flush_denormals=True)

    def reference(self, *inputs: Any) -> Any:
        param, moment, squares, grad, *indices, lr = (each.copy() for each in inputs)
        squares += np.sum(grad**2)
        rate = lr.item() / np.cbrt(self.beta + squares.item())
        share = self.momentum * rate**2
        for at, row in reference_rows(indices[0], grad, param) if indices else [(..., grad)]:
            moment[at] = (1 - share) * moment[at] + share * row
            param[at] += rate * moment[at]
        return param, moment, squares

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        tensors, (squares, lr) = rng.standard_normal((3, 4, 5), "f4"), np.array([[2], [-1]], "f4")
        yield Sample(*tensors[:2], squares, tensors[2], lr, momentum=3.0)
        yield Sample(*tensors[:2, :0], squares, tensors[2, :0], lr)
        yield Sample(*tensors[:2], squares, tensors[2].T, lr, error="grad must have shape")


@register("SparseStorm")
class SparseStorm(Storm):
    """Storm on the rows `indices` of `param` and `moment`, one index after another."""

    signature = "param, moment, squares, grad, indices, lr -> param, moment, squares"

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        (param, indices, grad), (squares, lr) = sample_rows(rng), np.array([[2], [-1]], "f4")
        state = param, param[::-1], squares
        yield Sample(*state, grad, indices, lr, beta=0.5)
        yield Sample(*state, grad[:0], indices[:0], lr)
        yield Sample(*state, grad, indices + 1, lr, error="position 3 is 5")
