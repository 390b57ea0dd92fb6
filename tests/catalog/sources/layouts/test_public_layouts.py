"""Ways in which public datasets arrange their files and keys."""

import json

import h5py
import numpy as np
import pytest

import cliplake
from cliplake.catalog.sources import arrays as array_files
from cliplake.catalog.sources.arrays import container
from cliplake.catalog.sources.files import limits
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import write_tree
from tests.catalog.sources.layouts.fixtures import (
    column,
    decode_image,
    drifting,
    encode_image,
    npy_bytes,
    pictures,
    same,
    stream_of,
    write_npz,
    write_video,
)

VALUES = np.random.default_rng(0).random((10, 11, 16, 16), np.float32)


def write_h5(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_images(source, pattern, frames, kind="PNG"):
    write_tree(source, {pattern.format(n): encode_image(f, kind) for n, f in enumerate(frames)})


def write_clips(source, names):
    for name in names:
        write_npz(source / f"{name}.npz", rgb=pictures(8))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_group_for_each_step_is_one_clip(source, ingest, caplog, kind):
    files = [encode_image(frame, kind) for frame in pictures(11)]
    arrays = {"static/mass": np.arange(3.0), "static/name": "dominoes"}
    for step, content in enumerate(files):
        arrays[f"frames/{step}/image"] = np.frombuffer(content, "u1")
        arrays[f"frames/{step}/positions"] = np.full((2, 3), step)
        arrays[f"frames/{step}/contacts"] = np.zeros((step, 3))
    write_h5(source / "trial.hdf5", arrays)
    lake = ingest(source, decode=True)
    assert lake.sql('select sample_id, "static/name" from clips').rows() == [("trial", "dominoes")]
    same(stream_of(lake, "trial", "rgb"), np.stack(list(map(decode_image, files))))
    same(stream_of(lake, "trial", "frames/positions")[:, 0, 0], np.arange(11))
    same(stream_of(lake, "trial", "static/mass"), np.arange(3.0))
    (note,) = caplog.messages
    assert "frames/contacts in trial.hdf5: of another shape" in note
    assert ingest(source).snapshot == lake.snapshot


def test_numbered_keys_may_be_chosen_as_steps(source, ingest):
    write_npz(source / "a.npz", **{f"u_{step}": VALUES[0, step] for step in range(11)})
    with pytest.raises(SourceError, match='episodes = "numbered steps"  # the 11 steps'):
        ingest(source)
    same(stream_of(ingest(source, recipe='episodes = "numbered steps"'), "a", "u"), VALUES[0])


def test_an_array_file_for_each_step_is_one_stream(source, ingest, caplog):
    def write_episode(name, count):
        write_images(source, name + "/image_left/{:06}_left.png", pictures(count))
        for step in range(count):
            write_tree(source, {f"{name}/depth/{step:06}.npy": npy_bytes(VALUES[0, step])})
            write_tree(source, {f"{name}/lidar/{step:06}.npy": npy_bytes(np.ones((step + 1, 4)))})

    write_episode("P000", 8)
    write_episode("P001", 9)
    lake = ingest(source)
    assert column(lake, "sample_id") == ["P000", "P001"]
    same(stream_of(lake, "P001", "depth"), VALUES[0, :9])
    same(stream_of(lake, "P001", "rgb"), pictures(9))
    assert "*/lidar/*.npy (17 files)" in caplog.text
    write_episode("P002", 11)
    same(stream_of(ingest(source), "P002", "depth"), VALUES[0])


def test_json_and_npz_files_for_each_step_are_streams(source, ingest, caplog):
    for name, count in (("route_0", 6), ("route_1", 7)):
        write_images(source, name + "/rgb/{:04}.png", pictures(count))
        for step in range(count):
            text = json.dumps({"speed": step / 2 or 0, "brake": step > 3})
            write_tree(source, {f"{name}/measurements/{step:04}.json": text.encode()})
            write_npz(source / f"{name}/robot/{step:04}.npz", q=VALUES[0, step, 0], action=step)
    lake = ingest(source)
    same(stream_of(lake, "route_1", "speed"), np.arange(7) / 2)
    same(stream_of(lake, "route_1", "q"), VALUES[0, :7, 0])
    assert lake.sql("select sum(brake::int), max(action) from frames").row(0) == (5, 6)
    assert not caplog.text


def test_steps_in_a_parallel_folder_of_the_episode_s_name(source, ingest):
    for name, count in (("bear", 6), ("dog", 7)):
        write_images(source, f"images/{name}/{{}}.png", pictures(count, size=16))
        write_tree(source, {f"depth/{name}/{n}.npy": npy_bytes(VALUES[0, n]) for n in range(count)})
    same(stream_of(ingest(source), "dog", "depth"), VALUES[0, :7])


def test_a_field_for_each_step_in_the_folder_of_an_episode(source, ingest):
    for number in range(2):
        steps = {f"sim_{number}/density_{n}.npy": npy_bytes(VALUES[number, n]) for n in range(11)}
        write_tree(source, steps)
    same(ingest(source).select()["rgb"].read(), VALUES[:2])
    apart = cliplake.ingest(source, source.parent / "apart", 'episodes = "files"')
    assert len(apart.select()) == 22


@pytest.mark.parametrize(
    "listed",
    [{"episode_ends": [5, 9, 20]}, {"traj_lengths": [5, 4, 11]}, {"episode_starts": [0, 5, 9]}],
)
def test_a_list_of_ends_lengths_or_starts_cuts_the_steps(source, ingest, listed):
    write_npz(source / "a.npz", images=pictures(20), actions=np.ones((20, 2)), **listed)
    lake = ingest(source)
    assert column(lake, "n_frames") == [5, 4, 11]
    same(stream_of(lake, "a/1", "rgb"), pictures(20)[5:9])


def test_a_padded_stack_with_a_table_of_its_episodes(source, ingest):
    stack = np.stack([pictures(11, seed) for seed in range(3)])
    actions, gravity = VALUES[:3, :10, 0], np.ones((3, 3))
    write_npz(source / "a.npz", obs=stack, actions=actions, gravity=gravity, lengths=[10, 4, 7])
    write_tree(source, {"a.csv": b"mass,kind\n0.5,x\n1.5,y\n2.5,z\n"})
    lake = ingest(source)
    assert lake.sql("select n_frames, mass from clips").rows() == [(11, 0.5), (5, 1.5), (8, 2.5)]
    same(stream_of(lake, "a/1", "rgb"), stack[1, :5])
    same(stream_of(lake, "a/1", "actions"), actions[1, :4])
    same(stream_of(lake, "a/1", "gravity"), np.ones(3))


def test_named_groups_of_unlike_lengths_are_episodes(source, ingest):
    write_h5(source / "a.h5", {"lift/actions": np.ones((7, 2)), "push/actions": np.ones((9, 2))})
    assert column(ingest(source), "sample_id") == ["lift", "push"]


def test_a_frame_s_number_may_come_before_its_camera_s(source, ingest):
    for episode in (64800, 64807):
        for camera in range(2):
            pattern = f"task/ep{episode}/colors/{{:06}}_color_{camera}.png"
            write_images(source, pattern, pictures(6, episode + camera))
    tasks = [{"episode_id": "ep_64807", "task": "pour"}, {"episode_id": "ep_64800", "task": "lift"}]
    write_tree(source, {"tasks.json": json.dumps(tasks).encode()})
    lake = ingest(source)
    assert lake.sql("select task, n_frames from clips order by sample_id").rows() == [
        ("lift", 6),
        ("pour", 6),
    ]
    assert len(lake.recipe.video) == 2


def test_episodes_with_a_preview_each_are_no_steps(source, ingest):
    write_tree(source, {f"states/{n}.npy": npy_bytes(VALUES[n, :, 0]) for n in range(6)})
    write_images(source, "plots/{}.png", pictures(6))
    assert len(column(ingest(source), "sample_id")) == 6


def test_parallel_folders_of_unlike_formats_are_one_clip(source, ingest):
    masks = pictures(8)[..., 0]
    for name in ("bear", "boat", "dog"):
        write_images(source, f"JPEGImages/480p/{name}/{{:05}}.jpg", pictures(8), "JPEG")
        write_images(source, f"Annotations/480p/{name}/{{:05}}.png", masks)
    write_tree(source, {"sets/train.txt": b"bear\nboat\n", "sets/val.txt": b"dog\n"})
    lake = ingest(source)
    assert column(lake, "split") == ["train", "train", "val"]
    same(stream_of(lake, "480p/dog", "Annotations"), masks)
    assert lake.recipe.video == ("JPEGImages",)


def test_cameras_named_by_serial_number_and_a_video_beside_its_folder(source, ingest):
    for name in ("ani", "dance", "walk"):
        for camera in ("cam_036422060215", "cam_f0172289"):
            write_images(source, f"train/{name}/{camera}/rgb_{{}}.png", pictures(4))
        write_video(source / f"train/{name}.mp4", pictures(4))
    lake = ingest(source)
    assert column(lake, "sample_id") == ["train/ani", "train/dance", "train/walk"]
    assert len(lake.recipe.video) == 3


def test_frames_named_by_their_time_are_one_sequence(source, ingest):
    frames = pictures(6)
    names = [f"walk/rgb/{1305031102.4 + 0.31 * step:.6f}.png" for step in range(6)]
    write_tree(source, dict(zip(names, map(encode_image, frames), strict=True)))
    same(ingest(source).select()["rgb"].read(), frames[None])


@pytest.mark.parametrize("field", [VALUES, VALUES[..., 0]], ids=["planes", "lines"])
def test_a_clock_shows_that_a_stack_of_fields_has_time_second(source, ingest, field):
    write_h5(source / "flow-train.h5", {"density": field, "t-coordinate": np.arange(12.0)})
    lake = ingest(source)
    same(lake.select()["density"].read(), field)
    assert set(column(lake, "split")) == {"train"}


def test_a_short_grey_stack_is_not_taken_for_channels(source, ingest):
    stack = np.stack([drifting(12, seed)[..., 0] for seed in range(14)])
    np.save(source / "digits.npy", stack)
    same(ingest(source).select()["rgb"].read(), stack)


@pytest.mark.parametrize(
    "marks", [{"step_type": np.tile([0, 1, 1, 1, 2], 4)}, {"timeouts": np.arange(20) % 5 == 4}]
)
def test_steps_end_to_end_beside_the_weights_of_a_policy(source, ingest, marks):
    actions = np.arange(40.0).reshape(20, 2)
    weights = {f"policy/fc{layer}/weight": np.ones((64, 64)) for layer in range(2)}
    write_h5(source / "hopper.h5", {"actions": actions, **marks, **weights})
    lake = ingest(source)
    assert column(lake, "n_frames") == [5] * 4
    same(lake.select().windows(5)["actions"].read(), actions.reshape(4, 5, 2))


def test_the_first_fold_gives_the_split_and_the_lists_give_labels(source, ingest):
    write_clips(source, ["a", "b", "c"])
    lists = {"trainlist01": "a 7\nb 8", "testlist01": "c 9", "trainlist02": "c", "testlist02": "a"}
    write_tree(source, {f"{name}.txt": text.encode() for name, text in lists.items()})
    lake = ingest(source)
    assert column(lake, "split") == ["train_01", "train_01", "test_01"]
    assert column(lake, "label") == ["7", "8", "9"]


def test_a_table_for_each_split_names_clips_by_the_videos_they_were_cut_from(
    source, ingest, caplog
):
    write_clips(source, [f"clips/{name}_000010_000020" for name in ("-3Bq", "ab_C", "k9x")])
    head = "label,youtube_id,time_start\n"
    tables = {"train.csv": head + "ski, -3Bq, 10\nrun,ab_C,10", "val.csv": head + "row,k9x,10"}
    write_tree(source, {name: text.encode() for name, text in tables.items()})
    rows = ingest(source).sql("select split, label from clips").rows()
    assert rows == [("train", "ski"), ("train", "run"), ("val", "row")]
    assert not caplog.text


def test_every_list_of_a_shared_document_is_read_or_reported(source, ingest, caplog):
    write_clips(source, ["video0", "video1"])
    document = {
        "info": {"year": 2016},
        "videos": [{"video_id": f"video_{n}", "category": n + 5} for n in range(2)],
        "sentences": [{"video_id": f"video{n // 2}", "caption": f"c{n}"} for n in range(4)],
    }
    write_tree(source, {"data.json": json.dumps(document).encode()})
    lake = ingest(source)
    assert column(lake, "category") == [5, 6]
    assert [row["caption"] for row in column(lake, "sentences")[1]] == ["c2", "c3"]
    (note,) = caplog.messages
    assert note.startswith("Left out: info in data.json")


def test_a_list_of_one_length_beside_clips_of_several_is_no_stream(source, ingest):
    for number in range(3):
        write_npz(source / f"ep{number}.npz", rgb=pictures(9 + number))
        write_tree(source, {f"ep{number}.json": json.dumps({"say": list("abcdefghij")}).encode()})
    assert column(ingest(source), "say")[2] == list("abcdefghij")


def test_the_well_reads_a_trajectory_that_is_over_the_limit_of_a_row(
    source, ingest, caplog, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", VALUES[0].nbytes // 2)
    for module in (array_files, container):
        monkeypatch.setattr(module, "BLOCK_BYTES", VALUES[0].nbytes // 3)
    write_h5(source / "a.h5", {"t0_fields/density": VALUES, "dimensions/time": np.arange(11.0)})
    with h5py.File(source / "a.h5", "a") as file:
        file["t0_fields/density"].attrs.update(sample_varying=True, dim_varying=[True, True])
    same(ingest(source).select()["t0_fields/density"].read(), VALUES)
    assert not caplog.text
