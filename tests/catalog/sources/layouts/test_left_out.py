"""Every file and key of a source is used, or reported."""

import json
import re

import h5py
import numpy as np
import pytest
import zarr

import cliplake
from cliplake.demo import write_kubric, write_pickcube, write_toy, write_toy_v0, write_worldsim
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import npz_bytes, write_tree
from tests.catalog.sources.layouts.fixtures import (
    column,
    npy_bytes,
    pictures,
    same,
    stream_of,
    write_npz,
    write_tar,
)


@pytest.fixture
def clips(source):
    for number in range(3):
        write_npz(source / f"clips/ep{number}.npz", rgb=pictures(8), force=np.arange(8))
    return source


def with_its_lines(recipe, note):
    return recipe + "\n" + note.partition("\n")[2]


def test_files_are_counted_by_pattern_with_data_first(clips, ingest, caplog):
    others = {f"latents/ep{number}.pt": b"?" for number in range(3)}
    write_tree(clips, {"README.md": b"", "setup.json": b'{"g": 9.8}', "a.xyz": b"", **others})
    recipe = cliplake.inspect(clips)
    assert [note.partition(":")[0] for note in recipe.left_out] == [
        "setup.json",
        "latents/*.pt (3 files)",
        "a.xyz",
        "README.md",
    ]
    assert "# Left out: latents/*.pt (3 files): pickles are never loaded" in str(recipe)
    lake = ingest(clips, recipe=with_its_lines(str(recipe), recipe.left_out[0]))
    assert column(lake, "g") == [9.8] * 3
    assert "latents/*.pt (3 files)" in caplog.text and "setup.json" not in caplog.text


def test_the_lines_for_what_a_recipe_passes_over_bring_it_in(clips, ingest, caplog):
    write_tree(clips, {f"more/ep{n}.npy": npy_bytes(np.full(8, n)) for n in range(3)})
    write_tree(clips, {"m.csv": b"id\nep0\nep1\nep2\n"})
    recipe = """
        clips = { files = ["m.csv"], sample_id = "id" }
        [streams.rgb]
        path = "'clips/' || id || '.npz'"
    """
    ingest(clips, recipe=recipe)
    files, keys = caplog.messages
    assert "force in clips/ep0.npz" in keys and "more/*.npy (3 files)" in files
    caplog.clear()
    found = ingest(clips, recipe=with_its_lines(with_its_lines(recipe, keys), files)).select()
    assert found["more"][:, 0].read().tolist() == [0, 1, 2]
    same(found["force"][0].read(), np.arange(8))
    assert not caplog.text


def test_a_file_for_each_step_is_no_clip(source, ingest):
    for clip in ("ep0", "ep1"):
        write_npz(source / f"{clip}/rgb.npz", rgb=pictures(8))
        write_tree(source, {f"{clip}/lidar/{n}.npy": npy_bytes(np.ones(3)) for n in range(8)})
    same(ingest(source).select()["lidar"].read(), np.ones((2, 8, 3)))


def test_keys_of_an_hdf5_file(source, ingest):
    with h5py.File(source / "a.h5", "w") as file:
        file["episode_0/rgb"], file["calibration/K"] = pictures(8), np.eye(3)
        file["episode_0/log"] = np.zeros(8, "f4,i4")
    recipe = cliplake.inspect(source)
    compound, outside = recipe.left_out
    assert compound.startswith("log in a.h5: compound")
    lake = ingest(source, recipe=with_its_lines(str(recipe), outside))
    same(lake.select()["K"][0].read(), np.eye(3))


def test_absent_chunks_of_a_replay_buffer_are_counted(source, ingest, caplog):
    root = zarr.open_group(source, mode="w")
    root.create_array("data/action", data=np.ones((20, 2)), chunks=(5, 2))
    root.create_array("meta/episode_ends", data=np.array([20]))
    (source / "data/action/c/1/0").unlink()
    same(ingest(source).select()["action"][0].read(), root["data/action"][:])
    assert re.search("data/action in .*: 1 of 4 chunks are absent", caplog.text)


@pytest.mark.parametrize(
    "write", [write_kubric, write_pickcube, write_toy, write_toy_v0, write_worldsim]
)
def test_a_known_layout_leaves_out_only_what_is_foreign_to_it(source, write, ingest, caplog):
    write(source, size=16)
    (source / "other.bin").write_bytes(b"")
    foreign = "other.bin: not a kind of file that cliplake reads."
    assert cliplake.inspect(source).left_out == (foreign,)
    ingest(source)
    assert [note for note in caplog.messages if "Left out" in note] == [f"Left out: {foreign}"]


@pytest.mark.parametrize(
    ("names", "format_name"),
    [
        (["a.mcap", "metadata.yaml"], "MCAP"),
        (["a.bag"], "a ROS bag"),
        (["run/a_0.db3", "run/metadata.yaml"], "a ROS 2 bag"),
        (["data/0f.lance", "_versions/1.manifest"], "Lance"),
        (["meta_data/episode_data_index.safetensors", "videos/top_episode_0.mp4"], "LeRobot v1"),
    ],
)
def test_a_format_that_is_not_read_is_named(source, ingest, names, format_name):
    write_tree(source, dict.fromkeys(names, b"?"))
    with pytest.raises(SourceError, match=f"this is {format_name}, which cliplake does not read"):
        ingest(source)


