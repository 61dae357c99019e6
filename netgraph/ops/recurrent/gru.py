"""A GRU layer over whole sequences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import sigmoid, tanh
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ops.recurrent import cells
from netgraph.ops.recurrent.cells import blocks
from netgraph.ops.recurrent.sequence import (
    Flows,
    Operands,
    Recurrent,
    RecurrentGradient,
    as_rows,
    plus,
    sum_rows,
)
from netgraph.ops.recurrent.timeline import Timeline


def _reset(xr: Any, hr: Any, h: Any) -> Any:
    return sigmoid(xr + hr) * h


def _step_back(dh: Any, dy: Any, h: Any, hn: Any, r: Any, z: Any, n: Any) -> tuple[Any, ...]:
    """The direct gradient of h, then those of the input's and the state's parts of the gates."""
    dh, dz, dn = cells.gru_backward(dh + dy, h, z, n)
    dr = dn * hn * r * (1 - r)
    return dh, dr, dz, dn, dr, dz, dn * r


def _update_back(dh: Any, dy: Any, h: Any, z: Any, n: Any) -> tuple[Any, ...]:
    return cells.gru_backward(dh + dy, h, z, n)


def _reset_back(dh: Any, d_reset: Any, h: Any, r: Any) -> tuple[Any, ...]:
    return dh + d_reset * r, d_reset * h * r * (1 - r)


@register("GRU")
class GRU(Recurrent):
    """A GRU over X[steps, batch, features]. With `bx, bh = split(b)`, at each step,

        xr, xz, xn = split(x @ W.T + bx)
        hr, hz, hn = split(h @ R.T + bh)
        r, z = sigmoid(xr + hr), sigmoid(xz + hz)
        n = tanh(xn + r * hn)
        h = z * h + (1 - z) * n

    With `linear_before_reset=0`, `hn` is made from `r * h` instead, and `n = tanh(xn + hn)`.
    `gates` holds each step's r, z and n. The states, `lengths` and `reverse` are as in LSTM.
    """

    linear_before_reset: bool = True

    signature = "X, W, R, b, h0, lengths? -> Y, h_last?, gates?"
    gate_count, state_count, bias_count = 3, 1, 2
    onnx_gates = (1, 0, 2)

    def _step(self, h: Any, *parts: Any) -> tuple[Any, ...]:
        xr, xz, xn, hr, hz, hn = parts
        r, z = sigmoid(xr + hr), sigmoid(xz + hz)
        n = tanh(xn + (r * hn if self.linear_before_reset else hn))
        h = cells.gru_state(h, z, n)
        return h, h, r, z, n

    def bind_steps(
        self,
        timeline: Timeline,
        given: Operands,
        projected: Buffer,
        states: Sequence[Buffer],
        records: Sequence[Buffer],
    ) -> None:
        emit, (h,), (width, size) = timeline.emit, states, given.r.shape
        hidden = emit.temporary(projected.shape[1:], h.dtype)
        reset = emit.temporary(h.shape, h.dtype)
        bias, early = given.b[width:], width if self.linear_before_reset else 2 * size
        for t in timeline.steps:
            emit.matmul(h, given.r[:early].T, hidden[:, :early], plus(bias[:early]))
            if early < width:
                emit.map(_reset, [projected[t, :, :size], hidden[:, :size], h], [reset])
                emit.matmul(reset, given.r[early:].T, hidden[:, early:], plus(bias[early:]))
            kept = [records[0][t], *(blocks(records[1][t], 3) if records[1:] else [None] * 3)]
            parts = [*blocks(projected[t], 3), *blocks(hidden, 3)]
            timeline.advance(t, self._step, states, parts, kept)

    def reference_step(self, given: Operands, x: np.ndarray, *states: np.ndarray) -> Sequence[Any]:
        (h,), (bx, bh) = states, np.split(given.b, 2)
        xr, xz, xn = np.split(x @ given.w.T + bx, 3, -1)
        hr, hz, hn = np.split(h @ given.r.T + bh, 3, -1)
        r, z = cells.reference_sigmoid(xr + hr), cells.reference_sigmoid(xz + hz)
        late = np.split((r * h) @ given.r.T + bh, 3, -1)[2]
        n = np.tanh(xn + (r * hn if self.linear_before_reset else late))
        return z * h + (1 - z) * n, np.concatenate([r, z, n], -1)

    def onnx_attributes(self) -> dict[str, Any]:
        return {"linear_before_reset": int(self.linear_before_reset)}

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        inputs = cls.sample_inputs(rng, 3, 2, 2)
        yield Sample(*inputs, np.array([2, 3], np.int32), outputs=2, linear_before_reset=0)
        yield from super().samples(rng)


@register("GRUGradient")
class GRUGradient(RecurrentGradient):
    """The gradients of GRU's float inputs, by backpropagation through time.

    After GRU's own inputs come its Y and gates, and the gradients of the outputs `seeded`.
    """

    linear_before_reset: bool = True

    signature = "X, W, R, b, h0, rest+ -> dX, dW, dR, db, dh0"
    gate_count, state_count, bias_count = 3, 1, 2
    forward = GRU

    def bind_steps(
        self, timeline: Timeline, given: Operands, records: Sequence[Buffer], flows: Flows
    ) -> list[Buffer]:
        h = timeline.before_each_step(given.initial[0], records[0])
        steps = (
            self._reset_after_product if self.linear_before_reset else self._reset_before_product
        )
        return [steps(timeline, given, h, records[1], flows)]

    def _reset_after_product(
        self, timeline: Timeline, given: Operands, h: Buffer, gates: Buffer, flows: Flows
    ) -> Buffer:
        emit, (dh,), (width, size) = timeline.emit, flows.states, given.r.shape
        hn, d_hidden, spare = (emit.temporary(each.shape, h.dtype) for each in (h, gates, dh))
        emit.matmul(as_rows(h), given.r[2 * size :].T, as_rows(hn), plus(given.b[5 * size :]))
        for t in reversed(timeline.steps):
            kept = [flows.y[t], h[t], hn[t], *blocks(gates[t], 3)]
            made = [*blocks(flows.gates[t], 3), *blocks(d_hidden[t], 3)]
            timeline.advance(t, _step_back, [dh], kept, made)
            emit.matmul(d_hidden[t], given.r, spare, plus(dh))
            dh, spare = spare, dh
        emit.matmul(as_rows(d_hidden).T, as_rows(h), flows.r)
        sum_rows(emit, as_rows(d_hidden), flows.b[width:])
        return dh

    def _reset_before_product(
        self, timeline: Timeline, given: Operands, h: Buffer, gates: Buffer, flows: Flows
    ) -> Buffer:
        emit, (dh,), (width, size) = timeline.emit, flows.states, given.r.shape
        (r, z, n), (dr, dz, dn), early = blocks(gates, 3), blocks(flows.gates, 3), 2 * size
        reset, spare = emit.temporary(h.shape, h.dtype), emit.temporary(dh.shape, h.dtype)
        for t in reversed(timeline.steps):
            timeline.advance(t, _update_back, [dh], [flows.y[t], h[t], z[t], n[t]], [dz[t], dn[t]])
            emit.matmul(dn[t], given.r[early:], spare)
            timeline.advance(t, _reset_back, [dh], [spare, h[t], r[t]], [dr[t]])
            emit.matmul(flows.gates[t, :, :early], given.r[:early], spare, plus(dh))
            dh, spare = spare, dh
        emit.map(lambda r, h: r * h, [r, h], [reset])
        d_gates = as_rows(flows.gates)
        emit.matmul(d_gates.T[:early], as_rows(h), flows.r[:early])
        emit.matmul(d_gates.T[early:], as_rows(reset), flows.r[early:])
        sum_rows(emit, d_gates, flows.b[width:])
        return dh

    def reference_step(
        self, given: Operands, before: Sequence[Any], gates: np.ndarray, d_states: Sequence[Any]
    ) -> Sequence[Any]:
        (h,), (dh,), (r, z, n) = before, d_states, np.split(gates, 3, -1)
        r_r, r_z, r_n = np.split(given.r, 3)
        dz, dn = dh * (h - n) * (z - z**2), dh * (1 - z) * (1 - n**2)
        if self.linear_before_reset:
            source, d_hn, through_n = h, dn * r, (dn * r) @ r_n
            dr = dn * (h @ r_n.T + np.split(given.b, 6)[5]) * (r - r**2)
        else:
            source, d_hn, through_n = r * h, dn, (dn @ r_n) * r
            dr = (dn @ r_n) * h * (r - r**2)
        return (
            [dh * z + dr @ r_r + dz @ r_z + through_n],
            np.concatenate([dr, dz, dn], -1),
            np.concatenate([dr.T @ h, dz.T @ h, d_hn.T @ source]),
            np.concatenate([dr, dz, dn, dr, dz, d_hn], -1).sum(0),
        )
