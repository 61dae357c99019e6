"""What watched blobs become: statistics, findings, logs and a report."""

from netgraph.monitor._diagnose import diagnose
from netgraph.monitor._diff import diff
from netgraph.monitor._difference import Difference
from netgraph.monitor._finding import Finding
from netgraph.monitor._log_reports import ReportServer, write_report
from netgraph.monitor._monitor import Monitor
from netgraph.monitor._reduce import Reduced, reduce
from netgraph.monitor._series import Period, Series
from netgraph.ops.statistics.summary import Statistics

__all__ = [
    "Difference",
    "Finding",
    "Monitor",
    "Period",
    "Reduced",
    "ReportServer",
    "Series",
    "Statistics",
    "diagnose",
    "diff",
    "reduce",
    "write_report",
]
