import math

import pandas as pd
import pytest

from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.records import read_records
from cliplake.catalog.sources.records.documents import read_document
from cliplake.errors import SourceError

CLEAN = "id,mass,n,ok,note\n007,1.5,3,true,é\n1.10,0.25,4,false,\n1e5,2,-5,true,a b\n"
ROWS = [
    {"id": "007", "mass": 1.5, "n": 3, "ok": True, "note": "é"},
    {"id": "1.10", "mass": 0.25, "n": 4, "ok": False, "note": None},
    {"id": "1e5", "mass": 2.0, "n": -5, "ok": True, "note": "a b"},
]
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25")


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        for number, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / f"m{number}.csv").write_bytes(data)
        return read_records(open_files(tmp_path), ["*.csv"], **options)

    return read


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Clips of May, final\n\n" + CLEAN,
    "padded title": "Clips of May;;;;\nExported;2026;;;\n;;;;\n" + SEMICOLONS,
    "comment": "# id, mass, n, ok, note, by a script\n" + CLEAN,
    "units": CLEAN.replace("note\n", "note\n,[kg],m/s^2,-,\n"),
    "no units": CLEAN.replace("note\n", "note\n-,-,-,-,-\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "total row": CLEAN + "Total,3.75,2,,\n",
    "minus sign": CLEAN.replace("-", "\u2212"),
    "repeated header": CLEAN.replace("1e5", CLEAN.split()[0] + "\n1e5"),
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_people_save_it(read, form):
    assert read(SAVED[form]).table.to_pylist() == ROWS


def test_the_last_columns_may_be_empty_in_most_rows(read):
    table = read("Title,,,\nid,path,a,b\nx,p,,\ny,q,,\nz,r,1,2\n").table
    assert table.column_names == ["id", "path", "a", "b"]


def test_types_come_from_every_file_whatever_its_headers_case(read):
    table = read("Code,mass\n" + "1,1\n" * 21_000, "MASS;code\n1,6;007\n").table
    assert table[20_999:].to_pylist() == [{"Code": "1", "mass": 1.0}, {"Code": "007", "mass": 1.6}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["0.30000000000000004", "1E-3", "NA", "+.5"], [0.1 + 0.2, 0.001, None, 0.5]),
        (['"1,234.5"', "2.5"], [1234.5, 2.5]),
        (['"1.234,5"', '"2,5"'], [1234.5, 2.5]),
        (["1\u00a0200.5", "2"], [1200.5, 2]),
        (["1e999", "1"], ["1e999", "1"]),
        (["-inf", "1"], [-math.inf, 1]),
        (["NA", "none"], ["NA", "none"]),
        (["01-02-2024", "yes"], ["01-02-2024", "yes"]),
        (['"1,2"', '"1,2,3"'], ["1,2", "1,2,3"]),
        (["[a]", "[1]"], ["[a]", "[1]"]),
    ],
)
def test_cells_keep_their_values(read, cells, values):
    assert read("v\n" + "\n".join(cells)).table["v"].to_pylist() == values


def test_a_cell_that_keeps_a_column_from_being_numbers_is_named(read):
    (note,) = read("mass\n1.5\n2\n#DIV/0!\n").notes
    assert "m0.csv:4: '#DIV/0!' in column 'mass'" in note


def test_columns_that_a_recipe_takes_for_ids_stay_text(read):
    content = "take,mass\n1.10,1.10\n1.1,1.1\n"
    assert read(content, labels=["TAKE"]).table.to_pydict() == {
        "take": ["1.10", "1.1"],
        "mass": [1.1, 1.1],
    }


def test_lists_and_objects_as_pandas_saves_them(read):
    rows = [
        {"cohorts": ["a", "b's"], "physics": {"g": 9.81, "on": True}, "note": 'x,"y"\nz'},
        {"cohorts": [], "physics": {"g": 1.0, "on": None}, "note": "w"},
    ]
    found = read(pd.DataFrame(rows).to_csv())
    assert found.table.drop_columns("column_1").to_pylist() == rows
    assert found.locate(1).endswith("m0.csv:4")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\na,b\n1,2\n\n1,2,3\n4,5\n6,7\n", r"csv:5: 3 cells under a header of 2"),
        ("a,b\n1,2,3\n1,2,3\n", r"csv:2: 3 cells under a header of 2"),
        ("a,b,c\n1,2,3\n4,5\n", r"csv:3: 2 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', r"csv:3: malformed CSV"),
        ("x,clips/x.npz\ny,clips/y.npz\n", r"csv:1: .*add a header row"),
        ("a,a\n1,2\n", r"csv:1: two columns are headed 'a'"),
        ("a,b\n1,2\n3,é\n".encode("cp1252"), r"csv:3: not UTF-8"),
        ('a,b\nx,2\ny,"1,234"\n', r"csv:3: '1,234' in column 'b' may have"),
        ("a;b\n0,5;2\n0,25;1.234\n", r"csv:3: '1.234' in column 'b' may have"),
        ("a\n" + "x" * (2**24 + 1), r"csv:2: the line is longer"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_bad_or_ambiguous_row_is_named(read, content, cause):
    with pytest.raises(SourceError, match=cause):
        read(content)


@pytest.mark.parametrize("first", ["ERR,ERR", "m,1", "NaN,NaN", "NA,n/a"])
def test_a_first_row_that_is_not_all_units_is_a_record(read, first):
    assert len(read(f"x,y\n{first}\n1,2\n3,4\n").table) == 3


def test_a_sidecar_keeps_a_first_step_whose_values_are_missing(tmp_path):
    (tmp_path / "steps.csv").write_text("x,y\nNA,NA\n1,2\n")
    steps = read_document(open_files(tmp_path), "steps.csv")
    assert steps == [{"x": None, "y": None}, {"x": 1, "y": 2}]


def test_rows_below_the_units_keep_their_line_numbers(read):
    assert read("x,y\ns,m\n1,2\n3,4\n").locate(1).endswith(":4")
