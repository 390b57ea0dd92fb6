"""The training set-ups that the datasets' authors describe, checked against the source files."""

import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import cliplake
from cliplake.demo import write_kubric, write_pickcube, write_toy_v0, write_worldsim
from tests.end_to_end.cards.toy import toy_arrays, toy_rows
from tests.query.training.lakes import make_lake, video


@pytest.fixture(scope="module")
def toy_file(toy_source):
    rows, arrays = toy_rows(toy_source), toy_arrays(toy_source)
    return lambda selection, at, kind: arrays(
        rows[selection.table["sample_id"][at]][f"{kind}_path"]
    )


def test_the_cards_shapes(tmp_path):
    lake = make_lake(tmp_path, [{}], [{"rgb": video(0, 96, 256)}], observed_frames=36, fps=24)
    example = lake.select().dataset("student", include_targets=True)[0]
    assert {key: values.shape for key, values in example.items()} == {
        "rgb": (36, 256, 256, 3),
        "timestamps": (36,),
        "target_rgb": (60, 256, 256, 3),
    }
    assert_allclose(example["timestamps"], np.arange(36) / 24)


def test_toy_student_and_teacher(toy_lake, toy_file):
    selection = toy_lake.select().having("views")
    student, teacher = selection.dataset(include_targets=True)[5], selection.dataset("teacher")[5]
    source = toy_file(selection, 5, "rgb")
    assert_array_equal(student["rgb"], source["rgb"][:36])
    assert_array_equal(student["target_rgb"], source["rgb"][36:])
    assert_array_equal(student["timestamps"], source["timestamps"][:36])
    assert teacher.keys() == {"views", "timestamps"}
    views = toy_file(selection, 5, "multiview")["rgb"]
    assert_array_equal(teacher["views"], views.swapaxes(0, 1)[:36])
    with pytest.raises(cliplake.UnknownStreamError, match="having"):
        toy_lake.select().dataset("teacher")


def test_toy_oracle_and_banks(toy_lake):
    selection = toy_lake.select("select sample_id from futures where stream = 'rgb'")
    assert {"rgb", "depth", "position", "mass"} <= selection.dataset("oracle")[0].keys()
    example = selection.dataset("oracle", streams=["rgb", "futures/rgb"])[1]
    assert_array_equal(example["futures/rgb"], selection.futures["rgb"][1].read())


def test_object_states_padded_over_three_to_five_objects(toy_lake, toy_file):
    selection = toy_lake.select()
    dataset = selection.windows(40).dataset(
        "oracle", streams=["position"], context=8, horizon=32, include_targets=True
    )
    counts = set()
    for clip in range(0, len(selection), 5):
        source, example = toy_file(selection, clip, "state")["position"], dataset[57 * clip + 11]
        counts.add(objects := source.shape[1])
        padded = np.pad(source, ((0, 0), (0, 5 - objects), (0, 0)))
        assert_array_equal(example["position"], padded[11:19])
        assert_array_equal(example["target_position"], padded[19:51])
        assert example["position_mask"].tolist() == [[n < objects for n in range(5)]] * 8
        assert example["target_position_mask"].shape == (32, 5)
    assert counts == {3, 4, 5}


def test_worldsim_has_one_action_fewer_than_frames(tmp_path):
    source = write_worldsim(tmp_path / "source", train=2, held_out=1, steps=10, size=8)
    selection = cliplake.ingest(source, tmp_path / "lake").select().where("split = 'train'")
    dataset = selection.windows(4).dataset(
        context=3, include_targets=True, controls=["actions"], labels=["events"]
    )
    frames, actions, events = (
        np.load(source / f"train/{name}.npy")[1] for name in ("frames", "actions", "events")
    )
    for start in range(8):
        example = dataset[8 + start]
        assert_array_equal(example["target_rgb"][0], frames[start + 3])
        assert_array_equal(example["actions"][example["actions_mask"]], actions[start : start + 4])
        assert_array_equal(example["label_events"][1:], events[start : start + 3])
        assert example["label_events_mask"][0] == (start > 0)


def test_pusht_has_an_action_for_every_frame(shared_data, tmp_path):
    source = shared_data / "real/pusht.zarr"
    lake = cliplake.ingest(source, tmp_path / "lake", catalog_only=True)
    windows = lake.select()[1].fetch().windows(4, step=5)
    example = windows.dataset(context=3, include_targets=True, controls=["action"])[7]
    data = zarr.open_group(source, mode="r")
    row = int(data["meta/episode_ends"][0]) + 7
    assert_array_equal(example["rgb"], data["data/img"][row : row + 15 : 5])
    assert_array_equal(example["target_rgb"][0], data["data/img"][row + 15])
    assert_array_equal(example["action"], data["data/action"][row : row + 20].reshape(4, 5, 2))


def test_metaworld_starts_with_a_dummy_action(shared_data, tmp_path):
    path = min((shared_data / "real/metaworld-npz").rglob("*.npz"))
    (tmp_path / "source").mkdir()
    shutil.copy(path, tmp_path / "source")
    windows = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select().windows(5)
    dataset, source = windows.dataset(controls=["action"]), dict(np.load(path))
    for start in (0, 50, 96):
        example = dataset[start]
        assert_array_equal(example["rgb"], source["observation"][start : start + 5])
        actions = example["action"][example["action_mask"]]
        assert_array_equal(actions, source["action"][start + 1 : start + 6])


def test_pickcube_frames_with_progress(tmp_path):
    source = write_pickcube(tmp_path / "source", trajs=2, sampled_views=1, size=8, frames=8)
    selection = cliplake.ingest(source, tmp_path / "lake").select(
        "select sample_id, frame from frames"
    )
    example, row = selection.dataset(labels=["progress"])[13], selection.table.row(13, named=True)
    with np.load(source / row["path"]) as file:
        assert_array_equal(example["rgb"], file["frames"][5])
        assert example["label_progress"] == json.loads(str(file["meta"]))["progress"][5]


@pytest.mark.parametrize(
    ("write", "options", "state", "fps"),
    [
        (write_toy_v0, {"train": 1, "held_out": 1}, "position", 12),
        (write_kubric, {"scenes": 1}, "positions", 24),
    ],
)
def test_video_with_state_labels(tmp_path, write, options, state, fps):
    source = write(tmp_path / "source", size=16, frames=12, **options)
    selection = cliplake.ingest(source, tmp_path / "lake").select()
    example = selection.windows(6).dataset(context=4, labels=[state])[3]
    assert_array_equal(example["rgb"], selection["rgb"][0, 3:7].read())
    assert_array_equal(example[f"label_{state}"], selection[state][0, 3:7].read())
    assert_allclose(example["timestamps"], np.arange(4) / fps, atol=1e-6)
