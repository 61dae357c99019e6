"""Several running results over contiguous values, in one loop that a hand-written kernel can call."""

import functools
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.formula import ScalarFunction
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.lazy import cgutils, intrinsic, numba, types
from netgraph.kernels.loops import loop
from netgraph.kernels.target import VECTOR_REGISTERS, lanes_of
from netgraph.kernels.vector import dtype_of

_MOST_COPIES = 4
"""Each copy of the step has results of its own, so that it need not wait for the last."""
_SPARE_REGISTERS = 4


class Running(NamedTuple):
    """One result: what it starts as, and how two of its kind combine."""

    start: np.number
    combine: ScalarFunction


@functools.cache
def fold_function(step: ScalarFunction, *results: Running) -> Any:
    """The intrinsic `fold(x, size, arguments)`, which gives a tuple of the results.

    For each value, `results = step(*results, value, *arguments)`.
    """
    dtypes = [each.start.dtype for each in results]
    unrolled = min(_MOST_COPIES, (VECTOR_REGISTERS - _SPARE_REGISTERS) // len(results))

    @intrinsic
    def fold(typing: Any, x: Any, size: Any, arguments: Any) -> Any:
        operands = [*dtypes, *map(dtype_of, (x, *arguments))]
        returned = types.Tuple(list(map(numba.from_dtype, dtypes)))

        def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
            vector = Lanes(b, lanes_of(dtype_of(x)))
            given = [vector.splat(each) for each in cgutils.unpack_tuple(b, values[2])]
            starts = [vector.constant(each.start, each.start.dtype) for each in results]
            copies = [[cgutils.alloca_once_value(b, s) for s in starts] for _ in range(unrolled)]

            def take(at: Any, mask: Any, slots: Any = copies[0]) -> None:
                before = list(map(b.load, slots))
                value = vector.load(b.gep(values[0], [at]), dtype_of(x), mask)
                after = vector.evaluate(step, [*before, value, *given], operands)
                for slot, old, new in zip(slots, before, after, strict=True):
                    b.store(new if mask is None else b.select(mask, new, old), slot)

            stride = vector.width * unrolled
            whole = b.sub(values[1], b.urem(values[1], I64(stride)))
            with loop(b, whole, step=stride) as start:
                for copy, slots in enumerate(copies):
                    take(b.add(start, I64(copy * vector.width)), None, slots)
            vector.each_vector(values[1], take, whole)

            totals = []
            for (_, combine), dtype, of_copies in zip(
                results, dtypes, zip(*copies, strict=True), strict=True
            ):
                total, *others = map(b.load, of_copies)
                for other in others:
                    (total,) = vector.evaluate(combine, [total, other], [dtype, dtype])
                totals.append(vector.fold(combine, total, dtype))
            return context.make_tuple(b, returned, totals)

        return returned(x, types.int64, arguments), lower

    return fold
