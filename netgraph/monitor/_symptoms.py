"""What the statistics of finite values show: growth, silence, saturation and a lack of progress."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.types import HALVES, is_float
from netgraph.monitor._finding import Claim, finding_at
from netgraph.monitor._history import NEVER
from netgraph.monitor._series import NetMap, Series
from netgraph.ops.statistics.summary import Statistics

RECTIFIERS = ("Relu", "Clip", "HardSwish")
SATURATION = {"Sigmoid": 6.0, "Tanh": 3.0}  # past these, the slope is under 1% of its best
_LINEAR = ("Conv", "FC", "MatMul", "BatchMatMul", "Gemm", "SpatialBN")
_REARRANGING = ("Copy", "ExpandDims", "Flatten", "OnnxReshape", "Reshape", "Squeeze", "Transpose")
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FEWEST_VALUES = 8  # fewer can all be zero, tiny or extreme by chance
_SAMPLES_TO_DIE = 5
_SATURATED_SHARE = 0.95
_VANISHED_RMS, _VANISHED_GRADIENT_RATIO = 1e-8, 1e-6
_SCALE_OF_INPUTS = 1e4  # how far above its inputs' RMS a healthy net may go
_STALLED_RATIO = 1e-6


class _Sign(NamedTuple):
    kind: str
    message: str
    is_fault: bool | None
    """None for a symptom, which is shown only under a cause."""
    step: int = 0
    began: int = NEVER


def only_rearranges(write: Write) -> bool:
    """Whether it holds just the values of its op's first input."""
    op = write.op
    return op is not None and op.type in _REARRANGING and write.blob == op.output[0]


def inputs_in_words(write: Write, series: Mapping[Write, Series], step: int = NEVER) -> str:
    sources = [(w.blob, series[w]._at(step)) for w in write.sources if w in series]
    return ranges_in_words(write, dict(sources))


def ranges_in_words(write: Write, sources: Mapping[str, Statistics]) -> str:
    name = write.op.input[-1] if write.op and write.op.type == "SpatialBN" else ""
    if name in sources and sources[name].min < 0:
        return f" Its variance {name!r} goes down to {sources[name].min:.4g}."
    ranges = [
        f"{name!r} from {found.min:.4g} to {found.max:.4g}" + " and infinities" * bool(found.infs)
        for name, found in sources.items()
        if found.finite
    ]
    return f" It reads {', '.join(ranges)}." if ranges else ""


def since_the_last_sample(series: Series, step: int) -> str:
    """A sentence, if steps that were not sampled lie before this one."""
    previous = series._history.onsets[step].previous_step
    if previous in (NEVER, step - 1):
        return ""
    return f" It arose between the samples of steps {previous} and {step}."


def _is_masked(total: Statistics) -> bool:
    """Attention adds a very low number to the scores that it rules out. Explosions go both ways."""
    return total.min <= -1e4 + 100 and total.max < -total.min / 100


