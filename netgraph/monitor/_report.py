"""The HTML report: one file, whose findings and table need no script."""

import base64
import importlib.resources
import json
import math
import string
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from netgraph.ir.dataflow import Write
from netgraph.monitor import _graph
from netgraph.monitor._findings import Finding, op_in_words
from netgraph.monitor._series import NetMap, Series
from netgraph.monitor._terminal import consequences_in_words, even_counts, number, percent
from netgraph.ops.statistics import summary

_MOST_CONSEQUENCES, _TABLE_BINS = 40, 24

Rows = Mapping[tuple[int, str], int]


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("utf-8")


def _place(finding: Finding, rows: Rows) -> str:
    row = rows.get((finding.op_index, finding.blob))
    link = "" if row is None else f' href="#row{row}"'
    op = escape(op_in_words(finding))
    return f"<strong>{finding.kind}</strong> at {op}, <a{link}>{escape(finding.blob)}</a>"


def _finding(finding: Finding, rows: Rows) -> str:
    later = [
        f"<li>{_place(each, rows)}: {escape(each.message)}</li>"
        for each in finding.consequences[:_MOST_CONSEQUENCES]
    ]
    later += ["<li>…</li>"] * (len(finding.consequences) > _MOST_CONSEQUENCES)
    folded = "".join(
        f"<details><summary>{words}</summary><ul>{''.join(later)}</ul></details>"
        for words in consequences_in_words(finding)
    )
    health = "fault" if finding.is_fault else "note"
    return (
        f'<li class="{health}">{_place(finding, rows)}<p>{escape(finding.message)}</p>{folded}</li>'
    )


def _health(series: Sequence[Series], findings: Sequence[Finding]) -> dict[Write, tuple[str, str]]:
    """Each write's class and the word for it."""
    by_place = {}
    for root in findings:
        for each in root.consequences:
            by_place[each.op_index, each.blob] = "affected" if each.is_fault else "note", each.kind
        by_place[root.op_index, root.blob] = "fault" if root.is_fault else "note", root.kind
    # An op that works in place is also the first reader of the value that it overwrites.
    owners = {(each.op_index, each.blob): each._write for each in series}
    marked = {owners[place]: health for place, health in by_place.items() if place in owners}
    return {each._write: marked.get(each._write, ("healthy", "ok")) for each in series}


def _bars(found: summary.Statistics) -> str:
    counts = even_counts(found, _TABLE_BINS)
    tops = 16 - np.ceil(16 * counts / max(counts.max(), 1e-9) - 1e-9).astype(int)
    outline = "".join(f"V{top}h3" for top in tops)
    return f'<svg width="72" height="16"><path d="M0 16{outline}V16"/></svg>'


def _table_row(row: int, series: Series, health: str, word: str) -> str:
    total = series.total
    text = (f"{series.op_index} {series.op_type}", series.role, "×".join(map(str, series.shape)))  # noqa: RUF001
    figures = [*map(number, (total.min, total.max, total.mean, total.std))]
    figures += [percent(total.zeros, total.count), f"{total.nans + total.infs:,}"]
    cells = [f"<th>{escape(series.label)}</th>", f"<td><mark>{word}</mark></td>"]
    cells += [f"<td>{escape(each)}</td>" for each in text] + [f"<td>{_bars(total)}</td>"]
    cells += [f"<td>{escape(each)}</td>" for each in figures]
    return f'<tr id="row{row}" class="{health}" tabindex="0">{" ".join(cells)}</tr>'


def _rounded(values: Any) -> list[float | None]:
    return [float(f"{each:.4g}") if math.isfinite(each) else None for each in values]


def _chart_data(series: Series) -> dict[str, Any]:
    """`levels` has a byte per window and bucket: the root of its share of the window's tallest."""
    windows, row, total = series._history.windows, series._row, series.total
    moments = np.stack([window.moments[row] for window in windows])
    counts = np.stack([window.buckets(row)[summary.ASCENDING] for window in windows])
    values = moments[:, summary.FINITE] / [window.samples for window in windows]
    norms = summary.root_mean_square(moments) * np.sqrt(values)
    broken = moments[:, summary.NANS :].sum(axis=1) > 0
    used = np.flatnonzero(counts.any(axis=0))
    levels = np.ceil(255 * np.sqrt(counts[:, used] / np.maximum(counts.max(axis=1), 1)[:, None]))
    extremes = moments[:, [summary.MINIMUM, summary.MAXIMUM]]
    steady = (
        (levels == levels[0]).all() and np.allclose(norms, norms[0], 1e-9, 0) and not broken.any()
    )
    kept = slice(1 if steady else None)
    return {
        "steps": [window.first_step for window in windows[kept]] + [windows[-1].last_step],
        "buckets": np.diff(used, prepend=0).tolist(),
        "levels": base64.b64encode(levels[kept].astype(np.uint8).tobytes()).decode(),
        "lows": _rounded(extremes[kept, 0]),
        "highs": _rounded(extremes[kept, 1]),
        "norms": _rounded(np.where(broken, np.nan, norms)[kept]),
        "rms": _rounded([total.rms if total.finite == total.count else math.nan])[0],
    }


def _headline(findings: Sequence[Finding]) -> str:
    faults = sum(each.is_fault for each in findings)
    if not faults:
        return '<mark class="healthy">No faults</mark>'
    return f'<mark class="fault">{faults} fault{"s" * (faults > 1)}</mark>'


def render_report(net: NetMap, series: Sequence[Series], findings: Sequence[Finding]) -> str:
    rows = {(each.op_index, each.blob): row for row, each in enumerate(series)}
    health = _health(series, findings)
    boxes = _graph.boxes_of(
        net,
        {each._write: row for row, each in enumerate(series)},
        {write: kind for write, (kind, _) in health.items()},
    )
    totals = [each._history.total for each in series]
    scope = f"{len(boxes):,} ops, {len(series):,} watched values"
    if totals:
        steps = (
            f"steps {min(w.first_step for w in totals):,} to {max(w.last_step for w in totals):,}"
        )
        samples = max(each.samples for each in totals)
        scope += ", one sample" if samples == 1 else f", {samples:,} samples of {steps}"
    return string.Template(_asset("report.html")).substitute(
        title=escape(net.name or "net"),
        headline=_headline(findings),
        scope=scope,
        findings="".join(_finding(each, rows) for each in findings)
        or '<li class="healthy">Nothing is wrong in the values that were watched.</li>',
        graph=_graph.draw(boxes),
        rows="\n".join(
            _table_row(at, each, *health[each._write]) for at, each in enumerate(series)
        ),
        data=json.dumps(list(map(_chart_data, series)), allow_nan=False, separators=(",", ":")),
        style=_asset("report.css"),
        script=_asset("report.js"),
    )
