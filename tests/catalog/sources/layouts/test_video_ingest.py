"""Video files and JPEG frames, from a folder to a lake's reads."""

import io
import json
import multiprocessing
import operator
import struct
from fractions import Fraction
from itertools import islice

import av
import h5py
import numpy as np
import pytest

import cliplake
from cliplake.catalog.sources.arrays.video_file import VideoFile
from cliplake.errors import DamageError, SourceError, UsageError
from tests.catalog.sources.layouts.fixtures import (
    decode_image,
    encode_image,
    same,
    write_lerobot_v3,
    write_video,
)
from tests.storage.video.videos import decoded, encoded, panning

FRAGMENTS = "frag_keyframe+empty_moov+default_base_moof"


def array_bytes(lake_folder):
    return sum(path.stat().st_size for path in lake_folder.glob("arrays/*/*"))


def is_compressed(lake_folder):
    documents = (json.loads(path.read_text()) for path in lake_folder.glob("arrays/*/zarr.json"))
    return any("video" in document["attributes"] for document in documents)


def remuxed(
    *contents, change=lambda number, packet: None, keep=slice(None), container="mp4", **options
):
    """The packets of some videos, one after another in one file."""
    file, count = io.BytesIO(), 0
    with av.open(file, "w", format=container, options=options) as target:
        for content in contents:
            with av.open(io.BytesIO(content)) as source:
                if not count:
                    stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
                packets = [packet for packet in source.demux(video=0) if packet.size]
                for number, packet in enumerate(packets[keep]):
                    packet.pts += count * packet.duration
                    packet.dts += count * packet.duration
                    change(number, packet)
                    packet.stream = stream
                    target.mux(packet)
            count += len(packets)
    return file.getvalue()


def shifted(frames):
    def change(_, packet):
        packet.pts += frames * packet.duration
        packet.dts += frames * packet.duration

    return change


def without_order(_, packet):
    packet.pts = packet.dts = packet.dts + 2 * packet.duration


def in_order_of_decoding(_, packet):
    packet.pts = packet.dts + 2 * packet.duration


def all_keys(_, packet):
    packet.is_keyframe = True


def with_headers(count, size, **x264):
    """H.264 that repeats its parameter sets at each keyframe, as joined videos do."""
    file, params = io.BytesIO(), "".join(f":{name}={value}" for name, value in x264.items())
    with av.open(file, "w", format="mp4") as media:
        options = {"x264-params": f"repeat-headers=1:keyint=5{params}"}
        stream = media.add_stream("libx264", 30, options, height=size[0], width=size[1])
        for frame in panning(count, 1, size):
            media.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        media.mux(stream.encode())
    return file.getvalue()


