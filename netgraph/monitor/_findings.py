"""From statistics to what is wrong, and where it starts."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.origin import Origin
from netgraph.monitor._history import NEVER
from netgraph.monitor._series import NetMap, Series, op_of

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_MASKED = -1e9
_FEWEST_VALUES = 8  # fewer can all be zero, tiny or extreme by chance
_SAMPLES_TO_DIE = 5
_RECTIFIERS = ("Relu", "Clip", "HardSwish")
_LINEAR = ("Conv", "FC", "MatMul", "BatchMatMul", "Gemm", "SpatialBN")
_SATURATION = {"Sigmoid": 6.0, "Tanh": 3.0}  # past these, the slope is under 1% of its best
_SATURATED_SHARE = 0.95
_VANISHED_RMS, _VANISHED_GRADIENT_RATIO = 1e-8, 1e-6
_SCALE_OF_INPUTS = 1e4  # how far above its inputs' RMS a healthy net may go
_SYMPTOMS = {
    "saturated": ("saturated", "dead", "vanishing"),
    "dead": ("dead", "vanishing"),
    "vanishing": ("dead", "vanishing"),
}


@dataclasses.dataclass
class Finding:
    """A fault, or a note that needs no action. `consequences` are those that follow from it."""

    kind: str
    op_index: int
    op_type: str
    blob: str
    message: str
    step: int = 0
    is_fault: bool = True
    consequences: list["Finding"] = dataclasses.field(default_factory=list, repr=False)
    rank: int | None = None
    """In an MPI job, the rank where it starts, if that can be told."""
    op_name: str = ""

    def to_dict(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"consequences": [each.to_dict() for each in self.consequences]}

    def __str__(self) -> str:
        return f"{self.kind} at {op_in_words(self)}, {self.blob!r}: {self.message}"


def op_in_words(finding: Finding) -> str:
    return str(Origin(finding.op_index, finding.op_type, (), (), finding.op_name))


def _masks(series: Iterable[Series]) -> set[Write]:
    """Attention adds the lowest float, or thereabouts, to the scores that it rules out."""
    masks: set[Write] = set()
    for each in series:
        write, total = each._write, each.total
        if total.positive_infs or not (total.negative_infs or total.min <= _MASKED):
            continue
        constant = write.op is None or write.op.type.startswith(("Constant", "GivenTensor"))
        inherited = not (masks.isdisjoint(write.sources) or each.op_type.startswith(_LINEAR))
        if (constant and not total.max > 0) or (inherited and not total.max > -_MASKED):
            masks.add(write)
    return masks


class _Examination:
    def __init__(self, net: NetMap, series: Sequence[Series], fp16: bool) -> None:
        self.net = net
        self.series = {each._write: each for each in series if each.dtype.kind == "f"}
        self.fp16 = fp16 or any(
            each.dtype == np.float16 and each.role == "activation" for each in series
        )
        self.scale = {
            role: max(
                (self._peak_rms(s) for s in self.series.values() if s.role == role), default=0.0
            )
            for role in ("input", "gradient")
        }
        self.masks = _masks(self.series.values())

    @staticmethod
    def _peak_rms(series: Series) -> float:
        return float(series._history.peak_rms[series._row])

    def _first_input(self, series: Series) -> Series | None:
        return self.series.get(series._write.sources[0]) if series._write.sources else None

    def _inputs_in_words(self, series: Series) -> str:
        sources = [self.series[w] for w in series._write.sources if w in self.series]
        if series.op_type == "SpatialBN" and sources and sources[-1].total.min < 0:
            variance = sources[-1]
            return f" Its variance {variance.blob!r} goes down to {variance.total.min:.4g}."
        ranges = [f"{s.blob!r} from {s.total.min:.4g} to {s.total.max:.4g}" for s in sources]
        return f" It reads {', '.join(ranges)}." if ranges else ""

    def examine(self, series: Series) -> Iterator[Finding]:
        """The findings of one write, the gravest first."""
        checks = (self._not_finite, self._exploding, self._dead, self._saturated, self._vanishing)
        for check in (*checks, self._beyond_float16, self._dead_channels):
            for kind, message, step, is_fault in check(series):
                place = (series.op_index, series.op_type, series.blob)
                first_step = series._history.windows[0].first_step
                step, name = max(int(step), first_step), op_of(series._write).name
                yield Finding(kind, *place, message, step, is_fault, op_name=name)

    def _not_finite(self, series: Series) -> Iterator[Any]:
        history, row, total = series._history, series._row, series.total
        made = "The op's result" if series._write.op else f"This {series.role}"
        for kind, noun, count, step in (
            ("nan", "NaN", total.nans, history.first_nan[row]),
            ("inf", "infinite", total.infs, history.first_inf[row]),
        ):
            if count and not (kind == "inf" and series._write in self.masks):
                share = f"{count:,} of {total.count:,} values are {noun}"
                message = f"{made} is not finite from step {step}: {share}."
                yield kind, message + self._inputs_in_words(series), step, True

    def _exploding(self, series: Series) -> Iterator[Any]:
        history, row, peak = series._history, series._row, self._peak_rms(series)
        step = history.first_huge[row]
        beyond_inputs = peak > _SCALE_OF_INPUTS * self.scale["input"]
        # A sum of squares, such as a variance or Adagrad's, is large in a healthy net too.
        signed = series.total.min < 0
        grew = step > history.windows[0].first_step and (signed or series.role != "weight")
        at_once = beyond_inputs and signed and math.prod(series.shape) > 1
        if step == NEVER or series.role == "input" or series._write in self.masks:
            return
        if grew and (beyond_inputs or self.net.has_updates):
            message = f"Its RMS grows from {history.first_rms[row]:.3g} to {peak:.3g}."
            advice = " Try a lower learning rate, or GradientClipping." * self.net.has_updates
            yield "exploding", message + advice, step, True
        elif at_once:
            yield "exploding", f"Its RMS is {peak:.3g}." + self._inputs_in_words(series), step, True

    def _dead(self, series: Series) -> Iterator[Any]:
        history, row, source = series._history, series._row, self._first_input(series)
        since, samples = history.zero_since[row], history.zero_samples[row]
        always = series.total.zeros == series.total.count
        lasting = since != NEVER and (always or samples >= _SAMPLES_TO_DIE)
        if not lasting or samples * math.prod(series.shape) < _FEWEST_VALUES:
            return
        layer = series.op_type in _RECTIFIERS or series.op_type.startswith(_LINEAR)
        silent_input = source is not None and source._history.zero_since[source._row] != NEVER
        when = "" if always else f" from step {since} on"
        if series.role == "activation" and layer and not silent_input:
            cause = "" if source is None else f" Its input ends at most {source.latest.max:.4g}."
            cause = cause if series.op_type in _RECTIFIERS else self._inputs_in_words(series)
            yield "dead", f"Every value is zero{when}.{cause}", since, True
        elif series.role in ("activation", "gradient") and series._write.sources:
            yield "dead", f"Every value is zero{when}.", since, None

    def _saturated(self, series: Series) -> Iterator[Any]:
        limit, source = _SATURATION.get(series.op_type), self._first_input(series)
        if limit is None or source is None or source.total.count < _FEWEST_VALUES:
            return
        *_, period = source.history
        counts, edges = period.statistics.histogram()
        flat = counts[(edges[:-1] >= limit) | (edges[1:] <= -limit)].sum()
        share = flat / max(period.statistics.count, 1)
        if share >= _SATURATED_SHARE:
            message = f"{share:.0%} of its inputs are beyond ±{limit:g}, where it is flat."
            feeds_a_layer = any(
                each.op is not None
                and each.op.type.startswith(_LINEAR)
                and not each.op.is_gradient_op
                for each in self.net.downstream(series._write)
                if self.net.order[each] > self.net.order[series._write]
            )
            yield "saturated", message, period.first_step, feeds_a_layer
        elif stuck := sum(c.min > limit or c.max < -limit for c in source.total.channels):
            channels = len(source.total.channels)
            if source.total.count >= _FEWEST_VALUES * channels:
                message = f"{stuck:,} of {channels:,} channels are always flat."
                yield "saturated_channels", message, 0, False

    def _vanishing(self, series: Series) -> Iterator[Any]:
        peak, write = self._peak_rms(series), series._write
        if not 0 < peak < _VANISHED_RMS or series.total.count < _FEWEST_VALUES:
            return
        if series.role == "activation" and write.sources and real_readers(write):
            if series.total.min < 0 or series.op_type in _RECTIFIERS:
                yield (
                    "vanishing",
                    f"Its RMS is only {peak:.3g}." + self._inputs_in_words(series),
                    0,
                    True,
                )
        elif series.role == "gradient" and peak < _VANISHED_GRADIENT_RATIO * self.scale["gradient"]:
            # A parameter's own gradient can be nil by design, as a bias's before a batch norm.
            flows_on = any(read.op.is_gradient_op for read in write.readers)
            message = (
                f"Its RMS is {peak:.3g}, where other gradients reach {self.scale['gradient']:.3g}."
            )
            yield "vanishing", message, 0, flows_on or None

    def _beyond_float16(self, series: Series) -> Iterator[Any]:
        reach = max(abs(series.total.min), abs(series.total.max))
        if reach > _FLOAT16_MAX and series._write not in self.masks:
            message = f"It reaches {reach:.4g}, and float16 ends at {_FLOAT16_MAX:.0f}."
            step = series._history.first_huge[series._row]  # so that an explosion comes first
            yield "fp16_overflow", message, step, self.fp16

    def _dead_channels(self, series: Series) -> Iterator[Any]:
        if series.op_type not in _RECTIFIERS or series.role != "activation":
            return
        total = series.total
        channels = total.channels
        dead = sum(each.zeros == each.count for each in channels)
        if dead and total.count >= _FEWEST_VALUES * len(channels):
            yield "dead_channels", f"{dead:,} of {len(channels):,} channels stay at zero.", 0, False


def _explains(cause: Finding, effect: Finding) -> bool:
    if not cause.is_fault or cause.kind == "fp16_overflow":
        return cause.kind == effect.kind and (cause.is_fault or not effect.is_fault)
    if not effect.is_fault or cause.kind in ("nan", "inf", "exploding"):
        return True
    return effect.kind in _SYMPTOMS[cause.kind]


def findings_of(net: NetMap, series: Sequence[Series], fp16: bool) -> list[Finding]:
    """Faults in the order in which they arose, then notes. Each has its consequences under it.

    A check gives `is_fault=None` for a symptom, which is shown only under a cause.
    """
    examination = _Examination(net, series, fp16)
    found = [
        (write, finding)
        for write, each in examination.series.items()
        for finding in _gravest(list(examination.examine(each)))
    ]
    found.sort(key=lambda pair: (not pair[1].is_fault, pair[1].step, net.order[pair[0]]))
    roots: list[tuple[Finding, set[Write]]] = []
    for write, finding in found:
        causes = (root for root, reach in roots if write in reach and _explains(root, finding))
        if cause := next(causes, None):
            finding.is_fault = cause.is_fault and finding.is_fault is not False
            cause.consequences.append(finding)
        elif finding.is_fault is not None:
            roots.append((finding, net.downstream(write)))
    for root, _ in roots:
        later = [each for each in root.consequences if each.kind in ("nan", "inf")]
        if later and root.kind not in ("nan", "inf"):
            root.message += (
                f" It leads to {later[0].kind} at op {later[0].op_index} on step {later[0].step}."
            )
    return [root for root, _ in roots]


def _gravest(findings: list[Finding]) -> list[Finding]:
    """Of one write: the fault that came first, or else the first note; and a NaN that came later."""
    ordered = sorted(findings, key=lambda each: (not each.is_fault, each.step))
    return ordered[:1] + [each for each in ordered[1:] if each.kind == "nan"]
