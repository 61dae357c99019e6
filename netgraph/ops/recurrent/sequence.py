"""What the whole-sequence LSTM and GRU ops share, forward and backward."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Epilogue
from netgraph.ir.export import Exporter
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.types import (
    INDICES,
    INT32,
    INT64,
    TensorType,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.gradient_steps import refuse_gradients_from
from netgraph.ops.recurrent.timeline import Timeline


class Operands(NamedTuple):
    """A recurrent op's inputs, as types, buffers, arrays or names."""

    x: Any
    w: Any
    r: Any
    b: Any
    initial: Sequence[Any]
    lengths: Any


def plus(addend: Buffer) -> Epilogue:
    return Epilogue(lambda product, addend: product + addend, [addend])


def as_rows(sequence: Buffer) -> Buffer:
    """[T, N, width] as [T * N, width], so that one product covers every step."""
    return sequence.reshape(math.prod(sequence.shape[:2]), sequence.shape[2])


def sum_rows(emit: Emitter, matrix: Buffer, total: Buffer) -> None:
    emit.reduce("sum", lambda x: x, [matrix], total.reshape(1, total.size))


class Cell(Operator):
    """The shapes of one kind of cell."""

    reverse: bool = False

    gate_count: ClassVar[int]
    state_count: ClassVar[int]
    bias_count: ClassVar[int] = 1

    def operands(self, inputs: Sequence[Any]) -> Operands:
        x, w, r, b, *rest = inputs
        lengths = rest[self.state_count] if rest[self.state_count :] else None
        return Operands(x, w, r, b, rest[: self.state_count], lengths)

    def forward_types(self, given: Operands) -> list[TensorType]:
        """Y, the last states, the gates, and every step's states other than Y."""
        x = given.x
        common_dtype([x, given.w, given.r, given.b, *given.initial])
        require(x.ndim == 3, "X must have shape [steps, batch, features]")
        require(given.r.ndim == 2, "R must be a matrix")
        (steps, batch, features), hidden = x.shape, given.r.shape[1]
        width = self.gate_count * hidden
        require_shape("R", given.r, [width, hidden])
        require_shape("W", given.w, [width, features])
        require_shape("b", given.b, [self.bias_count * width])
        for state in given.initial:
            if state.shape != (1, hidden):
                require_shape("an initial state", state, [batch, hidden])
        if given.lengths is not None:
            require_dtype("lengths", given.lengths, INDICES)
            require_shape("lengths", given.lengths, [batch])
        y, last = x.like([steps, batch, hidden]), [x.like([batch, hidden])] * self.state_count
        return [y, *last, x.like([steps, batch, width]), *[y] * (self.state_count - 1)]

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return 1, 2, 3

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * math.prod(inputs[0].shape[:2]) * (inputs[1].size + inputs[2].size)

    def reference_steps(self, given: Operands) -> list[tuple[int, np.ndarray]]:
        """Each step in order, with a column that says which examples take part."""
        count, batch = given.x.shape[:2]
        lengths = np.full(batch, count) if given.lengths is None else given.lengths
        require(((lengths >= 0) & (lengths <= count)).all(), "a length is out of range")
        return [(t, t < lengths[:, None]) for t in range(count)[:: -1 if self.reverse else 1]]


