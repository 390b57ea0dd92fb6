import av
import numpy as np
import pytest

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_files
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import (
    decode_video,
    drifting,
    pictures,
    read,
    same,
    write_video,
)

FAST_START = {"movflags": "faststart"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("closed.mp4", "libx264", {"g": "10", "bf": "3"}),
        ("open.mp4", "libx264", {"x264-params": "open-gop=1:keyint=9:bframes=3:b-adapt=0"}),
        ("open.mkv", "libx264", {"x264-params": "open-gop=1:keyint=9:bframes=3:b-adapt=0"}),
        ("hevc.mp4", "libx265", {"x265-params": "keyint=10:log-level=none", "preset": "ultrafast"}),
        ("av1.mp4", "libsvtav1", {"g": "8", "preset": "12"}),
        ("part2.mp4", "mpeg4", {"g": "10", "bf": "2"}),
        ("part2.avi", "mpeg4", {"g": "10", "bf": "2"}),
        ("h264.avi", "libx264", {"g": "10", "bf": "3"}),
        ("vp9.webm", "libvpx-vp9", {"g": "10", "cpu-used": "8"}),
    ],
)
def test_ranges_in_any_order_equal_a_plain_decode(source, name, codec, options):
    expected = decode_video(write_video(source / name, drifting(45, size=64), codec, 30, options))
    starts = np.random.default_rng(0).permutation(45).tolist()
    ranges = [(0, 7), (7, 20), (22, 25), (44, 45), (45, 45), *((s, min(s + 3, 45)) for s in starts)]
    with open_files(source) as files, open_container(files, name) as video:
        assert video.headers()[""] == (np.uint8, expected.shape)
        for start, stop in ranges:
            same(np.concatenate(list(video.read("", start, stop))), expected[start:stop])


def test_frames_that_a_trim_hides_are_not_counted(source):
    whole = write_video(source / "whole.mp4", drifting(30), options={"g": "30", "bf": "0"})
    with av.open(str(whole)) as given, av.open(str(source / "trim.mp4"), "w") as trimmed:
        track = trimmed.add_stream_from_template(given.streams.video[0])
        for packet in (one for one in given.demux(video=0) if one.size):
            packet.pts = packet.dts = packet.pts - 4 * packet.duration
            packet.stream = track
            trimmed.mux(packet)
    same(read(source / "trim.mp4"), decode_video(whole)[4:])


def test_deep_grey_keeps_its_bits(source):
    depth = np.random.default_rng(0).integers(0, 65536, (5, 16, 16), np.uint16)
    same(read(write_video(source / "depth.mkv", depth, "ffv1", pixels="gray16le")), depth)


@pytest.mark.parametrize(
    ("name", "muxer"), [("a.mp4", None), ("a.mp4", FAST_START), ("a.mkv", None), ("a.avi", None)]
)
@pytest.mark.parametrize("kept", [0.5, 0.8])
def test_a_cut_off_video_is_refused(source, name, muxer, kept):
    path = write_video(source / name, pictures(90, size=64), muxer=muxer)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(SourceError, match=rf"{name}.*cut off"):
        read(path)


@pytest.mark.parametrize(
    ("name", "muxer"),
    [("a.mp4", FAST_START), ("a.mp4", {"movflags": "frag_keyframe"}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_video_that_lacks_only_its_last_frame_is_refused(source, name, muxer):
    path = write_video(source / name, pictures(20), muxer=muxer)
    with av.open(str(path)) as media:
        last = max(packet.pos for packet in media.demux() if packet.size)
    path.write_bytes(path.read_bytes()[: last - 8])
    with pytest.raises(SourceError, match="cut off"):
        read(path)


@pytest.mark.parametrize(
    ("name", "muxer", "trailer"),
    [("a.mkv", {"live": "1"}, b""), ("a.mp4", {}, b"a camera's notes"), ("a.avi", {}, bytes(99))],
)
def test_a_live_recording_or_a_trailer_is_not_a_cut(source, name, muxer, trailer):
    path = write_video(source / name, pictures(20), muxer=muxer)
    expected = decode_video(path)
    path.write_bytes(path.read_bytes() + trailer)
    same(read(path), expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_sound_track_that_outlasts_the_picture_changes_nothing(source, name):
    with av.open(str(source / name), "w") as media:
        sound, picture = media.add_stream("aac", 8000), media.add_stream("libx264", 30)
        picture.codec_context.width = picture.codec_context.height = 32
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), "f4"), "fltp", "mono")
        silence.sample_rate = 8000
        for frame in drifting(15):
            media.mux(picture.encode(av.VideoFrame.from_ndarray(frame)))
        media.mux([*picture.encode(), *sound.encode(silence), *sound.encode()])
    same(read(source / name, "", 4, 15), decode_video(source / name)[4:])


def test_a_playlist_is_not_followed(source):
    write_video(source / "other.mp4", pictures(3))
    (source / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(SourceError, match="does not decode"):
        read(source / "a.mp4")


def test_rows_past_the_end_are_refused(source):
    with pytest.raises(SourceError, match="it has 3"):
        read(write_video(source / "a.mp4", pictures(3)), "", 2, 4)
