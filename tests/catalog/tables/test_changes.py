"""Updating, dropping and saving, and the history that they leave."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake import UsageError
from tests.end_to_end.test_docs import run_command
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source

IDS = [f"c{number}" for number in range(6)]


def ids(lake, table="clips"):
    return lake.sql(f"select distinct sample_id from {table} order by all")["sample_id"].to_list()


def array_files(lake):
    return {path: path.stat().st_mtime_ns for path in Path(lake.location).glob("arrays/*/*")}


def assert_same_tables(lake, other):
    for table in ("clips", "families", "cells", "frames"):
        found, expected = (one.sql(f"from {table} order by 1, 2") for one in (lake, other))
        assert sorted(found.columns) == sorted(expected.columns), table
        assert found.select(expected.columns).rows() == expected.rows(), table


def test_an_update_gives_the_tables_of_a_source_that_said_so(lake, source, tmp_path):
    arrays = array_files(lake)
    lake.select("from clips where sample_id in ('c0', 'c2', 'c3')").update(
        split="val", mass=[2, 3, 3]
    )
    rows = read_lines(source / "manifest.jsonl")
    for number, mass in ((0, 2.0), (2, 3.0), (3, 3.0)):
        rows[number] |= {"split": "val", "mass": mass}
    corrected = write_source(tmp_path / "corrected", [clip_arrays(n) for n in range(6)])
    write_manifest(corrected, rows)
    assert_same_tables(lake, cliplake.ingest(corrected, tmp_path / "fresh", RECIPE))
    assert array_files(lake) == arrays
    assert cliplake.open(lake, snapshot=1).select().table["split"][0] == "train"


def test_an_update_outlasts_later_ingests(lake, source):
    updated = lake.select("from clips where sample_id = 'c1'").update(split="val", bad=True)
    assert updated.table.select("split", "bad", "cell_id").row(0) == (
        "val",
        True,
        "split=val|mass=1.0",
    )
    write_source(source, [clip_arrays(number) for number in range(7)])
    for sync in (False, True):
        table = cliplake.ingest(source, lake, sync=sync).select().table
        assert table["split"].to_list() == [
            "train",
            "val",
            "train",
            "train",
            "test",
            "test",
            "test",
        ]
        assert table["bad"].to_list() == [None, True, *[None] * 5]


def test_a_column_enters_and_leaves_families_as_it_ceases_and_begins_to_vary(lake):
    assert "mass" not in lake.sql("from families").columns
    lake.drop(lake.select("from clips where mass = 1"))
    assert lake.sql("from families")["mass"].to_list() == [0.5] * 3
    lake.restore(1).select().update(colour="red")
    assert lake.sql("from families")["colour"].to_list() == ["red"] * 3
    lake.select()[3].update(colour="blue")
    with pytest.raises(cliplake.QueryError, match=r"'colour' varies.*'f1'"):
        lake.sql("select colour from families")


def test_updates_keep_every_value_exact(lake):
    clips = lake.select()
    clips.update(count=np.arange(6), cohorts=["a", "b"], tags=[["x"]] * 6)
    clips[0].update(count=0.5, cohorts=[], split=None)
    table = lake.select().table
    assert table["count"].to_list() == [0.5, 1, 2, 3, 4, 5]
    assert table["cohorts"].to_list() == [[], *[["a", "b"]] * 5]
    assert (table["split"][0], table["tags"][5].to_list()) == (None, ["x"])
    clips.update(seed=2**60 + 1)
    with pytest.raises(cliplake.ShapeError, match="would round"):
        clips[0].update(seed=0.5)


def test_banks_follow_an_update_and_a_later_ingest_keeps_that(toy_source, tmp_path):
    lake = cliplake.ingest(toy_source, tmp_path / "toy", name="toy", catalog_only=True)
    with_bank = lake.select().having("futures/rgb")
    with_bank[0].update(camera="static")
    for now in (lake, cliplake.ingest(toy_source, lake, name="toy", catalog_only=True)):
        left = now.select().having("futures/rgb").table["sample_id"]
        assert left.to_list() == with_bank.table["sample_id"].to_list()[1:]
    with_bank[0].update(camera="moving")
    assert len(lake.select().having("futures/rgb")) == len(with_bank) > 1


def test_a_new_rate_retimes_the_frames(lake):
    lake.select()[0].update(fps=10)
    times = lake.sql("select time from frames where frame = 3 order by sample_id")["time"]
    assert times.to_list() == [0.3, *[0.1] * 5]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sample_id": "x"}, "cannot be set"),
        ({"n_frames": 3}, "cannot be set"),
        ({"start": 3}, "reserved"),
        ({"mass": "heavy"}, "holds Float64"),
        ({"split": 3}, "holds String"),
        ({"mass": [1, 2]}, "2 values for 6 items"),
        ({"note": [1, "a", 2, 3, 4, 5]}, "no one type"),
        ({"family_id": None}, "cannot be set to NULL"),
        ({"fps": 0}, "above 0"),
        ({}, "takes columns"),
    ],
)
def test_a_bad_update_changes_nothing(lake, columns, message):
    with pytest.raises(UsageError, match=message):
        lake.select().update(**columns)
    assert cliplake.open(lake).snapshot == 1


def test_windows_of_one_clip_must_agree(lake):
    windows = lake.select()[:2].windows(6, stride=6)
    with pytest.raises(UsageError, match="'c0' get different values"):
        windows.update(score=[1, 2, 3, 3])
    assert windows.update(score=[1, 1, 3, 3]).lake.select().table["score"][:3].to_list() == [
        1,
        3,
        None,
    ]


def test_dropped_clips_leave_every_table_and_stay_away(lake, source, tmp_path):
    lake.select().add_stream("z", np.ones((6, 12))).save("all")
    arrays = array_files(lake)
    lake.drop(lake.select("from clips where sample_id in ('c4', 'c5')"))
    (source / "c5.npz").write_bytes(b"broken")
    for now in (lake, cliplake.ingest(source, lake), cliplake.ingest(source, lake, sync=True)):
        for table in ("clips", "frames", "assets", 'saved."all"'):
            assert ids(now, table) == IDS[:4]
        assert now.sql("select count from streams where stream = 'rgb'").item() == 4
    fresh = write_source(tmp_path / "fewer", [clip_arrays(number) for number in range(4)])
    fresh = cliplake.ingest(fresh, tmp_path / "fresh", RECIPE)
    assert_same_tables(lake, fresh.select().add_stream("z", np.ones((4, 12))).lake)
    assert array_files(lake) == arrays
    assert_array_equal(cliplake.open(lake, 1).select()["rgb"][5], clip_arrays(5)["rgb"])
    with pytest.raises(cliplake.QueryError, match="'c4'"):
        lake.select("select 'c4' as sample_id")


def test_a_selection_of_a_dropped_clip_writes_nothing(lake):
    stale = lake.select()
    lake.drop(stale[0])
    for write in (
        lambda: stale.update(a=1),
        lambda: stale.save("s"),
        lambda: stale.add_stream("z", np.ones(6)),
    ):
        with pytest.raises(UsageError, match="'c0' has been dropped"):
            write()


def test_every_clip_can_be_dropped(lake):
    lake.drop(lake.select())
    assert (len(lake.select()), len(lake.sql("from families")), len(lake.sql("from frames"))) == (
        0,
        0,
        0,
    )
    assert "0 clips" in repr(lake)


def test_dropped_streams_and_columns_stay_away(lake, source):
    lake.select().add_stream("z", np.ones((6, 12))).update(note="x")
    lake.drop(streams=["speed", "z", "rgb"], columns=["mass", "note"])
    write_source(source, [clip_arrays(number) for number in range(7)])
    for now in (lake, cliplake.ingest(source, lake)):
        assert sorted(now.streams) == ["action", "gravity", "lens", "position"]
        assert now.sql("from frames").columns == [
            "sample_id",
            "frame",
            "time",
            "position",
            "action",
        ]
        assert not {"mass", "note"} & set(now.select().table.columns)
        assert now.sql("from cells")["cell_id"].to_list() == ["split=test", "split=train"]
    with pytest.raises(UsageError, match="needs the column 'split'"):
        lake.drop(columns="split")


def test_a_saved_selection_gives_its_items_back_with_current_columns(lake):
    windows = lake.select("select *, mass * 2 as double from clips").windows(
        4, stride=5, pad=(1, 0)
    )
    windows.save("it's hard")
    lake.select().update(split="val")
    again = lake.select('from saved."it\'s hard"')
    assert_array_equal(again["rgb"], windows["rgb"])
    assert_array_equal(again["is_pad"], windows["is_pad"])
    assert again.table["double"].equals(windows.table["double"])
    assert set(again.table["split"]) == {"val"}
    with pytest.raises(UsageError, match="overwrite=True"):
        windows.save("it's hard")
    assert lake.drop(saved="it's hard").saved == []


def test_selections_are_sets(lake):
    def named(selection):
        return selection.table.select("sample_id", "start").rows()

    one, other = (
        lake.select()[[2, 0, 1]].windows(4, stride=2),
        lake.select()[1:4].windows(4, stride=4),
    )
    ones, others = named(one), named(other)
    assert named(one | other) == ones + [item for item in others if item not in ones]
    assert named(one & other) == [item for item in ones if item in others]
    assert named(one - other) == [item for item in ones if item not in others]
    padded = lake.select()[0].windows(4, stride=9, pad=(1, 1))
    assert_array_equal((padded | other)["rgb"], np.concatenate([padded["rgb"], other["rgb"]]))
    with pytest.raises(UsageError, match="one kind"):
        one | lake.select()


def test_the_log_and_diff_tell_what_happened(lake, source):
    lake.select()[:2].update(split="val")
    lake.select()[1:3].add_stream("z", np.ones(2))
    lake.drop(lake.select()[5])
    write_source(source, [clip_arrays(number) for number in range(7)])
    lake = cliplake.ingest(source, lake).tag("paper")
    log = lake.log()
    assert log.select("action", "clips", "added", "dropped").rows() == [
        ("ingest", 6, 6, 0),
        ("update split", 6, 0, 0),
        ("add stream z", 6, 0, 0),
        ("drop clips", 5, 0, 1),
        ("ingest", 6, 1, 0),
        ("tag paper", 6, 0, 0),
    ]
    assert log["time"].is_sorted() and log["tags"][4].to_list() == ["paper"]
    assert lake.diff(1, "paper").rows() == [
        ("c6", "added", [], []),
        ("c5", "dropped", [], []),
        ("c0", "changed", ["cell_id", "split"], []),
        ("c1", "changed", ["cell_id", "split"], ["z"]),
        ("c2", "changed", [], ["z"]),
    ]


def test_restoring_never_gives_a_key_to_another_clip(lake, source):
    write_source(source, [clip_arrays(number) for number in range(7)])
    stale = cliplake.ingest(source, lake).select()[6]
    assert_same_tables(lake.restore(1), cliplake.open(lake, 1))
    assert lake.diff(1).is_empty()
    lake = cliplake.ingest(source, lake)
    assert_array_equal(lake.select()["rgb"], [clip_arrays(number)["rgb"] for number in range(7)])
    assert len(lake.sql("from frames")) == 7 * 12
    with pytest.raises(UsageError, match="has been dropped"):
        stale.update(bad=True)


def test_gc_spares_a_tagged_snapshot(lake):
    lake.select().add_stream("z", np.arange(6))
    lake.tag("paper").select().add_stream("z", np.zeros(6), overwrite=True)
    cliplake.gc(lake, keep=1)
    assert_array_equal(cliplake.open(lake, "paper").select()["z"], np.arange(6))
    with pytest.raises(cliplake.LakeError, match="expired"):
        lake.restore(1)
    with pytest.raises(UsageError, match="already names snapshot 2"):
        lake.tag("paper")
    with pytest.raises(cliplake.LakeError, match="no tag 'paper'"):
        cliplake.open(lake.untag("paper"), "paper")


def test_a_commit_writes_what_it_adds(tmp_path):
    rng = np.random.default_rng(0)
    clips = [
        {"rgb": np.zeros((4000, 1, 1, 3), np.uint8), "q": rng.random((4000, 8))} for _ in range(8)
    ]
    lake = cliplake.ingest(write_source(tmp_path / "source", clips), tmp_path / "lake", RECIPE)

    def table_bytes():
        return sum(path.stat().st_size for path in Path(lake.location).glob("tables/*"))

    before = table_bytes()
    for number in range(3):
        lake.select()[number].add_stream(f"z{number}", [np.arange(4000)]).update(seen=True)
    assert table_bytes() < 1.1 * before
    sums = lake.sql("select sum(z1) from frames group by sample_id order by sample_id").to_series()
    assert sums.to_list() == [None, sum(range(4000)), *[None] * 6]


def test_the_commands(lake, capsys):
    path = lake.location
    run_command(["tag", path, "start"])
    run_command(
        ["update", path, "from clips where sample_id = 'c0'", "split=007", "bad=true", "note=a=b"]
    )
    run_command(["drop", path, "from clips where sample_id = 'c1'"])
    run_command(["drop", path, "--stream", "speed"])
    assert cliplake.open(path).select().table.select("split", "bad", "note").row(0) == (
        "007",
        True,
        "a=b",
    )
    capsys.readouterr()
    run_command(["diff", path, "2", "4", "--format", "jsonl"])
    assert pl.read_ndjson(capsys.readouterr().out.encode())["change"].to_list() == [
        "dropped",
        "changed",
    ]
    run_command(["restore", path, "start"])
    run_command(["log", path])
    assert "restore 1" in capsys.readouterr().out
    assert_same_tables(cliplake.open(path), lake)
