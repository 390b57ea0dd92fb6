import os
import shutil
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source


@pytest.fixture
def clips():
    return [clip_arrays(number, 10 + number, 2 + number % 2) for number in range(6)]


@pytest.fixture
def source(tmp_path, clips):
    return write_source(tmp_path / "source", clips)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake"


def assert_holds(lake, clips):
    sel = lake.select()
    assert len(sel) == len(clips)
    for number, arrays in enumerate(clips):
        for stream, array in arrays.items():
            assert_array_equal(sel[stream][number].read(), array, strict=True)
    frames = lake.sql("select sample_id, frame, speed, position from frames order by all")
    assert frames["speed"].to_list() == [v for clip in clips for v in clip["speed"]]
    assert frames["position"].to_list() == [v for clip in clips for v in clip["position"].tolist()]


def test_tables(source, path, clips):
    lake = cliplake.ingest(source, path, RECIPE)
    assert_holds(lake, clips)
    assert lake.sql("from clips").row(3)[:8] == (
        "c3",
        "f1",
        "c3",
        "train",
        "split=train|mass=1.0",
        [],
        13,
        30,
    )
    families = lake.sql("from families")
    assert families.row(2)[:4] == ("f2", "test", 2, 2)
    assert "fps" in families.columns and "mass" not in families.columns
    assert lake.sql("select split, mass, n_clips, n_families from cells").row(-1) == (
        "train",
        1,
        2,
        2,
    )
    last = lake.sql("select action, time from frames where sample_id = 'c0' and frame >= 8").rows()
    assert last == [(clips[0]["action"][8].tolist(), 8 / 30), (None, 9 / 30)]


def test_other_zarr_readers_find_each_clip_through_assets(source, path, clips):
    assets = cliplake.ingest(source, path, RECIPE).sql("from assets where stream != 'gravity'")
    assert len(assets) == 30
    for asset in assets.iter_rows(named=True):
        expected = clips[int(asset["sample_id"][1:])][asset["stream"]]
        rows, folder = slice(asset["zarr_start"], asset["zarr_stop"]), path / asset["zarr_path"]
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(folder)}}
        assert_array_equal(zarr.open_array(folder)[rows], expected)
        assert_array_equal(tensorstore.open(spec).result()[rows].read().result(), expected)
        assert (asset["status"], tuple(asset["shape"])) == ("ready", expected.shape)


def test_taken_names_conflicts_and_nulls(source, path):
    rows = read_lines(source / "manifest.jsonl")
    rows[0] |= {"split": "test", "frame": "wood", "cell_id": 7, "note": "only here"}
    write_manifest(source, rows)
    lake = cliplake.ingest(source, path, RECIPE)
    assert lake.sql("select source_frame, source_cell_id from clips").row(0) == ("wood", 7)
    assert lake.sql("select split from families")["split"].to_list() == [None, "train", "test"]
    assert "note" not in lake.sql("from families").columns


def test_first_frame_and_component_names(source, path, clips):
    action = '[streams.action]\npath = "path"\nfirst_frame = 1\ncolumns = ["dx", "dy"]'
    lake = cliplake.ingest(source, path, RECIPE + action)
    frames = lake.select("select sample_id, frame, dy from frames where dy is not null").where(
        "sample_id = 'c2'"
    )
    assert frames.table["frame"].to_list() == list(range(1, 12))
    assert frames.table["dy"].to_list() == clips[2]["action"][:, 1].tolist()
    assert_array_equal(frames["action"], clips[2]["action"])


def test_a_grown_source_adds_only_what_is_new(source, path, clips):
    reader = cliplake.ingest(source, path, RECIPE)
    assert cliplake.ingest(source, path).snapshot == 1
    old_assets = set(reader.sql("from assets").drop("shape").rows())
    grown = [*clips, clip_arrays(6, 8, 7), clip_arrays(7)]
    write_source(source, grown)
    write_manifest(source, read_lines(source / "manifest.jsonl")[::-1])
    subprocess.run([sys.executable, "-m", "cliplake", "ingest", source, path], check=True)
    assert_holds(reader, clips)
    lake = cliplake.open(path)
    assert lake.select().table["sample_id"].to_list()[6:] == ["c7", "c6"]
    assert_array_equal(lake.select()["position"][7], grown[6]["position"])
    assert lake.sql("select count(*) from frames").item() == sum(len(c["rgb"]) for c in grown)
    assert old_assets < set(lake.sql("from assets").drop("shape").rows())
    assert_holds(cliplake.open(path, snapshot=1), clips)


