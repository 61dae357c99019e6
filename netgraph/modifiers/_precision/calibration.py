"""What the samples say of each layer's input, gathered by ops that are put into the net.

Only statistics and histograms outlive a run, so memory does not grow with the samples.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from netgraph.ir.types import FLOAT32
from netgraph.modifiers._precision import ranges
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.layers import Layer
from netgraph.modifiers._precision.ranges import Grid, Method
from netgraph.modifiers._precision.subject import Runner, Subject
from netgraph.ops.statistics.summary import Statistics

_BUCKETS = 2048
_STRENGTHS = (0.25, 0.5, 0.75)
_MOST_EVENING = 100.0
_WORTHWHILE = 0.8
"""Evening costs a multiplication, so it must leave at most this share of the squared error."""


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

    @property
    def grid(self) -> Grid:
        return Grid.over(self.low, self.high)

    def scaled(self, rewrite: Rewrite) -> str:
        if self.factors is None:
            return self.name
        factors = rewrite.weight(f"{self.name}/factors", self.factors)
        evened = rewrite.fresh(f"{self.name}/evened")
        return rewrite.add("Mul", [self.name, factors], evened, broadcast=True)

    def rounded(self, rewrite: Rewrite) -> str:
        """Add the ops that take it to 8 bits and back, which the compiler folds into products."""
        grid = [rewrite.weight(f"{self.name}/{role}", x) for role, x in self.grid._asdict().items()]
        inputs = [self.scaled(rewrite), *grid]
        integers = rewrite.add("QuantizeLinear", inputs, rewrite.fresh(f"{self.name}/uint8"))
        result = rewrite.fresh(f"{self.name}/rounded")
        return rewrite.add("DequantizeLinear", [integers, *grid], result)


def _even_out(
    x: Activation, channels: Sequence[Statistics], rows: np.ndarray, largest: int
) -> None:
    """Move a few large channels' range into the weights, as far as lowers the product's error.

    Otherwise they set the step for all the others, as they do in transformers.
    """
    low, high, power = np.array([(each.min, each.max, each.rms**2) for each in channels]).T
    magnitudes = np.abs(rows)
    peaks, weight_peaks = np.maximum(-low, high), magnitudes.max(0)
    weight_power = np.square(rows, dtype=np.float64).sum(0)

    def squared_error(factors: np.ndarray) -> float:
        step = (max((high * factors).max(), 0) - min((low * factors).min(), 0)) / ranges.STEPS
        weight_steps = (magnitudes / factors).max(1).astype(float) / largest
        from_input = step**2 * (weight_power / factors**2).sum()
        return from_input + np.square(weight_steps).sum() * (power * factors**2).sum()

    def factors_at(strength: float) -> np.ndarray:
        # A channel that the samples leave near zero may be larger on other inputs.
        seen = np.maximum(peaks, np.median(peaks[peaks > 0]) / 2)
        weights = np.maximum(weight_peaks, weight_peaks.max() / _MOST_EVENING)
        factors = weights ** (1 - strength) / seen**strength
        return (factors / np.median(factors)).astype(FLOAT32)

    x.power = power
    if peaks.any() and weight_peaks.any():
        best = min(map(factors_at, _STRENGTHS), key=squared_error)
        if squared_error(best) < _WORTHWHILE * squared_error(np.ones_like(best)):
            x.factors, x.power = best, power * best**2
            x.low, x.high = (low * best).min(), (high * best).max()


def _histograms(subject: Subject, inputs: Sequence[Activation]) -> list[np.ndarray]:
    rewrite, names = Rewrite(subject.draft, subject.outputs), []
    for op in subject.draft.net.op:
        rewrite.copy(op)
    for x in inputs:
        names.append(rewrite.fresh(f"{x.name}/histogram"))
        bounds = {"lower_bound": x.low, "upper_bound": x.high, "num_buckets": _BUCKETS}
        rewrite.add("AccumulateHistogram", [x.scaled(rewrite)], rewrite.fresh("counts"), **bounds)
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
) -> dict[Layer, Activation]:
    """A layer is left out if its input stays a float, or has a value that is not finite."""
    groups = collections.defaultdict[tuple[str, bool], list[Layer]](list)
    for layer in layers:
        if layer.has_integer_input:
            groups[layer.input_name, layer.is_matrix].append(layer)
    names = {name for name, _ in groups}
    by_channel = {name for name, is_matrix in groups if is_matrix}
    watched = subject.watch(subject.draft, names, by_channel)
    found: dict[Layer, Activation] = {}
    for (name, is_matrix), readers in groups.items():
        seen = watched[name]
        if seen.finite and not (seen.nans or seen.infs):
            x = Activation(name, seen.min, seen.max, seen.zeros)
            if is_matrix and seen.channels:
                rows = np.concatenate([each.rows() for each in readers])
                _even_out(x, seen.channels, rows, largest)
            found |= dict.fromkeys(readers, x)
    wide = [
        x
        for x in dict.fromkeys(found.values())
        if x.high - x.low > 1e-4 * max(-x.low, x.high) > 1e-30
    ]
    if method != "minmax" and wide:
        for x, counted in zip(wide, _histograms(subject, wide), strict=True):
            _narrow(x, counted, method, percentile)
    return found
