"""What the samples say of each layer's input, gathered by ops that are put into the net.

Only statistics and histograms outlive a run, so memory does not grow with the samples.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir.types import FLOAT32
from netgraph.modifiers._precision import ranges
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.layers import Layer
from netgraph.modifiers._precision.ranges import Grid, Method
from netgraph.modifiers._precision.subject import Runner, Subject
from netgraph.ops.statistics.summary import Statistics

Form = Literal["int8", "int8 by row", "int8 weights", "float32"]

_BUCKETS = 2048
_LEAST_PEAK = 1e-30
_STRENGTHS = (0.25, 0.5, 0.75)
_MOST_EVENING = 100.0
_WORTHWHILE = 0.8
"""Evening costs a multiplication, so it must leave at most this share of the squared error."""


class Rounded(NamedTuple):
    """The blobs that hold an activation as a layer reads it."""

    values: str
    peaks: str | None = None
    """What each row was divided by, so the layer's result must be multiplied by it."""


@dataclasses.dataclass(eq=False)
class Activation:
    """A layer's input in 8 bits. Layers that read the same blob share one."""

    name: str
    low: float
    high: float
    zeros: int
    factors: np.ndarray | None = None
    """Each channel is multiplied by its factor first, and its weights are divided by it."""
    power: np.ndarray | None = None
    """Each channel's mean square, after the factors."""
    by_row: bool = False
    """Each row is then divided by its largest magnitude, so one large token coarsens no other."""

    def scaled(self, rewrite: Rewrite) -> Rounded:
        def add(op_type: str, role: str, *inputs: str, **args: Any) -> str:
            return rewrite.add(op_type, inputs, rewrite.fresh(f"{self.name}/{role}"), **args)

        x = self.name
        if self.factors is not None:
            factors = rewrite.weight(f"{self.name}/factors", self.factors)
            x = add("Mul", "evened", x, factors, broadcast=True)
        if not self.by_row:
            return Rounded(x)
        peaks = add("ReduceMax", "row_max", add("Abs", "abs", x), axes=[-1], keepdims=True)
        least = rewrite.weight(f"{self.name}/least_peak", np.array(_LEAST_PEAK, FLOAT32))
        peaks = add("Add", "row_peak", peaks, least, broadcast=True)
        factor = add("Reciprocal", "row_factor", peaks)
        return Rounded(add("Mul", "unit_rows", x, factor, broadcast=True), peaks)

    def rounded(self, rewrite: Rewrite) -> Rounded:
        """Add the ops that take it to 8 bits and back, which the compiler folds into products."""
        x, parts = self.scaled(rewrite), Grid.over(self.low, self.high)._asdict()
        grid = [rewrite.weight(f"{self.name}/{role}", value) for role, value in parts.items()]
        integers, result = (rewrite.fresh(f"{self.name}/{role}") for role in ("uint8", "rounded"))
        rewrite.add("QuantizeLinear", [x.values, *grid], integers)
        return x._replace(values=rewrite.add("DequantizeLinear", [integers, *grid], result))


def _evening(sizes: np.ndarray, weight_peaks: np.ndarray, strength: float) -> np.ndarray:
    """Factors that move a share of the channels' differences in size into the weights."""
    # A channel that the samples leave near zero may be larger on other inputs.
    seen = np.maximum(sizes, np.median(sizes[sizes > 0]) / 2)
    weights = np.maximum(weight_peaks, weight_peaks.max() / _MOST_EVENING)
    factors = weights ** (1 - strength) / seen**strength
    return (factors / np.median(factors)).astype(FLOAT32)