def test_a_moved_or_touched_source_is_still_the_same(source, path, clips, tmp_path):
    arrays = cliplake.ingest(source, path, RECIPE).sql("select zarr_path from assets order by 1")
    moved = shutil.move(source, tmp_path / "moved")
    os.utime(moved / "c1.npz", (1, 1))
    lake = cliplake.ingest(moved, path)
    assert lake.sql("select zarr_path from assets order by 1").equals(arrays)
    assert_holds(lake, clips)


def test_clips_that_left_the_source_stay(source, path, clips):
    cliplake.ingest(source, path, RECIPE)
    write_manifest(source, read_lines(source / "manifest.jsonl")[2:])
    assert_holds(cliplake.ingest(source, path), clips)


def test_an_edited_recipe_converts_nothing_again(source, path, clips):
    arrays = cliplake.ingest(source, path, RECIPE).sql("select zarr_path from assets order by 1")
    edited = RECIPE.replace('"family"', '"split"').replace("fps = 30", "fps = 10")
    lake = cliplake.ingest(source, path, edited)
    assert lake.sql("select family_id from families")["family_id"].to_list() == ["test", "train"]
    assert lake.sql("select max(time) from frames").item() == 1.4
    assert lake.sql("select zarr_path from assets order by 1").equals(arrays)
    assert_holds(lake, clips)


def append_line(text):
    def damage(source):
        with (source / "manifest.jsonl").open("a") as file:
            file.write(text + "\n")

    return damage


def add_clip(**arrays):
    def damage(source):
        np.savez(source / "new.npz", **arrays)
        append_line('{"id": "new", "path": "new.npz"}')(source)

    return damage


def edit_row(source):
    rows = read_lines(source / "manifest.jsonl")
    write_manifest(source, [*rows[:5], rows[5] | {"mass": 9.0}])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (append_line('{"id": "c6", '), r"manifest.jsonl:7"),
        (
            append_line('{"id": "c2", "path": "c0.npz"}'),
            r"manifest.jsonl:7.*'c2'.*manifest.jsonl:3",
        ),
        (append_line('{"path": "c0.npz"}'), r"manifest.jsonl:7: sample_id is empty"),
        (append_line('{"id": "c6", "path": "lost.npz"}'), r"manifest.jsonl:7.*'c6'.*lost.npz"),
        (append_line('{"id": "c6", "path": "../source/../../x.npz"}'), r"x.npz"),
        (add_clip(rgb=np.array([{}], object)), r"'new'.*new.npz.*pickle"),
        (add_clip(video=np.zeros(3)), r"'new'.*no array 'rgb' \(it has video\)"),
        (lambda source: np.savez(source / "c3.npz", **clip_arrays(30)), "'c3' has changed"),
        (edit_row, "'c5' has changed.*'mass'"),
    ],
)
def test_bad_input_is_named_and_leaves_the_lake_as_it_was(source, path, clips, damage, message):
    cliplake.ingest(source, path, RECIPE)
    damage(source)
    with pytest.raises(cliplake.SourceError, match=message):
        cliplake.ingest(source, path, RECIPE)
    assert cliplake.open(path).snapshot == 1
    assert_holds(cliplake.open(path), clips)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"family"', '"famly"', r"(?s)\[clips\].*famly.*the fields are: id, family"),
        ('"family"', "\"(select content from read_text('{source}/manifest.jsonl'))\"", "disabled"),
        ("key =", "kee =", "unknown field `kee`"),
        ("fps = 30", "fps = ", "line 2"),
        ('"mass"]', '"masss"]', r"(?s)factors.*masss"),
    ],
)
def test_bad_recipes(source, path, old, new, message):
    with pytest.raises(cliplake.RecipeError, match=message):
        cliplake.ingest(source, path, RECIPE.replace(old, new.format(source=source)))
    assert not path.exists()


