"""Tables of numbers in CSV, TSV and their dialects. What could mean two things is refused.

`csv` finds the delimiter and the cells, and `float` says what is a number.
"""

import contextlib
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netgraph.io.atomic import PathLike, atomic_write
from netgraph.io.content import Source

_DELIMITERS, _LINES_SNIFFED = "\t;|, ", 200
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#*[,;\t])|sep=.$")  # not a spreadsheet's error cell
_DAMAGED_NUMBER = re.compile(r"[-+($€£]*\d.*|-*|\?|#.*|n/?a|null|none", re.IGNORECASE)
_WORD = re.compile(r"(?!nan|inf)\b[^\W\d]|[:/]", re.IGNORECASE)
_THOUSANDS = re.compile(r"^[+-]?[1-9]\d{0,2}([,'\u2019 \xa0\u202f]\d{3})+(?=$|[.eE])")
_WHOLE = re.compile(r"[+-]?\d{1,18}")
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """Each is worked out from the file unless given."""

    decimal: str | None = None
    skip_rows: int | None = None
    """How many lines come before the numbers."""


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Up to the last cell that is not empty."""
        return next(n for n in range(len(self.cells), 0, -1) if self.cells[n - 1])


def _number(cell: str, mark: str) -> int | float | None:
    text = cell.translate(_SWAP_MARKS) if mark == "," else cell
    text = _THOUSANDS.sub(lambda grouped: re.sub(r"[^\d+-]", "", grouped[0]), text)
    try:
        return None if "_" in text else int(text) if _WHOLE.fullmatch(text) else float(text)
    except ValueError:
        return None


def _marks(cell: str) -> list[str]:
    """The decimal marks with which it is a number."""
    return [mark for mark in ".," if _number(cell, mark) is not None]


def _sniffed(lines: Iterable[str], decimal: str | None) -> Iterator[str]:
    """The delimiter of each line that has one."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    for line in lines:
        row = re.sub(r'"[^"]*"|["\']', "0", line.strip()[:4096])
        spaced = " " in row and ", " not in row and all(map(_marks, row.split()))
        if spaced or (decimal == "," and '"' not in line):  # then commas are parts of numbers
            row = row.replace(",", "")
        with contextlib.suppress(csv.Error):
            yield sniffer.sniff(re.sub(r"([;|,])\s+", r"\1", row), _DELIMITERS).delimiter


def _delimiter(lines: Sequence[str], decimal: str | None) -> str:
    """What splits most rows. Those with only numbers go first, since titles would mislead."""
    rows = [*itertools.islice(filter(re.compile(r"(?i)\d|nan|inf").search, lines), _LINES_SNIFFED)]
    votes = list(_sniffed(itertools.filterfalse(_WORD.search, rows), decimal))
    return statistics.mode(votes or list(_sniffed(rows, decimal)) or "\t")


def _is_caption(row: _Row, width: int) -> bool:
    """Whether a row is a title or a header. A row of data with a typo must not pass."""
    filled = list(filter(None, row.cells))
    if any(map(_marks, filled)):
        return not _marks(filled[0]) and row.width < width
    return row.width != width or not all(map(_DAMAGED_NUMBER.fullmatch, filled))


def _counts_up(cells: Sequence[str]) -> bool:
    return all(map(_WHOLE.fullmatch, cells)) and bool((np.diff([*map(int, cells)]) == 1).all())


def _is_numbered(body: Sequence[_Row]) -> bool:
    return bool(body) and body[0].cells[0] in ("0", "1") and _counts_up([r.cells[0] for r in body])


def _split(rows: list[_Row], width: int) -> tuple[_Row | None, list[_Row]]:
    """The last caption above the data, and the data without repeats of it or notes below."""
    start = next(at for at, row in enumerate(rows) if not _is_caption(row, width))
    end = len(rows)
    while end > start + 1 and rows[end - 1].width < width:
        if any(_marks(cell) or re.match(r"[-+.,\d]", cell) for cell in rows[end - 1].cells):
            break
        end -= 1
    if not rows[start].cells[0] and _is_numbered(rows[start + 1 : end]):  # pandas: ",0,1,2"
        start += 1
    caption = rows[start - 1] if start else None
    return caption, [row for row in rows[start:end] if not caption or row.cells != caption.cells]


