import json

import h5py
import numpy as np
import pytest

from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import (
    column,
    datasets_of,
    decode_image,
    encode_image,
    pictures,
    same,
    stream_of,
)


def check_groups(lake, path, parent="/", prefix=""):
    with h5py.File(path) as file:
        for name, group in file[parent].items():
            for key, values in datasets_of(group).items():
                same(stream_of(lake, prefix + name, key), values)


def write_robomimic(path, count=11):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps(
            {"env_name": "Lift", "env_kwargs": {"control_freq": 20}}
        )
        for number in range(count):
            demo, rows = data.create_group(f"demo_{number}"), 7 + number
            demo.attrs.update(num_samples=rows, model_file="<mujoco/>")
            demo["actions"] = np.random.default_rng(number).normal(size=(rows, 7))
            demo["next_obs/agentview_image"] = pictures(rows + 1, number)[1:]
            demo["obs/agentview_image"] = pictures(rows + 1, number)[:-1]
            demo["obs/a_eye_in_hand_image"] = pictures(rows, 99)
        file["mask/train"] = np.array([f"demo_{number}" for number in range(count - 1)], "S")
        file["mask/valid"] = np.array([f"demo_{count - 1}"], "S")
        file["mask/20_percent"] = np.array(["demo_1", "demo_77"], "S")


def test_real_maniskill(shared_data, ingest):
    lake = ingest(shared_data / "real/maniskill-h5")
    check_groups(lake, shared_data / "real/maniskill-h5/trajectory.h5")
    fields = lake.sql("select env_id, control_mode, elapsed_steps, n_frames from clips")
    assert fields.rows() == [("PickCube-v1", "pd_joint_delta_pos", 50, 51)] * 2
    assert lake.sql("select count(*), count(rewards) from frames").row(0) == (102, 100)


def test_robomimic(source, ingest, caplog):
    write_robomimic(source / "image.hdf5")
    lake = ingest(source / "image.hdf5")
    assert column(lake, "sample_id") == [f"demo_{number}" for number in range(11)]
    assert column(lake, "split") == ["train"] * 10 + ["valid"]
    assert column(lake, "cohorts")[:2] == [["train"], ["20_percent", "train"]]
    assert lake.sql("select distinct env_name, fps from clips").rows() == [("Lift", 20)]
    check_groups(lake, source / "image.hdf5", "data")
    same(stream_of(lake, "demo_2", "rgb"), pictures(10, 2)[:-1])
    assert "demo_77" in caplog.text


def test_isaac_lab_in_several_files(source, ingest):
    for name in ("a", "b"):
        with h5py.File(source / f"{name}.hdf5", "w") as file:
            demo = file.create_group("data/demo_0")
            file["data"].attrs["env_args"] = json.dumps({"env_name": "", "type": 2})
            demo.attrs.update(num_samples=9, success=name == "a")
            demo["actions"] = np.full((9, 7), ord(name), "f4")
            demo["initial_state/articulation/robot/joint_position"] = np.ones((1, 9), "f4")
            demo["states/articulation/robot/joint_position"] = np.ones((9, 9), "f4")
    lake = ingest(source)
    assert lake.sql("select success, n_frames from clips").rows() == [(True, 9), (False, 9)]
    check_groups(lake, source / "b.hdf5", "data", "b/")


def test_minari_decodes_both_forms_of_jpeg(source, ingest):
    (source / "data").mkdir()
    (source / "data/metadata.json").write_text('{"total_episodes": 2, "dataset_id": "maze-v0"}')
    varied = [encode_image(frame, "JPEG") for frame in pictures(8)]
    episodes = [varied, varied[:1] * 8]
    with h5py.File(source / "data/main_data.hdf5", "w") as file:
        for number, encoded in enumerate(episodes):
            episode = file.create_group(f"episode_{number}")
            episode.attrs.update(id=number, seed=np.uint64(2**64 - 1), total_steps=7)
            rows = [np.frombuffer(one, "u1") for one in encoded]
            if number:
                episode["observations/pixels"] = np.stack(rows)
            else:
                episode.create_dataset("observations/pixels", (8,), h5py.vlen_dtype("u1"))[:] = rows
            episode["observations/mission"] = ["go left"] * 8
            episode["actions/_index_0"] = np.arange(7)
            episode["rewards"] = np.ones(7)
            episode["terminations"] = np.zeros(7, bool)
            episode.create_group("infos")
    lake = ingest(source)
    assert lake.sql("select distinct seed, n_frames, dataset_id from clips").rows() == [
        (2**64 - 1, 8, "maze-v0")
    ]
    same(lake.select()["rgb"].read(), [[decode_image(one) for one in rows] for rows in episodes])
    assert stream_of(lake, "episode_1", "observations/mission").tolist() == ["go left"] * 8


@pytest.mark.parametrize("name", ["{:04}", "demo_{}", "data/Episode{}"])
def test_numbered_groups_are_episodes(source, ingest, name):
    fields = np.random.default_rng(0).random((2, 7, 16, 16, 1), np.float32)
    with h5py.File(source / "a.h5", "w") as file:
        for number, field in enumerate(fields):
            file[f"{name.format(number)}/data"] = field
    same(ingest(source).select()["rgb"].read(), fields)


def test_numbered_cameras_are_one_episode(source, ingest):
    with h5py.File(source / "a.h5", "w") as file:
        file["cam_0/rgb"], file["cam_1/rgb"] = pictures(6), pictures(6, 1)
    same(stream_of(ingest(source), "a", "cam_1/rgb"), pictures(6, 1))


def test_descriptions_of_another_form_are_passed_over(source, ingest):
    with h5py.File(source / "a.h5", "w") as first, h5py.File(source / "b.h5", "w") as second:
        first["traj_0/actions"] = second["data/demo_0/actions"] = np.ones((6, 2))
        second["data"].attrs["env_args"] = '{"env_kwargs": "none"}'
    (source / "a.json").write_text('{"env_info": "none", "episodes": 1}')
    assert column(ingest(source), "sample_id") == ["a/traj_0", "b/demo_0"]


def write_flat(path, lengths):
    action = np.arange(40, dtype="f4").reshape(20, 2)
    action[[7, 19]] = np.nan
    with h5py.File(path, "w") as file:
        file["ep_len"], file["ep_offset"] = np.array(lengths, "i4"), [0, lengths[0]]
        file.create_dataset("pixels", data=pictures(20), chunks=(1, 32, 32, 3))
        file["action"], file["goal"], file["seed"] = action, ["left"] * 8 + ["right"] * 12, [3, 4]
    return action


def test_stable_worldmodel(source, ingest):
    action = write_flat(source / "pusht.h5", [8, 12])
    lake = ingest(source)
    assert lake.sql("select n_frames, seed from clips").rows() == [(8, 3), (12, 4)]
    same(stream_of(lake, "episode_1", "rgb"), pictures(20)[8:])
    same(stream_of(lake, "episode_1", "action"), action[8:])
    assert stream_of(lake, "episode_0", "goal").tolist() == ["left"] * 8


def test_a_flat_file_that_stops_early_is_refused(source, ingest):
    write_flat(source / "pusht.h5", [8, 15])
    with pytest.raises(SourceError, match="20 rows, but the episodes end at 23"):
        ingest(source)