def _for_matrices(
    x: Activation, channels: Sequence[Statistics], rows: np.ndarray, largest: int
) -> dict[Form, Activation]:
    """A few large channels would set the step for all the others, as they do in transformers."""
    low, high, power = np.array([(each.min, each.max, each.rms**2) for each in channels]).T
    magnitudes = np.abs(rows)
    peaks, weight_peaks = np.maximum(-low, high), magnitudes.max(0)
    if not (power.any() and weight_peaks.any()):
        return {"int8": x}
    weight_power = np.square(rows, dtype=np.float64).sum(0)

    def squared_error(factors: np.ndarray) -> float:
        step = (max((high * factors).max(), 0) - min((low * factors).min(), 0)) / ranges.STEPS
        weight_steps = (magnitudes / factors).max(1).astype(float) / largest
        from_input = step**2 * (weight_power / factors**2).sum()
        return from_input + np.square(weight_steps).sum() * (power * factors**2).sum()

    best = min((_evening(peaks, weight_peaks, each) for each in _STRENGTHS), key=squared_error)
    x.power = power
    if squared_error(best) < _WORTHWHILE * squared_error(np.ones_like(best)):
        x.factors, x.power = best, power * best**2
        x.low, x.high = (low * best).min(), (high * best).max()
    factors = _evening(np.sqrt(power), weight_peaks, 0.5)
    bounds = -float(low.min() < 0), float(high.max() > 0)
    by_row = Activation(x.name, *bounds, x.zeros, factors, power * factors**2, by_row=True)
    return {"int8": x, "int8 by row": by_row}


def _typical_mean(channel: Statistics) -> float:
    """A mean that is small beside the spread may be one outlier's, and wrong for all the rest."""
    return channel.mean if abs(channel.mean) > channel.rms / 3 else 0.0


def _histograms(subject: Subject, inputs: Sequence[Activation]) -> list[np.ndarray]:
    rewrite, names = Rewrite(subject.draft, subject.outputs), []
    for op in subject.draft.net.op:
        rewrite.copy(op)
    for x in inputs:
        names.append(rewrite.fresh(f"{x.name}/histogram"))
        bounds = {"lower_bound": x.low, "upper_bound": x.high, "num_buckets": _BUCKETS}
        rewrite.add(
            "AccumulateHistogram", [x.scaled(rewrite).values], rewrite.fresh("counts"), **bounds
        )
        rewrite.net.op[-1].output.append(names[-1])
    runner = Runner(Draft(rewrite.net, rewrite.weights), names)
    for sample in subject.samples():
        runner.run(sample)
    return [runner.workspace.fetch_blob(name) for name in names]


def _narrow(x: Activation, counted: np.ndarray, method: Method, percentile: float) -> None:
    """`counted` starts and ends with the counts outside, which rounding alone puts there."""
    counts, edges = counted[1:-1].astype(float), np.linspace(x.low, x.high, _BUCKETS + 1)
    counts[[0, -1]] += counted[[0, -1]]
    if method == "percentile":
        x.low, x.high = ranges.percentile_range(counts, edges, percentile / 100)
        return
    # Zeros are exact on any grid, so they do not count toward the error.
    at = int(np.clip(np.searchsorted(edges, 0, "right") - 1, 0, _BUCKETS - 1))
    counts[at] = max(counts[at] - x.zeros, 0)
    x.low, x.high = ranges.least_error_range(counts, edges)


def calibrate(
    subject: Subject, layers: Sequence[Layer], method: Method, percentile: float, largest: int
) -> dict[Layer, dict[Form, Activation]]:
    """A layer is left out if its input stays a float, or has a value that is not finite."""
    groups = collections.defaultdict[tuple[str, bool], list[Layer]](list)
    for layer in layers:
        if layer.has_integer_input:
            groups[layer.input_name, layer.is_matrix].append(layer)
    names = {name for name, _ in groups}
    by_channel = {name for name, is_matrix in groups if is_matrix}
    watched = subject.watch(subject.draft, names, by_channel)
    found: dict[Layer, dict[Form, Activation]] = {}
    for (name, is_matrix), readers in groups.items():
        seen = watched[name]
        if seen.finite and not (seen.nans or seen.infs):
            x = Activation(name, seen.min, seen.max, seen.zeros)
            forms: dict[Form, Activation] = {"int8": x}
            if is_matrix and seen.channels:
                rows = np.concatenate([each.rows() for each in readers])
                forms = _for_matrices(x, seen.channels, rows, largest)
                for layer in readers:
                    layer.input_means = np.array(list(map(_typical_mean, seen.channels)))
            found |= dict.fromkeys(readers, forms)
    every = dict.fromkeys(x for forms in found.values() for x in forms.values())
    wide = [x for x in every if x.high - x.low > 1e-4 * max(-x.low, x.high) > _LEAST_PEAK]
    if method != "minmax" and wide:
        for x, counted in zip(wide, _histograms(subject, wide), strict=True):
            _narrow(x, counted, method, percentile)
    return found
