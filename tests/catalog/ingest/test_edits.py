"""Recipes as users edit them, and lakes that change under a selection."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source

CLIPS = [clip_arrays(number) for number in range(4)]
CLAIM = RECIPE + '[streams.speed]\npath = "path"\naccess = "student"\n'


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source", CLIPS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake"


@pytest.mark.parametrize(
    "edited",
    [
        CLAIM,
        RECIPE + '[streams.move]\npath = "path"\nkey = "action"\ncolumns = ["dx", "dy"]',
        RECIPE.replace("streams.arrays", "streams.rest"),
        RECIPE.replace("streams.rgb", "streams.video"),
        CLAIM.replace("streams.arrays", "streams.rest"),
    ],
    ids=["claimed", "claimed and renamed", "file renamed", "video renamed", "claimed from renamed"],
)
def test_an_edited_stream_is_as_in_a_new_lake_and_converts_nothing(source, path, tmp_path, edited):
    stored = set(cliplake.ingest(source, path, RECIPE).sql("from assets")["zarr_path"])
    lake, fresh = (cliplake.ingest(source, to, edited) for to in (path, tmp_path / "fresh"))
    assert set(lake.sql("from assets")["zarr_path"]) == stored
    assert lake._engine.snapshot.streams == fresh._engine.snapshot.streams
    for table in ("frames", "(select sample_id, stream, source, status, digest from assets)"):
        found, expected = (one.sql(f"from {table} order by all") for one in (lake, fresh))
        assert sorted(found.columns) == sorted(expected.columns)
        assert found.select(expected.columns).equals(expected)
    assert cliplake.ingest(source, path, edited).snapshot == 2


def test_an_edit_does_not_hide_a_changed_clip(source, path):
    cliplake.ingest(source, path, RECIPE)
    np.savez(source / "c1.npz", **CLIPS[1] | {"speed": CLIPS[0]["speed"]})
    with pytest.raises(cliplake.SourceError, match=r"'c1' has changed.*'speed'"):
        cliplake.ingest(source, path, CLAIM)


def test_a_stream_of_the_recipe_takes_its_name_from_an_array_found_in_a_file(source, path):
    cliplake.ingest(source, path, RECIPE)
    clips = cliplake.ingest(source, path, RECIPE + "[streams.speed]\npath = \"'c0.npz'\"").select()
    assert_array_equal(clips["speed"], [CLIPS[0]["speed"]] * 4)
    assert_array_equal(clips["arrays/speed"], [clip["speed"] for clip in CLIPS])


def test_window_functions_see_every_record_and_keep_their_order(source, path, monkeypatch):
    monkeypatch.setattr("cliplake.catalog.ingest.asset_finder.SLICE_ROWS", 2)
    np.save(source / "stacked.npy", np.arange(8).reshape(4, 2))
    recipe = f"""{RECIPE}
        [clips.columns]
        rank = "row_number() over (partition by family order by id desc)"
        [streams.stacked]
        path = "'stacked.npy'"
        index = "row_number() over (order by id desc) - 1"
    """
    sel = cliplake.ingest(source, path, recipe).select()
    assert sel.table["sample_id"].to_list() == ["c0", "c1", "c2", "c3"]
    assert sel.table["rank"].to_list() == [2, 1, 2, 1]
    assert sel["stacked"][:, 0].read().tolist() == [6, 4, 2, 0]
    assert_array_equal(sel["rgb"], [clip["rgb"] for clip in CLIPS])


def test_a_rate_or_length_that_stands_for_unknown_is_not_taken(source, path):
    rows = read_lines(source / "manifest.jsonl")
    stated = [{"fps": 0, "n_frames": -1}, {"fps": float("nan")}, {"fps": 10, "n_frames": 12}, {}]
    write_manifest(source, [row | more for row, more in zip(rows, stated, strict=True)])
    lake = cliplake.ingest(source, path, RECIPE, catalog_only=True)
    expected = [(30, None), (30, None), (10, 12), (30, None)]
    assert lake.sql("select fps, n_frames from clips").rows() == expected


def test_a_column_that_parquet_cannot_hold_is_refused(source, path):
    with pytest.raises(cliplake.RecipeError, match=r"interval.*cast it"):
        cliplake.ingest(source, path, RECIPE + '[clips.columns]\ntook = "interval 1 day"')


@pytest.mark.parametrize(
    "write",
    [
        lambda sel: sel.fetch(),
        lambda sel: sel.add_stream("z", [[1]], timed=False),
        lambda sel: sel.map(len, "z", "rgb"),
        lambda sel: sel.lake.add_columns({"sample_id": ["c0"], "score": [1]}),
    ],
    ids=["fetch", "add_stream", "map", "add_columns"],
)
def test_a_selection_writes_nothing_into_a_lake_made_anew(source, path, write):
    sel = cliplake.ingest(source, path, RECIPE, catalog_only=True).select()[:1]
    shutil.rmtree(path)
    with pytest.raises(cliplake.LakeError, match="removed or made anew"):
        write(sel)
    write_manifest(source, read_lines(source / "manifest.jsonl")[::-1])
    cliplake.ingest(source, path, RECIPE, catalog_only=True)
    with pytest.raises(cliplake.LakeError, match="removed or made anew"):
        write(sel)


def test_a_file_cannot_become_a_lake(source):
    with pytest.raises(cliplake.LakeError, match="is a file"):
        cliplake.ingest(source, source / "c0.npz", RECIPE)


def test_draws_are_not_taken_for_the_frames_of_a_clip_without_video(tmp_path, path):
    arrays = {"rollouts": np.ones((7, 12, 4)), "speed": np.ones(12), "weights": np.ones(7)}
    source = write_source(tmp_path / "drawn", [arrays])
    drawn = '[streams.rollouts]\npath = "path"\naxes = ["draw", "time", "value"]\n'
    recipe = RECIPE[: RECIPE.index("[streams.rgb]")] + RECIPE[RECIPE.index("[streams.arrays]") :]
    lake = cliplake.ingest(source, path, recipe + drawn)
    assert lake.sql("select n_frames from clips").item() == 12
    assert lake.sql("select stream from streams where not timed").item() == "weights"
