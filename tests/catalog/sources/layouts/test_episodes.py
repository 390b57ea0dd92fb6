import shutil

import h5py
import numpy as np
import pytest
import zarr

import cliplake
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import (
    column,
    decode_video,
    encode_image,
    pictures,
    same,
    stream_of,
    write_npz,
    write_video,
)


@pytest.mark.parametrize(
    ("folder", "video"),
    [("renders", "rgb"), ("real/metaworld-npz", "observation"), ("real/bair-fractal-npz", "image")],
)
def test_real_folders_read_back_bit_exact(shared_data, ingest, folder, video):
    root = shared_data / folder
    lake = ingest(root)
    paths = list(root.rglob("*.npz"))
    assert len(lake.select()) == len(paths)
    for path in paths:
        name = path.relative_to(root).with_suffix("").as_posix()
        with np.load(path) as arrays:
            for stream, key in {**{key: key for key in arrays}, "rgb": video}.items():
                same(stream_of(lake, name, stream), arrays[key])
            if video == "observation":
                first = lake.select("select ? as sample_id, 0 as frame", [name])
                same(first["action"][0].read(), arrays["action"][1])


def test_push_t_reads_back_and_finds_first_contacts(shared_data, ingest):
    lake = ingest(shared_data / "real/pusht.zarr")
    buffer = zarr.open_group(shared_data / "real/pusht.zarr", mode="r")
    ends = buffer["meta/episode_ends"][:]
    starts, clips = [0, *ends[:-1]], lake.select()
    assert column(lake, "n_frames") == np.diff([0, *ends]).tolist()
    contacts = lake.select("""
        select sample_id, min(frame) as frame from frames join clips using (sample_id)
        where n_contacts > 0 group by sample_id, episode_index order by episode_index""")
    around = contacts.around(4, 3, edge="pad")["rgb"]
    touching = buffer["data/n_contacts"][:, 0] > 0
    assert around.shape == (206, 8, 96, 96, 3)
    for key, array in buffer["data"].arrays():
        for first in range(0, 206, 10):
            offset = starts[first]
            rows = array[offset : ends[min(first + 9, 205)]]
            for clip in range(first, min(first + 10, 206)):
                expected = rows[starts[clip] - offset : ends[clip] - offset]
                assert np.array_equal(clips[key][clip].read().view("u4"), expected.view("u4"))
                if key == "img":
                    frames = touching[starts[clip] : ends[clip]].argmax() + np.arange(-4, 4)
                    same(around[clip].read(), expected[frames.clip(0, len(expected) - 1)])


def test_folders_names_and_splits_become_columns(source, ingest):
    write_npz(source / "train/soft/mass_0.85.npz", image=pictures(7), force=np.arange(7.0))
    write_npz(source / "train/soft/mass_0.9.npz", pixels=pictures(9, 1, 16))
    write_npz(source / "val/ep10.npz", image=pictures(8, 2))
    write_npz(source / "val/ep2.npz", image=pictures(8, 3))
    for junk in (".DS_Store", "val/._ep2.npz"):
        (source / junk).write_bytes(b"junk")
    lake = ingest(source)
    assert lake.sql("select folder, name, split, n_frames from clips").rows() == [
        ("train/soft", "mass_0.9", "train", 9),
        ("train/soft", "mass_0.85", "train", 7),
        ("val", "ep2", "val", 8),
        ("val", "ep10", "val", 8),
    ]
    same(stream_of(lake, "train/soft/mass_0.9", "rgb"), pictures(9, 1, 16))
    same(lake.select()[2:].dataset()[1]["rgb"], pictures(8, 2))


@pytest.mark.parametrize("other", ["depth", "segmentation", "next_image", "goal_image", "flow"])
def test_only_what_a_camera_saw_becomes_the_main_video(source, other):
    write_npz(source / "a.npz", **{other: pictures(6), "obs": pictures(6)})
    recipe = cliplake.inspect(source)
    assert recipe.video == ("obs",)
    assert [name for name, one in recipe.streams.items() if one.access == "student"] == ["obs"]


