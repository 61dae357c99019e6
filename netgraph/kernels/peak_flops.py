"""A kernel that does nothing but multiply and add, to measure the most that a core can."""

from typing import Any

from netgraph.ir.types import FLOAT32
from netgraph.kernels.jit import kernel
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.target import lanes_of
from netgraph.kernels.vector import Pointer

_CHAINS, _ROUNDS = 12, 20_000
FLOPS_PER_ITEM = 2 * _CHAINS * _ROUNDS * lanes_of(FLOAT32)


@intrinsic
def _chains(typing: Any, seed: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        vector = Lanes(b, lanes_of(FLOAT32))
        factor = b.fmul(
            vector.splat(values[0]), vector.type(FLOAT32)([float(n) for n in range(vector.width)])
        )
        totals = [cgutils.alloca_once_value(b, vector.constant(n, FLOAT32)) for n in range(_CHAINS)]
        with cgutils.for_range(b, I64(_ROUNDS)):
            for total in totals:
                b.store(vector.fma(factor, factor, b.load(total), FLOAT32), total)
        for total in totals:
            factor = b.fadd(factor, b.load(total))
        return vector.fold(lambda x, y: x + y, factor, FLOAT32)

    return types.float32(types.float32), lower


@kernel
def multiply_in_registers(start: int, stop: int, sink: Pointer) -> None:
    sink[0] = 0
    for item in range(start, stop):
        sink[0] += _chains(item)
