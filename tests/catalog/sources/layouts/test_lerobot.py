import json
import shutil
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.layouts import lerobot
from cliplake.errors import LakeError, SourceError
from tests.catalog.sources.layouts.fixtures import (
    FRONT,
    WRIST,
    column,
    decode_video,
    encode_image,
    pictures,
    same,
    signals,
    stream_of,
    write_lerobot_v2,
    write_lerobot_v3,
    write_table,
    write_video,
)


def check_signals(lake, sample_id, table):
    for name in table.column_names:
        values = table[name].to_numpy()
        same(
            stream_of(lake, sample_id, name), np.stack(values) if values.dtype == object else values
        )


def missing(lake):
    return lake.sql(
        "select sample_id, stream from assets where status = 'missing' order by all"
    ).rows()


def test_real_v2_with_wrong_metadata(shared_data, ingest, caplog):
    root = shared_data / "real/lerobot-v2.0"
    lake = ingest(root)
    assert column(lake, "n_frames") == [416, 470, 470, 412, 328]
    for name in column(lake, "sample_id"):
        check_signals(lake, name, pq.read_table(root / f"data/chunk-000/{name}.parquet"))
        video = root / f"videos/chunk-000/observation.images.ego_view/{name}.mp4"
        same(stream_of(lake, name, "rgb"), decode_video(video))
    assert [stream for _, stream in missing(lake)] == ["observation.images.egoview"] * 5
    assert column(lake, "task")[0].startswith("pick the pear")
    for mismatch in ("data_path", "video_path", "egoview", "total_videos", "0:100"):
        assert mismatch in caplog.text


def test_real_v3(shared_data, ingest, caplog):
    root = shared_data / "real/lerobot-v3.0"
    lake = ingest(root)
    table = pq.read_table(root / "data/chunk-000/file-000.parquet")
    check_signals(lake, "episode_000000", table)
    assert lake.sql("select task, n_frames, fps from clips").rows() == [("pick and place", 871, 30)]
    assert lake.sql("select time from frames")["time"].to_list() == table["timestamp"].to_pylist()
    assert [note.split(":")[:2] for note in caplog.messages] == [["Left out", " meta/stats.json"]]


def test_v2_in_several_chunks(source, ingest, caplog):
    lake = ingest(write_lerobot_v2(source))
    assert column(lake, "split") == ["train", "train", "val"]
    video = source / f"videos/chunk-001/{FRONT}/episode_000002.mp4"
    same(stream_of(lake, "episode_000002", "rgb"), decode_video(video))
    check_signals(lake, "episode_000002", signals(2, 8))
    assert any("lift" in name for name in lake.sql("from frames").columns)
    assert not caplog.text


def test_v2_believes_its_files(source, ingest, caplog):
    write_lerobot_v2(source)
    (source / f"videos/chunk-000/{FRONT}/episode_000001.mp4").unlink()
    longer = source / f"videos/chunk-000/{FRONT}/episode_000000.mp4"
    expected = decode_video(write_video(longer, pictures(8), "mpeg4"))
    (source / "videos").rename(source / "video")
    lines = [
        {"episode_index": 0.0, "length": 70},
        {"episode_index": 1, "tasks": 1},
        {"episode_index": 5, "length": 4},
    ]
    (source / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    lake = ingest(source)
    assert column(lake, "episode_index") == [0, 1, 2, 5]
    assert column(lake, "task") == ["task 0", "task 1", "task 0", None]
    assert [one for one in missing(lake) if one[0] < "episode_000005"] == [
        ("episode_000001", FRONT)
    ]
    same(stream_of(lake, "episode_000000", "rgb"), expected)
    assert len(lake.select().having("rgb")) == 2
    assert len(lake.select().having(WRIST)) == 3
    for mismatch in ("it is mpeg4", "no entry", "no rows", "no video", "more or fewer frames"):
        assert mismatch in caplog.text


def test_v2_with_images_in_parquet(source, ingest):
    write_lerobot_v2(source, [7], cameras=())
    images = pa.array([{"bytes": encode_image(one), "path": "x.png"} for one in pictures(7)])
    table = signals(0, 7).append_column("image", images)
    write_table(source / "data/chunk-000/episode_000000.parquet", table)
    same(stream_of(ingest(source), "episode_000000", "rgb"), pictures(7))


@pytest.mark.parametrize(
    ("options", "note"),
    [({"per_file": 20}, ""), ({"inclusive": True}, "last frame's time"), ({"gap": 3}, "")],
)
def test_v3_cuts_fifty_episodes_by_integer_frame(source, ingest, caplog, options, note):
    places = write_lerobot_v3(source, [7 + index % 5 for index in range(50)], **options)
    lake = ingest(source)
    videos = {path: decode_video(path) for path, _, _ in set(places)}
    clips = lake.select()
    for index, (path, start, length) in enumerate(places):
        same(clips["rgb"][index].read(), videos[path][start : start + length])
        assert clips["episode_index"][index].read().tolist() == [index] * length
    last = lake.select("""
        select sample_id, arg_max(frame, time) as frame from frames group by all order by 1""")
    same(last["rgb"].read(), [videos[path][start + length - 1] for path, start, length in places])
    assert note in caplog.text if note else not caplog.text


def test_v3_fetches_one_episode_from_the_middle_of_a_video(source, ingest):
    places = write_lerobot_v3(source, [9] * 6)
    lake = ingest(source, catalog_only=True)
    fetched = lake.select("select sample_id from clips where episode_index = 4").fetch()
    same(fetched["rgb"][0].read(), decode_video(places[4][0])[36:45])


@pytest.mark.parametrize("options", [{"per_file": 4}, {"inclusive": True}, {"gap": 2}, None])
def test_a_remote_source_gives_the_same_records_from_fewer_reads(source, options):
    write_lerobot_v2(source) if options is None else write_lerobot_v3(source, [9] * 6, **options)
    with open_files(source) as files:
        local = lerobot.records(files, lerobot.detect(files)).table
        files.remote = True
        assert lerobot.records(files, lerobot.detect(files)).table == local


def test_v3_with_a_video_lost_and_the_folder_renamed(source, ingest):
    places = write_lerobot_v3(source, [9] * 4, per_file=2)
    expected = decode_video(places[3][0])[9:]
    places[0][0].unlink()
    (source / "videos").rename(source / "video")
    lake = ingest(source)
    assert missing(lake) == [("episode_000000", FRONT), ("episode_000001", FRONT)]
    same(stream_of(lake, "episode_000003", "rgb"), expected)


def test_v3_with_too_short_a_video_is_refused(source, ingest):
    write_video(write_lerobot_v3(source, [9] * 4)[0][0], pictures(20))
    with pytest.raises(SourceError, match="no frames for episode 3"):
        ingest(source)


def test_ingest_does_not_start_where_decoded_video_would_fill_the_disk(source, ingest, monkeypatch):
    write_lerobot_v3(source, [30] * 4)
    source_bytes = sum(path.stat().st_size for path in source.rglob("*.*"))
    usage = namedtuple("usage", "total used free")(10**9, 0, 2 * source_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(LakeError, match="--catalog-only"):
        ingest(source)
    assert not list((source.parent / "lake").glob("arrays/*"))


def test_a_dataset_further_down_is_pointed_to(source, ingest):
    write_lerobot_v2(source / "user/pick", [7])
    with pytest.raises(SourceError, match="user/pick"):
        ingest(source)