def test_files_that_share_a_stem_are_one_clip(source, ingest):
    for number in range(2):
        write_video(source / f"ep{number}.mp4", pictures(8, number), fps=12)
        write_npz(source / f"ep{number}.npz", action=np.arange(7.0) + number)
    (source / "ep1.json").write_text('{"mass": 0.85, "name": "ball"}')
    lake = ingest(source)
    assert lake.sql("select n_frames, fps, name, source_name, mass from clips").rows() == [
        (8, 12, "ep0", None, None),
        (8, 12, "ep1", "ball", 0.85),
    ]
    same(stream_of(lake, "ep1", "rgb"), decode_video(source / "ep1.mp4"))
    same(stream_of(lake, "ep1", "action"), np.arange(7.0) + 1)


def test_npy_files_are_clips_unless_named_for_what_they_hold(source, ingest):
    for number in range(2):
        (source / f"ep{number}").mkdir()
        np.save(source / f"ep{number}/frames.npy", pictures(8, number))
        np.save(source / f"ep{number}/actions.npy", np.arange(8) + number)
        np.save(source.parent / f"clip{number}.npy", pictures(8, number))
    lake = ingest(source)
    assert column(lake, "sample_id") == ["ep0", "ep1"]
    same(lake.select()["rgb"].read(), np.stack([pictures(8, 0), pictures(8, 1)]))
    same(stream_of(lake, "ep1", "actions"), np.arange(8) + 1)
    single = cliplake.ingest(source.parent / "clip1.npy", source.parent / "single")
    same(stream_of(single, "clip1", "rgb"), pictures(8, 1))


def write_frames(pattern, frames):
    pattern.parent.mkdir(parents=True, exist_ok=True)
    for step, frame in enumerate(frames):
        pattern.with_name(pattern.name.format(step)).write_bytes(encode_image(frame))


@pytest.mark.parametrize(
    ("video", "actions"),
    [
        ("videos/{}.npy", "actions/{}.npy"),
        ("{}_rgb.npy", "{}_actions.npy"),
        ("{}.npy", "actions-{}.npy"),
        ("{}/{{}}.png", "{}/actions.npy"),
        ("{}/rgb/frame_{{:03}}.png", "{}/actions.npy"),
        ("images/{}/{{}}.png", "actions/{}.npy"),
        ("{}/{{}}.png", None),
        ("{}.zarr", None),
    ],
)
def test_a_clips_files_are_found_by_their_names(source, ingest, video, actions):
    for number, name in enumerate(["a", "b"]):
        frames, path = pictures(11, number), source / video.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        save = {".npy": np.save, ".png": write_frames, ".zarr": zarr.save_array}[path.suffix]
        save(path, frames)
        if actions:
            (source / actions.format(name)).parent.mkdir(exist_ok=True)
            np.save(source / actions.format(name), np.arange(11) + number)
    lake = ingest(source)
    assert column(lake, "sample_id") == ["a", "b"]
    same(lake.select().dataset()[1]["rgb"], pictures(11, 1))
    if actions:
        same(stream_of(lake, "b", "actions"), np.arange(11) + 1)


def test_plots_and_previews_are_not_clips_or_streams(source):
    write_npz(source / "a/rgb.npz", rgb=pictures(9))
    write_npz(source / "b/rgb.npz", rgb=pictures(9))
    write_frames(source / "plots/{}.png", pictures(2))
    write_frames(source / "a/frame_{}0.png", pictures(2))
    assert list(cliplake.inspect(source).streams) == ["rgb"]


def test_single_values_are_columns(source, ingest):
    write_npz(source / "a.npz", rgb=pictures(6), mass=0.85, fps=12, name="ball")
    write_npz(source / "b.npz", rgb=pictures(6), mass=2)
    found = ingest(source).sql("select name, source_name, mass, fps from clips")
    assert found.rows() == [("a", "ball", 0.85, 12), ("b", None, 2, None)]


def test_a_file_for_each_step_is_refused(source, ingest):
    for step, frame in enumerate(pictures(3)):
        write_npz(source / f"{step}.npz", rgb=frame, action=np.ones(7))
    with pytest.raises(SourceError, match=r"rgb in 0\.npz .* that of one picture"):
        ingest(source)


@pytest.mark.parametrize(
    ("name", "remedy"), [("a.pt", "as NPZ"), ("a.zip", "unpack"), ("a", "top")]
)
def test_an_unknown_layout_gets_a_remedy(source, ingest, name, remedy):
    (source / name).write_bytes(b"?")
    with pytest.raises(SourceError, match=f"not a layout.*{remedy}"):
        ingest(source)


