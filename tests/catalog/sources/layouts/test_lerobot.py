import io
import json
import shutil
from collections import namedtuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from msgspec.structs import replace

import cliplake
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
    write_info,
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
    assert caplog.messages == []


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
        ingest(source, decode=True)
    assert not list((source.parent / "lake").glob("arrays/*"))


def test_a_dataset_further_down_is_pointed_to(source, ingest):
    write_lerobot_v2(source / "user/pick", [7])
    with pytest.raises(SourceError, match="user/pick"):
        ingest(source)


def write_timed(root, version, times, frame_counts, *, ends_by_rows=False, **video):
    """Episodes with rows at these times, and with so many frames at 30 a second. Gives those."""
    lengths, bounds = list(map(len, times)), np.cumsum([0, *frame_counts])
    tables = [
        signals(index, len(own)).set_column(1, "timestamp", pa.array(np.float32(own) / 30))
        for index, own in enumerate(times)
    ]
    if version == "v2":
        write_lerobot_v2(root, lengths, [FRONT])
        paths = sorted(root.glob("videos/*/*/*.mp4"))
        for index, (table, path) in enumerate(zip(tables, paths, strict=True)):
            write_table(root / f"data/chunk-{index // 2:03d}/episode_{index:06d}.parquet", table)
            write_video(path, pictures(frame_counts[index], index), **video)
        return list(map(decode_video, paths))
    path = write_video(write_lerobot_v3(root, lengths)[0][0], pictures(bounds[-1]), **video)
    write_table(root / "data/chunk-000/file-000.parquet", pa.concat_tables(tables))
    listing = root / "meta/episodes/chunk-000/file-000.parquet"
    rows = pq.read_table(listing).to_pylist()
    for row, start, stop in zip(rows, bounds / 30, bounds[1:] / 30, strict=False):
        stop = start + row["length"] / 30 if ends_by_rows else stop
        row |= {f"videos/{FRONT}/from_timestamp": start, f"videos/{FRONT}/to_timestamp": stop}
    write_table(listing, pa.Table.from_pylist(rows))
    return np.split(decode_video(path), bounds[1:-1])


def test_an_end_that_was_counted_from_the_rows_does_not_pair_them_by_position(source, ingest):
    times = [range(1, 11), range(0, 20, 2), range(5, 15)]
    videos = write_timed(source, "v3", times, [20, 20, 20], ends_by_rows=True)
    for clip, video, own in zip(ingest(source).select()["rgb"], videos, times, strict=True):
        same(clip.read(), video[list(own)])


@pytest.mark.parametrize("version", ["v2", "v3"])
@pytest.mark.parametrize("decode", [False, True])
def test_frames_pair_with_rows_by_time(source, ingest, version, decode):
    times = [range(5, 15), [0, 1, 2, 9, 10, 17], range(0, 20, 2)]
    videos = write_timed(source, version, times, [20, 20, 20])
    clips = ingest(source, decode=decode).select()
    for index, own in enumerate(times):
        same(clips["rgb"][index].read(), videos[index][list(own)])


def test_a_sync_mends_a_lake_whose_frames_were_paired_by_position(source, ingest):
    (video,) = write_timed(source, "v3", [range(5, 15)], [20])
    recipe = cliplake.inspect(source)
    streams = recipe.streams | {FRONT: replace(recipe.streams[FRONT], group=None)}
    same(ingest(source, recipe=replace(recipe, streams=streams)).select()["rgb"][0].read(), video)
    with pytest.raises(SourceError, match="--sync"):
        ingest(source, recipe=recipe)
    same(ingest(source, recipe=recipe, sync=True).select()["rgb"][0].read(), video[5:15])


def test_uneven_videos_are_cut_by_their_timestamps(source, ingest, caplog):
    videos = write_timed(source, "v3", [range(10)] * 3, [8, 12, 10])
    lake = ingest(source)
    assert column(lake, "n_frames") == [8, 12, 10]
    for clip, expected in zip(lake.select()["rgb"], videos, strict=True):
        same(clip.read(), expected)
    assert "more or fewer frames" in caplog.text


@pytest.mark.parametrize("times", [np.arange(1, 11), np.arange(10) * 1.5, np.arange(10) + 3000])
def test_a_frame_for_each_row_pairs_whatever_the_clocks_origin_and_rate(source, ingest, times):
    (video,) = write_timed(source, "v2", [times], [10])
    same(ingest(source).select()["rgb"][0].read(), video)


