"""TFDS itself wrote the folders in `tfds/`, from the values in `values.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cliplake
from tests.catalog.sources.files.servers import web  # noqa: F401
from tests.end_to_end.rlds.values import FRAMES, episode, scene

WRITTEN = Path(__file__).with_name("tfds")
SHARD = "robot-train.tfrecord-00000"


@pytest.fixture
def robot(tmp_path):
    return shutil.copytree(WRITTEN / "robot", tmp_path / "robot")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return cliplake.ingest(WRITTEN / "robot", tmp_path_factory.mktemp("rlds") / "lake")


def by_step(number, name):
    rows = episode(number)["steps"]
    for key in name.split("/"):
        rows = [row[key] for row in rows]
    return rows


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    "name",
    [
        *("observation/image", "observation/depth", "observation/metres", "observation/state"),
        *("observation/ticks", "action/world_vector", "reward", "is_last"),
    ],
)
def test_steps_keep_their_values_and_types(lake, name):
    for number, clip in enumerate(lake.select()):
        assert_array_equal(clip[name].read()[0], np.array(by_step(number, name)), strict=True)


def test_cameras_actions_and_arrays_of_the_whole_episode(lake):
    clip = lake.select()[3]
    assert_array_equal(clip["rgb"][0], by_step(3, "observation/image"))
    wrist = by_step(3, "observation/wrist_image")
    assert_allclose(clip["observation/wrist_image"].read()[0], wrist, atol=1)
    assert_array_equal(clip["calibration"][0], episode(3)["calibration"])
    example = clip.windows(4).dataset(controls=["action/gripper"])[1]
    assert example["action/gripper"].tolist() == [-1, 0, -1, 0]


@pytest.mark.parametrize("name", ["observation/points", "observation/grid", "observation/contacts"])
def test_rows_of_unlike_sizes_are_padded_beside_their_sizes(lake, name):
    clip = lake.select()[1]
    padded, sizes = clip[name].read()[0], clip[f"{name}_sizes"].read()[0]
    for row, size, expected in zip(padded, sizes, by_step(1, name), strict=True):
        assert_array_equal(row[tuple(map(slice, np.atleast_1d(size)))], expected)
        assert np.count_nonzero(row) == np.count_nonzero(expected)


def test_fields_and_the_instruction_are_columns(lake):
    columns = "sample_id, split, n_frames, episode_id, success, file_path, language_instruction"
    assert lake.sql(f"select {columns} from clips").rows()[3:] == [
        ("robot/train/3", "train", 9, 103, False, "runs/3.npy", "pousse le cube n°3"),
        ("robot/val/0", "val", 10, 104, True, "runs/4.npy", "pousse le cube n°4"),
    ]
    texts = lake.select()[0]["language_instruction"].read()[0]
    assert texts.tolist() == by_step(0, "language_instruction")


def test_movi(tmp_path):
    lake = cliplake.ingest(WRITTEN / "movi", tmp_path / "lake")
    clip, values = lake.select()[1], scene(1)
    assert_array_equal(clip["rgb"][0], values["video"])
    for name in ("segmentations", "forward_flow", "depth", "normal"):
        assert_array_equal(clip[name].read()[0], values[name], strict=True)
    positions = np.stack([one["positions"] for one in values["instances"]], axis=1)
    assert_array_equal(clip.windows(2)["positions"][3], positions[3:5])
    assert_array_equal(clip["camera_positions"][0], values["camera"]["positions"])
    assert clip["bbox_frames"].read()[0].tolist() == [[0, 0], [1, 0], [1, 2]]
    assert clip.table.select("video_name", "n_frames", "depth_range").row(0) == (
        "0001",
        FRAMES,
        [2, 51],
    )
    objects = "select mass, shape_label from objects where sample_id = 'movi/train/1'"
    assert lake.sql(objects).rows() == [(1.5, 0), (2.5, 1), (3.5, 2)]
    assert lake.sql("select sample_id, frame, instances from events").rows() == [
        ("movi/train/1", 4, [0, 65535])
    ]
    roles = dict(lake.sql("select stream, role from streams").rows())
    assert [roles[name] for name in ("video", "depth", "segmentations", "forward_flow")] == [
        "video",
        "depth",
        "labels",
        "flow",
    ]


def test_the_catalog_needs_only_the_json_and_a_fetch_only_its_shard(robot, web, tmp_path):  # noqa: F811
    lake = cliplake.ingest(web.publish(robot), tmp_path / "lake")
    assert len(lake.select()) == 5
    assert all(path.endswith(".json") for path in web.gets())
    clip = lake.select("from clips where shard_index = 1").fetch()
    assert_array_equal(clip["rgb"][0], by_step(3, "observation/image"))
    shards = [path for path in web.gets() if not path.endswith(".json")]
    assert shards == ["/robot/robot-train.tfrecord-00001"]


def test_some_of_the_shards(robot, tmp_path):
    (robot / SHARD).unlink()
    with pytest.raises(cliplake.SourceError, match=SHARD):
        cliplake.ingest(robot, tmp_path / "lake")
    recipe = cliplake.inspect(robot).to_toml()
    assert "Only 2 of the 3 shards" in recipe
    recipe = recipe.replace("[clips]\n", '[clips]\nfiles = ["*-00001"]\n')
    lake = cliplake.ingest(robot, tmp_path / "lake", recipe)
    assert lake.sql("select sample_id, episode_id from clips").rows() == [("robot/train/3", 103)]
    one_shard = cliplake.ingest(robot / "robot-val.tfrecord-00000", tmp_path / "val")
    assert one_shard.sql("select episode_id from clips").item() == 104


def test_several_datasets_make_one_lake_but_two_versions_stop(tmp_path):
    source = shutil.copytree(WRITTEN, tmp_path / "source")
    clips = cliplake.ingest(source, tmp_path / "lake").select()
    assert clips.table["dataset"].to_list() == ["movi"] * 2 + ["robot"] * 5
    assert_array_equal(clips["rgb"][1], scene(1)["video"])
    assert_array_equal(clips["rgb"][2], by_step(0, "observation/image"))
    shutil.copytree(source / "robot", source / "robot-2")
    with pytest.raises(cliplake.SourceError, match="several versions of robot"):
        cliplake.ingest(source, tmp_path / "other")


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def second_record(content):
    return 16 + int.from_bytes(content[:8], "little")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "record 2 is cut off"),
        (lambda content: content[: second_record(content)], "record 1 is absent"),
        (lambda content: flipped(content, second_record(content) + 1), "record 1 has a length"),
        (lambda content: flipped(content, second_record(content) + 99), "record 1 has content"),
        (lambda content: content * 2, "record 2 is the last"),
    ],
)
def test_damage_names_the_file_and_the_record(robot, tmp_path, damage, message):
    (robot / SHARD).write_bytes(damage((robot / SHARD).read_bytes()))
    with pytest.raises(cliplake.SourceError, match=f"{SHARD}: {message}"):
        cliplake.ingest(robot, tmp_path / "lake")
    with pytest.raises(cliplake.LakeError, match="not a lake"):
        cliplake.open(tmp_path / "lake")


def test_features_that_do_not_describe_the_records(robot, tmp_path):
    text = (robot / "features.json").read_text()
    (robot / "features.json").write_text(text.replace('"world_vector"', '"rotation"'))
    with pytest.raises(cliplake.SourceError, match="steps/action/rotation is not what features"):
        cliplake.ingest(robot, tmp_path / "lake")


def test_another_file_format_is_named(robot):
    edit(robot / "dataset_info.json", lambda info: info | {"fileFormat": "array_record"})
    with pytest.raises(cliplake.SourceError, match="array_record files, which are not read"):
        cliplake.inspect(robot)


def test_features_as_tfds_wrote_them_before_version_4_5(tmp_path):
    def node(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.any.{kind}", "content": content}

    flow = node("Tensor", shape=[16, 16, 2], dtype="uint16", encoding="none")
    features = node(
        "FeaturesDict",
        video=node("Video", shape=[FRAMES, 16, 16, 3], encoding_format="png"),
        normal=node("Video", shape=[FRAMES, 16, 16, 3], encoding_format="png"),
        forward_flow=node("Sequence", feature=flow, length=FRAMES),
        metadata=node("FeaturesDict", video_name=node("Text")),
    )
    source = shutil.copytree(WRITTEN / "movi", tmp_path / "movi")
    edit(source / "features.json", lambda _: features)
    clip = cliplake.ingest(source, tmp_path / "lake").select()[1]
    assert_array_equal(clip["rgb"][0], scene(1)["video"])
    for name in ("normal", "forward_flow"):
        assert_array_equal(clip[name].read()[0], scene(1)[name], strict=True)


def test_real_bridge_data(shared_data, tmp_path):
    lake = cliplake.ingest(shared_data / "real" / "rlds-bridge", tmp_path / "lake")
    counts = "select split, count(*), min(n_frames), max(n_frames) from clips group by 1 order by 1"
    assert lake.sql(counts).rows() == [("train", 25, 10, 10), ("val", 25, 10, 10)]
    batch = lake.select().dataset(controls=["action"]).read([0, 49])
    assert (batch["rgb"].shape, batch["action"].shape) == ((2, 10, 64, 64, 3), (2, 10, 7))