class Symptoms:
    def __init__(self, net: NetMap, series: Mapping[Write, Series], fp16: bool) -> None:
        self._net, self._fp16 = net, fp16
        self._series = {write: each for write, each in series.items() if is_float(each.dtype)}
        floats = self._series.values()
        self._is_mixed = any(each.dtype in HALVES and each.role == "activation" for each in floats)
        self._scale = {
            "input": max(
                (s._history.first_rms[s._row] for s in floats if s.role == "input"), default=0
            ),
            "gradient": max((self._peak(s) for s in floats if s.role == "gradient"), default=0),
        }

    def claims(self) -> Iterator[Claim]:
        """For each write, the fault that came first, or else the first note."""
        checks = (self._exploding, self._jump, self._dead, self._saturated, self._vanishing)
        checks += (self._beyond_float16, self._stalled, self._dead_channels)  # type: ignore[assignment]
        for write, series in self._series.items():
            total = series._at(NEVER)
            if signs := [sign for check in checks for sign in check(series, total)]:
                sign = min(signs, key=lambda s: (not s.is_fault, s.step))
                onsets = series._history.onsets
                step = max(int(sign.step), min(onsets))
                finding = finding_at(write, sign.kind, sign.message, is_fault=bool(sign.is_fault))
                finding.step = step if sign.began == NEVER else int(sign.began)
                finding.sample = onsets[step].sample if step in onsets else None
                yield Claim(write, finding, step, is_symptom=sign.is_fault is None)

    @staticmethod
    def _peak(series: Series) -> float:
        return float(series._history.peak_rms[series._row])

    def _first_input(self, series: Series) -> Series | None:
        write = next(iter(series._write.sources), None)
        while write is not None and write not in self._series and only_rearranges(write):
            write = write.sources[0]
        return None if write is None else self._series.get(write)

    def _inputs(self, series: Series) -> str:
        return inputs_in_words(series._write, self._series)

    def _exploding(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        history, row, peak = series._history, series._row, self._peak(series)
        step = history.first_huge[row]
        if step == NEVER or series.role == "input" or _is_masked(total):
            return
        beyond_inputs = peak > _SCALE_OF_INPUTS * self._scale["input"]
        # A sum of squares, such as a variance or Adagrad's, is large in a healthy net too.
        signed = total.min < 0
        grew = step > min(history.onsets) and (signed or series.role != "weight")
        if grew and (self._net.has_updates or (beyond_inputs and signed)):
            began = step if history.rising_since[row] == NEVER else history.rising_since[row]
            message = f"Its RMS grows from {history.first_rms[row]:.3g} to {peak:.3g}."
            message += f" That begins on step {began}."
            message += since_the_last_sample(series, step) * int(began == step)
            message += " Try a lower learning rate, or GradientClipping." * self._net.has_updates
            yield _Sign("exploding", message, True, step, began)
        elif beyond_inputs and signed and math.prod(series.shape) > 1:
            yield _Sign("exploding", f"Its RMS is {peak:.3g}." + self._inputs(series), True, step)

    def _jump(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        """A note, unless faults follow from it."""
        step = series._history.first_jump[series._row]
        if step != NEVER and series.role == "input" and not _is_masked(total):
            usual, now = series._history.first_rms[series._row], series._at(step).rms
            message = f"This input's RMS jumps from about {usual:.3g} to {now:.3g} on step {step}."
            yield _Sign("jump", message, False, step)

    def _dead(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        history, row = series._history, series._row
        since, samples = history.zero_since[row], history.zero_samples[row]
        if since == NEVER or samples * math.prod(series.shape) < _FEWEST_VALUES:
            return
        always, source = total.zeros == total.count, self._first_input(series)
        if not always and samples < _SAMPLES_TO_DIE:
            return
        layer = series.op_type in RECTIFIERS or series.op_type.startswith(_LINEAR)
        silent_input = source is not None and source._history.zero_since[source._row] != NEVER
        message = f"Every value is zero{'' if always else f' from step {since} on'}."
        if series.role == "activation" and layer and not silent_input:
            cause = "" if source is None else f" Its input ends at most {source.latest.max:.4g}."
            cause = cause if series.op_type in RECTIFIERS else self._inputs(series)
            yield _Sign("dead", message + cause, True, since)
        elif series.role in ("activation", "gradient") and series._write.sources:
            yield _Sign("dead", message, None, since)

    def _saturated(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        limit = SATURATION.get(series.op_type)
        source = None if limit is None else self._first_input(series)
        if limit is None or source is None or source.total.count < _FEWEST_VALUES:
            return
        window, order = source._history.windows[-1], self._net.order
        recent = source._history.statistics(window, source._row)
        counts, edges = recent.histogram()
        share = counts[(edges[:-1] >= limit) | (edges[1:] <= -limit)].sum() / max(recent.count, 1)
        if share >= _SATURATED_SHARE:
            message = f"{share:.0%} of its inputs are beyond ±{limit:g}, where it is flat."
            feeds_a_layer = any(
                each.op is not None
                and each.op.type.startswith(_LINEAR)
                and not each.op.is_gradient_op
                for each in self._net.downstream(series._write)
                if order[each] > order[series._write]
            )
            yield _Sign("saturated", message, feeds_a_layer, window.first_step)
        elif stuck := sum(c.min > limit or c.max < -limit for c in source.total.channels):
            channels = len(source.total.channels)
            if source.total.count >= _FEWEST_VALUES * channels:
                message = f"{stuck:,} of {channels:,} channels are always flat."
                yield _Sign("saturated_channels", message, False)

    def _vanishing(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        peak, write, largest = self._peak(series), series._write, self._scale["gradient"]
        if not 0 < peak < _VANISHED_RMS or math.prod(series.shape) < _FEWEST_VALUES:
            return
        if series.role == "activation" and write.sources and real_readers(write):
            if total.min < 0 or series.op_type in RECTIFIERS:
                yield _Sign(
                    "vanishing", f"Its RMS is only {peak:.3g}." + self._inputs(series), True
                )
        elif series.role == "gradient" and peak < _VANISHED_GRADIENT_RATIO * largest:
            # A parameter's own gradient can be nil by design, as a bias's before a batch norm.
            flows_on = any(read.op.is_gradient_op for read in write.readers)
            message = f"Its RMS is {peak:.3g}, where other gradients reach {largest:.3g}."
            yield _Sign("vanishing", message, flows_on or None)

    def _beyond_float16(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        """In a net that has 16-bit tensors, those that are wider are so on purpose."""
        reach = max(abs(total.min), abs(total.max))
        if reach > _FLOAT16_MAX and not (self._is_mixed or _is_masked(total)):
            message = f"It reaches {reach:.4g}, and float16 ends at {_FLOAT16_MAX:.0f}."
            step = series._history.first_huge[series._row]  # so that an explosion comes first
            yield _Sign("fp16_overflow", message, self._fp16, step)

    def _stalled(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        update = series._asides.get("update")
        if update is None or update._history.total.samples < _SAMPLES_TO_DIE or not total.rms:
            return
        windows = update._history.windows
        recent = windows[-max(len(windows) // 4, _SAMPLES_TO_DIE) :]
        found = [Statistics(each.moments[update._row]) for each in recent]
        ratio = max(each.rms for each in found) / total.rms
        if ratio < _STALLED_RATIO and all(each.finite == each.count for each in found):
            step = recent[0].first_step
            moves = (
                f"moves it by at most {ratio:.1g} of its size" if ratio else "leaves it as it is"
            )
            advice = "The learning rate may be too low, or no gradient reaches it."
            yield _Sign("stalled", f"Since step {step}, an update {moves}. {advice}", False, step)

    def _dead_channels(self, series: Series, total: Statistics) -> Iterator[_Sign]:
        if series.op_type not in RECTIFIERS or series.role != "activation":
            return
        channels = series.total.channels
        dead = sum(each.zeros == each.count for each in channels)
        if dead and total.count >= _FEWEST_VALUES * len(channels):
            yield _Sign(
                "dead_channels", f"{dead:,} of {len(channels):,} channels stay at zero.", False
            )