def test_one_hdf5_file_an_episode(source, ingest):
    for number in range(2):
        with h5py.File(source / f"episode_{number}.hdf5", "w") as file:
            file["observations/images/top"] = pictures(8, number)
            file["action"] = np.ones((8, 2))
    same(stream_of(ingest(source), "episode_1", "rgb"), pictures(8, 1))


DREAMER = {"discount": np.ones(8), "is_first": np.arange(8) == 0}


@pytest.mark.parametrize(
    ("name", "action", "others", "first_frame"),
    [
        ("a.npz", np.arange(8.0), DREAMER, -1),
        ("a.npz", np.array([np.nan, *range(1, 8)]), DREAMER, -1),
        ("20240512T060844_0_7.npz", np.arange(8.0), {}, -1),
        ("a.npz", np.arange(8.0), {}, 0),  # a zero alone is no evidence
        ("a.npz", np.arange(1.0, 9), DREAMER, 0),
        ("a.npz", np.array([0.0, 0, 0, 1, 2, 3, 4, 5]), DREAMER, 0),  # starts at rest
        ("ep_7.npz", np.arange(8), {}, 0),  # discrete action 0
    ],
)
def test_actions_move_only_on_evidence(source, name, action, others, first_frame):
    write_npz(source / name, image=pictures(8), action=action, reward=np.zeros(8), **others)
    stream = cliplake.inspect(source).streams.get("action")
    assert (stream.first_frame if stream else 0) == first_frame


def test_dreamer_v3_chunks_are_refused(source, ingest):
    name = f"20240101T120000F123456-{'a' * 22}-{'0' * 22}-8.npz"
    write_npz(source / name, image=pictures(8), stepid=np.zeros((8, 20), "u1"), **DREAMER)
    with pytest.raises(SourceError, match="replay chunk of the official DreamerV3"):
        ingest(source)


@pytest.mark.parametrize("name", ["a.npz", "a.mp4", "a.h5", "a.tar"])
def test_a_git_lfs_pointer_is_named(source, ingest, name):
    (source / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(SourceError, match=rf"{name}.*Git LFS pointer"):
        ingest(source)


def write_buffer(store, ends, zarr_format=2):
    root = zarr.open_group(store, mode="w", zarr_format=zarr_format)
    root.create_array("data/camera0_rgb", data=pictures(20), chunks=(6, 32, 32, 3))
    root.create_array("data/action", data=np.arange(40.0).reshape(20, 2))
    root.create_array("meta/episode_ends", data=np.array(ends))
    root.create_array("meta/seed", data=np.arange(len(ends)) + 5)


@pytest.mark.parametrize("form", ["v2", "v3", "zip"])
def test_a_replay_buffer_inside_a_folder(source, ingest, form):
    write_buffer(source.parent / "b.zarr", [7, 7, 20], 3 if form == "v3" else 2)
    if form == "zip":
        shutil.make_archive(source / "b.zarr", "zip", source.parent / "b.zarr")
    else:
        (source.parent / "b.zarr").rename(source / "b.zarr")
    lake = ingest(source)
    assert lake.sql("select sample_id, seed from clips").rows() == [
        ("episode_0", 5),
        ("episode_2", 7),
    ]
    same(stream_of(lake, "episode_2", "rgb"), pictures(20)[7:])


@pytest.mark.parametrize(("ends", "cause"), [([9, 7, 20], "does not rise"), ([7, 25], "20 rows")])
def test_episode_ends_that_do_not_fit_are_refused(source, ingest, ends, cause):
    write_buffer(source, ends)
    with pytest.raises(SourceError, match=cause):
        ingest(source)


@pytest.mark.parametrize("kind", ["video", "images"])
def test_a_manifest_beside_videos_or_image_folders(source, ingest, kind):
    expected, lines = {}, ["id,path,mass"]
    for number, name in enumerate(["007", "008"]):
        expected[name] = pictures(11, number)
        if kind == "video":
            expected[name] = decode_video(write_video(source / f"v/{name}.mp4", expected[name]))
        else:
            (source / "v" / name).mkdir(parents=True)
            for step, frame in enumerate(expected[name]):
                (source / f"v/{name}/frame{step}.png").write_bytes(encode_image(frame))
        lines.append(f"{name},v\\{name}{'.mp4' * (kind == 'video')},{number}.5")
    (source / "metadata.csv").write_text("\r\n".join(lines))
    lake = ingest(source)
    assert column(lake, "mass") == [0.5, 1.5]
    for name, frames in expected.items():
        same(stream_of(lake, name, "rgb"), frames)