class Recurrent(Cell):
    """The input's part of the gates is one product for all steps. Subclasses do the rest."""

    onnx_gates: ClassVar[Sequence[int]]
    """Our gate blocks, in ONNX's order."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return self.forward_types(self.operands(inputs))

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        given = self.operands(inputs)
        timeline = Timeline(emit, given.x, given.lengths, self.reverse)
        y, width = outputs[0], given.r.shape[0]
        projected = emit.temporary([*y.shape[:2], width], y.dtype)
        emit.matmul(as_rows(given.x), given.w.T, as_rows(projected), plus(given.b[:width]))
        states = list(outputs[1 : 1 + self.state_count])
        states += [emit.temporary(y.shape[1:], y.dtype) for _ in given.initial[len(states) :]]
        for initial, state in zip(given.initial, states, strict=True):
            emit.copy(initial, state)
        self.bind_steps(timeline, given, projected, states, [y, *outputs[1 + self.state_count :]])

    def bind_steps(
        self,
        timeline: Timeline,
        given: Operands,
        projected: Buffer,
        states: Sequence[Buffer],
        records: Sequence[Buffer],
    ) -> None:
        """Advance `states` in place. `records` are Y and those later outputs that are wanted."""
        raise NotImplementedError

    def reference_step(self, given: Operands, x: np.ndarray, *states: np.ndarray) -> Sequence[Any]:
        """The next states, and then the activated gates."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        given = self.operands(inputs)
        (count, batch, _), (width, hidden) = given.x.shape, given.r.shape
        states = [np.broadcast_to(each, (batch, hidden)) for each in given.initial]
        history = np.zeros((self.state_count, count, batch, hidden), given.x.dtype)
        gates = np.zeros((count, batch, width), given.x.dtype)
        for t, active in self.reference_steps(given):
            *after, activated = self.reference_step(given, given.x[t], *states)
            states = [np.where(active, *pair) for pair in zip(after, states, strict=True)]
            history[:, t], gates[t] = np.where(active, after, 0), np.where(active, activated, 0)
        return history[0], *states, gates, *history[1:]

    def gradient(self, back: Backward) -> None:
        results, everything = 1 + self.state_count, 1 + 2 * self.state_count
        refuse_gradients_from(back, results)
        y = back.y
        if len(y) < everything:  # the forward op kept too little, so run it again
            y = [back.temporary(f"output_{index}") for index in range(everything)]
            back.add(self.op_type, back.x, y, inherit=True)
        seeded = [index for index in range(results) if back.has_dy(index)]
        inputs = [*back.x, y[0], *y[results:], *map(back.dy, seeded)]
        outputs = [back.dx(index) for index in range(4 + self.state_count)]
        back.add(f"{self.op_type}Gradient", inputs, outputs, inherit=True, seeded=seeded)

    def onnx_attributes(self) -> dict[str, Any]:
        return {}

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        given = self.operands(inputs)
        width, hidden = onnx.type_of(given.r).shape
        order = np.arange(width).reshape(self.gate_count, hidden)[list(self.onnx_gates)].ravel()

        def reordered(weight: str, rows: np.ndarray) -> str:
            if (known := onnx.value_of(weight)) is not None:
                return onnx.constant(known[rows[None]])
            return onnx.node("Gather", weight, onnx.constant(rows[None], INT64))

        bias = reordered(given.b, np.concatenate([order, order + width][: self.bias_count]))
        if self.bias_count == 1:
            bias = onnx.node("Pad", bias, onnx.constant([0, 0, 0, width], INT64))
        batch, one = onnx.node("Shape", given.x, start=1, end=2), onnx.constant([1], INT64)
        state_shape = onnx.node("Concat", one, batch, one, axis=0)
        y, *last = onnx.nodes(
            self.op_type,
            given.x,
            reordered(given.w, order),
            reordered(given.r, order),
            bias,
            onnx.node("Cast", given.lengths, to=INT32) if given.lengths else "",
            *(onnx.node("Expand", state, state_shape) for state in given.initial),
            outputs=1 + self.state_count,
            hidden_size=hidden,
            direction="reverse" if self.reverse else "forward",
            **self.onnx_attributes(),
        )
        last = [onnx.node("Squeeze", state, onnx.constant([0], INT64)) for state in last]
        if given.lengths:  # runtimes differ on the last state of an empty sequence
            column = onnx.node("Unsqueeze", given.lengths, one)
            started = onnx.node("Cast", column, to=np.dtype(bool))
            last = [
                onnx.node("Where", started, *pair) for pair in zip(last, given.initial, strict=True)
            ]
        return [onnx.node("Squeeze", y, one), *last]

    @classmethod
    def sample_inputs(
        cls, rng: np.random.Generator, steps: int, batch: int, rows: int
    ) -> list[Any]:
        width = cls.gate_count * 3
        shapes = [(steps, batch, 2), (width, 2), (width, 3), (cls.bias_count * width,)]
        shapes += [(rows, 3)] * cls.state_count
        return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        inputs, results = cls.sample_inputs(rng, 3, 4, 4), 1 + cls.state_count
        lengths = np.array([3, 1, 0, 2], np.int32)
        yield Sample(*cls.sample_inputs(rng, 3, 2, 1))
        yield Sample(*inputs, lengths, outputs=results)
        yield Sample(*inputs, lengths, outputs=results, reverse=1)
        yield Sample(*cls.sample_inputs(rng, 2, 0, 1))
        yield Sample(*inputs, lengths + 1, error="length")
        yield Sample(*cls.sample_inputs(rng, 3, 4, 2), error="initial state")