FILES = {
    **{f"{name}.mp4": lambda n=name: encoded(n) for name in ("h264-open", "hevc-open", "av1")},
    **{f"{name}.mp4": lambda n=name: encoded(n) for name in ("h264-refresh", "vp9", "mpeg4")},
    "open.mkv": lambda: encoded("h264-open", container="matroska"),
    "vp9.webm": lambda: encoded("vp9", container="webm"),
    "h264.mov": lambda: encoded("h264", container="mov"),
    "h264.avi": lambda: encoded("h264", container="avi"),
    "mpeg4.avi": lambda: encoded("mpeg4", container="avi"),
    "edit-list.mp4": lambda: remuxed(encoded("h264"), change=shifted(-13)),
    "late-start.mp4": lambda: remuxed(encoded("h264"), change=shifted(100)),
    "fragments.mp4": lambda: remuxed(encoded("h264"), movflags=FRAGMENTS),
    "cut-in-open-group.mp4": lambda: remuxed(encoded("hevc-open"), keep=slice(7, None)),
    "no-order.mp4": lambda: remuxed(encoded("h264"), change=without_order),
    "wrong-order.mp4": lambda: remuxed(encoded("h264"), change=in_order_of_decoding),
    "all-keys.mp4": lambda: remuxed(encoded("h264"), change=all_keys),
    "joined.mp4": lambda: remuxed(encoded("h264", 20), with_headers(20, (64, 80), cabac=0)),
}


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    (folder / "source").mkdir()
    for name, make in FILES.items():
        (folder / "source" / name).write_bytes(make())
    rows = [{"sample_id": name, "video": name} for name in FILES]
    (folder / "source/clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = {"clips": {"files": ["clips.jsonl"]}, "streams": {"rgb": {"path": "video"}}}
    return [
        cliplake.ingest(folder / "source", folder / str(decode), recipe, decode=decode)
        for decode in (False, True)
    ]


@pytest.mark.parametrize("name", FILES)
def test_any_frame_in_any_order_equals_a_sequential_decode(lakes, name):
    kept, plain = (
        lake.select("from clips where sample_id = ?", [name])["rgb"][0] for lake in lakes
    )
    expected = decoded(FILES[name]())
    index = kept.parts[0].index
    if name != "cut-in-open-group.mp4":  # Under PyAV 15, that one is stored as frames.
        assert index.reader.arrays[index.array[list(FILES).index(name)]].video
    same(kept.read(), expected)
    same(plain.read(), expected)
    for frame in np.random.default_rng(0).permutation(len(expected)):
        same(kept[frame].read(), expected[frame])


def test_everything_that_works_on_frames_works_on_packets(lakes, tmp_path):
    kept, plain = (
        lake.select("from clips where sample_id like '%avi'").windows(4, stride=9) for lake in lakes
    )
    same(kept["rgb"][:, ::-1, 3:9].read(), plain["rgb"][:, ::-1, 3:9].read())
    same(kept["rgb"].resize(20, 30).read(), plain["rgb"].resize(20, 30).read())
    assert kept["rgb"][0].show()
    subset = cliplake.open(kept.export(tmp_path / "subset", to="lake"))
    assert is_compressed(tmp_path / "subset")
    assert cliplake.verify(subset).is_empty()
    means = subset.select().map(lambda rgb: rgb.mean((2, 3, 4)), "mean")["mean"].read()
    same(subset.select().windows(4, stride=9)["rgb"].read(), plain["rgb"].read())
    assert np.allclose(means[0], decoded(FILES["h264.avi"]()).mean((1, 2, 3)))


def test_real_video_stays_its_size(shared_data, ingest, tmp_path):
    videos = shared_data / "real/lerobot-v2.0/videos/chunk-000/observation.images.ego_view"
    ingest(videos)
    assert array_bytes(tmp_path / "lake") < 1.02 * sum(p.stat().st_size for p in videos.iterdir())


@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.mkv", "ffv1", "bgr0"), ("a.webm", "libvpx", "yuv420p")]
)
def test_other_codecs_are_stored_as_frames(source, ingest, tmp_path, name, codec, pixels):
    path = write_video(source / name, panning(9), codec, pixels=pixels)
    same(ingest(source).select()["rgb"][0].read(), decoded(path.read_bytes()))
    assert not is_compressed(tmp_path / "lake")


def test_motion_jpeg_is_kept(source, ingest, tmp_path):
    path = write_video(source / "a.avi", panning(9), "mjpeg", pixels="yuvj422p")
    same(ingest(source).select()["rgb"][0, ::-1].read(), decoded(path.read_bytes())[::-1])
    assert is_compressed(tmp_path / "lake")


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataset_of_video_reads_in_a_worker(lakes, method):
    kept, plain = (lake.select().windows(3, stride=20).dataset(size=(20, 30)) for lake in lakes)
    kept[0]
    with multiprocessing.get_context(method).Pool(1) as pool:
        same(pool.apply(operator.getitem, (kept, 7))["rgb"], plain[7]["rgb"])


def test_a_source_keeps_the_way_in_which_it_was_first_stored(source, ingest, tmp_path):
    (source / "a.mp4").write_bytes(encoded("h264"))
    ingest(source, decode=True)
    (source / "a.mp4").write_bytes(encoded("h264"))
    (source / "b.mp4").write_bytes(encoded("vp9"))
    assert len(ingest(source).select()) == 2
    assert not is_compressed(tmp_path / "lake")
    cliplake.ingest(source, tmp_path / "kept")
    with pytest.raises(UsageError, match="add_stream"):
        cliplake.ingest(source, tmp_path / "kept", decode=True)


def test_a_digest_follows_the_packets_and_not_their_file(source, ingest):
    (source / "a.mp4").write_bytes(encoded("h264"))
    # x264 does not always make the same packets of the same frames, so these are copied.
    (source / "b.mkv").write_bytes(remuxed(encoded("h264"), container="matroska"))
    (source / "c.mp4").write_bytes(encoded("h264", seed=1))
    a, b, c = ingest(source).sql("select digest from clips order by sample_id")["digest"]
    assert a == b != c


