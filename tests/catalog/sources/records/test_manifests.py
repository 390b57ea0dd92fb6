"""Folders with manifests, through `cliplake.ingest`."""

import io
import json
import tarfile

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cliplake
from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.layouts import manifest
from cliplake.catalog.sources.records import json_files
from cliplake.errors import SourceError
from tests.catalog.sources.records.writing import pixels, write_clip, write_jsonl

IDS = ["007", "1.10", "1.1", "1e5"]
ROWS = [
    {"id": name, "split": split, "mass": 0.5 * number, "path": f"clips/{name}.npz"}
    for number, (name, split) in enumerate(zip(IDS, ["train", "train", "val", "test"], strict=True))
]
FRAME = pd.DataFrame(ROWS)


@pytest.fixture
def source(tmp_path):
    for number, name in enumerate(IDS):
        write_clip(tmp_path / f"source/clips/{name}.npz", number, action=np.arange(6) + number)
    return tmp_path / "source"


@pytest.fixture
def ingest(tmp_path):
    return lambda source, **options: cliplake.ingest(source, tmp_path / "lake", **options)


def assert_clips(lake, ids=IDS, stream="rgb"):
    selection = lake.select()
    assert selection.table["sample_id"].to_list() == ids
    np.testing.assert_array_equal(selection[stream].read(), list(map(pixels, range(len(ids)))))


def with_paths(change):
    return FRAME.assign(path=FRAME["path"].map(change))


SAVED = {
    "m.jsonl": FRAME.to_json(orient="records", lines=True),
    "m.json": FRAME.to_json(orient="records"),
    "nested.json": json.dumps({"cameras": [{"fov": 1}] * 9, "episodes": ROWS}),
    "keyed.json": json.dumps({row["id"]: row for row in ROWS}),
    "m.parquet": FRAME.to_parquet(),
    "m.CSV": FRAME.to_csv(index=False),
    "indexed.csv": FRAME.to_csv(),
    "excel.csv": "\ufeffMy clips;;;\r\n;;;\r\n"
    + with_paths(lambda path: ".\\" + path.replace("/", "\\"))
    .rename(columns={"id": "Sample ID", "split": "SPLIT", "mass": "Mass", "path": "File Path"})
    .to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "absolute.tsv": with_paths(lambda path: "C:\\Users\\me\\" + path.replace("/", "\\")).to_csv(
        index=False, sep="\t"
    ),
    "elsewhere.csv": with_paths(lambda path: f"/mnt/data/{path}").to_csv(index=False),
    "lists/up.csv": with_paths(lambda path: f"../{path}").to_csv(index=False),
    "clips/beside.csv": with_paths(lambda path: path[6:]).to_csv(index=False),
    "bare_names.csv": with_paths(lambda path: path[6:]).to_csv(index=False),
    "ids_only.csv": FRAME.drop(columns="path").to_csv(index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_manifests_as_people_save_them_give_the_same_lake(source, ingest, name):
    (source / name).parent.mkdir(exist_ok=True)
    content = SAVED[name]
    (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (source / "._m.csv").write_bytes(b"\0\5\x16\7")
    lake = ingest(source)
    assert_clips(lake)
    expected = [(row["split"], row["mass"]) for row in ROWS]
    assert lake.sql("select split, mass from clips").rows() == expected
    assert lake.select()["action"][:, 0].read().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["m.CSV", "bare_names.csv"])
def test_a_manifest_named_by_itself(source, ingest, name):
    (source / name).write_text(SAVED[name])
    write_jsonl(source / "another.jsonl", [{"id": "x", "path": ROWS[0]["path"]}])
    assert_clips(ingest(source / name))


@pytest.mark.parametrize(("name", "content"), [("m.csv", "id,path\n"), ("manifest.jsonl", "")])
def test_an_empty_manifest_is_not_passed_over(source, ingest, name, content):
    (source / name).write_text(content)
    with pytest.raises(SourceError, match=f"{name}: lists no clips"):
        ingest(source)


def test_a_manifest_saved_in_two_formats_is_read_once(source):
    for name in ("m.CSV", "m.jsonl"):
        (source / name).write_text(SAVED[name])
    assert cliplake.inspect(source).clips.files == ("m.jsonl",)


def test_a_manifest_that_names_no_files_says_so(source, ingest):
    (source / "scores.csv").write_text("model,psnr\na,1\n")
    with pytest.raises(SourceError, match=r"scores\.csv: no field names a file.*model, psnr"):
        ingest(source / "scores.csv")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.json", '{"fps": 24, "example": "clips/007.npz"}'),
        ("metadata.json", "{broken"),
        ("cameras.json", '[{"id": 1, "fov": 0.5}]'),
        ("steps.csv", "step,loss\n007,0.5\n1,0.2\n"),
        ("00000.csv", "key,url\n0,http://example.org/0.jpg\n"),
        ("best.jsonl", '{"path": "clips/007.npz"}'),
    ],
)
def test_a_stray_file_does_not_make_a_manifest(source, name, content):
    (source / name).write_text(content)
    assert manifest.detect(open_files(source)) is None


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ('{"id": "x", "path"', r"m\.jsonl:5: malformed JSON"),
        (json.dumps(ROWS[1]), r"m\.jsonl:5: duplicate sample_id '1.10'.*m\.jsonl:2"),
        ('{"id": "x", "path": "clips/x.npz"}', r"m\.jsonl:5: clip 'x' needs clips/x\.npz"),
        ('{"path": "clips/007.npz"}', r"m\.jsonl:5: sample_id is empty"),
    ],
)
def test_a_bad_record_is_named(source, ingest, last, cause):
    (source / "m.jsonl").write_text(SAVED["m.jsonl"] + last)
    with pytest.raises(SourceError, match=cause):
        ingest(source)


