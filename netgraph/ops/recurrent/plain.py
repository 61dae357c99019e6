"""A recurrent layer without gates, over whole sequences."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import cast, constant, maximum, sigmoid, tanh
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ops.recurrent import cells
from netgraph.ops.recurrent.sequence import (
    Flows,
    Operands,
    Recurrent,
    RecurrentGradient,
    as_rows,
    plus,
)
from netgraph.ops.recurrent.timeline import Timeline

_Activation = Literal["tanh", "relu", "sigmoid"]
_FUNCTIONS: dict[str, Any] = {"tanh": tanh, "relu": lambda x: maximum(x, 0), "sigmoid": sigmoid}
_REFERENCES: dict[str, Any] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": cells.reference_sigmoid,
}


@register("RNN")
class RNN(Recurrent):
    """h = activation(x @ W.T + h @ R.T + b) at each step of X[steps, batch, features]

    The state, `lengths` and `reverse` are as in LSTM. `gates` is Y again.
    """

    activation: _Activation = "tanh"

    signature = "X, W, R, b, h0, lengths? -> Y, h_last?, gates?"
    gate_count, state_count = 1, 1
    onnx_gates = (0,)

    def bind_steps(
        self,
        timeline: Timeline,
        given: Operands,
        projected: Buffer,
        states: Sequence[Buffer],
        records: Sequence[Buffer],
    ) -> None:
        def step(h: Any, total: Any) -> Sequence[Any]:
            return [_FUNCTIONS[self.activation](total)] * (1 + len(records))

        summed = timeline.emit.temporary(projected.shape[1:], projected.dtype)
        for t in timeline.steps:
            timeline.emit.matmul(states[0], given.r.T, summed, plus(projected[t]))
            timeline.advance(t, step, states, [summed], [each[t] for each in records])

    def reference_step(self, given: Operands, x: np.ndarray, *states: np.ndarray) -> Sequence[Any]:
        return [_REFERENCES[self.activation](x @ given.w.T + states[0] @ given.r.T + given.b)] * 2

    def onnx_attributes(self) -> dict[str, Any]:
        return {"activations": [self.activation.title()]}

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        inputs, lengths = cls.sample_inputs(rng, 3, 4, 4), np.array([3, 1, 0, 2], np.int32)
        yield Sample(*inputs, lengths, outputs=2, reverse=1)
        yield Sample(*inputs, activation="relu")
        yield Sample(*cls.sample_inputs(rng, 2, 0, 1))


@register("RNNGradient")
class RNNGradient(RecurrentGradient):
    """The gradients of RNN's float inputs. The inputs are laid out as for LSTMGradient."""

    activation: _Activation = "tanh"

    signature = "X, W, R, b, h0, rest+ -> dX, dW, dR, db, dh0"
    gate_count, state_count = 1, 1
    forward = RNN

    def _step_back(self, dh: Any, dy: Any, h: Any) -> Sequence[Any]:
        slopes = {"tanh": 1 - h * h, "relu": cast(h > 0, h.dtype), "sigmoid": h * (1 - h)}
        return constant(0, dh.dtype), (dh + dy) * slopes[self.activation]

    def bind_steps(
        self, timeline: Timeline, given: Operands, records: Sequence[Buffer], flows: Flows
    ) -> list[Buffer]:
        emit, (y, gates), (dh,) = timeline.emit, records, flows.states
        spare = emit.temporary(dh.shape, dh.dtype)
        for t in reversed(timeline.steps):
            timeline.advance(t, self._step_back, [dh], [flows.y[t], gates[t]], [flows.gates[t]])
            emit.matmul(flows.gates[t], given.r, spare, plus(dh))
            dh, spare = spare, dh
        h_before = timeline.before_each_step(given.initial[0], y)
        emit.matmul(as_rows(flows.gates).T, as_rows(h_before), flows.r)
        return [dh]

    def reference_step(
        self, given: Operands, before: Sequence[Any], gates: np.ndarray, d_states: Sequence[Any]
    ) -> Sequence[Any]:
        slopes = {"tanh": 1 - gates**2, "relu": gates > 0, "sigmoid": gates - gates**2}
        d_sum = d_states[0] * slopes[self.activation]
        return [d_sum @ given.r], d_sum, d_sum.T @ before[0], d_sum.sum(0)