class RecurrentGradient(Cell):
    """Reads the forward op's inputs, its Y, gates and cells, and its outputs' gradients."""

    seeded: tuple[int, ...] = (0,)
    """The outputs, among Y and the last states, whose gradients are given."""

    forward: ClassVar[type[Recurrent]]

    def parts(self, inputs: Sequence[Any]) -> tuple[Operands, Sequence[Any], dict[int, Any]]:
        """The forward op's inputs, its records, and {output: gradient}."""
        stop = len(inputs) - len(self.seeded)
        start = stop - 1 - self.state_count
        require(
            start - self.state_count in (4, 5)
            and sorted(self.seeded) == [n for n in range(1 + self.state_count) if n in self.seeded],
            f"its inputs do not match seeded={list(self.seeded)}",
        )
        seeds = dict(zip(self.seeded, inputs[stop:], strict=True))
        return self.operands(inputs[:start]), inputs[start:stop], seeds

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        given, records, seeds = self.parts(inputs)
        types = self.forward_types(given)
        common_dtype([given.x, *records, *seeds.values()])
        for record, wanted in zip(records, [types[0], *types[1 + self.state_count :]], strict=True):
            require_shape("an output of the forward op", record, wanted.shape)
        for index, seed in seeds.items():
            require_shape("an output's gradient", seed, types[index].shape)
        return [each.like() for each in inputs[: 4 + self.state_count]]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * super().flops(inputs, outputs)

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        given, records, seeds = self.parts(inputs)
        timeline = Timeline(emit, given.x, given.lengths, self.reverse)
        (y, gates), (dx, dw, dr, db, *d_initial) = records[:2], outputs
        zero = emit.constant(0, y.dtype)
        d_states = [emit.temporary(y.shape[1:], y.dtype) for _ in d_initial]
        for index, d_state in enumerate(d_states, 1):
            emit.copy(seeds.get(index, zero), d_state)
        dy, d_gates = seeds.get(0, zero).broadcast_to(y.shape), emit.temporary(gates.shape, y.dtype)
        d_states = self.bind_steps(timeline, given, records, Flows(dy, d_states, d_gates, dr, db))
        for d_state, total in zip(d_states, d_initial, strict=True):
            emit.reduce("sum", lambda x: x, [d_state], total)
        emit.matmul(as_rows(d_gates), given.w, as_rows(dx))
        emit.matmul(as_rows(d_gates).T, as_rows(timeline.without_padding(given.x)), dw)
        sum_rows(emit, as_rows(d_gates), db[: gates.shape[2]])

    def bind_steps(
        self, timeline: Timeline, given: Operands, records: Sequence[Buffer], flows: "Flows"
    ) -> list[Buffer]:
        """Fill in `flows`, and return the gradients of the initial states, for each example."""
        raise NotImplementedError

    def reference_step(
        self, given: Operands, before: Sequence[Any], gates: np.ndarray, d_states: Sequence[Any]
    ) -> Sequence[Any]:
        """The gradients of the earlier states and of the summed gates, and the parts of dR and db."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        given, (y, gates, *cells), seeds = self.parts(inputs)
        steps, zeros = self.reference_steps(given), np.zeros(y.shape[1:], y.dtype)
        states, before = [zeros + each for each in given.initial], {}
        for t, active in steps:
            before[t] = states
            states = [np.where(active, a[t], b) for a, b in zip([y, *cells], states, strict=True)]
        dx, dw, dr, db = map(np.zeros_like, given[:4])
        carried = np.array([seeds.get(1 + index, zeros) for index in range(self.state_count)])
        for t, active in reversed(steps):
            entering = [carried[0] + (seeds[0][t] if 0 in seeds else 0), *carried[1:]]
            entering = [np.where(active, each, 0) for each in entering]
            d_states, d_gates, more_dr, more_db = self.reference_step(
                given, before[t], gates[t], entering
            )
            carried = np.where(active, d_states, carried)
            dx[t], dr, db = d_gates @ given.w, dr + more_dr, db + more_db
            dw += d_gates.T @ np.where(active, given.x[t], 0)
        pairs = zip(carried, given.initial, strict=True)
        return dx, dw, dr, db, *(d if d.shape == s.shape else d.sum(0)[None] for d, s in pairs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        for sample in cls.forward.samples(rng):
            if not sample.error:
                y, *rest = cls.forward(**sample.args).reference(*sample.inputs)
                inputs = [*sample.inputs, y, *rest[cls.state_count :], y + 1]
                yield Sample(*inputs, rest[0], seeded=[0, 1], **sample.args)
        yield Sample(*inputs, seeded=[3], error="seeded")


class Flows(NamedTuple):
    """The gradients that the backward steps read, and those that they write."""

    y: Buffer
    states: Sequence[Buffer]
    """At first, the gradients of the last states. They may be overwritten."""
    gates: Buffer
    """The gradient of the input's part of the gates."""
    r: Buffer
    b: Buffer
    """Only what follows the input's bias is for the steps to write."""
