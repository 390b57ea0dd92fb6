"""One kind of change after another: drops, updates, moves, syncs, fetches and `gc`."""

import datetime
import shutil

import av
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import cliplake
from cliplake import UsageError
from tests.end_to_end.test_docs import run_command
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source

OWN_SPEED = RECIPE + '[streams.speed]\npath = "path"\n'


def column(lake, name):
    return lake.sql(f'select "{name}" from clips').to_series().to_list()


def edit_manifest(source, edit):
    write_manifest(source, [edit(row) for row in read_lines(source / "manifest.jsonl")])


def rename(source, old, new):
    edit_manifest(source, lambda row: row | {"id": new} if row["id"] == old else row)


def test_a_column_and_a_saved_selection_outlast_their_last_clip(lake):
    lake.select()[:0].save("none")
    lake.drop(lake.select()[0].update(bad=True).save("bad"))
    cliplake.gc(lake, keep=1)
    lake = cliplake.open(lake)
    assert column(lake, "bad") == [None] * 5
    assert lake.select().table["bad"].dtype == pl.Boolean
    assert len(lake.select("from saved.bad")) == len(lake.select("from saved.none")) == 0


def test_an_updated_factor_takes_the_cell_out_of_families(source, tmp_path):
    edit_manifest(source, lambda row: row | {"mass": 1.0})
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    assert "cell_id" in lake.sql("from families").columns
    lake.select()[0].update(mass=2)
    assert "cell_id" not in lake.sql("from families").columns


def test_an_update_of_no_clips_does_not_take_the_lake_back(lake):
    none = lake.select()[:0]
    lake.select().update(a=1)
    none.update(b=2)
    assert lake.snapshot == 2


def test_updates_take_any_name_and_type(source, tmp_path):
    rows = pl.DataFrame(read_lines(source / "manifest.jsonl"))
    rows = rows.with_columns(key=1, seed=pl.lit(2**63, pl.UInt64), robot=pl.lit("arm"))
    rows.cast({"robot": pl.Categorical}).write_parquet(source / "manifest.parquet")
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE.replace("jsonl", "parquet"))
    values = {
        "key": 0.5,
        "robot": "leg",
        "value": {"a": [1.5]},
        "group": datetime.datetime(2020, 1, 2),
        'it"s': b"\x00",
    }
    lake.select()[1].update(**values, Cohorts=["a"], pose=np.ones((1, 2)))
    for table in (lake.select().table, lake.sql("from clips")):
        assert table.select(list(values)).row(1, named=True) == values
        assert table.select("key", "robot", "value").row(0) == (1, "arm", None)
        assert table.select("cohorts", "pose").row(1) == (["a"], [1, 1])
    assert len(lake.diff(1)) == 1
    with pytest.raises(UsageError, match="UInt64"):
        lake.select()[0].update(seed=-1)
    with pytest.raises(UsageError, match="twice"):
        lake.select().update(mass=1, Mass=2)
    with pytest.raises(UsageError, match="no one type"):
        lake.select()[:2].update(odd=[[1], "a"])


def test_times_stay_times_and_keep_their_zone(lake):
    instant = np.datetime64("2020-01-01T00:00:00.000000001")
    table = lake.select().update(at=instant, zoned=datetime.datetime.now(datetime.UTC)).table
    assert table["at"].to_numpy()[0] == instant
    with pytest.raises(UsageError, match="time_zone=None"):
        lake.select()[0].update(zoned=datetime.datetime(2020, 1, 1))


def test_null_empties_a_column_of_lists(lake):
    lake.select().update(tags=[["x"]] * 6)
    run_command(["update", lake.location, "from clips where split = 'test'", "tags=null"])
    assert column(cliplake.open(lake), "tags") == [["x"]] * 4 + [None] * 2


def test_a_column_on_which_banks_depend_stays(toy_source, tmp_path):
    lake = cliplake.ingest(toy_source, tmp_path / "toy", catalog_only=True)
    with pytest.raises(UsageError, match="banks apply depends on 'camera'"):
        lake.drop(columns="Camera")


def test_a_later_source_keeps_fields_named_like_dropped_or_added_columns(lake, source):
    lake.drop(columns="mass").select().update(note="mine")
    edit_manifest(source, lambda row: row | {"note": "theirs"})
    for _ in range(2):
        lake = cliplake.ingest(source, lake, RECIPE, name="two", catalog_only=True)
        rows = lake.sql("select note, two_note, two_mass from clips").rows()
        assert (rows[0], rows[6]) == (("mine", None, None), (None, "theirs", 0.5))


