"""The report of a comparison, coloured by error."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from netgraph.io.atomic import PathLike, atomic_write
from netgraph.modifiers._base import as_net
from netgraph.monitor._finding import Finding, finding_at
from netgraph.monitor._report.page import render_page
from netgraph.monitor._report.run import Run
from netgraph.monitor._series import NetMap

Place = tuple[int, str]
"""An op's number and the blob that it writes."""

_MEASURES = {"error": "error", "local_error": "localError", "cosine": "cosine", "snr_db": "snr"}
_WORST_SHOWN = 3


def write_error_report(
    path: PathLike,
    net: Any,
    errors: Mapping[str, float] | Iterable[Any],
    *,
    summary: str = "",
    notes: Mapping[str, str] | None = None,
    local_errors: Mapping[str, float] | None = None,
) -> None:
    """`errors` are `Difference`s, or relative errors by blob. A name means the blob's last write."""
    net_map = NetMap(as_net(net).Proto())
    writes = {(write.op_index, write.blob): write for write in net_map.writes}
    last = {blob: (index, blob) for index, blob in writes}
    measured: dict[Place, dict[str, float]] = {}

    def finding(kind: str, place: Place, message: str, is_fault: bool) -> Finding:
        return finding_at(writes[place], kind, message, is_fault=is_fault)

    differing: list[Finding] = []
    differences: Iterable[Any] = () if isinstance(errors, Mapping) else errors
    for each in differences:
        if (place := (each.op_index, each.blob)) in writes:
            given = {key: getattr(each, field, None) for field, key in _MEASURES.items()}
            measured[place] = {key: float(v) for key, v in given.items() if v is not None}
            differing += [] if each.agrees else [finding("differs", place, each.message, True)]
    by_name = {"error": errors if isinstance(errors, Mapping) else None, "localError": local_errors}
    for key, numbers in by_name.items():
        for blob in (numbers or {}).keys() & last.keys():
            error = float((numbers or {})[blob])
            measured.setdefault(last[blob], {})[key] = math.inf if math.isnan(error) else error

    findings = differing[:1]
    for first in findings:
        first.consequences = differing[1:]
    own = {
        place: each["localError"]
        for place, each in measured.items()
        if each.get("localError", 0) > 0
    }
    for place in sorted(own, key=own.__getitem__, reverse=True)[:_WORST_SHOWN]:
        message = f"Its own error, {own[place]:.2g}, is among the largest."
        findings.append(finding("error", place, message, False))
    findings += [finding("note", last[b], t, False) for b, t in (notes or {}).items() if b in last]

    run = Run(net_map, [], findings)
    run.summary = f"{len(run.outline.nodes):,} ops, {len(measured):,} compared values"
    run.verdict = "No faults" if measured else "Nothing was compared"
    run.summary += f", {summary}" if summary else ""
    for place, value in run.outline.by_place.items():
        value.errors = measured.get(place, {})
        if value.errors and not value.is_listed:
            value.health, value.verdict = "healthy", "ok"
    page = render_page([run])
    with atomic_write(path, "w") as file:
        file.write(page)
