"""LRN in one launch: a block stages every channel of some positions in shared memory.

So each input is read from memory once, in either layout, and the output may replace it.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import power, sqrt
from netgraph.ir.formula import trace
from netgraph.ir.types import ceil_div
from netgraph.kernels.cuda.folds import Teams, place_in, power_of_two_above
from netgraph.kernels.cuda.formulas import scalar_function
from netgraph.kernels.cuda.indexing import Matrix, load, matrices, store
from netgraph.kernels.cuda.language import CudaKernel, block_stride, cuda, kernel_factory
from netgraph.kernels.cuda.launcher import Launcher
from netgraph.kernels.jit import inline
from netgraph.ops.normalization.lrn_kernels import Neighbourhood

_STAGED_BYTES_PER_THREAD = 64  # three times this fills a block's 48 KB
Result = Literal["scale", "output", "gradient"]


class _Staging(NamedTuple):
    """A team takes a position. Its channel `c` is staged at `team * team_pitch + c * step`."""

    groups: int
    positions: int
    channels: int
    team_pitch: int
    step: int


def _any_power(scale: Any, beta: Any) -> Any:
    return power(scale, -beta)


def _three_quarters(scale: Any, beta: Any) -> Any:
    root = sqrt(scale)
    return 1 / (root * sqrt(root))


@kernel_factory
def lrn_kernel(dtype: np.dtype, result: Result, inverse_power: Any, threads: int) -> CudaKernel:
    element, zero = dtype.type, dtype.type(0)
    capacity = threads * _STAGED_BYTES_PER_THREAD // dtype.itemsize
    backward, scale_only = result == "gradient", result == "scale"
    more = capacity if backward else 1
    factor_of = scalar_function(trace(inverse_power, [dtype, dtype]))

    @inline
    def window_sum(staged: Any, at: int, step: int, below: int, above: int, squared: bool) -> Any:
        """Added up afresh: a running sum would carry a NaN on to other windows."""
        total = zero
        for shift in range(-below, above + 1):
            value = staged[at + shift * step]
            total += value * value if squared else value
        return total

    def lrn(
        x: Matrix, dy: Matrix, out: Matrix, w: Neighbourhood, plan: _Staging, teams: Teams
    ) -> None:
        xs = cuda.shared.array(capacity, element)
        shares = cuda.shared.array(more, element)
        directs = cuda.shared.array(more, element)
        (team, member), last = place_in(teams), plan.channels - 1
        for group in block_stride(plan.groups):
            row, first = group * teams.per_block + team, team * plan.team_pitch
            stop = plan.channels if row < plan.positions else 0
            for c in range(member, stop, teams.size):
                xs[first + c * plan.step] = load(x, row, c)
            cuda.syncthreads()
            for c in range(member, stop, teams.size):
                at = first + c * plan.step
                squares = window_sum(
                    xs, at, plan.step, min(w.before, c), min(w.after, last - c), True
                )
                scale = w.bias + w.weight * squares
                if backward:
                    directs[at] = load(dy, row, c) * factor_of(scale, w.beta)
                    shares[at] = directs[at] * xs[at] / scale
                else:
                    store(out, row, c, scale if scale_only else xs[at] * factor_of(scale, w.beta))
            cuda.syncthreads()
            if backward:
                for c in range(member, stop, teams.size):
                    at = first + c * plan.step
                    below = min(w.after, c)
                    above = min(w.before, last - c)
                    total = (
                        w.weight * w.beta * window_sum(shares, at, plan.step, below, above, False)
                    )
                    store(out, row, c, directs[at] - (total + total) * xs[at])

    return CudaKernel(lrn, threads)


def launch(emit: Launcher, result: Result, w: Neighbourhood, views: Sequence[Buffer]) -> bool:
    """`views` are x, dy and the result. It emits nothing if the channels do not fit in a block."""
    (outer, channels, inner), dtype, threads = views[0].shape, views[0].dtype, emit.geometry.threads
    fitting = threads * _STAGED_BYTES_PER_THREAD // (dtype.itemsize * channels)
    if not fitting:
        return False
    widest = 1 if inner > 1 else min(power_of_two_above(channels), emit.geometry.warp)
    count = min(power_of_two_above(fitting + 1) // 2, threads // widest)
    size, groups = threads // count, ceil_div(outer * inner, count)
    teams = Teams(count, size, 1, count) if inner > 1 else Teams(count, size, size, 1)
    pitches = (1, count) if inner > 1 else (channels, 1)
    emit.launch(
        lrn_kernel(dtype, result, _three_quarters if w.beta == 0.75 else _any_power, threads),
        emit.geometry.grid(groups),
        *matrices(views, (0, 2, 1), 2),
        Neighbourhood(w.before, w.after, *map(dtype.type, (w.weight, w.beta, w.bias))),
        _Staging(groups, outer * inner, channels, *pitches),
        teams,
    )
    return True
