"""Direct convolution on the CPU, and its weight gradient: products whose rows are windows."""

import math

from netgraph.ir.buffer import Buffer, coalesce
from netgraph.ir.emitter import Epilogue
from netgraph.ir.sizes import estimate, smaller, varies
from netgraph.ir.types import ceil_div
from netgraph.ir.window import Window
from netgraph.kernels.epilogue import apply_epilogue, compile_epilogue
from netgraph.kernels.gemm import panels_of
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.offsets import Offsets
from netgraph.kernels.patches import by_group, patches
from netgraph.kernels.product import Rows, Staging, multiply, pack, typical
from netgraph.kernels.target import L2_BYTES
from netgraph.kernels.tile import choose_tile
from netgraph.kernels.tuning import Choice

_MOST_PARTIAL_BYTES = 64 << 20


def _terms(
    shape: tuple[int, ...], strides: tuple[int, ...], like: Buffer
) -> tuple[list[int], list[int]]:
    """Strided axes, merged where they can be, as extents and strides. There is at least one."""
    axes = coalesce([Buffer(like.memory, shape, like.dtype, strides)]) or [(1, (1,))]
    return [extent for extent, _ in axes], [stride for _, (stride,) in axes]


def direct(
    emit: Launcher,
    x: Buffer,
    w: Buffer,
    y: Buffer,
    window: Window,
    groups: int,
    epilogue: Epilogue | None,
    prologue: Epilogue | None = None,
    choice: Choice = Choice(),  # noqa: B008
) -> None:
    """`w` is [filters, *kernel, channels of a group]. A prologue needs a plain 1x1 convolution."""
    rank, filters = len(window.kernel), y.shape[-1]
    pixels = y.size // filters
    fused = compile_epilogue(emit, epilogue, y, (pixels, filters))
    if fused is None:
        result = emit.temporary(y.shape, y.dtype)
        direct(emit, x, w, result, window, groups, None, prologue, choice)
        return apply_epilogue(emit, epilogue, result, y)
    seen = patches(emit, x, window, groups)
    extents, strides = _terms(seen.shape[rank + 2 :], seen.strides[rank + 2 :], x)
    left = Rows(
        seen,
        Offsets((groups,), seen.strides[:1]),
        Offsets(seen.shape[1 : rank + 2], seen.strides[1 : rank + 2]),
        Offsets(tuple(extents[:-1]), tuple(strides[:-1])),
        extents[-1],
        strides[-1],
    )
    tile = choose_tile(typical(pixels), filters // groups, y.dtype, choice.vectors)
    weights = by_group(w.transpose(*range(1, w.ndim), 0), groups)
    staging = prologue and Staging(0, prologue, x.reshape(pixels, x.shape[-1]).strides[0])
    outputs = [by_group(each, groups) for each in fused[1]]
    multiply(
        emit, tile, left, pack(emit, weights, tile, 1), fused[0], outputs, staging, choice.block
    )


def weight_gradient(
    emit: Launcher, x: Buffer, dy: Buffer, dw: Buffer, window: Window, groups: int
) -> None:
    """`dw` is [group, taps and channels, filters of the group]. The sum over pixels is cut into parts."""
    rank, seen = len(window.kernel), patches(emit, x, window, groups)
    rows = Offsets(seen.shape[rank + 2 :], seen.strides[rank + 2 :])
    lines = Offsets(seen.shape[1 : rank + 1], seen.strides[1 : rank + 1])
    width = window.output[-1]
    line_bytes = (
        width
        * (x.shape[-1] * math.prod(window.strides) + dy.shape[-1])
        * x.dtype.itemsize
        // groups
    )
    part_lines = max(
        L2_BYTES // 4 // estimate(line_bytes),
        ceil_div(256, estimate(width)),
        ceil_div(estimate(lines.size) * dw.nbytes, _MOST_PARTIAL_BYTES),
    )
    if varies(lines.size):  # always two parts or more, so that one program serves every size
        part_lines = smaller(part_lines, ceil_div(lines.size, 2))
    # The last part has what is left, and is never empty.
    whole = (lines.size - 1) // part_lines
    rest = lines.size - whole * part_lines
    if not varies(rest) and rest == part_lines:
        whole, rest = whole + 1, 0
    last = int(varies(rest) or rest > 0)
    partial = (
        emit.temporary((whole + last, *dw.shape), dw.dtype)
        if lines.size > part_lines
        else dw.reshape(1, *dw.shape)
    )

    tile = choose_tile(rows.size, dw.shape[-1], dw.dtype)
    gradients = by_group(dy.reshape(lines.size * width, dy.shape[-1]), groups)
    right = panels_of(emit, gradients, tile, 0, (groups,))
    for first, parts, count in ((0, whole, part_lines), (whole, last, rest)):
        if parts:
            batch, line_step = (parts, groups), width * right.step
            first_lines = Offsets(batch, (part_lines, 0), first * part_lines)
            group_offsets = Offsets(batch, (0, seen.strides[0]))
            left = Rows(
                seen, group_offsets, rows, lines, width, seen.strides[rank + 1], first_lines, count
            )
            steps = (part_lines * line_step, *right.batch_offsets.strides)
            skipped = Offsets(batch, steps, first * part_lines * line_step)
            target = partial[first : first + parts]
            finish, outputs = compile_epilogue(emit, None, target, target.shape)  # type: ignore[misc]
            multiply(emit, tile, left, right._replace(batch_offsets=skipped), finish, outputs)
    if partial.memory is not dw.memory:
        emit.reduce("sum", lambda part: part, [partial], dw.reshape(1, *dw.shape))
