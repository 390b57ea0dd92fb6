import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.query.arrays.stream_array import StreamArray
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source


def test_npz_files_hold_the_source_arrays(ragged_lake, ragged_clips, tmp_path):
    folder = ragged_lake.select()[[3, 1]].export(tmp_path / "out", to="npz")
    for line, number in zip(read_lines(folder / "selection.jsonl"), (3, 1), strict=True):
        with np.load(folder / line["npz"]) as arrays:
            assert set(arrays) == set(ragged_clips[number])
            for name, expected in ragged_clips[number].items():
                assert_array_equal(arrays[name], expected, strict=True)
    with pytest.raises(cliplake.UsageError, match="already exists"):
        ragged_lake.select().export(folder, to="npz")


def test_npz_of_ranges(lake, clips, tmp_path):
    last = (
        lake.select().windows(4)[-1].export(tmp_path / "out", to="npz", streams=["rgb", "action"])
    )
    with np.load(next(last.glob("*.npz"))) as arrays:
        assert set(arrays) == {"rgb", "action"}
        assert_array_equal(arrays["rgb"], clips[5]["rgb"][8:])
        assert_array_equal(arrays["action"], clips[5]["action"][8:])


def test_npz_leaves_out_the_frames_that_a_stream_lacks(lake, clips, tmp_path):
    actions = clips[0]["action"]
    cases = {
        "11 as frame": None,
        "10 as frame": actions[10],
        "11 as start, 7 as stop, -1 as step": actions[:7:-1],
    }
    for number, (columns, expected) in enumerate(cases.items()):
        chosen = lake.select(f"select 'c0' as sample_id, {columns}")
        with np.load(next(chosen.export(tmp_path / str(number), to="npz").glob("*.npz"))) as arrays:
            assert "rgb" in arrays
            assert_array_equal(arrays.get("action"), expected)


def test_npz_of_a_future_bank(toy_lake, tmp_path):
    linked = toy_lake.select().having("futures/rgb")[0]
    folder = linked.export(tmp_path / "out", to="npz", streams="futures/rgb")
    with np.load(next(folder.glob("*.npz"))) as arrays:
        assert_array_equal(arrays["futures/rgb"], linked.futures["rgb"][0])


def test_ids_do_not_steer_paths_and_unfetched_data_is_refused(tmp_path):
    source = write_source(tmp_path / "source", [clip_arrays(0), clip_arrays(1)])
    rows = read_lines(source / "manifest.jsonl")
    write_manifest(source, [rows[0] | {"id": "../../a"}, rows[1] | {"id": "/A" * 200}])
    sel = (
        cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True).select().fetch("rgb")
    )
    for form in ("npz", "lake"):
        with pytest.raises(cliplake.NotFetchedError, match="cliplake fetch"):
            sel.export(tmp_path / "deep/out", to=form)
    folder = sel.export(tmp_path / "deep/out", to="npz", streams="rgb")
    assert [path.parent for path in (tmp_path / "deep").rglob("*.npz")] == [folder, folder]


def test_a_small_lake_stands_alone(toy_lake, tmp_path):
    copy = cliplake.open(shutil.copytree(toy_lake.location, tmp_path / "whole"))
    sel = copy.select("select sample_id from futures where stream = 'rgb' order by 1 desc")
    small = cliplake.open(sel.windows(8, 40).export(tmp_path / "small", to="lake"))
    shutil.rmtree(copy.location)
    original = toy_lake.select(sel._selected.provenance.sql)
    loaded = small.load_selection(tmp_path / "small/selection.jsonl")
    assert_array_equal(loaded["rgb"], original.windows(8, 40)["rgb"])
    assert_array_equal(
        small.select(sel._selected.provenance.sql).futures["rgb"], original.futures["rgb"]
    )
    for query in (
        "from clips",
        "from events",
        "from futures",
        "select sample_id, frame, position from frames",
    ):
        part = f"from ({query}) where sample_id in (select sample_id from chosen) order by all"
        expected = toy_lake.sql(part, tables={"chosen": original})
        assert small.sql(f"{query} order by all").rows() == expected.rows()


def test_a_duckdb_file_holds_the_tables(lake, tmp_path):
    for name, selection, clip_count in (("all", lake.select(), 6), ("some", lake.select()[1:3], 2)):
        path = selection.export(tmp_path / f"{name}.duckdb", to="duckdb")
        with duckdb.connect(path, read_only=True) as connection:
            assert {row[0] for row in connection.sql("show tables").fetchall()} == set(lake.tables)
            assert connection.sql("select count(*) from frames").fetchall() == [(12 * clip_count,)]
            assert (
                connection.sql("from clips where sample_id = 'c2'").fetchall()
                == lake.sql("from clips").rows()[2:3]
            )


def test_a_long_clip_is_written_in_blocks(lake, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("cliplake.query.arrays.batches.BLOCK_BYTES", 200)
    sizes, read = [], StreamArray.read
    monkeypatch.setattr(StreamArray, "read", lambda a: sizes.append(a.nbytes) or read(a))
    folder = lake.select()[2].export(tmp_path / "out", to="npz", streams="rgb")
    assert sizes == [180] * 6
    with np.load(next(folder.glob("*.npz"))) as arrays:
        assert_array_equal(arrays["rgb"], clips[2]["rgb"], strict=True)


def test_the_next_export_removes_a_killed_ones_draft_and_no_other(lake, tmp_path):
    program = (
        "import pathlib, sys; from cliplake.query.output import creating\n"
        "with creating(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    arguments = [sys.executable, "-c", program, tmp_path / "first"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as exporter:
        exporter.stdout.readline()
        lake.select().export(tmp_path / "beside.jsonl")
        assert len(list(tmp_path.glob(".export-*"))) == 1
        exporter.kill()
    lake.select().export(tmp_path / "after.jsonl")
    assert not list(tmp_path.glob(".*"))


def test_npz_takes_every_name_that_a_padded_selection_lists(lake, tmp_path):
    padded = lake.select()[0].windows(3, stride=99, pad=(1, 0))
    (path,) = padded.export(tmp_path / "npz", to="npz", streams=padded.streams).glob("*.npz")
    with np.load(path) as arrays:
        assert arrays["is_pad"].tolist() == [True, False, False]