def _refuse_if_ambiguous(source: Source, body: list[_Row], by_commas: bool, titled: bool) -> None:
    first, texts = body[0], [",".join(row.cells[: row.width]) for row in body]
    pairs = first.width == 2 and all(re.fullmatch(r"-?\d+(,\d+)?", each) for each in texts)
    if by_commas and pairs and (titled or any(re.search(r"^-0,|,0\d", each) for each in texts)):
        raise source.error(
            f"is ambiguous: {texts[0]!r} on line {first.line} may be one number or two. "
            "Give --decimal , or --decimal ."
        )
    rest = (cell for row in body[1:] for cell in row.cells[: row.width])
    counts_up = first.width > 1 and _counts_up(first.cells[: first.width])
    if counts_up and not all(map(_WHOLE.fullmatch, rest)):
        raise source.error(
            f"is ambiguous: line {first.line} counts up, so it may be a header or data. "
            f"Give --skip-rows {first.line} or --skip-rows {first.line - 1}"
        )


def _decimal_mark(source: Source, body: list[_Row], delimiter: str) -> str:
    """The first cell that reads only one way decides."""
    doubt = None
    for line, cell in ((n, cell) for n, cells in body for cell in cells if {*".,"} & {*cell}):
        if len(marks := _marks(cell)) == 1:
            return marks[0]
        if marks and ("," in cell or delimiter == ";"):
            doubt = doubt or f"{cell!r} on line {line}"
    if doubt:
        raise source.error(
            f"is ambiguous: {doubt} may hold decimals or thousands. Give --decimal , or --decimal ."
        )
    return "."


def _values(source: Source, body: list[_Row], columns: range, mark: str) -> np.ndarray:
    table = []
    for row in body:
        if not row.width <= columns.stop <= len(row.cells):
            counts = f"{row.width} values on line {row.line}, but {columns.stop}"
            raise source.error(f"has {counts} on line {body[0].line}")
        table.append([_number(row.cells[at], mark) for at in columns])
        if None in table[-1]:
            cell = row.cells[at := columns[table[-1].index(None)]]
            what = f"{cell[:40]!r}, which is not a number," if cell else "an empty cell"
            hint = f": its decimal mark is {mark!r}" if _marks(cell) else ""
            raise source.error(f"has {what} on line {row.line}, column {at + 1}{hint}")
    return np.array(table)


def _columns(source: Source, header: _Row | None, body: list[_Row]) -> range:
    """Those that hold data: not a margin or row numbers, which have no name."""
    first = body[0]
    start = next(at for at in range(first.width) if any(any(r.cells[: at + 1]) for r in body))
    if header is None:
        return range(start, first.width)
    if (not header.cells[0] or header.width == first.width - 1) and _is_numbered(body):
        start, header = 1, header._replace(cells=[""] * bool(header.cells[0]) + header.cells)
    if not first.width <= header.width <= len(first.cells):
        raise source.error(
            f"names {header.width} columns on line {header.line}, but has {first.width} on line "
            f"{first.line}. If that is no header, give --skip-rows {first.line - 1}"
        )
    return range(0 if any(header.cells[:start]) else start, header.width)


def read_table(source: Source, options: TableOptions) -> np.ndarray:
    """Rows by columns: int64 if every cell is written as a whole number, and otherwise float64."""
    lines, skipped = source.text().replace("\u2212", "-").split("\n"), options.skip_rows or 0
    # Lines are blanked, not removed, so that messages count them as an editor does.
    lines = ["" if at < skipped or _COMMENT.match(line) else line for at, line in enumerate(lines)]
    delimiter = _delimiter(lines, options.decimal)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, list(map(str.strip, cells))) for cells in reader]
    except csv.Error as error:
        raise source.error(f"is not a table: {error}") from None
    header, body = None, [row for row in rows if any(row.cells)]
    widths = [row.width for row in body[:_LINES_SNIFFED] if any(map(_marks, row.cells))]
    if not widths:
        raise source.error("has no rows of numbers")
    if options.skip_rows is None:
        caption, body = _split(body, width := statistics.mode(widths))
        header = None if caption is None or caption.width == 1 < width else caption
        if header is None:
            by_commas = delimiter == "," and not options.decimal
            _refuse_if_ambiguous(source, body, by_commas, titled=caption is not None)
    columns = _columns(source, header, body)
    return _values(source, body, columns, options.decimal or _decimal_mark(source, body, delimiter))


def write_table(path: PathLike, array: np.ndarray, delimiter: str) -> None:
    """A line per index of the first axis, with the digits that it takes to read it back exactly."""
    rows = np.atleast_1d(array.astype(np.uint8) if array.dtype == bool else array)
    with atomic_write(path, "w") as file:
        file.writelines(delimiter.join(map(str, row.flat)) + "\n" for row in rows)