def test_a_fetch_reads_and_stores_only_an_episodes_groups(source, ingest, tmp_path, monkeypatch):
    def noise(count, seed):
        return np.random.default_rng(seed).integers(0, 256, (count, 64, 64, 3), np.uint8)

    places = write_lerobot_v3(source, [12] * 30, frames=noise, options={"g": "6", "crf": "5"})
    lake, sizes, read_at = ingest(source, catalog_only=True), [], VideoFile.read_at
    monkeypatch.setattr(VideoFile, "read_at", lambda f, at, n: sizes.append(n) or read_at(f, at, n))
    fetched = lake.select("from clips where episode_index = 17").fetch("rgb")
    content = places[0][0].read_bytes()
    same(fetched["rgb"][0].read(), decoded(content)[17 * 12 : 18 * 12])
    assert array_bytes(tmp_path / "lake") < 2 * len(content) / 30
    assert sum(sizes) < len(content) / 5


def test_a_variable_rate_gives_the_files_own_times(source, ingest):
    tenths = [0, 1, 2, 3, 4, 20, 21, 22, 23, 24]
    with av.open(str(source / "uneven.mp4"), "w") as media:
        stream = media.add_stream("libx264", 10, height=64, width=80)
        for pixels, tenth in zip(panning(10), tenths, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = tenth, Fraction(1, 10)
            media.mux(stream.encode(frame))
        media.mux(stream.encode())
    (source / "even.mkv").write_bytes(encoded("h264", container="matroska"))
    lake = ingest(source)
    times = dict(
        lake.sql("select sample_id, list(time order by frame) from frames group by 1").rows()
    )
    assert np.allclose(times["uneven"], np.array(tenths) / 10)
    assert np.allclose(times["even"], np.arange(45) / 30)
    same(lake.select()["rgb"][1].read(), decoded((source / "uneven.mp4").read_bytes()))


@pytest.mark.parametrize("decode", [False, True])
def test_a_turned_or_mirrored_video_is_upright(source, ingest, decode):
    content, frames = encoded("h264", 6), decoded(encoded("h264", 6))
    matrices = {
        (0, 1, -1, 0): np.rot90(frames, -1, (1, 2)),
        (0, -1, 1, 0): np.rot90(frames, 1, (1, 2)),
        (-1, 0, 0, -1): np.rot90(frames, 2, (1, 2)),
        (-1, 0, 0, 1): frames[:, :, ::-1],
    }
    at = content.index(b"tkhd") + 44
    for number, (a, b, c, d) in enumerate(matrices):
        matrix = struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16)
        (source / f"v{number}.mp4").write_bytes(content[:at] + matrix + content[at + 20 :])
    for clip, expected in zip(
        ingest(source, decode=decode).select()["rgb"], matrices.values(), strict=True
    ):
        same(clip.read(), expected)


def tagged(path, colorspace, color_range=1):
    """A video of one colour, as (Y, Cb, Cr) = (100, 90, 170)."""
    planes = np.repeat(np.array([100] * 4 + [90, 170], np.uint8), 16 * 16).reshape(48, 32)
    with av.open(str(path), "w") as media:
        stream = media.add_stream("libx264", 10, {"qp": "0"}, height=32, width=32)
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        for _ in range(3):
            media.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        media.mux(stream.encode())