def test_a_dropped_stream_can_be_added_anew(source, tmp_path):
    lake = cliplake.ingest(source, tmp_path / "lake", OWN_SPEED).drop(streams="speed")
    lake.select().add_stream("speed", np.ones((6, 12)))
    for recipe in (OWN_SPEED, RECIPE[: RECIPE.index("[streams.arrays]")]):
        lake = cliplake.ingest(source, lake, recipe)
        assert_array_equal(lake.select()["speed"], np.ones((6, 12)))


def test_dropping_a_file_drops_its_streams(lake):
    assert lake.drop(streams="arrays").streams == ["rgb"]


def test_a_dropped_stream_leaves_no_frames_behind(source, tmp_path):
    edit_manifest(source, lambda row: row | {"n_frames": 12})
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)
    lake.select().add_stream("z", np.ones(6), timed=False)
    lake.drop(streams="z").select().fetch(["rgb"])
    assert len(lake.sql("from frames", partial=True)) == 6 * 12


def test_a_clip_gets_its_digest_when_the_stream_that_it_waits_for_is_dropped(source, tmp_path):
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)
    lake.select().fetch(["rgb"])
    fresh = cliplake.ingest(source, tmp_path / "fresh", RECIPE[: RECIPE.index("[streams.arrays]")])
    assert column(lake.drop(streams="arrays"), "digest") == column(fresh, "digest")


def test_a_stream_becomes_a_column_for_all_once_its_widest_clip_is_dropped(tmp_path):
    clips = [clip_arrays(0), clip_arrays(1, n_objects=40), clip_arrays(2)]
    source = write_source(tmp_path / "source", clips[:2])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    lake.drop(lake.select()[1])
    lake = cliplake.ingest(write_source(source, clips), lake)
    found = lake.sql("select position from frames order by sample_id, frame").to_series()
    assert found.to_list() == [*clips[0]["position"].tolist(), *clips[2]["position"].tolist()]
    lake.drop(lake.select())
    assert "speed" not in lake.drop(streams="speed").streams


def test_a_lake_without_clips_takes_new_ones(lake, source):
    lake.drop(lake.select().update(note="old").add_stream("z", np.ones((6, 12))))
    cliplake.gc(lake, keep=1)
    for table in cliplake.open(lake).tables[:-1]:
        assert cliplake.open(lake).sql(f"from {table}").is_empty()
    lake = cliplake.ingest(write_source(source, [clip_arrays(n) for n in range(7)]), lake)
    assert lake.sql("select sample_id, note from clips").rows() == [("c6", None)]
    assert lake.sql("select count(speed), count(z) from frames").row(0) == (12, 0)


def test_a_recording_takes_the_id_of_a_dropped_clip_for_good(lake, source):
    lake.drop(lake.select()[0])
    with cliplake.writer(lake.location) as writer:
        writer.add({"rgb": clip_arrays(9)["rgb"]}, sample_id="c0")
    for sync in (False, True):
        lake = cliplake.ingest(source, lake, sync=sync)
        assert column(lake, "sample_id") == ["c1", "c2", "c3", "c4", "c5", "c0"]
        assert_array_equal(lake.select()[5]["rgb"][0], clip_arrays(9)["rgb"])
    rename(source, "c0", "moved")
    for _ in range(2):
        assert len(cliplake.ingest(source, lake).select()) == 6


@pytest.mark.parametrize("catalog_only", [False, True])
def test_a_clip_is_found_moved_though_streams_came_and_went(source, tmp_path, catalog_only):
    lake = cliplake.ingest(source, tmp_path / "lake", OWN_SPEED, catalog_only=catalog_only)
    lake.drop(streams="speed")
    rename(source, "c0", "moved")
    recipe = OWN_SPEED + "[streams.more]\npath = \"'c1.npz'\"\nkey = 'lens'"
    lake = cliplake.ingest(source, lake, recipe, catalog_only=catalog_only)
    assert column(lake, "sample_id") == ["moved", "c1", "c2", "c3", "c4", "c5"]


def test_of_two_equal_clips_the_one_that_was_kept_moves(tmp_path):
    source = write_source(tmp_path / "source", [clip_arrays(0), clip_arrays(0), clip_arrays(1)])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    lake.drop(lake.select()[0])
    write_manifest(source, read_lines(source / "manifest.jsonl")[1:])
    rename(source, "c1", "moved")
    assert column(cliplake.ingest(source, lake, sync=True), "sample_id") == ["moved", "c2"]


