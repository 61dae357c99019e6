"""Kernels written for the GPU, which take the place of some ops' portable `bind`."""

from collections.abc import Callable
from typing import Any

from netgraph.ir.computation import Computation
from netgraph.kernels.cuda import conv, histogram
from netgraph.ops.conv.backward import ConvWeightGradient
from netgraph.ops.normalization.lrn import LrnPass, LrnScale
from netgraph.ops.softmax.ops import SoftmaxPass
from netgraph.ops.statistics.histograms import AccumulateHistogram, Histogram, SelfBinningHistogram
from netgraph.ops.statistics.measure import Measure
from netgraph.primitives.convolution import Convolution
from netgraph.runtime.cuda.tuned.lrn import bind_lrn
from netgraph.runtime.cuda.tuned.softmax import bind_softmax
from netgraph.runtime.cuda.tuned.statistics import bind_measure


def _bind_convolution(op: Convolution, emit: Any, inputs: Any, outputs: Any) -> None:
    x, w = inputs[:2]
    conv.convolve(emit, x, w, outputs[0], op.window, op.groups, op.bound_epilogue(inputs))


def _bind_weight_gradient(op: ConvWeightGradient, emit: Any, inputs: Any, outputs: Any) -> None:
    x, dy = inputs
    conv.weight_gradient(emit, x, dy, outputs[0], op.window, op.groups)


def _bind_histogram(op: Any, emit: Any, inputs: Any, outputs: Any) -> None:
    op.bind_with(histogram.count, emit, inputs, outputs)


TUNED: dict[type[Computation], Callable[..., None]] = {
    AccumulateHistogram: _bind_histogram,
    Histogram: _bind_histogram,
    SelfBinningHistogram: _bind_histogram,
    Convolution: _bind_convolution,
    ConvWeightGradient: _bind_weight_gradient,
    LrnPass: bind_lrn,
    LrnScale: bind_lrn,
    Measure: bind_measure,
    SoftmaxPass: bind_softmax,
}
"""Each is called as `bind(op, emit, inputs, outputs)`."""
