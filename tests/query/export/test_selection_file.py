import json
import os
import subprocess
import sys
from itertools import product

import pytest
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source

KINDS = {
    "clips": lambda lake: lake.select("select sample_id from clips order by mass desc"),
    "families": lambda lake: lake.select("select family_id, n_clips from families"),
    "frames": lambda lake: lake.select(
        "select sample_id, frame, speed from frames where frame > 9"
    ),
    "reversed": lambda lake: lake.select(
        "select 'c1' sample_id, 7 as start, -1 as stop, -3 as step"
    ),
    "padded": lambda lake: lake.select().windows(3, 4, 2, pad=(3, 3)),
    "regrouped": lambda lake: lake.select(
        "select sample_id, 'val' split, mass + 1 mass from clips"
    ),
    "repeated": lambda lake: lake.select()[[3, 0, 3]],
    "empty": lambda lake: lake.select()[:0],
}


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(lake, tmp_path, kind):
    selection = KINDS[kind](lake)
    first = selection.export(tmp_path / "first.jsonl")
    assert len(read_lines(first)) == len(selection)
    loaded = lake.load_selection(first)
    assert_array_equal(loaded["rgb"].read(), selection["rgb"].read(), strict=True)
    assert loaded.export(tmp_path / "again.jsonl").read_bytes() == first.read_bytes()


def test_lines_and_meta(lake, tmp_path):
    query = """select 'c1' sample_id, 'nan'::double a, [1e0, 'inf'] b, 0.25 c, {'d': 'x'::blob} e,
        map {1: 2} m"""
    (line,) = read_lines(lake.select(query).export(tmp_path / "selection.jsonl"))
    assert (line["a"], line["b"], line["c"], line["e"]) == (None, [1.0, None], 0.25, {"d": "eA=="})
    assert (line["family_id"], line["mass"], len(line["digest"])) == ("f0", 1.0, 32)
    meta = json.loads((tmp_path / "selection.meta.json").read_text())
    assert (meta["sql"], meta["snapshot"]) == (query, 1)


@pytest.mark.parametrize("name", ["*", "^mass$"])
def test_names_that_polars_takes_as_patterns(clips, tmp_path, name):
    source = write_source(tmp_path / "source", clips[:2])
    rows = read_lines(source / "manifest.jsonl")
    write_manifest(source, [row | {name: n} for n, row in enumerate(rows)])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    chosen = lake.select(
        f"""select sample_id, 7 as "^fps$", {{'{name}': 'x'::blob, 'mass': 0.5}} as s from clips"""
    )
    loaded = lake.load_selection(chosen.export(tmp_path / "s.jsonl"))
    (row,) = loaded.where(f'"source_{name}" = 1').table.to_dicts()
    assert (row["sample_id"], row["mass"], row["fps"], row["source_^fps$"]) == ("c1", 1, 30, 7)
    assert row["s"] == {name: "eA==", "mass": 0.5}
    (tmp_path / "own.jsonl").write_text(json.dumps({"sample_id": "c1", "^x$": 3}))
    assert lake.load_selection(tmp_path / "own.jsonl").table["source_^x$"].to_list() == [3]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("s.csv", {}, "would hold JSON lines"),
        ("s.jsonl.gz", {}, "would hold JSON lines"),
        ("s.jsonl", {"streams": "rgb"}, "holds no arrays"),
        ("s3://bucket/s.jsonl", {}, "is an address"),
        ("s3://bucket/s", {"to": "lake"}, "is an address"),
        (None, {}, "expected a path"),
    ],
)
def test_an_export_that_would_mislead_is_refused(
    lake, tmp_path, monkeypatch, path, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cliplake.UsageError, match=message):
        lake.select().export(path, **options)
    assert not list(tmp_path.iterdir())


def test_an_export_writes_through_links_and_replaces_only_files(lake, tmp_path):
    (link := tmp_path / "link.jsonl").symlink_to(tmp_path / "real.jsonl")
    lake.select().export(link)
    assert link.is_symlink() and len(read_lines(tmp_path / "real.jsonl")) == 6
    os.mkfifo(pipe := tmp_path / "pipe")
    for form, path in product(("jsonl", "duckdb"), (pipe, tmp_path, link / "below.jsonl")):
        with pytest.raises(cliplake.UsageError, match=path.name):
            lake.select().export(path, to=form)
    assert pipe.is_fifo()


def test_a_random_selection_loads_alike_in_another_process(lake, tmp_path):
    chosen = lake.select("select sample_id, frame from frames order by random() limit 5")
    program = (
        "import cliplake, sys; "
        "print(cliplake.open(sys.argv[1]).load_selection(sys.argv[2])['speed'].read().tolist())"
    )
    arguments = [sys.executable, "-c", program, lake.location, chosen.export(tmp_path / "s.jsonl")]
    assert json.loads(subprocess.check_output(arguments)) == chosen["speed"].read().tolist()


