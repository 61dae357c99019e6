"""Softmax in one launch. A team of threads keeps to one row, so it rereads from the cache."""

import math
from collections.abc import Sequence

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.types import ceil_div
from netgraph.kernels.cuda.folds import Teams, combiner, place_in, team_fold, teams_for
from netgraph.kernels.cuda.indexing import Matrix, load, matrices, store
from netgraph.kernels.cuda.language import CudaKernel, block_stride, cuda, kernel_factory
from netgraph.kernels.cuda.launcher import Launcher

_LONGEST_RUN = 256  # in one thread. Longer rows are better shared between blocks


@kernel_factory
def softmax_kernel(dtype: np.dtype, logarithmic: bool, threads: int) -> CudaKernel:
    element, lowest, zero = dtype.type, dtype.type(-np.inf), dtype.type(0)
    larger = combiner("max", dtype)
    team_max = team_fold("max", dtype)
    team_sum = team_fold("sum", dtype)

    def softmax(
        x: Matrix, y: Matrix, peaks: Matrix, totals: Matrix, shape: tuple[int, ...], teams: Teams
    ) -> None:
        shared = cuda.shared.array(threads, element)
        (team, member), (groups, rows, length) = place_in(teams), shape
        for group in block_stride(groups):
            row, peak, total = group * teams.per_block + team, lowest, zero
            stop = length if row < rows else 0
            for column in range(member, stop, teams.size):
                peak = larger(peak, load(x, row, column))
            peak = team_max(shared, teams, member, peak)
            for column in range(member, stop, teams.size):
                total += math.exp(load(x, row, column) - peak)
            total = team_sum(shared, teams, member, total)
            for column in range(member, stop, teams.size):
                gap = load(x, row, column) - peak
                store(
                    y, row, column, gap - math.log(total) if logarithmic else math.exp(gap) / total
                )
            if member == 0 and row < rows:
                store(peaks, row, 0, peak)
                store(totals, row, 0, total)

    return CudaKernel(softmax, threads)


def launch(emit: Launcher, logarithmic: bool, views: Sequence[Buffer]) -> bool:
    """`views` are x, y, the peaks and the totals. It emits nothing if the rows are too long."""
    geometry = emit.geometry
    outer, length, inner = views[0].shape
    teams = teams_for(geometry, outer * inner, length, rows_adjacent=inner > 1)
    if length > teams.size * _LONGEST_RUN:
        return False
    groups = ceil_div(outer * inner, teams.per_block)
    emit.launch(
        softmax_kernel(views[0].dtype, logarithmic, geometry.threads),
        geometry.grid(groups),
        *matrices(views, (0, 2, 1), 2),
        (groups, outer * inner, length),
        teams,
    )
    return True