def test_late_empty_and_sparse_fields_become_columns(tmp_path, ingest):
    write_clip(tmp_path / "source/a.npz", 0)
    rows = [{"id": n, "path": "a.npz", "events": [], "extra": {}} for n in range(20_481)]
    late = {"events": [{"frame": 2}], "extra": {"wind": 1.6}, "panel": "full", "seed": 2**64 - 1}
    write_jsonl(tmp_path / "source/1.jsonl", rows[:10])
    write_jsonl(tmp_path / "source/2.jsonl", [*rows[10:-1], rows[-1] | late])
    lake = ingest(tmp_path / "source", catalog_only=True)
    found = lake.sql("select sample_id, extra.wind, seed from clips where panel = 'full'")
    assert found.rows() == [("20480", 1.6, 2**64 - 1)]
    assert lake.sql("select sample_id, frame from events").rows() == [("20480", 2)]


def test_dotted_ids_and_scattered_members_give_whole_clips(tmp_path, ingest):
    ids = ["mass_0.85", "mass_0.9"]
    (tmp_path / "source").mkdir()
    with tarfile.open(tmp_path / "source/all.tar", "w") as archive:
        for kind in ("rgb", "state"):
            for number, name in enumerate(ids):
                data = io.BytesIO()
                np.save(data, pixels(number) if kind == "rgb" else np.full((6, 2), number))
                member = tarfile.TarInfo(f"{name}.{kind}.npy")
                member.size = data.tell()
                archive.addfile(member, io.BytesIO(data.getvalue()))
    rows = [
        {"id": n, "tar": "all.tar", "rgb": f"{n}.rgb.npy", "state": f"{n}.state.npy"} for n in ids
    ]
    write_jsonl(tmp_path / "source/m.jsonl", rows)
    lake = ingest(tmp_path / "source")
    assert_clips(lake, ids)
    assert lake.select()["state"][:, 0, 0].read().tolist() == [0, 1]


def test_manifests_with_their_own_names_for_fields(source, ingest):
    write_jsonl(
        source / "a.jsonl", [{"clip_id": r["id"], "npz": r["path"], "g": 1} for r in ROWS[:2]]
    )
    write_jsonl(source / "b.jsonl", [{"id": r["id"], "file": r["path"], "g": 2} for r in ROWS[2:]])
    assert_clips(ingest(source))


def test_repeated_clips_merge_and_their_cohorts_add_up(source, ingest):
    write_jsonl(source / "a.jsonl", [row | {"cohort": "x"} for row in ROWS[:3]])
    write_jsonl(source / "b.jsonl", [row | {"cohort": "y", "g": 2} for row in ROWS[2:]])
    lake = ingest(source)
    assert_clips(lake)
    assert lake.sql("select cohorts, g from clips").rows() == [
        (["x"], None),
        (["x"], None),
        (["x", "y"], 2),
        (["y"], 2),
    ]


def test_manifests_that_disagree_about_a_clip_are_named(source, ingest):
    write_jsonl(source / "a.jsonl", ROWS)
    write_jsonl(source / "b.jsonl", [ROWS[2] | {"split": "train"}])
    with pytest.raises(SourceError, match=r"b\.jsonl:1: .*'1.1'.*'split'.*a\.jsonl:3"):
        ingest(source)


def test_lists_of_ids_give_splits(source, ingest):
    write_jsonl(source / "m.jsonl", [{"id": row["id"], "path": row["path"]} for row in ROWS])
    write_jsonl(source / "splits/train.jsonl", [{"id": name} for name in IDS[:3]])
    write_jsonl(source / "splits/test.jsonl", [{"id": IDS[3]}])
    assert ingest(source).sql("select split from clips")["split"].to_list() == [
        *["train"] * 3,
        "test",
    ]


