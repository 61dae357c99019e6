"""One run as the page knows it, and the data that the script reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.origin import shown_type, source_line_of
from netgraph.monitor._finding import Finding
from netgraph.monitor._findings import verdict
from netgraph.monitor._history import History
from netgraph.monitor._report.groups import Group, grouped
from netgraph.monitor._report.outline import Node, Outline, Value
from netgraph.monitor._report.timelines import Timeline, rounded
from netgraph.monitor._series import NetMap, Series
from netgraph.monitor._terminal import even_counts
from netgraph.ops.statistics.summary import Statistics

_TABLE_BINS = 18


class Run:
    """`has_graph` is false where the ops are known and their inputs are not."""

    def __init__(
        self,
        net: NetMap,
        series: Sequence[Series],
        findings: Sequence[Finding],
        name: str = "",
        has_graph: bool = True,
    ) -> None:
        self.name, self.findings, self.has_graph = name or net.name or "net", findings, has_graph
        self.outline, self.verdict = Outline(net, series), verdict(net, series)
        self.summary = f"{len(self.outline.nodes):,} ops, {len(series):,} watched values"
        self.summary += _samples_in_words(series)
        for root in reversed(findings):  # the gravest comes first, and has the last word
            for each in reversed(root.consequences):
                self._mark(each, "affected" if each.is_fault else "note")
        for root in reversed(findings):
            self._mark(root, "fault" if root.is_fault else "note")

    def value_of(self, finding: Finding) -> Value | None:
        return self.outline.by_place.get((finding.op_index, finding.blob))

    def _mark(self, finding: Finding, health: str) -> None:
        value = self.value_of(finding)
        if value and not (health == "note" and value.health in ("fault", "affected")):
            value.health, value.verdict = health, finding.kind

    def data(self, rows_on_page: int) -> dict[str, Any]:
        if self.has_graph:
            self.outline.fold()
        ops = {node: _op_data(node) for node in self.outline.nodes.values()}
        groups: list[dict[str, Any]] = []
        _flatten(grouped(self.outline), None, groups, ops)
        timelines: dict[History, Timeline] = {}
        values = list(map(_value_data, self.outline.values))
        for value, data in zip(self.outline.values, values, strict=True):
            if series := value.series:
                history = series._history
                if history not in timelines:
                    timelines[history] = Timeline(len(timelines), history, rows_on_page)
                data["history"] = timelines[history].series(series._row)
        return {
            "name": self.name,
            "hasGraph": self.has_graph,
            "groups": groups,
            "ops": list(ops.values()),
            "values": values,
            "timelines": [each.data() for each in timelines.values()],
            "findings": [
                {
                    "value": place.number,
                    "kind": each.kind,
                    "step": int(each.step),
                    "isFault": bool(each.is_fault),
                }
                | ({"message": each.message} if each is root else {})
                for root in self.findings
                for each in (root, *root.consequences)
                if (place := self.value_of(each))
            ],
        }


def _samples_in_words(series: Sequence[Series]) -> str:
    if not (totals := [each.total for each in {each._history for each in series}]):
        return ""
    if (samples := max(each.samples for each in totals)) == 1:
        return ", one sample"
    first, last = min(each.first_step for each in totals), max(each.last_step for each in totals)
    return f", {samples:,} samples of steps {first:,} to {last:,}"


def _flatten(
    group: Group, parent: int | None, groups: list[dict[str, Any]], ops: dict[Node, dict[str, Any]]
) -> None:
    number = len(groups)
    groups.append({"label": group.label, "parent": parent})
    for child in group.children:
        if isinstance(child, Group):
            _flatten(child, number, groups, ops)
        else:
            ops[child.node] |= {"group": number, "label": "/".join(child.path)}


def _op_data(node: Node) -> dict[str, Any]:
    """An op that is folded away gets no `group`."""
    data = {
        "index": node.index,
        "type": shown_type(node.op),
        "inputs": [each.number for each in node.inputs],
        "outputs": [each.number for each in node.outputs],
    }
    notes = {"name": node.op.name, "source": source_line_of(node.op)}
    return data | {key: text for key, text in notes.items() if text}


def _value_data(value: Value) -> dict[str, Any]:
    data: dict[str, Any] = {"label": value.label, "role": value.role, "at": value.write.op_index}
    if value.is_listed:
        data |= {"health": value.health, "verdict": value.verdict}
    if value.series:
        data |= {"shape": value.series.shape, "dtype": value.series.dtype.name}
        shares = {"updateRatio": value.series.update_ratio, "clipped": value.series.clipped}
        data |= {name: rounded(share) for name, share in shares.items() if share is not None}
    if value.statistics:
        data |= _figures(value.statistics) | {"l2": rounded(latest_norm(value))}
    # An infinite error is the worst, so it must stay apart from one that is unknown.
    return data | {
        name: str(error) if math.isinf(error) else float(f"{error:.6g}")
        for name, error in value.errors.items()
        if not math.isnan(error)
    }


def latest_norm(value: Value) -> float:
    """Of the last sample: a sum over the samples would grow with their number."""
    series = value.series
    return float(series._history.latest.greatest_norms[series._row]) if series else math.nan


def _figures(total: Statistics) -> dict[str, Any]:
    counts = even_counts(total, _TABLE_BINS)
    heights = np.ceil(9 * counts / max(counts.max(), 1e-9) - 1e-9).astype(int)
    return {
        name: rounded(getattr(total, name)) for name in ("min", "max", "mean", "std", "rms")
    } | {
        "count": total.count,
        "zeros": total.zeros,
        "nans": total.nans,
        "infs": total.infs,
        "bars": "".join(map(str, heights.tolist())),
    }
