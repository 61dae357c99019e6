"""Elementwise steps and the statistics of the values between them, in one trip through memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer
from netgraph.ir.operator import Operator
from netgraph.ir.sizes import estimate, known_equal, larger, same_shape
from netgraph.ir.types import FLOAT32, Shape, TensorType, ceil_div
from netgraph.kernels.interleaving import interleaved
from netgraph.kernels.strided import access_kinds, blocks, strided_kernel
from netgraph.kernels.tally import BLOCK
from netgraph.ops.statistics.measure import Tally
from netgraph.ops.statistics.measure_cpu import Measuring, Pieces
from netgraph.primitives import Map


class Step(NamedTuple):
    """Values are numbered: first the inputs, then the one result of each step."""

    op: Map | Tally
    reads: tuple[int, ...]
    rectifies: int | None = None
    """For a tally of max(x, 0): the result that is the tally of x."""


def is_flat(operand: TensorType, shape: Shape) -> bool:
    """Whether it can be read without regard to rows."""
    return same_shape(operand.shape, shape) or known_equal(operand.size, 1)


def as_rows(operand: Buffer, shape: Shape) -> Buffer | None:
    whole = operand.broadcast_to(shape)
    return whole.try_reshape((whole.size // shape[-1], shape[-1]))


class MeasuredMaps(Operator):
    """On the CPU. Each Map gives a tensor of `shape`, and each Tally takes one, of float32.

    A thread takes a piece of whole rows through all the steps. Values that are not among the
    `results` never leave its cache.
    """

    shape: Shape
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def _types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        made = list(inputs)
        for step in self.steps:
            made.append(step.op.infer([made[at] for at in step.reads])[0])
        return made

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        made = self._types(inputs)
        return [made[at] for at in self.results]

    def _map(self, emit: Any, op: Map, operands: Sequence[Buffer | Pieces], length: int) -> None:
        """The last operand is the result."""
        formula, constants = op.formula.with_constants_as_inputs()
        operands = [*operands[:-1], *map(emit.constant, constants), operands[-1]]
        flat = all(isinstance(each, Pieces) or is_flat(each, self.shape) for each in operands)
        size = TensorType(self.shape, FLOAT32).size
        columns = size if flat else self.shape[-1]
        block = (1, length) if flat else (length // columns, columns)
        pointers, strides, steps = list[Any](), [], []
        for each in operands:
            if isinstance(each, Pieces):
                pointers.append(each.place)
                strides.append((columns, 1))
                steps.append(each.step)
            else:
                view: Any = each if known_equal(each.size, 1) else as_rows(each, self.shape)
                pointers.append(each)
                strides.append((0, 0) if view is each else view.strides)
                steps.append(strides[-1][0] * block[0])
        by_row, by_column = zip(*strides, strict=True)
        items, layout = blocks(
            [], (size // columns, by_row), (columns, by_column), block, [steps] * 2
        )
        emit.launch(
            strided_kernel("map", formula, access_kinds(by_column)),
            *(items, tuple(pointers), layout),
            cost=0.1 * len(operands) * length,
            flush_denormals=op.flush_denormals,
        )

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        size, columns = TensorType(self.shape, FLOAT32).size, self.shape[-1]
        flat = all(is_flat(each, self.shape) for each in inputs)
        length = BLOCK if flat else larger(BLOCK // columns, 1) * columns
        stored = dict([*enumerate(inputs), *zip(self.results, outputs, strict=True)])
        large = {at: each for at, each in stored.items() if same_shape(each.shape, self.shape)}
        places: dict[int, Any] = stored | {
            at: Pieces.of(each, length) for at, each in large.items()
        }
        numbered = list(enumerate(self.steps, len(inputs)))
        last_read = {at: number for number, step in numbered for at in step.reads}
        types, measuring, spare = self._types(inputs), dict[int, Measuring](), list[Pieces]()
        for number, (op, _, rectifies) in numbered:
            if isinstance(op, Tally):
                earlier = None if rectifies is None else measuring[rectifies]
                measuring[number] = Measuring(emit, size, length, op.buckets, earlier)
        # A tally has the time to fetch the next piece of one tensor.
        unfetched = list({e.memory: e for e in large.values() if e.dtype == FLOAT32}.values())
        with interleaved(emit, ceil_div(size, length)):
            for number, (op, reads, _) in numbered:
                operands, dtype = [places[at] for at in reads], types[number].dtype
                spare += [places[at] for at in set(reads) - set(stored) if last_read[at] == number]
                if isinstance(op, Tally):
                    measuring[number].take(operands[0], unfetched.pop(0) if unfetched else None)
                    continue
                if number not in places:
                    fits = [each for each in spare if each.place.buffer.dtype == dtype]
                    places[number] = fits[-1] if fits else Pieces(emit.scratch(length, dtype), 0)
                    spare = [each for each in spare if each is not places[number]]
                self._map(emit, op, [*operands, places[number]], length)
        for number, each in measuring.items():
            each.finish(stored[number])

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        size = estimate(TensorType(self.shape, FLOAT32).size)
        return [at for at, each in enumerate(inputs) if estimate(each.size) < size]

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        inputs = self.results[-1] + 1 - len(self.steps)
        maker, *later = self.steps[self.results[output_index] - inputs :]
        return isinstance(maker.op, Map) and all(input_index not in each.reads for each in later)
