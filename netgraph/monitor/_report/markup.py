"""The parts of the page that need no script: the findings and a plain table."""

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from netgraph.ir.origin import shown_type
from netgraph.monitor._finding import Finding, op_in_words
from netgraph.monitor._report.outline import Value
from netgraph.monitor._report.run import Run, latest_norm
from netgraph.monitor._series import op_of
from netgraph.monitor._terminal import consequences_in_words, number, percent

_MOST_CONSEQUENCES, _LONG_TABLE = 40, 500_000
_ERRORS = {"error": "error", "localError": "own error", "cosine": "cosine", "snr": "SNR, dB"}


def _address(value: Value, run_number: int) -> str:
    """The script's address of a value is also the id of its row in the plain table."""
    return f"blob={quote(value.label, errors='replace')}" + f"&amp;run={run_number}" * (
        run_number > 1
    )


def _place(finding: Finding, run: Run, run_number: int) -> str:
    value = run.value_of(finding)
    link = f' href="#{_address(value, run_number)}"' if value else ""
    kind, op = escape(finding.kind), escape(op_in_words(finding))
    return f"<strong>{kind}</strong> at {op}, <a{link}>{escape(finding.blob)}</a>"


def _finding(finding: Finding, run: Run, run_number: int) -> str:
    later = [
        f"<li>{_place(each, run, run_number)}: {escape(each.message)}</li>"
        for each in finding.consequences[:_MOST_CONSEQUENCES]
    ]
    later += ["<li>…</li>"] * (len(finding.consequences) > _MOST_CONSEQUENCES)
    folded = "".join(
        f"<details><summary>{escape(words)}</summary><ul>{''.join(later)}</ul></details>"
        for words in consequences_in_words(finding)
    )
    health, place = "fault" if finding.is_fault else "note", _place(finding, run, run_number)
    known = [("First at ", finding.position), ("In ", finding.sample), ("From ", finding.built_at)]
    facts = " · ".join(
        f"{words}{fact}" for words, fact in known if fact and str(fact) not in finding.message
    )
    text = f"<p>{escape(finding.message)}</p>" + f"<small>{escape(facts)}</small>" * bool(facts)
    return f'<li class="{health}">{place}{text}{folded}</li>'


def _findings(run: Run, run_number: int) -> str:
    """Notes are folded under a fault, so that the fault stands out."""
    faults = [_finding(each, run, run_number) for each in run.findings if each.is_fault]
    notes = [_finding(each, run, run_number) for each in run.findings if not each.is_fault]
    if faults:
        headline = f'<mark class="fault">{len(faults):,} fault{"s" * (len(faults) > 1)}</mark>'
    else:
        health = "healthy" if run.verdict == "No faults" else "unwatched"
        headline = f'<mark class="{health}">{escape(run.verdict)}</mark>'
    lists = f"<ul>{''.join(faults or notes)}</ul>"
    if faults and notes:
        count = f"{len(notes):,} note{'s' * (len(notes) > 1)}"
        lists += f"<details><summary>{count}</summary><ul>{''.join(notes)}</ul></details>"
    heading = f"<h2><b>{escape(run.name)}</b> {headline} <span>{escape(run.summary)}</span></h2>"
    return f'<article>{heading}<div class="list">{lists}</div></article>'


def findings_markup(runs: Sequence[Run]) -> str:
    return "".join(_findings(run, run_number) for run_number, run in enumerate(runs, 1))


def _cells(value: Value) -> dict[str, str]:
    cells = {
        "health": value.verdict,
        "op": f"{value.write.op_index} {shown_type(op_of(value.write))}",
    }
    cells["role"] = value.role
    if value.series:
        cells["shape"] = "×".join(map(str, value.series.shape))  # noqa: RUF001
    if total := value.statistics:
        cells |= {name: number(getattr(total, name)) for name in ("min", "max", "mean", "std")}
        cells["last L2 norm"] = number(latest_norm(value))
        cells["zeros"] = percent(total.zeros, total.count)
        cells["NaN/inf"] = f"{total.nans + total.infs:,}"
    return cells | {_ERRORS[name]: f"{error:.4g}" for name, error in value.errors.items()}


def _table(run: Run, run_number: int) -> str:
    """Cells leave out their end tags, as HTML allows: there can be half a million."""
    rows = {value: _cells(value) for value in run.outline.values if value.is_listed}
    columns = list(dict.fromkeys(name for cells in rows.values() for name in cells))
    lines = [f"<caption>{escape(run.name)}</caption><tr><th>blob<th>{'<th>'.join(columns)}"]
    lines += [
        f'<tr id="{_address(value, run_number)}" class="{value.health}"><th>{escape(value.label)}'
        + "".join(f"<td>{escape(cells.get(name, ''))}" for name in columns)
        for value, cells in rows.items()
    ]
    return "<table>" + "\n".join(lines) + "</table>"


def table_markup(runs: Sequence[Run]) -> str:
    """A browser that runs scripts skips a <noscript> quickly. One that only blocks them hides it too."""
    tables = "".join(_table(run, run_number) for run_number, run in enumerate(runs, 1))
    return f"<noscript>{tables}</noscript>" if len(tables) > _LONG_TABLE else tables
