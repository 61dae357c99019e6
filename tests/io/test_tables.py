import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from netgraph import FileError
from netgraph.io.content import opened
from netgraph.io.tables import TableOptions, read_table, write_table

CLEAN = "1.5,-2,1234.5\n0.25,4,6\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with opened(path) as source:
            return read_table(source, TableOptions(**options))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "   ").replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        f"größe,b,c\n{CLEAN}".encode("cp1252"),
        f"Readings\nExported,2024,\n\na,b,c\n{CLEAN},,\nSource: the lab\n",
        f"# saved by NumPy, 1, 2\n{CLEAN}",
        'sep=;\n"1,5";"\u22122";"1.234,5"\n0,25;4;6;\n',
        '1.5,-2,"1,234.5"\n2.5e-1, +4, 6.',
        ",0,1,2\n0,1.5,-2,1234.5\n1,0.25,4,6\n",
        '"a" "b" "c"\n"1" 1.5 -2 1234.5\n"2" 0.25 4 6\n',
        ",,,\n,a,b,c\n,1.5,-2,1234.5\n,0.25,4,6\n",
        "a,b,c\n1.5,-2,1234.5\na,b,c\n0.25,4,6\n",
    ],
)
def test_a_dialect_gives_the_clean_result(read, content):
    assert read(content).tolist() == [[1.5, -2, 1234.5], [0.25, 4, 6]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"1.5,oops,3\n{CLEAN}", "'oops'.* line 1, column 2"),
        (f"n/a,n/a,n/a\n{CLEAN}", "'n/a'.* line 1"),
        (f"#DIV/0!,1,2\n{CLEAN}", "line 1, column 1"),
        (f"{CLEAN}####,1,2\n", "line 3, column 1"),
        (f",1,2\n{CLEAN}", "empty cell on line 1"),
        (f"{CLEAN}1,,3\n", "empty cell on line 3, column 2"),
        (f"{CLEAN}\n1,2\n", "2 values on line 4"),
        (f"{CLEAN}1e", "line 3"),
        ("a,b\n1,5,2,5\n", "names 2 columns"),
        ("1,5;2.5\n", "decimal mark is ','"),
        ("a,b\n", "no rows"),
        ("height\nabout 1.5\n2.25\n3.5\n", "line 2"),
        ("height\n\uff11\uff0e\uff15\n2.25\n", "not a number, on line 2"),
        (f"{CLEAN}2024_01,1,2\n", "line 3, column 1"),
        ("a,b\n1.5,\n2.5,\n", "empty cell on line 2, column 2"),
        (",a,b\n0,1.5,\n1,2.5,\n", "empty cell on line 2, column 3"),
        (",a,b\n0,1.5\n1,2.5\n", "names 3 columns"),
        (",a,b\n0,,1.5\n1,,2.5\n", "empty cell on line 2"),
        ("a,b\n,1.5\n,2.5\n", "empty cell on line 2, column 1"),
    ],
)
def test_a_fault_is_named(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,234;2,500\n", {"decimal": ","}, [[1.234, 2.5]]),
        ("1.234;2.500\n", {"decimal": ","}, [[1234, 2500]]),
        ("height\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("1,05\n2,5\n", {"decimal": "."}, [[1, 5], [2, 5]]),
        ("0,1\n0.5,2.5\n", {"skip_rows": 1}, [[0.5, 2.5]]),
        ("0,1\n0.5,2.5\n", {"skip_rows": 0}, [[0, 1], [0.5, 2.5]]),
    ],
)
def test_what_is_ambiguous_needs_an_option(read, content, options, expected):
    with pytest.raises(FileError, match="ambiguous"):
        read(content)
    assert read(content, **options).tolist() == expected


def test_whole_numbers_stay_exact(read):
    assert read("9007199254740993\n-1\n").tolist() == [[9007199254740993], [-1]]


@given(
    arrays.arrays(np.float32, arrays.array_shapes(min_dims=2, max_dims=2)), st.sampled_from(",\t")
)
def test_what_is_written_reads_back(read, tmp_path_factory, array, delimiter):
    write_table(path := tmp_path_factory.getbasetemp() / "written.csv", array, delimiter)
    np.testing.assert_array_equal(read(path.read_bytes()).astype(np.float32), array)


PIECES = [*'0123456789,,;;..\n\n\t "-+e#|a', "nan", "1,5", "1.234", "9" * 30, "\r", "\xa0", "٣"]


@settings(max_examples=12 * settings().max_examples)
@given(
    st.lists(st.sampled_from(PIECES)), st.sampled_from([None, ",", "."]), st.sampled_from([None, 1])
)
def test_any_text_is_a_table_or_a_file_error(read, pieces, decimal, skip_rows):
    try:
        table = read("".join(pieces), decimal=decimal, skip_rows=skip_rows)
    except FileError:
        return
    assert table.ndim == 2 and table.size


def test_row_numbers_alone_are_no_table(read):
    with pytest.raises(FileError, match="empty cell on line 2, column 2"):
        read(",a,b\n0,,\n1,,\n")
