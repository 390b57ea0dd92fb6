import errno
import gzip
import io
import json
import math
import random
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.records import from_rows, json_files, read_json, read_records, spill
from cliplake.errors import SourceError


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix=".jsonl", **options):
        for number, content in enumerate(contents):
            if isinstance(content, list):
                content = "".join(json.dumps(row) + "\n" for row in content)
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / f"m{number}{suffix}").write_bytes(data)
        names = [f"m{number}{suffix}" for number in range(len(contents))]
        return read_records(open_files(tmp_path), names, **options)

    return read


@pytest.fixture
def small_pieces(monkeypatch):
    """Every few lines are a piece, so that both parsers and the joins between them are used."""
    monkeypatch.setattr(json_files, "_FIRST_PIECE_BYTES", 8)
    monkeypatch.setattr(json_files, "_PIECE_BYTES", 200)


def stored(table):
    """The rows after a round trip through DuckDB and Parquet."""
    file = io.BytesIO()
    pq.write_table(duckdb.connect().from_arrow(table).to_arrow_table(), file)
    return pq.read_table(file).to_pylist()


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def test_keys_and_fractions_first_seen_in_the_last_row_are_kept(read):
    rows = [{"mass": 1, "physics": {"g": 9}}] * 20_480
    last = {"mass": 1.6, "physics": {"g": 9, "drag": 0.25}, "panel": True}
    table = read([*rows, last]).table
    assert table[-1:].to_pylist() == [last]
    assert without_nulls(table[:1].to_pylist()) == rows[:1]


@pytest.mark.parametrize("order", [1, -1])
def test_empty_values_take_their_type_from_another_file(read, order):
    empty = {"events": [], "camera": {}, "note": None}
    full = {"events": [{"frame": 3, "pair": [0, 1]}], "camera": {"fov": 0.5}, "note": "x"}
    rows = stored(read(*[[empty], [full]][::order]).table)[::order]
    assert rows == [{"events": [], "camera": {"fov": None}, "note": None}, full]


def test_values_that_are_always_empty_can_be_stored(read):
    row = {"a": [], "b": {}, "c": None, "d": {"e": {}, "f": [None], "g": [{}]}}
    expected = {"a": [], "b": "{}", "c": None, "d": {"e": "{}", "f": [None], "g": ["{}"]}}
    assert stored(read([row]).table) == [expected]


