"""Caffe2's single steps, which take the gates after their matrix products."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, constant, sigmoid, tanh, where
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INDICES,
    INT64,
    TensorType,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.gradient_steps import dy_or_zeros
from netgraph.ops.recurrent import cells


class _Unit(Operator):
    """The inputs are the states, the gates, the lengths if `sequence_lengths`, and the step.

    A gradient op then takes the next states and their gradients.
    """

    sequence_lengths: bool = True
    drop_states: bool = False

    gate_count: ClassVar[int]
    state_count: ClassVar[int]
    is_gradient: ClassVar[bool] = False

    def parts(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """The states, the gates, [lengths, t] or nothing, and the next states' gradients."""
        count = self.state_count
        clock_end = count + 2 + self.sequence_lengths
        wanted = clock_end + 2 * count * self.is_gradient
        require(
            len(inputs) == wanted,
            f"it takes {wanted} inputs with sequence_lengths={self.sequence_lengths:d}",
        )
        clock = inputs[count + 1 : clock_end] if self.sequence_lengths else []
        return inputs[:count], inputs[count], clock, inputs[clock_end + count :]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        states, gates, clock, d_next = self.parts(inputs)
        common_dtype([*states, gates, *d_next])
        shape = states[0].shape
        require(len(shape) == 3 and shape[0] == 1, "a state must have shape [1, batch, size]")
        require_shape("the gates", gates, [1, shape[1], self.gate_count * shape[2]])
        for each in (*states, *d_next):
            require_shape("each state and its gradient", each, shape)
        for role, each, size in zip(("lengths", "t"), clock, (shape[1], 1), strict=False):
            require_dtype(role, each, INDICES)
            require(each.size == size, f"{role} must have {size} elements, not {each.size}")
        return [each.like() for each in ([*states, gates] if self.is_gradient else states)]

    def step(self, *operands: Any) -> Sequence[Any]:
        """From the states, each gate and any gradients, to the outputs with each gate apart."""
        raise NotImplementedError

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        states, gates, clock, d_next = self.parts(inputs)
        count, clock = self.state_count, [each.reshape(each.size, 1) for each in clock]
        operands = [*states, *cells.blocks(gates, self.gate_count), *d_next]
        if self.is_gradient:
            outputs = [*outputs[:count], *cells.blocks(outputs[count], self.gate_count)]

        def step_unless_finished(length: Any, t: Any, *operands: Any) -> list[Any]:
            idle = [constant(0, gates.dtype)] * len(outputs)
            if not self.drop_states:
                idle[:count] = operands[-count:] if self.is_gradient else operands[:count]
            active = cast(t, INT64) < cast(length, INT64)
            return [where(active, *pair) for pair in zip(self.step(*operands), idle, strict=True)]

        emit.map(step_unless_finished if clock else self.step, [*clock, *operands], outputs)

    def reference_step(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        """From the states, the gates and any gradients, to the outputs."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        states, gates, clock, d_next = self.parts(inputs)
        results = self.reference_step(*states, gates, *d_next)
        active = clock[1].item() < clock[0].reshape(-1, 1) if clock else True
        idle = [0] * 3 if self.drop_states else [*(d_next or states), 0]
        return tuple(np.where(active, *pair) for pair in zip(results, idle, strict=False))

    def gradient(self, back: Backward) -> None:
        if self.is_gradient:
            return super().gradient(back)
        d_next = [dy_or_zeros(back, index) for index in range(self.state_count)]
        outputs = [back.dx(index) for index in range(self.state_count + 1)]
        back.add(f"{self.op_type}Gradient", [*back.x, *back.y, *d_next], outputs, inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        def sample(
            batch: int, *clock: Any, gate_count: int = cls.gate_count, **args: Any
        ) -> Sample:
            count = cls.state_count
            states = list(rng.standard_normal((3 * count, 1, batch, 2), np.float32))
            gates = rng.standard_normal((1, batch, 2 * gate_count), np.float32)
            later = states[count:] if cls.is_gradient else []
            times = [np.array(each, np.int32) for each in clock]
            return Sample(*states[:count], gates, *times, *later, **args)

        yield sample(3, [2, 0, 1], [1])
        yield sample(3, [2, 0, 1], [0], drop_states=1)
        yield sample(0, [], [0])
        yield sample(3, [2, 0], [1], error="lengths must have 3")
        yield sample(1, [2], [1], gate_count=5, error="the gates must have shape")


@register("LSTMUnit")
class LSTMUnit(_Unit):
    """With `i, f, o, g = split(gates)`,

        c = sigmoid(f + forget_bias) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Where `t >= lengths` the states are kept, or zeroed if `drop_states`. With
    `sequence_lengths=0`, leave `lengths` out.
    """

    forget_bias: float = 0.0

    signature = "h, c, gates, lengths?, t -> h_next, c_next"
    gate_count, state_count = 4, 2

    def step(self, *operands: Any) -> Sequence[Any]:
        _, c, i, f, o, g, *d_next = operands
        gates = cells.lstm_gates(i, f + self.forget_bias, o, g)
        h_next, c_next = cells.lstm_states(c, *gates)
        if not d_next:
            return h_next, c_next
        dh, dc = d_next
        return constant(0, c.dtype), *cells.lstm_backward(dh, dc, c_next, c, *gates)

    def reference_step(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        h, c, summed, *d_next = operands
        shift = np.repeat([0, self.forget_bias, 0, 0], c.shape[2]).astype(c.dtype)
        *states, gates = cells.reference_lstm(c, summed + shift)
        if not d_next:
            return states
        return np.zeros_like(h), *cells.reference_lstm_backward(d_next[0], d_next[1], c, gates)


@register("LSTMUnitGradient")
class LSTMUnitGradient(LSTMUnit):
    """The gradients of LSTMUnit's states and gates."""

    signature = "h, c, gates, lengths?, t, h_next, c_next, dh_next, dc_next -> dh, dc, dgates"
    is_gradient = True


@register("GRUUnit")
class GRUUnit(_Unit):
    """With `r, z, n = split(gates)`, `h = sigmoid(z) * h + (1 - sigmoid(z)) * tanh(n)`.

    The reset gate must already have been applied to `n`. The lengths work as in LSTMUnit.
    """

    signature = "h, gates, lengths?, t -> h_next"
    ignored_args = ("forget_bias",)
    gate_count, state_count = 3, 1

    def step(self, *operands: Any) -> Sequence[Any]:
        h, _, z, n, *d_next = operands
        if not d_next:
            return [cells.gru_state(h, sigmoid(z), tanh(n))]
        dh, dz, dn = cells.gru_backward(d_next[0], h, sigmoid(z), tanh(n))
        return dh, constant(0, h.dtype), dz, dn

    def reference_step(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        h, gates, *d_next = operands
        r, z, n = np.split(gates, 3, -1)
        z, n = cells.reference_sigmoid(z), np.tanh(n)
        if not d_next:
            return [n + z * (h - n)]
        slopes = [np.zeros_like(r), (h - n) * (z - z**2), (1 - z) * (1 - n**2)]
        return d_next[0] * z, np.concatenate([d_next[0] * each for each in slopes], -1)


@register("GRUUnitGradient")
class GRUUnitGradient(GRUUnit):
    """The gradients of GRUUnit's state and gates."""

    signature = "h, gates, lengths?, t, h_next, dh_next -> dh, dgates"
    is_gradient = True