def test_colours_follow_the_videos_tags(source, ingest):
    cases = [(1, 1, 0.2126, 0.0722), (1, 2, 0.2126, 0.0722), (6, 1, 0.299, 0.114)]
    for number, (colorspace, color_range, *_) in enumerate(cases):
        tagged(source / f"v{number}.mp4", colorspace, color_range)
    pixels = ingest(source).select()["rgb"][:, 0, 0, 0].read()
    for pixel, (_, color_range, red_share, blue_share) in zip(pixels, cases, strict=True):
        y, scale = (100, 1) if color_range == 2 else (84 * 255 / 219, 255 / 224)
        red, blue = y + 2 * (1 - red_share) * 42 * scale, y - 2 * (1 - blue_share) * 38 * scale
        green = (y - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
        assert np.abs(pixel - np.array([red, green, blue])).max() < 3


def test_colours_that_ffmpeg_cannot_convert_are_named(source, ingest):
    tagged(source / "a.mp4", 8)
    with pytest.raises(SourceError, match="coded as YCgCo"):
        ingest(source)


@pytest.mark.parametrize("coding", ["h264", "av1", "vp9"])
@pytest.mark.parametrize("decode", [False, True])
def test_a_change_of_size_is_refused(source, ingest, coding, decode):
    later = with_headers(9, (80, 96)) if coding == "h264" else encoded(coding, 9, size=(80, 96))
    (source / "a.mp4").write_bytes(remuxed(encoded(coding), later))
    with pytest.raises(SourceError, match=r"frame 45.*changes size, from 80×64 to 96×80"):
        ingest(source, decode=decode)


def shrinking_vp9():
    """Frame 3 is no keyframe. Its header, from the specification, gives it a size of its own."""
    fields = ["10 00 0 1 1 0", "00 00000001", "0000 0000 0000", "000", f"{39:016b} {31:016b} 0"]
    fields += ["0 1 0 1 00", "000000 000 0", "00100000 000", "0 0", f"{64:016b}"]
    bits = "".join(fields).replace(" ", "")
    header = int(bits.ljust(128, "0"), 2).to_bytes(16)
    file, content = io.BytesIO(), encoded("vp9")
    with av.open(file, "w", format="mp4") as target, av.open(io.BytesIO(content)) as source:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for number, given in enumerate(islice(source.demux(video=0), 4)):
            packet = av.Packet(header + bytes(200)) if number == 3 else given
            packet.pts = packet.dts = number
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 30), 1
            target.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("decode", [False, True])
def test_a_change_of_size_between_keyframes_is_refused(source, ingest, decode):
    (source / "a.mp4").write_bytes(shrinking_vp9())
    with pytest.raises(SourceError, match=r"frame 3.*changes size, from 80×64 to 40×32"):
        ingest(source, decode=decode)
    options = {"preset": "12", "svtav1-params": "resize-mode=1:resize-denom=16:resize-kf-denom=8"}
    for name in ("a.mp4", "a.mkv"):
        (source / "a.mp4").unlink()
        write_video(source / name, panning(9, size=(128, 160)), "libsvtav1", options=options)
        with pytest.raises(SourceError, match=r"frame 1.*changes size, from 160×128 to 80×64"):
            ingest(source, decode=decode)


@pytest.mark.parametrize("coding", ["av1", "vp9"])
def test_video_of_one_size_is_not_decoded_to_learn_that(source, ingest, monkeypatch, coding):
    (source / "a.mp4").write_bytes(encoded(coding))
    sizes, make = [], av.Packet
    monkeypatch.setattr(av, "Packet", lambda size: sizes.append(size) or make(size))
    ingest(source)
    assert len(sizes) == 1


def test_a_codec_that_pyav_lacks_is_refused(source, ingest):
    (source / "a.mkv").write_bytes(encoded("vp9", container="webm").replace(b"V_VP9", b"V_XYZ"))
    with pytest.raises(SourceError, match="codec that this PyAV"):
        ingest(source)


@pytest.mark.parametrize("stated_by", ["sidx", "mehd"])
def test_a_cut_between_fragments_is_refused_where_the_file_states_its_length(
    source, ingest, stated_by
):
    flags = f"{FRAGMENTS}+global_sidx" if stated_by == "sidx" else FRAGMENTS
    write_video(source / "a.mp4", panning(30), muxer={"movflags": flags})
    content = bytearray((source / "a.mp4").read_bytes())
    if stated_by == "mehd":
        for name in (b"moov", b"mvex"):
            at = content.index(name) - 4
            content[at : at + 4] = (int.from_bytes(content[at : at + 4]) + 16).to_bytes(4)
        content[at + 8 : at + 8] = struct.pack(">I4sII", 16, b"mehd", 0, 1000)
    (source / "a.mp4").write_bytes(content[: content.rindex(b"moof") - 4])
    with pytest.raises(SourceError, match="cut off"):
        ingest(source)
    (source / "a.mp4").write_bytes(content)
    assert ingest(source).select()["rgb"].shape[1] == 30


def test_a_cut_between_fragments_is_refused_where_the_dataset_states_its_length(
    source, ingest, tmp_path, caplog
):
    content = write_video(source / "a.mp4", panning(30), muxer={"movflags": FRAGMENTS}).read_bytes()
    (source / "a.mp4").write_bytes(content[: content.rindex(b"moof") - 4])
    assert cliplake.ingest(source, tmp_path / "unlisted").select()["rgb"].shape[1] < 30
    assert "never closed" in caplog.text
    (source / "clips.jsonl").write_text('{"sample_id": "a", "video": "a.mp4", "n_frames": 30}')
    with pytest.raises(SourceError, match="30"):
        ingest(source)


