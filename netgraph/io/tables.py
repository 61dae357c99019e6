"""Tables of numbers in CSV, TSV and their dialects. What could mean two things is refused."""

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

_DELIMITERS = "\t;|, "
_LINES_SNIFFED = 200
_GROUPING = " '\u2019\xa0\u202f"
_MISSING = re.compile(r"|-+|\?|#.*|n/?a|null|none", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#*[,;\t])|sep=.$")  # not a spreadsheet's error cell
_WORD = re.compile(r"(?!nan|inf)\b[^\W\d]|[:/]", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?[0-9]+")


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}([{other}{_GROUPING}][0-9]{{3}})+"
    digits = rf"({grouped}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"[+-]?(({digits})(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE | re.A)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _GROUPING),
    ",": str.maketrans(",", ".", "." + _GROUPING),
}


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """Each is worked out from the file unless given."""

    decimal: str | None = None
    skip_rows: int | None = None
    """How many lines come before the numbers."""


class _Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty last ones."""
    written: int = 0
    """How many there are with those."""


def _is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[_Row]:
    """The rows that hold anything."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _Row(reader.line_num, cells, len(raw))


def _sniffed(lines: Iterable[str], decimal: str | None) -> Iterator[str]:
    """The delimiter of each line that has one."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    for line in lines:
        row = re.sub(r'"[^"]*"|["\']', "0", line.strip()[:4096])
        spaced = " " in row and ", " not in row and all(map(_is_number, row.split()))
        if spaced or (decimal == "," and '"' not in line):  # then commas are parts of numbers
            row = row.replace(",", "")
        with contextlib.suppress(csv.Error):
            yield sniffer.sniff(re.sub(r"([;|,])\s+", r"\1", row), _DELIMITERS).delimiter


def _delimiter(lines: Sequence[str], decimal: str | None) -> str:
    """What splits most rows. Those with only numbers go first, since titles would mislead."""
    rows = list(
        itertools.islice(filter(re.compile(r"(?i)\d|nan|inf").search, lines), _LINES_SNIFFED)
    )
    votes = list(_sniffed(itertools.filterfalse(_WORD.search, rows), decimal))
    return statistics.mode(votes or list(_sniffed(rows, decimal)) or "\t")


def _is_caption(cells: list[str], width: int) -> bool:
    """Whether a row is a title, header or note. A row of data with a typo must not pass."""
    filled = [cell for cell in cells if cell]
    if all(_MISSING.fullmatch(cell) for cell in filled):
        return len(cells) != width
    if not any(map(_is_number, filled)):
        return not all(re.match(r"[-+($€£]*[0-9]", cell) for cell in filled) or len(cells) != width
    return not _is_number(filled[0]) and len(cells) < width


def _counts_up(cells: Sequence[str]) -> bool:
    return all(len(cell) < 20 and _WHOLE.fullmatch(cell) for cell in cells) and all(
        int(b) - int(a) == 1 for a, b in itertools.pairwise(cells)
    )


def _is_numbered(body: list[_Row]) -> bool:
    return body[0].cells[0] in ("0", "1") and _counts_up([row.cells[0] for row in body])


def _body(source: Source, rows: list[_Row], delimiter: str) -> list[_Row]:
    """The rows of data, without titles, header, notes and a column of row numbers."""
    widths = [len(row.cells) for row in rows[:_LINES_SNIFFED] if any(map(_is_number, row.cells))]
    if not widths:
        raise source.error("has no rows of numbers")
    width = max(widths, key=widths.count)
    start = next(at for at, row in enumerate(rows) if not _is_caption(row.cells, width))
    first, header = rows[start], rows[start - 1] if start else None
    under_first = [row.cells[0] for row in rows[start + 1 :]]
    if not first.cells[0] and under_first and all(under_first):  # pandas: ",0,1,2"
        header, start = first, start + 1
    body = [row for row in rows[start:] if header is None or row.cells != header.cells]
    while len(body) > 1 and len(body[-1].cells) < width and _is_note(body[-1].cells):
        body.pop()
    if header is None or len(header.cells) == 1 < width:
        _refuse_if_ambiguous(source, body, delimiter, header is not None)
        return body
    unnamed = not header.cells[0] or len(header.cells) == width - 1
    _refuse_empty_columns(source, header, body[0], unnamed and width == 1)
    if unnamed and len(header.cells) <= width and _is_numbered(body):
        return [_Row(row.line, row.cells[1:]) for row in body]
    if len(header.cells) != width and width > 1:
        raise source.error(
            f"names {len(header.cells)} columns on line {header.line}, but has {width} on line "
            f"{body[0].line}. If that is no header, give --skip-rows {body[0].line - 1}"
        )
    if header is first:
        raise source.error(f"has an empty cell on line {first.line}, column 1")
    return body


def _refuse_empty_columns(source: Source, header: _Row, row: _Row, only_numbered: bool) -> None:
    """An empty column is a margin only if it has no name."""
    least_missing = 1 if only_numbered else 0  # row numbers alone leave a column of data out
    cells = row.cells + [""] * max(row.written - len(row.cells), least_missing)
    for column, (name, cell) in enumerate(zip(header.cells, cells, strict=False), 1):
        if name and not cell:
            raise source.error(f"has an empty cell on line {row.line}, column {column}")


def _is_note(cells: list[str]) -> bool:
    return not any(_is_number(cell) or re.match(r"[-+.,0-9]", cell) for cell in cells)


def _refuse_if_ambiguous(source: Source, body: list[_Row], delimiter: str, titled: bool) -> None:
    first, rest = body[0], (cell for row in body[1:] for cell in row.cells)
    if len(first.cells) == 2 and delimiter == ",":
        pairs = [",".join(row.cells) for row in body]
        if all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", pair) for pair in pairs) and (
            titled or any(re.search(r"^-0,|,0[0-9]", pair) for pair in pairs)
        ):
            raise source.error(
                f"is ambiguous: {pairs[0]!r} on line {first.line} may be one number or two. "
                "Give --decimal , or --decimal ."
            )
    if len(first.cells) > 1 and _counts_up(first.cells) and not all(map(_WHOLE.fullmatch, rest)):
        raise source.error(
            f"is ambiguous: line {first.line} counts up, so it may be a header or data. "
            f"Give --skip-rows {first.line} or --skip-rows {first.line - 1}"
        )


def _cells(body: list[_Row]) -> Iterator[tuple[int, int, str]]:
    for row in body:
        for column, cell in enumerate(row.cells, 1):
            yield row.line, column, cell


def _decimal_mark(source: Source, body: list[_Row], delimiter: str) -> str:
    """The first cell that reads only one way decides."""
    doubt = None
    for line, _, cell in _cells(body):
        if "." in cell or "," in cell:
            marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
            if marks and ("," in cell or delimiter == ";"):
                doubt = doubt or f"{cell!r} on line {line}"
    if doubt:
        raise source.error(
            f"is ambiguous: {doubt} may hold decimals or thousands. Give --decimal , or --decimal ."
        )
    return "."


def _values(source: Source, body: list[_Row], mark: str) -> np.ndarray:
    width = len(body[0].cells)
    for row in body:
        if len(row.cells) != width:
            raise source.error(
                f"has {len(row.cells)} values on line {row.line}, but {width} on line {body[0].line}"
            )
    margin = next(at for at in range(width) if any(row.cells[at] for row in body))
    is_number, to_python, texts = _NUMBER[mark].fullmatch, _TO_PYTHON[mark], []
    for line, column, cell in _cells(body):
        if is_number(cell):
            texts.append(cell.translate(to_python))
        elif column > margin:
            what = f"{cell[:40]!r}, which is not a number," if cell else "an empty cell"
            hint = f": its decimal mark is {mark!r}" if _is_number(cell) else ""
            raise source.error(f"has {what} on line {line}, column {column}{hint}")
    is_whole = all(len(text) < 19 and _WHOLE.fullmatch(text) for text in texts)
    return np.array(texts, np.int64 if is_whole else np.float64).reshape(len(body), -1)


def read_table(source: Source, options: TableOptions) -> np.ndarray:
    """Rows by columns: int64 if every cell is written as a whole number, and otherwise float64."""
    lines = source.text().replace("\u2212", "-").split("\n")
    skipped = options.skip_rows or 0
    # Lines are blanked, not removed, so that messages count them as an editor does.
    lines = ["" if at < skipped or _COMMENT.match(line) else line for at, line in enumerate(lines)]
    try:
        delimiter = _delimiter(lines, options.decimal)
        body = list(_rows((f"{line}\n" for line in lines), delimiter))
    except csv.Error as error:
        raise source.error(f"is not a table: {error}") from None
    if not body:
        raise source.error("has no rows of numbers")
    if options.skip_rows is None:
        body = _body(source, body, "" if options.decimal else delimiter)
    return _values(source, body, options.decimal or _decimal_mark(source, body, delimiter))


def write_table(path: PathLike, array: np.ndarray, delimiter: str) -> None:
    """A line per index of the first axis, with the digits that it takes to read it back exactly."""
    rows = np.atleast_1d(array.astype(np.uint8) if array.dtype == bool else array)
    with atomic_write(path, "w") as file:
        file.writelines(delimiter.join(map(str, row.flat)) + "\n" for row in rows)
