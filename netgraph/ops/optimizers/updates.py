"""Dense parameter updates. Each is one pass over its tensors, in place.

The `...Rule` classes hold the arguments, the arithmetic and its reference, which the sparse
updates share.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir import expr
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT64,
    INDICES,
    TensorType,
    common_dtype,
    require_scalar,
    require_shape,
)
from netgraph.primitives import elementwise, reshape


def _checked(lr: TensorType, **tensors: TensorType) -> TensorType:
    """The type that all of `tensors` share."""
    require_scalar("lr", lr)
    first = next(iter(tensors.values()))
    common_dtype(list(tensors.values()))
    for role, tensor in tensors.items():
        require_shape(role, tensor, first.shape)
    return first.like()


def _update(
    graph: Graph, outputs: int, step: ScalarFunction, scalars: Sequence[Value], *tensors: Value
) -> list[Value]:
    """The first `outputs` results of `step(*scalars, *tensors)`."""

    def formula(*values: Any) -> Any:
        return step(*(expr.cast(each, tensors[0].dtype) for each in values))[:outputs]

    # A moment that decays with no gradient would sink into denormals, which are very slow.
    scalars = [reshape(graph, each, ()) for each in scalars]
    return elementwise(graph, formula, *scalars, *tensors, flush_denormals=True)


def _sample_state(rng: np.random.Generator, count: int) -> Iterable[tuple[list[Any], Any]]:
    """`count` positive tensors, and a learning rate."""
    for shape in ((0, 3), (3, 7)):
        yield list(0.1 + rng.random((count, *shape), np.float32)), np.array([0.25], np.float32)


class MomentumRule(Operator):
    momentum: float = 0.0
    nesterov: bool = False

    def step(self, lr: Any, grad: Any, moment: Any) -> tuple[Any, Any]:
        """What to subtract from the parameter, and the new moment."""
        new = self.momentum * moment + lr * grad
        return self.momentum * new + lr * grad if self.nesterov else new, new

    def reference_step(self, lr: float, grad: Any, moment: Any) -> tuple[Any, Any]:
        moment = lr * grad + moment * self.momentum
        return lr * grad + moment * self.momentum if self.nesterov else moment, moment


class AdagradRule(Operator):
    epsilon: float = 1e-5
    decay: float = 1.0
    weight_decay: float = 0.0

    def step(self, lr: Any, param: Any, moment: Any, grad: Any) -> tuple[Any, ...]:
        """The new parameter and moment, the effective rate, and the change."""
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        moment = self.decay * moment + grad * grad
        rate = lr / (expr.sqrt(moment) + self.epsilon)
        return param + rate * grad, moment, rate, rate * grad

    def reference_step(self, lr: float, param: Any, moment: Any, grad: Any) -> tuple[Any, ...]:
        g = grad + param * self.weight_decay if self.weight_decay else grad
        moment = moment * self.decay + g**2
        root = np.sqrt(moment) + self.epsilon
        return param + lr * g / root, moment, lr / root, lr * g / root


class AdamRule(Operator):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1):
            raise NetError("beta1 and beta2 must be at least 0 and below 1")

    def correction(self, iteration: Any) -> Any:
        """Makes up for the moments' start at zero. `iteration` is a float."""
        count = iteration + 1
        return expr.sqrt(1 - expr.power(self.beta2, count)) / (1 - expr.power(self.beta1, count))

    def step(
        self, lr: Any, correction: Any, param: Any, first: Any, second: Any, grad: Any
    ) -> tuple[Any, ...]:
        """The new parameter and moments, and the change before `lr` scales it."""
        first = self.beta1 * first + (1 - self.beta1) * grad
        second = self.beta2 * second + (1 - self.beta2) * grad * grad
        direction = correction * first / (expr.sqrt(second) + self.epsilon)
        return param + lr * direction, first, second, direction

    def reference_step(self, t: int, param: Any, m1: Any, m2: Any, grad: Any) -> tuple[Any, ...]:
        """The new moments, and the change before `lr` scales it. `t` counts from 1."""
        m1 = m1 * self.beta1 + grad * (1 - self.beta1)
        m2 = m2 * self.beta2 + grad**2 * (1 - self.beta2)
        unbiased = m1 / (1 - self.beta1**t)
        return m1, m2, unbiased * (1 - self.beta2**t) ** 0.5 / (np.sqrt(m2) + self.epsilon)