def test_a_manifest_in_each_split_with_ids_that_start_again(tmp_path, ingest):
    for number, (split, name) in enumerate([("test", 0), ("test", 1), ("train", 0), ("train", 1)]):
        write_clip(tmp_path / f"source/{split}/{name}.npz", number)
        (tmp_path / f"source/{split}/metadata.csv").write_text("id,file_name\n0,0.npz\n1,1.npz\n")
    assert_clips(ingest(tmp_path / "source"), ["test/0", "test/1", "train/0", "train/1"])


def test_many_numbered_manifests_are_one_pattern(tmp_path, ingest):
    for number in range(20):
        write_clip(tmp_path / f"source/{number}.npz", number)
        write_jsonl(tmp_path / f"source/parts/part-{number}.jsonl", [{"video": f"{number}.npz"}])
    assert cliplake.inspect(tmp_path / "source").clips.files == ("parts/*.jsonl",)
    assert_clips(ingest(tmp_path / "source"), [str(number) for number in range(20)])


@pytest.mark.parametrize("row", ["{0},scenes/{0}", "{0},"])
def test_folders_of_images(tmp_path, ingest, row):
    for number, name in enumerate(IDS):
        (tmp_path / f"source/scenes/{name}").mkdir(parents=True)
        for frame, image in enumerate(pixels(number), 8):
            Image.fromarray(image).save(tmp_path / f"source/scenes/{name}/{frame}.png")
            Image.fromarray(image[..., 0]).save(
                tmp_path / f"source/scenes/{name}/depth_{frame}.png"
            )
    (tmp_path / "source/m.csv").write_text("\n".join(["id,folder", *map(row.format, IDS)]))
    lake = ingest(tmp_path / "source")
    assert_clips(lake)
    np.testing.assert_array_equal(lake.select()["depth"][1].read(), pixels(1)[..., 0])


def test_videos_beside_a_manifest(tmp_path, ingest):
    (tmp_path / "source/videos").mkdir(parents=True)
    expected = []
    for number, name in enumerate(IDS):
        path = tmp_path / f"source/videos/{name}.mp4"
        with av.open(path, "w") as movie:
            stream = movie.add_stream("mpeg4", rate=10, width=8, height=8)
            for image in [*map(av.VideoFrame.from_ndarray, pixels(number)), None]:
                movie.mux(stream.encode(image))
        with av.open(path) as movie:
            expected.append([frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)])
    (tmp_path / "source/labels.csv").write_text("clip,label\n" + "".join(f"{n},a\n" for n in IDS))
    lake = ingest(tmp_path / "source")
    np.testing.assert_array_equal(lake.select()["rgb"].read(), expected)
    assert lake.sql("select sample_id, fps from clips").rows() == [(name, 10) for name in IDS]


@pytest.mark.parametrize("axis", [0, 1])
def test_views_are_time_first_however_they_were_saved(source, ingest, axis):
    views = np.stack([pixels(7), pixels(8)], axis=1)
    np.savez(source / "views.npz", rgb=np.moveaxis(views, 0, axis), baseline=0.5)
    write_jsonl(source / "m.jsonl", [row | {"multi_view": "views.npz"} for row in ROWS])
    lake = ingest(source)
    np.testing.assert_array_equal(lake.select()["views"][0].read(), views)
    assert lake.recipe.streams["views"].access == "teacher"


def test_students_get_no_targets_or_masks(source, ingest):
    others = ("target_video", "segmentation_rgb", "next_frames")
    write_jsonl(source / "m.jsonl", [dict.fromkeys(others, ROWS[0]["path"]) | row for row in ROWS])
    streams = cliplake.inspect(source).streams
    assert {s.path for s in streams.values() if s.access not in (None, "oracle")} == {"path"}


def test_a_list_of_files_gives_a_stream_each(source, ingest):
    np.save(source / "a.npy", np.zeros(6))
    np.save(source / "b.npy", np.ones(6))
    lists = [["a.npy", "b.npy"], ["b.npy"], [], None]
    write_jsonl(source / "m.jsonl", [r | {"force": f} for r, f in zip(ROWS, lists, strict=True)])
    selection = ingest(source).select()
    assert selection.having("force_1")["force_1"][:, 0].read().tolist() == [0, 1]
    assert selection.having("force_2")["force_2"][:, 0].read().tolist() == [1]


def test_field_names_stay_text_in_sql(source, ingest):
    odd = 'it\'s "x"); --'
    rows = [
        {"order": r["id"], odd: r["path"], "in": {"select": n % 2 == 0}} for n, r in enumerate(ROWS)
    ]
    write_jsonl(source / "m.jsonl", rows)
    lake = ingest(source)
    assert_clips(lake)
    assert lake.sql('select "select", n_clips from cells').rows() == [(False, 2), (True, 2)]