def test_a_listed_length_must_match_the_video(source, path):
    with pytest.raises(cliplake.SourceError, match=r"lists 12 frames, but its video has"):
        cliplake.ingest(source, path, RECIPE.replace("[clips]", '[clips]\nn_frames = "12"'))


def test_lakes_stay_out_of_other_folders_and_sources(source, path, tmp_path):
    with pytest.raises(cliplake.LakeError, match="holds other files"):
        cliplake.ingest(source, source, RECIPE)
    with pytest.raises(cliplake.LakeError, match="not a lake"):
        cliplake.open(source)
    cliplake.ingest(source, path, RECIPE)
    with pytest.raises(cliplake.SourceError, match="give it a name"):
        cliplake.ingest(write_source(tmp_path / "other", [clip_arrays(0)]), path, RECIPE)


def test_clips_that_join_a_group_take_the_values_added_for_it(tmp_path, path):
    clips = [clip_arrays(number) for number in range(5)]
    lake = cliplake.ingest(write_source(tmp_path / "source", clips[:3]), path, RECIPE)
    lake.add_columns({"family_id": ["f0", "f1"], "of_family": [1, 2]})
    lake.add_columns({"sample_id": ["c2"], "of_clip": [3], "of_either": [4]})
    lake.add_columns({"family_id": ["f0"], "of_either": [5]})
    lake = cliplake.ingest(write_source(tmp_path / "source", clips), path)
    assert lake.sql("select of_family, of_clip, of_either from clips").rows()[2:] == [
        (2, 3, 4),
        (2, None, None),
        (None, None, None),
    ]
    assert lake.sql("select of_family from families")["of_family"].to_list() == [1, 2, None]


def test_names_that_polars_takes_for_patterns_are_renamed(source, path):
    rows = read_lines(source / "manifest.jsonl")
    write_manifest(source, [row | {"*": 1, "^mass$": 2} for row in rows])
    table = cliplake.ingest(source, path, RECIPE).select().table
    assert table.select("source_*", "source_^mass$", "mass").row(0) == (1, 2, 0.5)


def test_records_on_disk_and_in_slices_give_the_same_lake(monkeypatch, toy_source, toy_lake, path):
    monkeypatch.setattr("cliplake.catalog.sources.records.spill._MOST_HELD_BYTES", 0)
    for module in ("ingest.asset_finder", "ingest.banks", "sources.expressions"):
        monkeypatch.setattr(f"cliplake.catalog.{module}.SLICE_ROWS", 50)
    sliced = cliplake.ingest(toy_source, path, catalog_only=True)
    clips = sliced.sql("select * exclude (digest) from clips")
    assert clips.equals(toy_lake.sql("from clips")[clips.columns])
    found, expected = (
        lake._engine.catalog.scan("sources").drop("version").sort("origin", "key").collect()
        for lake in (sliced, toy_lake)
    )
    assert found.equals(expected)


def test_an_index_may_repeat_a_row_but_not_contradict_it(source, path):
    recipe = RECIPE + '[asset_index]\nfiles = ["index.csv"]'
    (source / "index.csv").write_text("path,archive\nc1.npz,a.tar\nc2.npz,\n./c1.npz,a.tar\n")
    lake = cliplake.ingest(source, path, recipe, catalog_only=True)
    assert lake.sql("select count(*) from assets where source like '%a.tar%'").item() == 2
    (source / "index.csv").write_text("path,archive\nc1.npz,a.tar\nc1.npz,b.tar\n")
    with pytest.raises(cliplake.SourceError, match=r"lists c1\.npz more than once"):
        cliplake.ingest(source, path, recipe, catalog_only=True)


def test_an_added_duration_survives_in_families_and_in_clips_that_left(source, path):
    lake, day = cliplake.ingest(source, path, RECIPE), timedelta(days=1)
    lake.add_columns({"family_id": ["f0", "f1", "f2"], "took": [day, 2 * day, 3 * day]})
    write_manifest(source, read_lines(source / "manifest.jsonl")[2:])
    lake = cliplake.ingest(source, path)
    assert lake.select().table["took"].to_list() == [n * day for n in (1, 1, 2, 2, 3, 3)]
    assert "took" in lake.sql("describe families")["column_name"]