@pytest.mark.parametrize("times", [[0, 1, 2.5, 4], [0, 1, 1.1, 2], [-3, -2, -1, 0], [40, 41]])
def test_a_row_is_never_given_anothers_frame(source, ingest, times):
    write_timed(source, "v3", [times], [9])
    with pytest.raises(SourceError, match=r"episode_000000.*no frame of its own for row"):
        ingest(source)


def test_a_fragmented_video_that_ends_before_its_rows_was_cut_off(source, ingest):
    write_timed(source, "v2", [range(30)], [30], muxer={"movflags": "frag_keyframe+empty_moov"})
    (path,) = source.glob("videos/*/*/*.mp4")
    path.write_bytes(path.read_bytes()[: path.read_bytes().rindex(b"moof") - 4])
    with pytest.raises(SourceError, match=r"of the clip's 30 rows.*cut off"):
        ingest(source)


def test_real_v3_whose_episodes_do_not_say_where_their_videos_are(shared_data, ingest):
    root = shared_data / "real/lerobot-v3.0-droid"
    rgb = ingest(root).select()["rgb"][0]
    assert rgb.shape == (722, 360, 640, 3)
    with av.open(str(next(root.glob("videos/*/*/*.mp4")))) as media:
        same(rgb[0].read(), next(media.decode(video=0)).to_ndarray(format="rgb24"))


def depth_feature(dtype, **info):
    return {"dtype": dtype, "shape": [32, 32, 1], "info": {"is_depth_map": True, **info}}


def write_depth_video(root, codes, pixels, **info):
    """A dataset whose first camera, `range`, has these 12-bit codes."""
    key = "observation.images.range"
    write_lerobot_v2(root, [len(codes)], [key, FRONT])
    with av.open(str(root / f"videos/chunk-000/{key}/episode_000000.mp4"), "w") as media:
        options = {"x265-params": "lossless=1:log-level=none:bframes=0"}
        stream = media.add_stream("libx265", 30, options, height=32, width=32, pix_fmt=pixels)
        for picture in codes:
            frame = av.VideoFrame(32, 32, pixels)
            for plane in frame.planes:
                np.frombuffer(plane, np.uint16)[:] = 2048
            np.frombuffer(frame.planes[0], np.uint16).reshape(32, -1)[:, :32] = picture
            media.mux(stream.encode(frame))
        media.mux(stream.encode())
    stated = {f"video.{name}": value for name, value in (info | {"pix_fmt": pixels}).items()}
    features = {key: depth_feature("video", **stated), FRONT: {"dtype": "video"}}
    write_info(root, "v2.1", [len(codes)], [], features=features)
    return key


@pytest.mark.parametrize(("pixels", "use_log"), [("gray12le", True), ("yuv420p12le", False)])
def test_depth_video_reads_in_millimetres(source, ingest, pixels, use_log):
    codes = np.arange(4096, dtype=np.uint16).reshape(4, 32, 32)
    key = write_depth_video(source, codes, pixels, depth_min=0.1, depth_max=8, use_log=use_log)
    lake, share = ingest(source), codes / 4095
    metres = 3.6 * (11.5 / 3.6) ** share - 3.5 if use_log else 0.1 + 7.9 * share
    depth = lake.select()[key][0].read()
    assert (depth.dtype, depth.shape) == (np.uint16, codes.shape)
    assert np.abs(depth - 1000 * metres).max() < 0.51
    assert lake.sql("select role, unit from streams where stream = ?", [key]).rows() == [
        ("depth", "mm")
    ]
    assert lake.select()["rgb"].shape == (1, 4, 32, 32, 3)


def test_depth_as_tiff_files_in_parquet(source, ingest):
    write_lerobot_v2(source, [4], cameras=[FRONT])
    depth, files = np.random.default_rng(0).random((4, 32, 32), np.float32), []
    for picture in depth:
        tifffile.imwrite(file := io.BytesIO(), picture)
        files.append({"bytes": file.getvalue(), "path": None})
    table = signals(0, 4).append_column("range", pa.array(files))
    write_table(source / "data/chunk-000/episode_000000.parquet", table)
    features = {"range": depth_feature("image", depth_unit="m"), FRONT: {"dtype": "video"}}
    write_info(source, "v2.1", [4], [], features=features)
    lake = ingest(source)
    same(lake.select()["range"][0].read(), depth)
    assert lake.sql("select role, unit from streams where stream = 'range'").rows() == [
        ("depth", "m")
    ]
