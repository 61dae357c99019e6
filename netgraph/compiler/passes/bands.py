"""Finds the chains of light layers that are faster a band of rows at a time, each on one thread."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.graph import Node, Value
from netgraph.ir.sizes import estimate, varies
from netgraph.ir.types import TensorType, ceil_div
from netgraph.kernels.product import NS_PER_MULTIPLY_ADD
from netgraph.kernels.target import L2_BYTES
from netgraph.primitives import Fusing
from netgraph.primitives.banded import Band, Banded, Layer, plan_band, residuals
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.pooling import Pooling

_LIGHT_WEIGHT_BYTES = 40 << 10
_MOST_BANDS, _MOST_LAYERS = 256, 8
_NS_PER_BYTE_MADE, _NS_PER_BYTE_SPILLED = 0.02, 0.1


def _is_light(node: Node | None) -> bool:
    """Whether it is a layer whose time goes on memory."""
    if not (node and isinstance(node.op, Convolution | Pooling) and node.inputs[0].ndim == 4):
        return False
    (x, *weights), taps = node.op.split(node.inputs)[0], node.op.window.taps
    if varies(*x.shape[1:], *node.outputs[0].shape[1:]):
        return False
    light = all(w.nbytes <= _LIGHT_WEIGHT_BYTES and (taps == 1 or w.shape[-1] < 8) for w in weights)
    rows = all(
        node.inputs[at].shape[:2] == node.outputs[0].shape[:2]
        for at in residuals(node.op, node.inputs)
    )
    return light and rows and x.size > 0 and node.outputs[0].size > 0


def _spills(value: Value, threads: int) -> bool:
    return estimate(value.nbytes) > threads * L2_BYTES // 2


def _layer(node: Node) -> Layer:
    op = node.op
    if isinstance(op, Convolution):  # Winograd signals
        op = dataclasses.replace(op, allow_winograd=False)
    return Layer(op, TensorType(*node.inputs[0].key), len(node.inputs) - 1)


def _cut(chain: Sequence[Node], count: int) -> list[Band]:
    layers, height = list(map(_layer, chain)), chain[-1].outputs[0].shape[1]
    cuts = (range(at * height // count, (at + 1) * height // count) for at in range(count))
    return [plan_band(layers, rows) for rows in cuts]


def _nanoseconds_saved(chain: Sequence[Node], bands: Sequence[Band], threads: int) -> float:
    """Fewer trips out of the cache, less the rows made twice and the wait for the last band."""
    if not all(band.read and all(w.output[0] for w in band.windows) for band in bands):
        return -math.inf
    idle = (threads - 1) / (len(bands) * estimate(chain[0].inputs[0].shape[0]))
    saved, read_bytes = 0.0, 0
    for at, node in enumerate(chain):
        (y,), rows = node.outputs, [band.windows[at].output[0] for band in bands]
        time = (
            estimate(node.op.flops(node.inputs, [y])) / 2 * NS_PER_MULTIPLY_ADD
            + estimate(y.nbytes) * _NS_PER_BYTE_MADE
        )
        saved -= time * (sum(rows) / y.shape[1] * (1 + idle) - 1)
        if node is not chain[-1]:
            band_bytes = max(rows) * math.prod(y.shape[2:]) * y.dtype.itemsize
            kept = 1 if band_bytes + read_bytes <= L2_BYTES * 3 // 4 else 0.5
            saved += _spills(y, threads) * kept * estimate(y.nbytes) * _NS_PER_BYTE_SPILLED
            read_bytes = band_bytes
    return saved


def _options(chain: Sequence[Node], threads: int) -> Iterator[tuple[Sequence[Node], list[Band]]]:
    images, height = map(estimate, chain[-1].outputs[0].shape[:2])
    unit = threads // math.gcd(threads, images)
    for first in range(len(chain) - 1):
        largest = max(
            (node.inputs[0] for node in chain[first + 1 :]), key=lambda x: estimate(x.nbytes)
        )
        if _spills(largest, threads):
            fewest = ceil_div(estimate(largest.nbytes) // images, L2_BYTES * unit)
            for count in sorted(
                {min(unit * ceil_div(fewest * n, 2), height) for n in (2, 3, 4, 6, 8)}
            ):
                if count <= _MOST_BANDS:
                    yield chain[first:], _cut(chain[first:], count)


def split_into_bands(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Applied at a layer that narrows the data again, or that no light layer follows."""
    graph, threads = rewriter.graph, rewriter.threads
    if graph.device != "cpu" or not _is_light(node) or node.outputs[0] in rewriter.static:
        return None
    (y,), chain = node.outputs, [node]
    while len(chain) < _MOST_LAYERS and (found := rewriter.private(chain[0].inputs[0], Fusing)):
        before = found[0]
        if (
            not _is_light(before)
            or residuals(before.op, before.inputs)
            or before.outputs[0] in rewriter.static
        ):
            break
        chain.insert(0, before)
    reader = rewriter.sole_reader.get(y)
    goes_on = reader and _is_light(reader) and y not in reader.inputs[1:]
    narrows = 2 * y.nbytes <= node.inputs[0].nbytes and _layer(node).op.window.taps == 1
    if goes_on and not (narrows or residuals(node.op, node.inputs)):
        return None
    options = [(_nanoseconds_saved(*each, threads), *each) for each in _options(chain, threads)]
    saved, layers, bands = max(options, key=lambda option: option[0], default=(0, [], []))
    if saved <= 0:
        return None
    for each in reversed(layers[:-1]):
        rewriter.absorb(each)
    operands = [value for each in layers for value in each.inputs[1:]]
    return graph.add(
        Banded(layers=list(map(_layer, layers)), bands=bands), layers[0].inputs[0], *operands
    )
