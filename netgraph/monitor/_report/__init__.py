"""The HTML report: one file, whose findings and table need no script."""

from collections.abc import Sequence

from netgraph.monitor._finding import Finding
from netgraph.monitor._report.errors import write_error_report
from netgraph.monitor._report.page import render_page
from netgraph.monitor._report.run import Run
from netgraph.monitor._series import NetMap, Series

__all__ = ["render_report", "write_error_report"]


def render_report(net: NetMap, series: Sequence[Series], findings: Sequence[Finding]) -> str:
    return render_page([Run(net, series, findings)])
