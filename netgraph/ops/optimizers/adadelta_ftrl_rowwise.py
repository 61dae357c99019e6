"""Adadelta, FTRL and row-wise Adagrad. One scalar rule serves both the dense and the sparse op."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, sqrt, where
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, common_dtype, require_scalar, require_shape
from netgraph.ops.segments.checks import check_indices, require_rows
from netgraph.ops.segments.row_updates import update_rows
from netgraph.ops.segments.scatter import reference_rows, sample_rows

_ROW_OWNERS = 16


class _Update(Operator):
    """The inputs are the tables (a parameter and its state), indices if sparse, grad, lr if any."""

    sparse: ClassVar[bool] = False
    takes_lr: ClassVar[bool] = True

    def _state_shapes(self, shape: Shape) -> list[Shape]:
        raise NotImplementedError

    def _rule(self, *values: Any) -> tuple[Any, ...]:
        """The new elements of `_tables`, from those, grad and lr, as expressions."""
        raise NotImplementedError

    def _tables(self, outputs: Sequence[Buffer]) -> Sequence[Buffer]:
        return outputs

    def _step(self, *arrays: Any) -> tuple[Any, ...]:
        """The reference: the new tables, from the tables, grad and lr."""
        raise NotImplementedError

    def _split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Any, Sequence[Any]]:
        count = len(self.updates)
        return inputs[:count], inputs[count], inputs[count + self.sparse :]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (param, *state), indices, (grad, *lr) = self._split(inputs)
        common_dtype([param, *state, grad])
        if self.sparse:
            require_rows("grad", grad, indices, param)
        else:
            require_shape("grad", grad, param.shape)
        for each, shape in zip(state, self._state_shapes(param.shape), strict=True):
            require_shape("the state", each, shape)
        for each in lr:
            require_scalar("lr", each)
        return [each.like() for each in (param, *state)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def rule(*values: Any) -> tuple[Any, ...]:
            return self._rule(*(cast(each, outputs[0].dtype) for each in values))

        (_, indices, (grad, *lr)), tables = self._split(inputs), self._tables(outputs)
        if self.sparse:
            check_indices(emit, indices, outputs[0].shape[0])
            update_rows(emit, rule, indices, tables, [grad, *lr])
        else:
            emit.map(rule, [*tables, grad, *(each.reshape() for each in lr)], tables)

    def reference(self, *inputs: Any) -> Any:
        tables, indices, (grad, *lr) = self._split(inputs)
        rates = [each.item() for each in lr]
        if not self.sparse:
            return self._step(*tables, grad, *rates)
        tables = tuple(table.copy() for table in tables)
        for index, row in reference_rows(indices, grad, tables[0]):
            new_rows = self._step(*(table[index] for table in tables), row, *rates)
            for table, new_row in zip(tables, new_rows, strict=True):
                table[index] = new_row
        return tables

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        param, indices, rows = sample_rows(rng)
        state = [rng.random(shape, np.float32) for shape in cls()._state_shapes(param.shape)]
        lr = [np.array([-0.25], "f4")] * cls.takes_lr
        if cls.sparse:
            yield Sample(param, *state, indices, rows, *lr)
            yield Sample(param, *state, indices[:0], rows[:0], *lr)
            yield Sample(param, *state, indices + 1, rows, *lr, error="position 3 is 5")
        else:
            yield Sample(param, *state, param[::-1], *lr)
            yield Sample(*(each[:0] for each in (param, *state, param)), *lr)
            yield Sample(param, *state, rows, *lr, error="grad must have shape")


@register("Adadelta")
class Adadelta(_Update):
    """param += lr * step, where step = grad * sqrt((steps + epsilon) / (squares + epsilon)).

    `squares` and `steps` are moving means of grad ** 2 and step ** 2. `lr` is negative.
    """

    epsilon: float = 1e-5
    decay: float = 0.95
    signature = "param, squares, steps, grad, lr -> param, squares, steps"
    in_place = [(0, 0), (1, 1), (2, 2)]
    updates = {0: 0, 1: 1, 2: 2}

    def _state_shapes(self, shape: Shape) -> list[Shape]:
        return [shape, shape]

    def _rule(self, *values: Any) -> tuple[Any, ...]:
        param, squares, steps, grad, lr = values
        squares = self.decay * squares + (1 - self.decay) * grad * grad
        step = grad * sqrt((steps + self.epsilon) / (squares + self.epsilon))
        return param + lr * step, squares, self.decay * steps + (1 - self.decay) * step * step

    def _step(self, *arrays: Any) -> tuple[Any, ...]:
        param, squares, steps, grad, lr = arrays
        squares = self.decay * squares + (1 - self.decay) * grad**2
        step = grad * np.sqrt((steps + self.epsilon) / (squares + self.epsilon))
        return param + lr * step, squares, self.decay * steps + (1 - self.decay) * step**2


@register("SparseAdadelta")
class SparseAdadelta(Adadelta):
    """Adadelta on the rows `indices` of `param` and its state, one index after another."""

    signature = "param, squares, steps, indices, grad, lr -> param, squares, steps"
    sparse = True


@register("Ftrl")
class Ftrl(_Update):
    """FTRL-Proximal. `sums` has a last axis of (n, z), where n sums grad ** 2.

    z += grad - (sqrt(new n) - sqrt(n)) / alpha * param. Then param is 0 if abs(z) <= lambda1, and
    otherwise (sign(z) * lambda1 - z) / ((beta + sqrt(n)) / alpha + lambda2).
    """

    alpha: float = 0.005
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001
    signature = "param, sums, grad -> param, sums"
    in_place = [(0, 0), (1, 1)]
    updates = {0: 0, 1: 1}
    takes_lr = False

    def __post_init__(self) -> None:
        if not self.alpha > 0:
            raise NetError(f"alpha must be positive, not {self.alpha}")

    def _state_shapes(self, shape: Shape) -> list[Shape]:
        return [(*shape, 2)]

    def _tables(self, outputs: Sequence[Buffer]) -> Sequence[Buffer]:
        param, sums = outputs
        return [param, *(sums.along(-1, at, at + 1).reshape(*param.shape) for at in (0, 1))]

    def _rule(self, *values: Any) -> tuple[Any, ...]:
        param, old_n, z, grad = values
        n = old_n + grad * grad
        z = z + grad - (sqrt(n) - sqrt(old_n)) / self.alpha * param
        shrunk = where(z < 0, z + self.lambda1, z - self.lambda1)
        param = -shrunk / ((self.beta + sqrt(n)) / self.alpha + self.lambda2)
        return where(abs(z) <= self.lambda1, 0, param), n, z

    def _step(self, *arrays: Any) -> tuple[Any, ...]:
        param, sums, grad = arrays
        n = sums[..., 0] + grad**2
        z = sums[..., 1] + grad - (np.sqrt(n) - np.sqrt(sums[..., 0])) / self.alpha * param
        shrunk = np.sign(z) * np.maximum(abs(z) - self.lambda1, 0)
        param = -shrunk / ((self.beta + np.sqrt(n)) / self.alpha + self.lambda2)
        return param, np.stack([n, z], -1)


@register("SparseFtrl")
class SparseFtrl(Ftrl):
    """Ftrl on the rows `indices` of `param` and `sums`, one index after another."""

    signature = "param, sums, indices, grad -> param, sums"
    sparse = True


def _row_wise_adagrad(owner: int, indices: Any, count: int, width: int, arguments: Any) -> None:
    param, moment, grad, lr, (epsilon, weight_decay) = arguments
    for position in range(count):
        if indices[position] % _ROW_OWNERS != owner:
            continue
        row, source, squares = indices[position], position * width, np.float32(0)
        for at in range(width):
            decayed = weight_decay * param[row * width + at] if weight_decay else weight_decay
            step = grad[source + at] + decayed
            squares += step * step
        moment[row] += squares / np.float32(width)
        rate = lr[0] / (math.sqrt(moment[row]) + epsilon)
        for at in range(width):
            decayed = weight_decay * param[row * width + at] if weight_decay else weight_decay
            param[row * width + at] += rate * (grad[source + at] + decayed)


@register("RowWiseSparseAdagrad")
class RowWiseSparseAdagrad(_Update):
    """SparseAdagrad with one moment for each row, which sums the row's mean squared gradient."""

    epsilon: float = 1e-5
    weight_decay: float = 0.0
    signature = "param, moment, indices, grad, lr -> param, moment"
    in_place = [(0, 0), (1, 1)]
    updates = {0: 0, 1: 1}
    sparse = True

    def _state_shapes(self, shape: Shape) -> list[Shape]:
        return [shape[:1]]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        param, (indices, grad, lr) = outputs[0], inputs[2:]
        check_indices(emit, indices, param.shape[0])
        if width := math.prod(param.shape[1:]):
            settings = tuple(map(param.dtype.type, (self.epsilon, self.weight_decay)))
            arguments = *outputs, grad, lr, settings
            sizes, cost = (indices.size, width), 1 + indices.size * (1 + width / _ROW_OWNERS)
            emit.for_each(_row_wise_adagrad, _ROW_OWNERS, indices, *sizes, arguments, cost=cost)

    def _step(self, *arrays: Any) -> tuple[Any, ...]:
        param, moment, grad, lr = arrays
        grad = grad + self.weight_decay * param
        moment = moment + np.mean(grad**2)
        return param + lr * grad / (np.sqrt(moment) + self.epsilon), moment
