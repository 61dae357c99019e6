"""Padded images, and the patches that a window sees of them, as views. For any device."""

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.window import Window


def padded(emit: Emitter, x: Buffer, window: Window, value: Buffer | None = None) -> Buffer:
    """`x[batch, *spatial, channels]` with the zeros, or the `value`s, around it that the windows reach."""
    size = x.shape[1:-1]
    if window.stays_inside(size):
        return x
    whole = emit.temporary((x.shape[0], *window.reach, x.shape[-1]), x.dtype)
    inside, value = whole, value or emit.constant(0, x.dtype)
    for axis, (before, extent) in enumerate(zip(window.before, size, strict=True), 1):
        emit.copy(value, inside.along(axis, 0, before))
        emit.copy(value, inside.along(axis, before + extent, None))
        inside = inside.along(axis, before, before + extent)
    emit.copy(x[tuple(map(slice, inside.shape))], inside)
    return whole


def patches(emit: Emitter, x: Buffer, window: Window, groups: int) -> Buffer:
    """[group, batch, *output, *kernel, channels of the group]"""
    x, channels = padded(emit, x, window), x.shape[-1] // groups
    steps = [
        [stride * step for stride, step in zip(x.strides[1:-1], each, strict=True)]
        for each in (window.strides, window.dilations)
    ]
    return x.strided(
        (groups, x.shape[0], *window.output, *window.kernel, channels),
        (channels * x.strides[-1], x.strides[0], *steps[0], *steps[1], x.strides[-1]),
    )


def by_group(x: Buffer, groups: int) -> Buffer:
    """[..., channels] as [group, ..., channels of the group]."""
    split = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    return split.transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim)