def test_sparse_and_wide_records_stay_columns(read):
    wide = {f"k{number}": number for number in range(300)}
    table = read([wide | {"nested": wide}, *[{}] * 10]).table
    assert stored(table)[0] == wide | {"nested": wide}
    assert table["k7"].null_count == 10


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2**63 - 1, -(2**63)], pa.int64()),
        ([1, 2**64 - 1], pa.uint64()),
        ([-1, 2**64 - 1], pa.decimal128(38, 0)),
        ([1, 2**70 + 1], pa.decimal128(38, 0)),
        ([1, 0.1 + 0.2, 5e-324, 1.7976931348623157e308, 2**53], pa.float64()),
        (["x", "2020-01-02", "01-02-03", "007", "1e5", "12:30:00", "", "é😀"], pa.string()),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_values_arrive_exactly(read, small_pieces, values, kind, order):
    values = [value for value in values[::order] for _ in range(20)]
    table = read([{"v": value, "in": {"list": [value]}} for value in values]).table
    assert table["v"].type == kind
    assert [row["v"] for row in stored(table)] == values
    assert [row["in"]["list"][0] for row in stored(table)] == values


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1, 2.5, "heavy", None], ["1", "2.5", "heavy", None]),
        ([0.5, 2**53 + 1], ["0.5", "9007199254740993"]),
        ([1.5, True], ["1.5", "true"]),
        ([2**128], [str(2**128)]),
        ([2**70, "12"], [str(2**70), "12"]),
        ([{"a": 1}, {"b": 2}, [1]], ['{"a": 1}', '{"b": 2}', "[1]"]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_field_that_no_type_holds_is_text_with_a_note(read, small_pieces, values, texts, order):
    found = read([{"v": value} for value in values[::order] for _ in range(20)])
    assert found.table["v"].to_pylist() == [text for text in texts[::order] for _ in range(20)]
    assert "'v'" in found.notes[0]


def test_a_nested_clash_leaves_its_siblings_typed(read):
    found = read([{"p": {"mass": 1, "g": 9.8}}], [{"p": {"mass": "heavy", "g": 1}}])
    assert found.table["p"].to_pylist() == [{"mass": "1", "g": 9.8}, {"mass": "heavy", "g": 1}]


def test_keys_that_differ_by_case_are_both_kept(read):
    found = read([{"K": 1, "k": 2, "k_1": 3, "c": [{"R": 4, "r": 5}]}, {"c": None}])
    assert stored(found.table)[0] == {"K": 1, "k_2": 2, "k_1": 3, "c": [{"R": 4, "r_1": 5}]}
    assert len(found.notes) == 2


def test_nan_and_infinity_are_numbers(read):
    nan, infinity, one = read('{"v": NaN}\n{"v": -Infinity}\n{"v": 1}').table["v"].to_pylist()
    assert math.isnan(nan)
    assert (infinity, one) == (-math.inf, 1)


ROWS = [{"id": "007", "note": "é\u2028"}, {"id": "1.10", "note": None}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".JSONL", ".txt", ""])
@pytest.mark.parametrize(
    "content",
    [
        LINES.rstrip(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\n" + LINES.replace("\n", "  \n \n"),
        json.dumps(ROWS, indent=2),
    ],
)
def test_json_as_people_save_it(read, content, suffix):
    assert read(content, suffix=suffix).table.to_pylist() == ROWS


def test_a_byte_order_mark_does_not_make_a_file_be_decoded_whole(read, small_pieces, monkeypatch):
    monkeypatch.delattr(json_files, "open_text")
    assert read((LINES * 20).encode("utf-8-sig")).table.to_pylist() == ROWS * 20


def test_gzip(read):
    data = gzip.compress(LINES.encode())
    assert read(data, suffix=".jsonl.gz").table.to_pylist() == ROWS
    assert read(LINES, suffix=".jsonl.gz").table.to_pylist() == ROWS  # as a browser may save it
    with pytest.raises(SourceError, match="cut-off gzip"):
        read(data[:-12], suffix=".jsonl.gz")


def test_records_inside_a_document(read):
    document = json.dumps({"data": {"Episodes": ROWS}, "by_id": {"a": {"n": 1}, "b": {"n": 2}}})
    found = read(document, suffix=".json", records="data.episodes")
    assert found.table.to_pylist() == ROWS
    assert found.locate(1).endswith("m0.json, record 2")
    keyed = read(document, suffix=".json", records="by_id").table
    assert keyed.to_pylist() == [{"key": "a", "n": 1}, {"key": "b", "n": 2}]
    with pytest.raises(SourceError, match=r"no key 'clips' \(it has data, by_id\)"):
        read(document, suffix=".json", records="clips")


def test_rows_are_located_across_files_pieces_and_blank_lines(read, small_pieces):
    text = "".join("\n" if line % 37 == 0 else f'{{"line": {line}}}\n' for line in range(1, 200))
    found = read(text, "", text)
    half = len(found.table) // 2
    for row, line in enumerate(found.table["line"].to_pylist()):
        assert found.locate(row).endswith(f"m{0 if row < half else 2}.jsonl:{line}")
    assert found.counts == (("m0.jsonl", half), ("m2.jsonl", half))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1', "malformed JSON"),
        (b'{"a": 1} {"a": 2}', "malformed JSON"),
        (b"[1]", "not a JSON object"),
        (b"null", "not a JSON object"),
        (b'{"a": 1, "a": 2}', "'a' appears twice"),
        (b'{"b": "\xe9"}', "not UTF-8"),
        (b'{"b": "\\ud800"}', "surrogate"),
        (b'{"\\ud800": 1}', "surrogate"),
        (b'{"a": ' + b"1" * 5000 + b"}", "4300 digits"),
        (b'{"c": ' + b"[" * 33 + b"]" * 33 + b"}", "more than 32 deep"),
        (b'{"c": ' + b"[" * 10**6 + b"]" * 10**6 + b"}", "more than 32 deep"),
        (b'{"b": "' + b"x" * 2**24 + b'"}', "longer than 16 MiB"),
        (json.dumps(dict.fromkeys(range(2001))).encode(), "more than 2,000 different fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(read, line, cause):
    good = b'{"a": 1, "b": "x"}\n'
    with pytest.raises(SourceError, match=rf"m0\.jsonl:9001: .*{cause}"):
        read(good * 9000 + line + b"\n" + good)


@pytest.mark.parametrize(
    ("content", "suffix", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\n", ".jsonl", "git lfs pull"),
        ("<!DOCTYPE html>\n<p>Sign in", ".csv", "a web page"),
        (b"PK\x03\x04", ".csv", "workbook"),
        (b"PAR1 and no more", ".parquet", "not readable as Parquet"),
        ('[\n{"a": 1},\n]', ".json", r"m0\.json:\d: malformed"),
        ("3", ".json", "holds no records"),
        ("{}\n", ".jsonl", "no fields"),
    ],
)
def test_a_bad_file_is_named(read, content, suffix, cause):
    with pytest.raises(SourceError, match=cause):
        read(content, suffix=suffix)


def test_an_object_used_as_a_dictionary_is_json_text(read):
    rows = [{"hashes": {f"clip{number}.npz": number}} for number in range(2500)]
    found = read(rows)
    assert [json.loads(text) for text in found.table["hashes"].to_pylist()] == [
        row["hashes"] for row in rows
    ]


def test_parquet_files_with_different_schemas(tmp_path):
    first = {"mass": pa.array([1], pa.int8()), "split": pa.array(["a"]).dictionary_encode()}
    second = {"mass": [1.6], "split": pa.array(["b"], pa.large_string()), "late": [Decimal("1.5")]}
    pq.write_table(pa.table(first), tmp_path / "2.parquet")
    pq.write_table(pa.table(second), tmp_path / "10.parquet")
    assert read_records(open_files(tmp_path), ["*.parquet"]).table.to_pylist() == [
        {"mass": 1.0, "split": "a", "late": None},
        {"mass": 1.6, "split": "b", "late": Decimal("1.5")},
    ]
    with pytest.raises(SourceError, match=r"\*\.csv: no such file"):
        read_records(open_files(tmp_path), ["*.csv"])


def test_python_rows_may_hold_numpy_values():
    rows = [{"seed": np.uint64(2**64 - 1), "eye": np.eye(2)}, {"seed": 1, "eye": ((1, 2),)}]
    found = from_rows(rows, ["a.npz", "b.npz"])
    assert found.table.to_pylist() == [
        {"seed": 2**64 - 1, "eye": [[1, 0], [0, 1]]},
        {"seed": 1, "eye": [[1, 2]]},
    ]
    assert found.locate(1) == "b.npz"


def test_a_compact_table_is_smaller_and_has_the_same_values(read):
    rows = [
        {"path": f"clips/{n}.npz", "member": f"clips/{n}.npz", "archive": f"{n // 500:064}"}
        for n in range(20_000)
    ]
    rows[15_000]["member"] = "moved.npz"
    rows.append({"path": "a", "member": None, "archive": None})
    plain, compact = read(rows).table, read(rows, compact=True).table
    assert stored(compact) == rows
    assert compact.get_total_buffer_size() < plain.get_total_buffer_size() / 2


@pytest.mark.parametrize("compact", [False, True])
def test_records_kept_on_disk_are_the_same_and_mapped(read, monkeypatch, compact):
    rows = [{"path": f"{n}.npz", "member": f"{n}.npz", "at": [{"x": n}]} for n in range(20_000)]
    monkeypatch.setattr(spill, "_MOST_HELD_BYTES", 0)
    found = read(rows, compact=compact)
    assert found.table.to_pylist() == rows
    assert found.locate(19_999).endswith(":20000")
    assert not any(chunk.buffers()[2].is_mutable for chunk in found.table["path"].chunks)


def test_a_full_temporary_disk_gives_the_remedy(read, monkeypatch):
    def write(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "_MOST_HELD_BYTES", 0)
    monkeypatch.setattr(spill, "_write", write)
    with pytest.raises(SourceError, match=r"No space left.*TMPDIR"):
        read(ROWS)


def test_parquet_rows_are_located_across_blocks(tmp_path):
    pq.write_table(pa.table({"n": range(70_000)}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"late": pa.array([], pa.int64())}), tmp_path / "b.parquet")
    found = read_records(open_files(tmp_path), ["*.parquet"])
    assert found.table.to_pydict() == {"n": list(range(70_000)), "late": [None] * 70_000}
    assert found.locate(69_999).endswith("a.parquet, row 70000")


def test_read_json(tmp_path):
    (tmp_path / "a.json").write_text('{"fps": 24}', encoding="utf-8-sig")
    assert read_json(open_files(tmp_path), "a.json") == {"fps": 24}


def random_value(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 5)
    if kind < 5:
        scalars = [
            None,
            None,
            0,
            -3,
            1.0,
            0.1,
            2**53 + 1,
            2**64 - 1,
            2**70,
            True,
            "7",
            "2020-01-02",
        ]
        return rng.choice(scalars)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 5 else {rng.choice("abA"): item for item in items}


@pytest.mark.parametrize("seed", range(4))
def test_pieces_give_what_typing_all_rows_at_once_gives(read, small_pieces, seed):
    rng = random.Random(seed)
    for _ in range(40):
        kinds = [{key: random_value(rng) for key in "xyz"} for _ in range(rng.randint(1, 3))]
        rows = [row for _ in range(4) for row in [rng.choice(kinds)] * rng.randint(1, 6)]
        table = read(rows).table
        assert table == from_rows(rows, [""] * len(rows)).table, rows
        assert stored(table) == table.to_pylist()


@pytest.mark.parametrize(
    ("suffix", "clean"),
    [
        (".jsonl", LINES * 3),
        (".json", json.dumps(ROWS * 3)),
        (".csv", 'id,mass,tags\n007,1.5,"[1, 2]"\n"a,b",2e3,[]\n'),
    ],
)
def test_damaged_files_are_read_or_refused(read, small_pieces, suffix, clean):
    rng, outcomes = random.Random(0), set()
    for _ in range(150):
        data = bytearray(clean.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choices(b'\0\xff\n\r",;{}[]:\\1e-. ', k=2)
        try:
            read(bytes(data), suffix=suffix).table.validate(full=True)
            outcomes.add("read")
        except SourceError as error:
            assert f"m0{suffix}" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