def test_a_fetch_reports_the_keys_of_every_file_in_an_archive(source, ingest, caplog):
    more = {13: {"force": np.ones(8)}, 14: {"force": np.ones(8), "torque": np.ones(8)}}
    members = {
        f"ep{n}.npz": npz_bytes(rgb=pictures(8), action=np.ones(8), **more.get(n, {}))
        for n in range(20)
    }
    write_tar(source / "a.tar", members)
    write_tree(source, {"m.csv": "\n".join(["path", *members]).encode()})
    where = """path = "path"\narchive = "'a.tar'"\n"""
    recipe = f"""clips = {{ files = ["m.csv"], sample_id = "path" }}
        [streams.rgb]\n{where}[streams.action]\n{where}"""
    ingest(source, recipe=recipe, catalog_only=True).select().fetch(["rgb"])
    (note,) = caplog.messages
    assert note.startswith("Left out: force, torque in ep13.npz and 1 more files: no stream")
    caplog.clear()
    lake = ingest(source, recipe=with_its_lines(recipe, note))
    same(stream_of(lake, "ep14.npz", "torque"), np.ones(8))
    assert not caplog.text


def test_keys_that_only_an_unsampled_file_has(source, ingest, caplog):
    for number in range(12):
        with h5py.File(source / f"part{number}.h5", "w") as file:
            file["episode_0/rgb"], file.attrs["task"] = pictures(8), f"task {number}"
            if number == 2:
                file["calibration"], file["episode_0/log"] = np.eye(3), np.zeros(8, "f4,i4")
    recipe = cliplake.inspect(source)
    assert not recipe.left_out and "looked for in 4 of the files" in recipe.notes[-1]
    assert column(ingest(source), "task")[2] == "task 2"
    assert "calibration in part2.h5: outside" in caplog.text
    assert "log in part2.h5: compound" in caplog.text


def test_values_that_make_no_array(source, ingest, caplog):
    steps = [{"x": 1.0, "keys": ["w"] * n, "note": None} for n in range(8)]
    write_tree(source, {"m.csv": b"id\na\n", "a.json": json.dumps(steps).encode()})
    recipe = """clips = { files = ["m.csv"], sample_id = "id" }
        streams.steps = { path = "id || '.json'", key = "*" }"""
    assert ingest(source, recipe=recipe).select()["x"].shape == (1, 8)
    (note,) = caplog.messages
    assert note.startswith("Left out: keys in a.json: ragged")


def test_folders_named_after_clips_make_one_pattern(source):
    for name in ("bear", "boat", "dog", "cow"):
        write_npz(source / f"clips/{name}.npz", rgb=pictures(8))
        write_tree(source, {f"latents/{name}/{n}.pt": b"?" for n in range(4)})
    (note,) = cliplake.inspect(source).left_out
    assert note.startswith("latents/*/*.pt (16 files)")


def test_five_axes_inside_an_archive_are_not_taken_on_trust(source, ingest):
    views = np.stack([pictures(10, 0), pictures(10, 1)])
    write_tar(source / "a.tar", {"a.npz": npz_bytes(rgb=views, actions=np.ones((10, 2)))})
    write_tree(source, {"m.csv": b"id\na\n"})
    recipe = """clips = { files = ["m.csv"], sample_id = "id" }
        [streams.rgb]\npath = "'a.npz'"\narchive = "'a.tar'"\n"""
    with pytest.raises(SourceError, match="time_axis = 1  # 2 views of 10 frames"):
        ingest(source, recipe=recipe)
    lake = ingest(source, recipe=recipe + "time_axis = 1")
    same(stream_of(lake, "a", "rgb"), views.swapaxes(0, 1))


def test_attributes_are_columns_in_a_folder_and_reported_under_a_manifest(source, ingest, caplog):
    for name in "ab":
        group = zarr.open_group(source / f"{name}.zarr", mode="w", attributes={"task": name})
        group.create_array("rgb", data=pictures(8), attributes={"camera": "top"})
    assert column(ingest(source), "task") == ["a", "b"]
    (note,) = caplog.messages
    assert note.startswith("Left out: rgb@camera in a.zarr and 1 more files: these attributes")
    with h5py.File(source / "c.h5", "w") as file:
        file["rgb"], file.attrs["task"] = pictures(8), "c"
    write_tree(source, {"m.csv": b"sample_id,path\nc,c.h5\n"})
    ingest(source, name="listed", recipe="clips.files = ['m.csv']\nstreams.rgb.path = 'path'")
    assert "@task in c.h5: these attributes" in caplog.text


def test_members_of_a_shard_that_have_no_suffix(source, ingest, caplog):
    write_tar(source / "a.tar", {"0.npy": npy_bytes(pictures(8)), "labels": b"0 push"})
    ingest(source)
    assert "labels in the shards: no suffix" in caplog.text