def test_a_selection_adds_a_stream_to_a_clip_that_has_moved_since(lake, source):
    stale = lake.select()[0]
    rename(source, "c0", "moved")
    cliplake.ingest(source, lake)
    stale.add_stream("z", np.ones((1, 12)))
    assert lake.sql("select sample_id from assets where stream = 'z'").item() == "moved"


def test_families_forget_the_length_of_a_replaced_clip(lake, source):
    np.savez(source / "c0.npz", **clip_arrays(0, n_frames=9))
    lake = cliplake.ingest(source, lake, sync=True, catalog_only=True)
    assert "n_frames" not in lake.sql("from families").columns


def test_objects_leave_with_their_line_of_the_recipe(source, tmp_path):
    edit_manifest(source, lambda row: row | {"things": [{"size": 1}]})
    listing = RECIPE.replace("[clips]", '[clips]\nobjects = "things"')
    lake = cliplake.ingest(source, tmp_path / "lake", listing)
    assert len(lake.sql("from objects")) == 6
    assert "objects" not in cliplake.ingest(source, lake, RECIPE).tables


def test_updated_names_of_components_rename_columns_of_frames(source, tmp_path):
    edit_manifest(source, lambda row: row | {"names": ["dx", "dy"]})
    recipe = RECIPE + '[streams.action]\npath = "path"\ncolumns = "names"'
    lake = cliplake.ingest(source, tmp_path / "lake", recipe)
    lake.select()[0].update(names=["dx", "turn"])
    turns = lake.sql("select turn from frames where turn is not null order by frame").to_series()
    assert_array_equal(turns, clip_arrays(0)["action"][:, 1])


def test_selections_do_not_combine_across_a_lake_made_anew(lake, source):
    old = lake.select()[0]
    shutil.rmtree(lake.location)
    write_manifest(source, read_lines(source / "manifest.jsonl")[::-1])
    new = cliplake.ingest(source, lake.location, RECIPE).select()
    with pytest.raises(cliplake.LakeError, match="made anew"):
        new - old


@pytest.mark.parametrize("catalog_only", [False, True])
def test_a_partly_fetched_clip_that_was_replaced_takes_no_stream(source, tmp_path, catalog_only):
    lake = cliplake.ingest(source, tmp_path / "lake", OWN_SPEED, catalog_only=True)
    stale = lake.select()[:2].fetch(["rgb", "speed"])
    np.savez(source / "c0.npz", **clip_arrays(9))
    cliplake.ingest(source, lake, sync=True, catalog_only=catalog_only).drop(streams="speed")
    with pytest.raises(UsageError, match="'c0' have been replaced"):
        stale.add_stream("z", np.ones((2, 12)))
    assert "z" in stale[1].map(np.copy, "z").streams


def test_a_stale_lake_adds_no_columns_to_a_clip_that_has_moved(lake, source):
    stale = cliplake.open(lake)
    rename(source, "c0", "moved")
    cliplake.ingest(source, lake.location)
    with pytest.raises(UsageError, match="no longer has the sample_id 'c0'"):
        stale.add_columns(pl.DataFrame({"sample_id": ["c0", "c1"], "score": [1, 2]}))


def test_the_name_of_a_video_is_free_once_its_times_are_dropped_too(source, tmp_path):
    with av.open(str(source / "side.mp4"), "w") as media:
        track = media.add_stream("mpeg4", rate=30, width=32, height=32)
        for tick in (*range(6), *range(9, 15)):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
            frame.pts = tick
            media.mux(track.encode(frame))
        media.mux(track.encode())
    recipe = RECIPE + "[streams.side]\npath = \"'side.mp4'\""
    lake = cliplake.ingest(source, tmp_path / "lake", recipe).drop(streams="side")
    with pytest.raises(UsageError, match="drop 'side/timestamps'"):
        lake.select().add_stream("side", np.ones((6, 12)), overwrite=True)
    added = lake.drop(streams="side/timestamps").select().add_stream("side", np.ones((6, 12)))
    assert_array_equal(added["side"], np.ones((6, 12)))