def test_an_ingest_parses_a_large_manifest_once(source, ingest, monkeypatch):
    write_jsonl(source / "m.jsonl", [ROWS[0] | {"id": f"c{number}"} for number in range(20_000)])
    rows = []
    blocks = json_files.LineReader.blocks

    def counted(self, path):
        for block in blocks(self, path):
            rows.append(block.size)
            yield block

    monkeypatch.setattr(json_files.LineReader, "blocks", counted)
    ingest(source, catalog_only=True)
    assert 20_000 <= sum(rows) < 23_000


def test_a_long_caption_is_not_searched_for_as_a_path(source, ingest):
    rows = [row | {"caption": f"{number} " + "up/down " * 2500} for number, row in enumerate(ROWS)]
    write_jsonl(source / "m.jsonl", rows)
    assert ingest(source).select().table["caption"].to_list() == [row["caption"] for row in rows]


def test_one_picture_a_record_is_no_video(source, ingest):
    for number, name in enumerate(IDS):
        Image.fromarray(pixels(number)[0]).save(source / f"{name}.png")
    write_jsonl(source / "m.jsonl", [{"image": f"{row['id']}.png"} | row for row in ROWS])
    lake = ingest(source)
    assert_clips(lake)
    assert lake.sql("select timed from streams where stream = 'image'").item() is False
    np.testing.assert_array_equal(lake.select()["image"][1].read(), pixels(1)[0])


def test_records_that_name_numbered_pictures_are_steps(tmp_path, ingest):
    for episode in range(2):
        folder = tmp_path / f"source/episode_{episode}"
        folder.mkdir(parents=True)
        steps = [{"t": t, "image": f"{t:03}.png"} for t in range(len(pixels(0)))]
        write_jsonl(folder / "steps.jsonl", steps)
        for step, frame in zip(steps, pixels(episode), strict=True):
            Image.fromarray(frame).save(folder / step["image"])
    clips = ingest(tmp_path / "source").select()
    np.testing.assert_array_equal(clips["rgb"].read(), [pixels(0), pixels(1)])


def test_ids_whose_folders_no_field_gives_lose_no_clip(tmp_path, ingest):
    for number in range(4):
        write_clip(tmp_path / f"source/task_{number // 2}/{700 + number}/clip.npz", number)
    write_jsonl(tmp_path / "source/info.jsonl", [{"episode_id": 700 + n} for n in range(4)])
    clips = ingest(tmp_path / "source").select()
    np.testing.assert_array_equal(clips["rgb"].read(), list(map(pixels, range(4))))


def test_records_that_give_ranges_of_a_shared_file_are_asked_about(tmp_path, ingest):
    source = tmp_path / "source"
    write_clip(source / "long.npz", 0)
    rows = [{"id": n, "path": "long.npz", "start_frame": n, "end_frame": n + 3} for n in range(3)]
    write_jsonl(source / "m.jsonl", rows)
    with pytest.raises(SourceError, match="each clip is the whole file") as asked:
        ingest(source)
    lines = "\n".join(str(asked.value).splitlines()[1:3])
    recipe = str(cliplake.inspect(source)).replace("[streams.rgb]", f"[streams.rgb]\n{lines}")
    parts = ingest(source, recipe=recipe).select()["rgb"].read()
    np.testing.assert_array_equal(parts, [pixels(0)[n : n + 3] for n in range(3)])


def test_a_list_of_clips_that_gives_no_split_is_reported(source):
    write_jsonl(source / "m.jsonl", ROWS)
    (source / "test_hard.txt").write_text("007\n")
    assert any("test_hard.txt" in line for line in cliplake.inspect(source).left_out)


@pytest.mark.parametrize("name", ["{frame:06}_color_{camera}.png", "f{frame}_cam{camera}.png"])
def test_a_cameras_number_is_not_taken_for_the_frames(tmp_path, ingest, name):
    for clip in range(2):
        (folder := tmp_path / f"source/clip_{clip}").mkdir(parents=True)
        for camera in range(2):
            for frame, picture in enumerate(pixels(2 * camera + clip)):
                Image.fromarray(picture).save(folder / name.format(frame=frame, camera=camera))
    rows = [{"id": clip, "folder": f"clip_{clip}"} for clip in range(2)]
    write_jsonl(tmp_path / "source/manifest.jsonl", rows)
    lake = ingest(tmp_path / "source")
    streams = lake.sql("select stream from streams order by stream = 'rgb' desc")["stream"]
    found = [lake.select()[stream].read() for stream in streams]
    np.testing.assert_array_equal(found, [[pixels(0), pixels(1)], [pixels(2), pixels(3)]])
