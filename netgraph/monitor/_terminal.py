"""Histograms and findings as lines of text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from netgraph.monitor._finding import Finding, op_in_words
from netgraph.monitor._findings import verdict
from netgraph.monitor._series import NetMap, Series
from netgraph.ops.statistics.printing import printable
from netgraph.ops.statistics.summary import Statistics

_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"
_MOST_FAULTS, _MOST_NOTES, _WIDEST_NAME = 25, 5, 40
_NOTES_FOR_TRAINING = ("dead_now", "stalled", "jump")


def even_counts(statistics: Statistics, bins: int) -> np.ndarray:
    """The values other than zero, shared out over equal bins from the min to the max."""
    counts, edges = statistics.histogram()
    if not counts.size or statistics.min == statistics.max:
        return np.bincount([bins // 2], [counts.sum()], bins)
    inner = np.linspace(statistics.min / 2, statistics.max / 2, bins + 1)[1:-1] * 2  # no overflow
    below = np.interp(inner, edges, np.cumsum([0, *counts]))
    return np.diff([0, *below, counts.sum()])


def sparkline(statistics: Statistics, bins: int, bars: str = _BARS) -> str:
    counts = even_counts(statistics, bins)
    heights = np.ceil(counts / max(counts.max(), 1e-9) * (len(bars) - 1) - 1e-9)
    return "".join(bars[int(height)] for height in heights)


def number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value + 0:.3g}"


def percent(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    share = 100 * part / max(whole, 1)
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def _print(console: Console, text: Text) -> None:
    text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
    console.print(text, soft_wrap=True)


def _show_series(console: Console, series: Sequence[Series]) -> None:
    labels = [printable(each.label) for each in series]
    width = min(max(map(len, ["blob", *labels])), _WIDEST_NAME)
    bins = min(max(console.width - width - 59, 12), 40) * any(each.has_histogram for each in series)
    bars = _PLAIN_BARS if console.options.ascii_only else _BARS

    def line(label: str, low: str, picture: str, high: str, *rest: str) -> Text:
        numbers = "".join(f" {each:>9}" for each in rest[:-1]) + f" {rest[-1]:>5}"
        middle = (f" {picture:^{bins}.{bins}}" if bins else "", "cyan")
        return Text.assemble(f"{label:{width}} {low:>9}", middle, f" {high:9}{numbers}")

    header = line("blob", "min", "histogram", "max", "mean", "std", "L2 norm", "zeros")
    trained = any(each.update_ratio is not None for each in series)
    header.append(f" {'update':>9}" * trained)
    header.stylize("bold")
    if (samples := max(each._history.total.samples for each in series)) > 1:
        last = "L2 norm and update are" if trained else "L2 norm is"
        step = max(each._history.latest.last_step for each in series)
        caption = (
            f"{last} of the last sample (step {step:,}); the rest is of all {samples:,} samples."
        )
        _print(console, Text(caption, "dim"))
    _print(console, header)
    for label, each in zip(labels, series, strict=True):
        total = each.total
        picture = sparkline(total, bins, bars) if each.has_histogram else ""
        measures = map(number, (total.mean, total.std, each.latest.l2_norm))
        zeros = percent(total.zeros, total.count)
        text = line(label, number(total.min), picture, number(total.max), *measures, zeros)
        if (ratio := each.update_ratio) is not None:
            text.append(f" {number(ratio):>9}")
        if each.clipped:
            text.append(f"  {each.clipped:.2%} clipped", "yellow")
        for noun, count in (("NaN", total.nans), ("inf", total.infs)):
            text.append(f"  {count:,} {noun}" if count else "", "bold red")
        _print(console, text)


def _details(finding: Finding, name_all: bool) -> list[str]:
    lines = finding.message.splitlines()
    lines += [f"In sample {finding.sample}"] * (finding.sample is not None)
    if finding.built_at and finding.built_at not in finding.message:
        lines.append(f"From {finding.built_at}")
    alike = [each for each in finding.consequences if each.kind == finding.kind]
    if name_all and finding.kind == "fp16_overflow" and alike:
        return lines + [f"Also {op_in_words(each)}, {each.blob!r}" for each in alike]
    return lines + consequences_in_words(finding)


def show_findings(console: Console, findings: Sequence[Finding], in_full: bool = False) -> None:
    for is_fault, noun, most in ((True, "faults", _MOST_FAULTS), (False, "notes", _MOST_NOTES)):
        chosen = [each for each in findings if each.is_fault == is_fault]
        for finding in chosen if in_full else chosen[:most]:
            badge = ("FAULT", "bold red") if is_fault else ("note ", "yellow")
            place = f"{printable(op_in_words(finding))}, {finding.blob!r}"
            text = Text.assemble(badge, (f" {finding.kind}", "bold"), f" at {place}")
            for line in _details(finding, in_full):
                text.append(f"\n      {printable(line.strip())}")
            _print(console, text)
        if len(chosen) > most and not in_full:
            _print(console, Text(f"... and {len(chosen) - most:,} more {noun}."))


def consequences_in_words(finding: Finding) -> list[str]:
    if not (count := len({each.blob for each in finding.consequences})):
        return []
    blobs = "1 later blob" if count == 1 else f"{count:,} later blobs"
    return [f"It also affects {blobs}." if finding.is_fault else f"Likewise in {blobs}."]


def show(console: Any, net: NetMap, series: Sequence[Series], findings: Sequence[Finding]) -> None:
    console = console or Console()
    if series:
        _show_series(console, series)
    elif not findings:
        _print(console, Text(f"{verdict(net, series)}."))
    show_findings(console, [f for f in findings if f.is_fault or f.kind in _NOTES_FOR_TRAINING])