@register("MomentumSGD")
class MomentumSGD(MomentumRule):
    """moment = momentum * moment + lr * grad, and step = moment.

    With `nesterov`, step = momentum * moment + lr * grad, from the new moment.
    """

    signature = "grad, moment, lr -> step, moment"
    in_place = [(0, 0), (1, 1)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        grad, moment, lr = inputs
        return [_checked(lr, grad=grad, moment=moment)] * 2

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return _update(graph, 2, self.step, inputs[2:], *inputs[:2])

    def reference(self, grad: Any, moment: Any, lr: Any) -> Any:
        return self.reference_step(lr.item(), grad, moment)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for (grad, moment), lr in _sample_state(rng, 2):
            yield Sample(grad, moment, lr, momentum=0.9, nesterov=True)
        yield Sample(grad, moment, grad, error="lr must hold one value")


@register("MomentumSGDUpdate")
class MomentumSGDUpdate(MomentumRule):
    """As MomentumSGD, and param = param - step. So `lr` is positive."""

    signature = "grad, moment, lr, param -> step, moment, param"
    in_place = [(0, 0), (1, 1), (3, 2)]

    def _apply(self, lr: Any, grad: Any, moment: Any, param: Any) -> tuple[Any, ...]:
        step, moment = self.step(lr, grad, moment)
        return step, moment, param - step

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        grad, moment, lr, param = inputs
        return [_checked(lr, param=param, grad=grad, moment=moment)] * 3

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        grad, moment, lr, param = inputs
        return _update(graph, 3, self._apply, [lr], grad, moment, param)

    def reference(self, grad: Any, moment: Any, lr: Any, param: Any) -> Any:
        step, moment = self.reference_step(lr.item(), grad, moment)
        return step, moment, param - step

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for (grad, moment, param), lr in _sample_state(rng, 3):
            yield Sample(grad, moment, lr, param, momentum=0.9)
        yield Sample(grad[1:], moment, lr, param, error="grad must have shape")


@register("Adagrad")
class Adagrad(AdagradRule):
    """moment = decay * moment + g ** 2, and param += lr * g / (sqrt(moment) + epsilon).

    Here g = grad + weight_decay * param, and `lr` is negative.
    """

    signature = "param, moment, grad, lr -> param, moment, effective_lr?, update?"
    in_place = [(0, 0), (1, 1)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        param, moment, grad, lr = inputs
        return [_checked(lr, param=param, moment=moment, grad=grad)] * 4

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return _update(graph, self.output_count, self.step, inputs[3:], *inputs[:3])

    def reference(self, param: Any, moment: Any, grad: Any, lr: Any) -> Any:
        return self.reference_step(lr.item(), param, moment, grad)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for tensors, lr in _sample_state(rng, 3):
            yield Sample(*tensors, -lr, decay=0.8, weight_decay=0.1, outputs=4)
        yield Sample(*tensors, np.array([1], np.int32), error="lr must be float32")


@register("Adam")
class Adam(AdamRule):
    """param += lr * sqrt(1 - beta2 ** t) / (1 - beta1 ** t) * m1 / (sqrt(m2) + epsilon).

    First m1 = beta1 * m1 + (1 - beta1) * grad and m2 = beta2 * m2 + (1 - beta2) * grad ** 2.
    Here t = iter + 1, and `lr` is negative.
    """

    signature = "param, m1, m2, grad, lr, iter -> param, m1, m2, step?"
    in_place = [(0, 0), (1, 1), (2, 2)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        param, m1, m2, grad, lr, iteration = inputs
        require_scalar("iter", iteration, INDICES)
        return [_checked(lr, param=param, m1=m1, m2=m2, grad=grad)] * 4

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        *tensors, lr, iteration = inputs
        correction = elementwise(
            graph,
            lambda i: expr.cast(self.correction(expr.cast(i, FLOAT64)), inputs[0].dtype),
            iteration,
        )
        return _update(graph, self.output_count, self.step, [lr, correction], *tensors)

    def reference(self, param: Any, m1: Any, m2: Any, grad: Any, lr: Any, iteration: Any) -> Any:
        m1, m2, step = self.reference_step(iteration.item() + 1, param, m1, m2, grad)
        return param + lr.item() * step, m1, m2, step

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for tensors, lr in _sample_state(rng, 4):
            yield Sample(*tensors, -lr, np.array([3], np.int64), beta2=0.9)
        yield Sample(*tensors, lr, lr, error="iter must be int32 or int64")
        yield Sample(*tensors, lr, np.array([3], np.int64), beta1=1.0, error="below 1")


@register("DecayAdagrad")
class DecayAdagrad(Adam):
    """param += lr * (m1 / (1 - beta1 ** t) / (sqrt(m2) + epsilon) + weight_decay * param).

    As in Adam, but m2 += grad ** 2. Without `bias_correction_first`, m1 is not divided.
    """

    weight_decay: float = 0.0
    bias_correction_first: bool = True

    def correction(self, iteration: Any) -> Any:
        return 1 / (1 - expr.power(self.beta1 * self.bias_correction_first, iteration + 1))

    def step(
        self, lr: Any, correction: Any, param: Any, first: Any, second: Any, grad: Any
    ) -> tuple[Any, ...]:
        first, second = self.beta1 * first + (1 - self.beta1) * grad, second + grad * grad
        direction = (
            correction * first / (expr.sqrt(second) + self.epsilon) + self.weight_decay * param
        )
        return param + lr * direction, first, second, direction

    def reference_step(self, t: int, param: Any, m1: Any, m2: Any, grad: Any) -> tuple[Any, ...]:
        m1, m2 = m1 * self.beta1 + grad * (1 - self.beta1), m2 + grad**2
        unbiased = m1 / (1 - self.beta1**t) if self.bias_correction_first else m1
        return m1, m2, unbiased / (np.sqrt(m2) + self.epsilon) + param * self.weight_decay


@register("RmsProp")
class RmsProp(Operator):
    """step = moment = momentum * moment + lr * grad / sqrt(mean_squares + epsilon).

    First mean_squares += (1 - decay) * (grad ** 2 - mean_squares).
    """

    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5
    signature = "grad, mean_squares, moment, lr -> step, mean_squares, moment"
    in_place = [(0, 0), (1, 1), (2, 2)]

    def step(self, lr: Any, grad: Any, squares: Any, moment: Any) -> tuple[Any, ...]:
        squares = squares + (1 - self.decay) * (grad * grad - squares)
        moment = self.momentum * moment + lr * grad / expr.sqrt(squares + self.epsilon)
        return moment, squares, moment

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        grad, squares, moment, lr = inputs
        return [_checked(lr, grad=grad, mean_squares=squares, moment=moment)] * 3

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return _update(graph, 3, self.step, inputs[3:], *inputs[:3])

    def reference(self, grad: Any, squares: Any, moment: Any, lr: Any) -> Any:
        squares = squares + (grad**2 - squares) * (1 - self.decay)
        moment = moment * self.momentum + lr.item() * grad / np.sqrt(squares + self.epsilon)
        return moment, squares, moment

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for tensors, lr in _sample_state(rng, 3):
            yield Sample(*tensors, lr, momentum=0.6)
        yield Sample(tensors[0].T, *tensors[1:], lr, error="mean_squares must have shape")