@pytest.mark.parametrize("stream", ["speed", "lens", "arrays"])
def test_a_digest_outlasts_a_dropped_stream(source, tmp_path, stream):
    lake = cliplake.ingest(source, tmp_path / "lake", OWN_SPEED)
    digests = column(lake, "digest")
    assets = lake.drop(streams=stream).sql("select stream, status from assets order by all")
    lake = cliplake.ingest(source, lake, OWN_SPEED.replace("fps = 30", "fps = 15"))
    assert column(lake, "digest") == digests
    shutil.rmtree(tmp_path / "lake/arrays")
    run_command(["verify", lake.location, "--repair"])
    lake = cliplake.open(lake)
    assert column(lake, "digest") == digests
    assert lake.sql("select stream, status from assets order by all").equals(assets)
    assert assets.unique().sort("stream").rows() == [(s, "ready") for s in sorted(lake.streams)]


def test_an_update_that_widens_a_factor_splits_no_cell(source, tmp_path):
    edit_manifest(source, lambda row: row | {"mass": 1, "split": "train"})
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    lake.select()[:2].update(mass=[1.0, 0.5])
    cells = lake.sql("select cell_id, n_clips from cells").rows()
    assert cells == [("split=train|mass=0.5", 1), ("split=train|mass=1.0", 5)]
    assert lake.select().table["cell_id"].to_list() == column(lake, "cell_id")


def test_an_added_column_that_became_a_factor_can_be_dropped(lake):
    lake.select().update(note="old")
    with cliplake.writer(lake.location, factors=["note"]) as writer:
        writer.add({"rgb": clip_arrays(9)["rgb"]}, note="new")
    assert "note" not in cliplake.open(lake).drop(columns="note").sql("from cells").columns


def test_repeated_updates_keep_the_last_values_in_bounded_room(lake, monkeypatch):
    monkeypatch.setattr("cliplake.catalog.tables.catalog._SMALL_FILE_BYTES", 0)
    rng, expected = np.random.default_rng(0), [None] * 6
    for turn in range(25):
        chosen = np.unique(rng.integers(6, size=rng.integers(1, 5)))
        lake.select()[chosen].update(turn=turn)
        expected = [turn if at in chosen else old for at, old in enumerate(expected)]
        assert lake.select().table["turn"].to_list() == expected
        assert lake._engine.catalog.row_count("clips:turn") < 2 * 6


@pytest.mark.parametrize("way", ["drop", "lose", "replace"])
def test_a_stream_is_as_in_a_fresh_lake_once_its_odd_clip_has_gone(tmp_path, way):
    clips = [clip_arrays(number) for number in range(3)]
    odd = clips[2] | {"speed": np.arange(12) + 2**50, "position": np.zeros(12), "lens": np.eye(4)}
    source = write_source(tmp_path / "source", [*clips[:2], odd])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE)
    (source / "c2.npz").unlink()
    write_source(source, clips if way == "replace" else clips[:2])
    if way == "drop":
        lake.drop(lake.select()[2])
    else:
        lake = cliplake.ingest(source, lake, sync=True)
    fresh = cliplake.ingest(source, tmp_path / "fresh", RECIPE)
    for query in ("from streams", "from frames order by sample_id, frame"):
        assert_frame_equal(lake.sql(query), fresh.sql(query))
    assert lake.select()["speed"].read().dtype == np.float32


def test_a_field_leaves_a_shared_column_only_in_a_sync(lake, source, tmp_path, caplog):
    other = shutil.copytree(source, tmp_path / "other")
    cliplake.ingest(other, lake, RECIPE, name="two", catalog_only=True)
    edit_manifest(other, lambda row: row | {"mass": "light"})
    with pytest.raises(cliplake.SourceError, match=r"'mass' no longer.*sync=True.*'two_mass'"):
        cliplake.ingest(other, lake, name="two", catalog_only=True)
    lake = cliplake.ingest(other, lake, name="two", catalog_only=True, sync=True)
    assert "now in the column 'two_mass'" in caplog.text
    assert lake.sql("select mass, two_mass from clips")[5:7].rows() == [(1, None), (None, "light")]


def test_a_field_leaves_only_in_a_sync_and_its_updates_stay(source, tmp_path):
    rows = read_lines(source / "manifest.jsonl")
    edit_manifest(source, lambda row: row | {"note": "theirs", "bad": True})
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)
    lake.select()[0].update(note="mine")
    write_manifest(source, rows)
    with pytest.raises(cliplake.SourceError, match="its 'note' differs"):
        cliplake.ingest(source, lake, catalog_only=True)
    lake = cliplake.ingest(source, lake, catalog_only=True, sync=True)
    assert column(lake, "note") == ["mine", *[None] * 5]
    assert "bad" not in lake.select().table
