"""An export is read here as LeRobot does it: by its tables, and each frame by its time."""

import json

import av
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import cliplake
from cliplake.errors import ShapeError, UsageError
from cliplake.query.export import lerobot, lerobot_stats
from tests.catalog.sources.layouts.fixtures import (
    FRONT,
    decode_image,
    encode_image,
    same,
    write_lerobot_v3,
)
from tests.catalog.sources.layouts.test_lerobot import write_depth_video, write_timed
from tests.catalog.sources.layouts.test_video_ingest import FILES
from tests.storage.video.videos import encoded, panning


class Exported:
    def __init__(self, root):
        self.root, self.info = root, json.loads((root / "meta/info.json").read_text())
        self.stats = json.loads((root / "meta/stats.json").read_text())
        self.episodes = pq.read_table(root / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
        self.rows = pq.read_table(sorted(root.glob("data/*/*.parquet"))).to_pylist()

    def column(self, number, key):
        episode = self.episodes[number]
        return [
            row[key]
            for row in self.rows[episode["dataset_from_index"] : episode["dataset_to_index"]]
        ]

    def video(self, number, key):
        prefix, episode = f"videos/{key}/", self.episodes[number]
        fields = {name.removeprefix(prefix): value for name, value in episode.items()}
        with av.open(self.root / self.info["video_path"].format(video_key=key, **fields)) as media:
            frames = {round(frame.time, 3): frame for frame in media.decode(video=0)}
        times = (fields["from_timestamp"] + time for time in self.column(number, "timestamp"))
        return np.stack([frames[round(time, 3)].to_ndarray(format="rgb24") for time in times])


def export(selection, folder, **options):
    return Exported(selection.export(folder / "out", to="lerobot", **options))


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """Episodes that start within a group of pictures."""
    folder = tmp_path_factory.mktemp("robot")
    write_lerobot_v3(
        folder / "source", [9, 14, 8, 11], frames=panning, options={"g": "6", "bf": "3"}
    )
    return cliplake.ingest(folder / "source", folder / "lake")


def test_whole_episodes_copy_their_packets(robot, tmp_path, caplog):
    chosen = robot.select("from clips where episode_index <> 1 order by episode_index desc")
    out = export(chosen, tmp_path)
    assert not caplog.text
    assert out.info["features"][FRONT]["info"]["video.pix_fmt"] == "yuv420p"
    assert out.info["features"]["action"] == {
        "dtype": "float32",
        "shape": [2],
        "names": ["pan", "lift"],
    }
    assert out.info["splits"] == {"val": "0:1", "train": "1:3"}
    assert [row["index"] for row in out.rows] == list(range(out.info["total_frames"]))
    tasks = pd.read_parquet(out.root / "meta/tasks.parquet").index
    again = cliplake.ingest(out.root, tmp_path / "again").select()
    for number, task in enumerate(chosen.table["task"]):
        same(out.video(number, FRONT), chosen["rgb"][number].read())
        same(np.float32(out.column(number, "action")), chosen["action"][number].read())
        assert set(tasks[out.column(number, "task_index")]) == {task}
        same(again["rgb"][number].read(), chosen["rgb"][number].read())
    assert again.table["source_sample_id"].equals(chosen.table["sample_id"])


def test_trimmed_ranges_are_encoded_without_loss_and_it_says_so(robot, tmp_path, caplog):
    windows = robot.select().windows(3, stride=4, step=2)
    out = export(windows, tmp_path)
    assert f"had to encode {len(windows)} of {len(windows)} episodes" in caplog.text
    assert out.info["fps"] == 15
    same([out.video(n, FRONT) for n in range(len(windows))], windows["rgb"].read())
    same(np.float32([row["action"] for row in out.rows]), windows["action"].read().reshape(-1, 2))


def test_statistics_equal_numpys(robot, tmp_path):
    out = export(robot.select(), tmp_path)
    actions = np.array([row["action"] for row in out.rows])
    pixels = np.concatenate([clip.read() for clip in robot.select()["rgb"]]).reshape(-1, 3) / 255
    for name, reduce in {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}.items():
        assert np.allclose(out.stats["action"][name], reduce(actions, 0))
        assert np.allclose(out.episodes[1][f"stats/action/{name}"], reduce(actions[9:23], 0))
    assert np.allclose(out.stats["action"]["q99"], np.quantile(actions, 0.99, 0))
    assert np.allclose(out.stats[FRONT]["mean"], pixels.mean(0)[:, None, None], atol=0.01)
    assert np.allclose(out.stats[FRONT]["std"], pixels.std(0)[:, None, None], atol=0.01)


def test_statistics_skip_nan_and_thin_out_their_rows(monkeypatch):
    monkeypatch.setattr(lerobot_stats, "_KEPT_BYTES", 20_000)
    values = np.random.default_rng(0).normal(1e6, 1, (9000, 2))
    values[::7, 0] = np.nan
    statistics = lerobot_stats.Statistics((2,))
    for part in np.split(values, range(333, 9000, 333)):
        statistics.add(part, len(part))
    assert np.allclose(statistics.result()["std"], np.nanstd(values, 0))
    assert np.allclose(statistics.result()["q90"], np.nanquantile(values, 0.9, 0), 0, 0.15)


def test_each_codec_is_copied_but_for_open_groups(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(lerobot, "_VIDEO_FILE_MB", 0)
    (tmp_path / "source").mkdir()
    for coding in ("av1", "h264", "h264-long", "hevc-open", "hevc-closed", "mpeg4-closed", "vp9"):
        (tmp_path / f"source/{coding}.mp4").write_bytes(encoded(coding))
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()
    out = export(clips, tmp_path)
    assert "had to encode 1 of 7" in caplog.text
    (key,) = (key for key in out.info["features"] if key.startswith("observation.images."))
    same([out.video(number, key) for number in range(7)], clips["rgb"].read())


def test_a_joined_video_does_not_change_how_its_neighbours_decode(tmp_path, caplog):
    (tmp_path / "source").mkdir()
    for number, file in enumerate(["joined.mp4", "h264.mov", "h264.avi", "mpeg4.avi"]):
        (tmp_path / f"source/v{number}{file[-4:]}").write_bytes(FILES[file]())
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()
    out = export(clips, tmp_path)
    (key,) = (key for key in out.info["features"] if key.startswith("observation.images."))
    for number, clip in enumerate(clips["rgb"]):
        same(out.video(number, key), clip.read())


def test_grey_jpeg_frames_get_three_channels_however_thin(tmp_path):
    (tmp_path / "source/ep0").mkdir(parents=True)
    for number, frame in enumerate(panning(3, size=(8, 1600))):
        (tmp_path / f"source/ep0/{number}.jpg").write_bytes(encode_image(frame[..., 0], "JPEG"))
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    out = export(lake.select("select sample_id, 30 as fps from clips"), tmp_path)
    (key,) = (key for key, one in out.info["features"].items() if one["dtype"] == "video")
    same(out.video(0, key), lake.select()["rgb"][0].read()[..., None].repeat(3, 3))


def test_plain_arrays_and_an_action_fewer_than_frames(lake, clips, tmp_path, caplog):
    out = export(lake.select("select sample_id, 'push ' || mass as task from clips"), tmp_path)
    assert {episode["length"] for episode in out.episodes} == {11}
    assert out.episodes[1]["tasks"] == ["push 1.0"]
    same(out.video(3, "observation.images.rgb"), clips[3]["rgb"][:11])
    for key in ("action", "speed", "position"):
        assert out.column(3, key) == clips[3][key][:11].tolist()
    assert "'lens', which does not have one row for each frame" in caplog.text
    assert "6 episodes go without" in caplog.text


def test_a_video_that_outlasts_its_actions_is_cut_to_them(tmp_path, caplog):
    write_timed(tmp_path / "source", "v3", [range(10)] * 2, [14, 10])
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()
    clips = clips.add_stream("forecast", np.zeros((2, 3)), first_frame=5)
    out = export(clips, tmp_path)
    assert "'forecast', which covers only a part" in caplog.text
    same(np.float32(out.column(0, "action")), clips["action"][0].read())
    same(out.video(0, FRONT), clips["rgb"][0, :10].read())


def test_jpeg_frames_go_into_the_table_as_they_came(tmp_path):
    (tmp_path / "source/ep0").mkdir(parents=True)
    files = [encode_image(frame, "JPEG") for frame in panning(5)]
    for number, content in enumerate(files):
        (tmp_path / f"source/ep0/{number}.jpg").write_bytes(content)
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    with pytest.raises(UsageError, match="30 as fps"):
        export(lake.select(), tmp_path)
    out = export(
        lake.select("select sample_id, 30 as fps, 1 as start, 4 as stop from clips"), tmp_path
    )
    (key,) = (key for key, one in out.info["features"].items() if one["dtype"] == "image")
    assert [image["bytes"] for image in out.column(0, key)] == files[1:4]


@pytest.mark.parametrize("length", [4, 2])
def test_depth_keeps_its_values(tmp_path, length):
    codes = np.arange(4096, dtype=np.uint16).reshape(4, 32, 32)
    key = write_depth_video(tmp_path / "source", codes, "gray12le", depth_min=0.1, depth_max=8)
    ranges = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select().windows(length)
    out = export(ranges, tmp_path)
    assert out.info["features"][key]["dtype"] == ("video" if length == 4 else "image")
    same(cliplake.ingest(out.root, tmp_path / "again").select()[key].read(), ranges[key].read())
    if length == 2:
        same(decode_image(out.rows[1][key]["bytes"]), ranges[key][0, 1].read())


def test_a_named_stream_that_does_not_fit_is_refused(ragged_lake, tmp_path):
    for stream in ("lens", "position"):
        with pytest.raises(ShapeError, match=f"'{stream}' does not fit LeRobot"):
            export(ragged_lake.select(), tmp_path, streams=["rgb", stream])
    assert not (tmp_path / "out").exists()