def test_a_table_of_packets_that_breaks_off_is_refused(source, ingest):
    content = bytearray(encoded("h264"))
    at = content.index(b"stsz") + 16 + 4 * 20
    content[at : at + 4] = b"\x7f\xff\xff\xff"
    (source / "a.mp4").write_bytes(content)
    with pytest.raises(SourceError, match="ends after 20 frames"):
        ingest(source)


def test_a_clock_that_is_set_back_leaves_the_frames_in_their_order(source, ingest):
    content = bytearray(FILES["fragments.mp4"]())
    at = content.rindex(b"tfdt") + 8
    content[at : at + 8] = (100).to_bytes(8)
    (source / "a.mp4").write_bytes(content)
    same(ingest(source).select()["rgb"][0].read(), decoded(bytes(content)))


def test_times_that_swap_two_frames_are_damage(source, ingest):
    content = encoded("h264")
    with av.open(io.BytesIO(content)) as media:
        times = sorted(packet.pts for packet in media.demux(video=0) if packet.size)

    def swap(_, packet):
        packet.dts -= 9 * packet.duration
        packet.pts = {times[4]: times[5], times[5]: times[4]}.get(packet.pts, packet.pts)

    (source / "a.mp4").write_bytes(remuxed(content, change=swap))
    with pytest.raises(DamageError, match="wrong order"):
        ingest(source).select()["rgb"].read()


def test_damage_names_its_clip_and_a_repair_mends_it(source, ingest, tmp_path):
    for seed in (0, 1):
        (source / f"v{seed}.mp4").write_bytes(encoded("h264", seed=seed))
    lake = ingest(source)
    marker = encoded("h264", seed=1)[1200:1216]
    (shard,) = (
        path for path in (tmp_path / "lake").glob("arrays/*/c*") if marker in path.read_bytes()
    )
    shard.write_bytes(shard.read_bytes().replace(marker, bytes(16)))
    with pytest.raises(DamageError, match="clip 'v1'"):
        lake.select()["rgb"][:, 0].read()
    assert "v1" in cliplake.verify(lake, repair=True)["clips"][0]
    same(lake.select()["rgb"].read(), [decoded(encoded("h264", seed=seed)) for seed in (0, 1)])


def test_a_packet_that_the_source_had_damaged_names_its_clip(source, ingest):
    content = bytearray(encoded("h264"))
    with av.open(io.BytesIO(content)) as media:
        key = [packet for packet in media.demux(video=0) if packet.is_keyframe][1]
    content[key.pos + 40 : key.pos + key.size] = bytes(key.size - 40)
    (source / "bad.mp4").write_bytes(content)
    with pytest.raises(DamageError, match=r"clip 'bad'.*does not decode"):
        ingest(source).select()["rgb"].read()


@pytest.mark.parametrize("kind", ["files", "fixed", "ragged", "padded"])
def test_jpeg_frames_stay_as_they_came(source, ingest, tmp_path, kind):
    files = [encode_image(frame, "JPEG") for frame in panning(7)]
    rows = [np.frombuffer(content, np.uint8) for content in files]
    for episode in ("ep0", "ep1"):
        if kind == "files":
            (source / episode).mkdir()
            for number, content in enumerate(files):
                (source / episode / f"{number}.jpg").write_bytes(content)
            continue
        with h5py.File(source / f"{episode}.hdf5", "w") as file:
            if kind == "ragged":
                file.create_dataset("cam/rgb", (7,), h5py.vlen_dtype(np.uint8))[:] = rows
            elif kind == "fixed":
                file["cam/rgb"] = np.array(files)
            else:
                file["cam/rgb"] = [np.pad(row, (0, 9000 - len(row))) for row in rows]
    same(ingest(source).select()["rgb"][1].read(), [decode_image(content) for content in files])
    assert is_compressed(tmp_path / "lake")
    assert array_bytes(tmp_path / "lake") < 1.3 * 2 * sum(map(len, files))


def test_a_cut_off_jpeg_is_refused(source, ingest):
    (source / "ep0").mkdir()
    for number, frame in enumerate(panning(3)):
        content = encode_image(frame, "JPEG")
        (source / f"ep0/{number}.jpg").write_bytes(content[:-300] if number == 2 else content)
    with pytest.raises(SourceError, match=r"2\.jpg.*cut off"):
        ingest(source)