def test_digests_follow_content(lake, clips, tmp_path):
    path = lake.select().export(tmp_path / "selection.jsonl")
    same = cliplake.ingest(write_source(tmp_path / "same", clips), tmp_path / "a", RECIPE)
    assert len(same.load_selection(path)) == 6
    altered = [*clips[:4], clip_arrays(40), clips[5]]
    other = cliplake.ingest(write_source(tmp_path / "other", altered), tmp_path / "b", RECIPE)
    with pytest.raises(cliplake.QueryError, match=r"selection.jsonl:5: the digest of clip 'c4'"):
        other.load_selection(path)


@pytest.mark.parametrize(
    "text",
    [
        '{"sample_id": "c3"}\n{"sample_id": "c1"}\n',
        '\ufeff{"Sample_ID": "c3"}\r\n\r\n{"Sample_ID": "c1"}',
        '{"id": "c3", "path": "c3.npz", "mass": 7}\n{"id": "c1", "path": "c1.npz", "mass": 7}\n',
    ],
)
def test_files_written_by_others(lake, tmp_path, text):
    (path := tmp_path / "selection.jsonl").write_bytes(text.encode())
    assert lake.load_selection(path).table.select("sample_id", "mass").rows() == [
        ("c3", 1),
        ("c1", 1),
    ]


@pytest.mark.parametrize(
    ("second_line", "message"),
    [('{"sample_id": "c9"}', r"jsonl:2.*'c9'"), ('{"sample_id": ', "jsonl:2"), ("{}", "jsonl:2")],
)
def test_bad_lines_are_named(lake, tmp_path, second_line, message):
    (path := tmp_path / "s.jsonl").write_text('{"sample_id": "c0"}\n' + second_line)
    with pytest.raises(cliplake.CliplakeError, match=message):
        lake.load_selection(path)


@pytest.fixture
def scored(clips, tmp_path):
    lake = cliplake.ingest(write_source(tmp_path / "source", clips[:2]), tmp_path / "lake", RECIPE)
    return lake.add_columns({"sample_id": ["c0", "c1"], "score": [1.0, 2.0], "tag": ["a", "b"]})


@pytest.mark.parametrize("meta", ["as written", "of an earlier release", "lost"])
def test_only_what_the_query_made_comes_from_the_file(scored, tmp_path, meta):
    query = "select * replace (null as split, [tag] as cohorts), 7 as own from clips"
    path = scored.select(query).export(tmp_path / "s.jsonl")
    fields = json.loads((meta_path := tmp_path / "s.meta.json").read_text())
    if meta == "lost":
        meta_path.unlink()
    elif meta != "as written":
        del fields["lake_columns"]
        meta_path.write_text(json.dumps(fields))
    scored.add_columns({"sample_id": ["c0", "c1"], "score": [5.0, 6.0]}, overwrite=True)
    loaded = scored.load_selection(path).table.select("score", "split", "cohorts", "own")
    assert loaded.rows() == [(5, None, ["a"], 7), (6, None, ["b"], 7)]


def test_a_dropped_clip_is_named_with_its_last_snapshot(scored, tmp_path):
    path, seen = scored.select().export(tmp_path / "s.jsonl"), scored.snapshot
    scored.drop(scored.select()[1])
    with pytest.raises(cliplake.QueryError, match=f"jsonl:2: clip 'c1'.* seen in snapshot {seen}"):
        scored.load_selection(path)
    assert len(cliplake.open(scored.location, seen).load_selection(path)) == 2


def test_an_empty_selection_keeps_its_kind(lake, tmp_path):
    nothing = lake.select().windows(99).export(tmp_path / "nothing.jsonl")
    assert len(lake.select().windows(12) | lake.load_selection(nothing)) == 6


def test_the_manifest_of_a_named_source(clips, tmp_path):
    source = write_source(tmp_path / "source", clips[:2])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, name="north")
    loaded = lake.load_selection(source / "manifest.jsonl")
    assert loaded.table["sample_id"].to_list() == ["north/c0", "north/c1"]
    (scored := tmp_path / "scored.jsonl").write_text('{"sample_id": "north/c1", "id": "c0"}')
    assert lake.load_selection(scored).table["sample_id"].to_list() == ["north/c1"]
    lake = cliplake.ingest(write_source(tmp_path / "more", clips[:2]), lake, RECIPE, name="south")
    with pytest.raises(cliplake.QueryError, match="'north' and 'south'"):
        lake.load_selection(source / "manifest.jsonl")
