"""An episode's files find each other, whatever their folders and names."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cliplake
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import (
    column,
    decode_video,
    pictures,
    same,
    stream_of,
    write_npz,
    write_video,
)


def actions(number, rows=7):
    return np.arange(2.0 * rows).reshape(rows, 2) + 100 * number


def write(source, path, content):
    path = source / path
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mp4":
        write_video(path, content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def clips_of(lake):
    return [lake.select("select ? as sample_id", [name]) for name in column(lake, "sample_id")]


@pytest.mark.parametrize(
    ("video", "other"),
    [
        ("videos/test/{0}.mp4", "annotation/test/{0}.json"),
        ("foo/clip{0}.mp4", "bar/clip{0}.json"),
        ("foo/video_{0:04}.mp4", "bar/log_{0}.json"),
        ("task{1}/foo/{2}.mp4", "task{1}/bar/{2}.json"),
        ("a/b/ep{0}/take.mp4", "a/b/ep{0}/robot/all.json"),
        ("videos/chunk-{1}/ep{0}.mp4", "labels/{0}.json"),
        ("{3}.mp4", "more/{3}_info.json"),
    ],
)
@pytest.mark.parametrize("suffix", [".json", ".npy"])
def test_a_file_finds_its_video(source, ingest, caplog, video, other, suffix):
    for number, word in enumerate(["drop", "push", "roll", "spin"]):
        names = number, number // 2, number % 2, word
        write(source, video.format(*names), pictures(8, number))
        content = {"actions": actions(number).tolist()} if suffix == ".json" else actions(number)
        write(source, other.format(*names).replace(".json", suffix), content)
    lake = ingest(source)
    (name,) = lake.sql("select stream from streams where role <> 'video'")["stream"]
    same(lake.select()[name].read(), np.stack([actions(number) for number in range(4)]))
    assert not caplog.text


@pytest.mark.parametrize(
    ("video", "cameras", "described"),
    [
        ("ep{0}/{1}.mp4", ["cam0", "cam1"], None),
        ("ep{0}/{1}.mp4", ["0", "1"], None),
        ("ep{0}/{1}.mp4", ["zed", "d435"], None),
        ("{0}/{1}/video.mp4", ["camera_1", "camera_2"], None),
        ("videos/{1}/{0}.mp4", ["observation.images.cam_high", "wrist"], None),
        ("ep{0}_{1}.mp4", ["front", "side"], None),
        ("{1}_{0}.mp4", ["view0", "view1"], None),
        ("{1}/{0}.mp4", ["zed", "kinect"], "notes/{0}.json"),
        ("videos/{0}/{1}.mp4", ["0", "1"], "notes/{0}.json"),
        ("take{0}_{1}.mp4", ["a", "b"], "take{0}.json"),
    ],
)
def test_cameras_of_one_episode_are_one_clip(source, ingest, video, cameras, described):
    paths = [[video.format(number, camera) for camera in cameras] for number in range(2)]
    for number, own in enumerate(paths):
        for camera, path in enumerate(own):
            write(source, path, pictures(6, 2 * number + camera))
        if described:
            write(source, described.format(number), {"mass": number})
    lake = ingest(source)
    streams = lake.sql("select stream from streams where access = 'student'")["stream"]
    for clip, own in zip(clips_of(lake), paths, strict=True):
        found = {clip[name][0].read().tobytes() for name in streams}
        assert found == {decode_video(source / path).tobytes() for path in own}
    assert not described or column(lake, "mass") == [0, 1]


@pytest.mark.parametrize(
    ("video", "kinds"),
    [
        ("{1}/{0}.mp4", ["push", "pull"]),
        ("{1}/{0}.mp4", ["train", "test"]),
        ("{1}/{0}.mp4", ["left", "right"]),
        ("seed_{1}/{0}.mp4", ["1", "2"]),
        ("turn_{1}_{0}.mp4", ["left", "right"]),
    ],
)
def test_other_videos_with_the_same_number_stay_apart(source, video, kinds, ingest):
    for at, kind in enumerate(kinds):
        for number in range(2):
            write(source, video.format(number, kind), pictures(4 + at + 2 * number))
    assert len(ingest(source, catalog_only=True).select()) == 4


@pytest.mark.parametrize(
    "lengths",
    [
        {"10.0/a": 4, "10.0/b": 4},
        {"push/0": 4, "push/1": 4, "pull/0": 6, "pull/1": 6},
        {"push_0": 4, "push_1": 4, "pull_0": 4, "pull_1": 4},
    ],
)
def test_equally_long_videos_of_one_task_stay_apart(source, ingest, lengths):
    for path, length in lengths.items():
        write(source, f"{path}.mp4", pictures(length))
    if "push_0" in lengths:
        write(source, "push.json", {"goal": 1})
    assert len(ingest(source, catalog_only=True).select()) == len(lengths)


@pytest.mark.parametrize(("choice", "count"), [("folders", 2), ("files", 4)])
def test_videos_that_may_be_cameras_or_episodes_are_left_to_the_user(source, ingest, choice, count):
    for path in ("1/0", "1/1", "2/0", "2/1"):
        write(source, f"{path}.mp4", pictures(4))
    line = f'episodes = "{choice}"'
    with pytest.raises(SourceError, match=line):
        ingest(source)
    assert len(ingest(source, recipe=f"{line}\n{cliplake.inspect(source)}").select()) == count


def test_real_episodes_with_three_cameras(shared_data, ingest):
    root = shared_data / "real/episode-json-views"
    lake = ingest(root)
    for clip, path in zip(clips_of(lake), sorted(root.rglob("*.json")), strict=True):
        document = json.loads(path.read_text())
        same(clip["states"][0].read(), np.array(document["states"]))
        same(clip["camera_2"][0].read(), decode_video(root / document["videos"][2]["video_path"]))
        assert clip.table.select("texts", "success").row(0) == (
            document["texts"],
            document["success"],
        )


def test_a_record_names_files_that_share_nothing_with_it(source, ingest):
    for number, (name, *videos) in enumerate([("x1", "q", "r"), ("x2", "s", "t")]):
        listed = [{"path": f"raw/{video}.mp4", "camera": at} for at, video in enumerate(videos)]
        for one in listed:
            write(source, one["path"], pictures(8, number))
        document = {"views": listed, "actions": actions(number).tolist(), "mass": number}
        write(source, f"notes/{name}.json", document)
    lake = ingest(source)
    assert column(lake, "mass") == [0, 1]
    same(lake.select()["actions"].read(), np.stack([actions(0), actions(1)]))
    assert lake.sql("select count(*) from streams where role = 'video'").item() == 2


def test_values_become_columns_streams_objects_and_events(source, ingest):
    for number in range(2):
        write_npz(source / f"ep{number}.npz", rgb=pictures(8))
        document = {
            "success": bool(number),
            "gravity": [0, 0, -9.8],
            "robot": {"name": "arm", "joints": actions(number, 8).tolist()},
            "steps": [{"reward": step, "note": [0] * step} for step in range(8)],
            "objects": [{"mass": 2, "track": actions(number, 8).tolist()}],
            "bumps": [{"frame": 3, "force": 1.5}],
        }
        write(source, f"ep{number}.json", document)
    lake = ingest(source)
    found = lake.sql("select success, gravity[3], robot, len(steps[4].note) from clips").row(1)
    assert found == (True, -9.8, {"name": "arm"}, 3)
    same(stream_of(lake, "ep1", "robot/joints"), actions(1, 8))
    same(stream_of(lake, "ep1", "objects/track"), actions(1, 8)[:, None])
    assert lake.sql('select max("steps/reward") from frames').item() == 7
    assert lake.sql("select sample_id, mass from objects").rows() == [("ep0", 2), ("ep1", 2)]
    assert lake.sql("select distinct frame, force from events").rows() == [(3, 1.5)]


def test_a_ragged_list_in_one_file_stays_a_column(source, ingest):
    for number, rows in enumerate([actions(0).tolist(), [[1.0], [2.0, 3.0]], actions(2).tolist()]):
        write_npz(source / f"{number}.npz", rgb=pictures(8))
        write(source, f"{number}.json", {"actions": rows})
    assert column(ingest(source), "actions") == [None, [[1.0], [2.0, 3.0]], None]


@pytest.mark.parametrize(
    ("name", "text", "query", "expected"),
    [
        ("metas/ep.txt", "A block\r\nslides.\r\n", "text from clips", "A block\nslides."),
        ("captions/ep.txt", "007", "captions from clips", "007"),
        ("ep_info.csv", "mass;task\n0,5;push\n", "mass from clips", 0.5),
        ("ep.csv", "dx,dy\n" + "1,2.5\n" * 8, "sum(dy) from frames", 40),
        ("ep.jsonl", '{"dy": 2.5}\n' * 8, "sum(dy) from frames", 40),
        ("ep_actions.csv", "1,2.5\n" * 7, "sum(actions[2]) from frames", 35),
        ("ep_actions.csv", "0,1\n" + "1.0,2.5\n" * 7, "sum(actions[2]) from frames", 35),
        ("ep_actions.csv", "n/a,1\n" + "1,2.5\n" * 6, "sum(actions[2]) from frames", 32),
        (
            "ep_actions.csv",
            ",0,1\n0,1,5\n1,1,2\n",
            "count(*) from streams where role = 'action'",
            1,
        ),
        ("poses/ep.txt", "# x y\n" + "1e0 2.5\n" * 8, "sum(poses[2]) from frames", 40),
        ("ep_events.csv", "frame,kind\n3,hit\n", "count(kind) from events", 2),
    ],
)
def test_text_and_tables_beside_clips(source, ingest, name, text, query, expected):
    for number in range(2):
        write_npz(source / f"ep{number}.npz", rgb=pictures(8))
        write(source, name.replace("ep", f"ep{number}"), text)
    assert ingest(source).sql(f"select {query}").row(0) == (expected,)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("label.json", {"a.npz": "push", "b.npz": "pull"}),
        ("metadata.json", {"a": {"label": "push"}, "b": {"label": "pull"}}),
        ("metadata.json", {"version": 2, "label": {"b": "pull", "a": "push"}}),
        ("metadata.json", {"files": ["a.npz", "b.npz"], "label": ["push", "pull"]}),
        ("metadata.json", [{"clip": "a", "label": "push"}, {"clip": "b", "label": "pull"}]),
        ("label.txt", "clips/a.npz push\nclips/b.npz pull\n"),
    ],
)
def test_one_file_describes_all_the_clips(source, ingest, name, content):
    for clip in "ab":
        write_npz(source / f"clips/{clip}.npz", rgb=pictures(8))
    write(source, name, content)
    assert column(ingest(source), "label") == ["push", "pull"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dx,dy\n" + "".join(f"{step},2\n" for step in range(7)) + "oops,2", r"a\.csv:9: 'oops'"),
        ("0.5,about 1\n" + "1,2\n" * 7, "'0.5' is no column name"),
    ],
)
def test_a_bad_cell_in_a_table_of_steps_is_named(source, ingest, text, cause):
    write_npz(source / "a.npz", rgb=pictures(8))
    write(source, "a.csv", text)
    with pytest.raises(SourceError, match=cause):
        ingest(source)


def test_a_parquet_table_of_steps_keeps_its_types(source, ingest, caplog):
    write_npz(source / "a.npz", rgb=pictures(8))
    force = np.arange(8, dtype=np.float32)
    pq.write_table(pa.table({"force": force, "pose": [{"x": 1}] * 8}), source / "a.parquet")
    same(stream_of(ingest(source), "a", "force"), force)
    assert "Left out: pose in a.parquet" in caplog.text


def test_one_table_has_the_steps_of_all_the_clips(source, ingest):
    for number in range(2):
        write_npz(source / f"ep{number}.npz", rgb=pictures(8))
    rows = [f"ep{number},{step + 10 * number}" for step in range(8) for number in range(2)]
    write(source, "steps.csv", "\n".join(["episode,force", *rows]))
    same(ingest(source).select()["force"].read(), np.arange(8) + np.array([[0], [10]]))


def test_what_lies_beside_a_manifests_clips(source, ingest, caplog):
    records = []
    for number, name in enumerate("ab"):
        write_npz(source / f"clips/{name}.npz", rgb=pictures(8))
        write(source, f"forces/{name}.npy", actions(number, 8))
        write(source, f"captions/{name}.txt", f"clip {name}")
        write(source, f"said/{number}.txt", f"go {name}")
        paths = {"path": f"clips/{name}.npz", "speech": f"said/{number}.txt"}
        records.append({"id": name, "actions": actions(number).tolist(), **paths})
    write(source, "manifest.json", records)
    write(source, "grades.json", {"a": 1, "b": 2})
    lake = ingest(source)
    found = lake.sql("select captions, source_speech, grades from clips").row(1)
    assert found == ("clip b", "go b", 2)
    same(stream_of(lake, "b", "forces"), actions(1, 8))
    same(stream_of(lake, "b", "actions"), actions(1))
    assert not caplog.text


def test_a_recipe_states_parts_and_sidecars(source, ingest):
    write_npz(source / "x/007.npz", rgb=pictures(8))
    write(source, "y/7.json", {"mass": 2, "u": actions(0).tolist()})
    recipe = """
        layout = "episodes"
        parts = [
            { name = "arrays", files = "x/{id}.npz" },
            { name = "about", files = "y/{n}.json", sample_id = "{n:03}", joins = true },
        ]
        sidecars.about.path = "about_file"
        streams.rgb.path = "arrays_file"
        streams.u = { path = "about_file", key = "u" }
    """
    lake = ingest(source, recipe=recipe)
    assert lake.sql("select sample_id, mass from clips").rows() == [("007", 2)]
    same(stream_of(lake, "007", "u"), actions(0))


def test_a_folder_beside_a_split_is_a_split(source, ingest):
    for folder in ("holdout", "train"):
        write_npz(source / f"data/{folder}/soft/0.npz", rgb=pictures(2))
    assert column(ingest(source), "split") == ["holdout", "train"]


@pytest.mark.parametrize("video", ["videos/ep{}.mp4", "videos/ep{}.npy"])
def test_files_that_come_later_join_the_clips(source, ingest, video):
    for number in range(2):
        write(source, video.format(number), pictures(8, number))
    ingest(source)
    write(source, video.format(2), pictures(8, 2))
    for number in range(3):
        write(source, f"actions/ep{number}.npy", actions(number))
    lake = ingest(source)
    assert column(lake, "sample_id") == [f"videos/ep{number}" for number in range(3)]
    same(lake.select()["actions"].read(), np.stack([actions(number) for number in range(3)]))
    assert ingest(source).snapshot == lake.snapshot


def test_what_the_first_ingest_decided_holds(source, ingest):
    dreamer = {"image": pictures(8), "reward": np.zeros(8), "discount": np.ones(8)}
    write_npz(source / "a.npz", action=np.arange(8.0), **dreamer)
    ingest(source)
    write_npz(source / "new/b.npz", action=np.arange(1.0, 9), **dreamer)
    found = ingest(source).sql("select sample_id, action from frames where frame = 0 order by all")
    assert found.rows() == [("a", 1), ("new/b", 2)]
