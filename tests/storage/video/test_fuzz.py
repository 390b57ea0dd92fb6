"""Damaged bytes give an error or the right frames. Set FUZZ_ROUNDS for a longer run."""

import io
import os
from contextlib import suppress
from dataclasses import replace

import av
import msgspec
import numpy as np
import pytest

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_files
from cliplake.errors import DamageError, SourceError
from cliplake.storage.video import frame_sizes, headers
from cliplake.storage.video.index import PacketIndex
from tests.catalog.sources.layouts.test_video_ingest import FILES
from tests.storage.video.test_packets import Stored
from tests.storage.video.videos import decoded, encoded, packets_of

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "12"))
CODINGS = ["h264", "hevc-open", "av1", "vp9", "mpeg4"]
CLUSTER = bytes.fromhex("1f43b675")  # where Matroska's packets begin


def damaged(content, rng, within=None):
    """With a few bytes changed among those `within`, or cut off there."""
    content, within = bytearray(content), within or range(len(content))
    if not content or rng.random() < 0.15:
        return bytes(content[: rng.choice(within or [0])])
    for at in rng.choice(within, rng.integers(1, 4)):
        content[at] = rng.choice([0, 1, 255, content[at] ^ 1 << rng.integers(8), rng.integers(256)])
    return bytes(content)


def with_index(folder, packets, change, monkeypatch):
    """The index is changed before it is written, so the array's checksums are right."""
    pack = PacketIndex.pack
    with monkeypatch.context() as patch:
        patch.setattr(PacketIndex, "pack", lambda index: change(index, pack))
        return Stored(folder, [packets])


def test_the_bytes_of_an_index(tmp_path, monkeypatch):
    rng, file, refused = np.random.default_rng(0), encoded("h264", 20), 0
    for turn in range(ROUNDS):
        stored = with_index(
            tmp_path / str(turn),
            packets_of(file),
            lambda index, pack: damaged(pack(index), rng),
            monkeypatch,
        )
        try:
            assert np.array_equal(stored.clip(0), decoded(file))
        except DamageError:
            refused += 1
    assert refused


@pytest.mark.parametrize("field", ["offsets", "shown", "keys", "delays", "cuts"])
def test_an_index_that_points_outside_its_video(tmp_path, monkeypatch, field):
    def changes(values):
        yield values[:-1]
        yield np.append(values, values[-1])
        if field != "delays":  # Reads do not use their values.
            yield from (np.append(values[:-1], last) for last in (-1, 2**31 - 1))

    for turn in range(2 if field == "delays" else 4):

        def change(index, pack, turn=turn):
            return pack(replace(index, **{field: list(changes(getattr(index, field)))[turn]}))

        packets = packets_of(encoded("h264", 20))
        with pytest.raises(DamageError, match="index"):
            with_index(tmp_path / str(turn), packets, change, monkeypatch).clip(0)


@pytest.mark.parametrize(
    "wrong",
    [
        {"codec": "png"},
        {"height": 2},
        {"pixels": "nothing"},
        {"tag": "x"},
        {"colorspace": 2**40},
        {"extradata": b"\1"},
    ],
    ids=str,
)
def test_an_index_with_a_wrong_track(tmp_path, monkeypatch, wrong):
    def change(index, pack):
        return pack(replace(index, track=msgspec.structs.replace(index.track, **wrong)))

    with pytest.raises(DamageError):
        with_index(tmp_path, packets_of(encoded("hevc-open")), change, monkeypatch).clip(0)


@pytest.mark.parametrize("coding", CODINGS)
def test_the_parsers_of_headers_take_any_bytes(coding):
    rng, packets = np.random.default_rng(0), packets_of(encoded(coding))
    for _ in range(20 * ROUNDS):
        whole = packets.data[rng.choice([0, 1, 2])]
        packet = damaged(whole, rng, range(min(len(whole), 24)))
        extradata = damaged(packets.track.extradata, rng)
        track = msgspec.structs.replace(packets.track, extradata=extradata)
        found = headers.keyframe_headers(track, memoryview(packet))
        assert found == headers.keyframe_headers(track, packet)
        assert frame_sizes.may_resize(track, found, packet) in (False, True)
        assert not headers.has_other_sets(track, packet) or headers.parameter_sets(track, packet)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_damaged_packet_spoils_no_other_group_and_no_later_read(tmp_path, coding):
    rng, expected = np.random.default_rng(0), decoded(encoded(coding))
    clips = [packets_of(encoded(coding)) for _ in range(ROUNDS)]
    for clip in clips:
        at = rng.integers(4)
        within = range(min(len(clip.data[at]), rng.choice([12, 10**6])))
        clip.data[at] = damaged(clip.data[at], rng, within) or b"\0"
    stored = Stored(tmp_path, clips)
    for number in range(ROUNDS):
        with suppress(DamageError):
            stored.read([number], range(7))
        assert np.array_equal(stored.read([number], [41])[0, 0], expected[41])


def tables_of(content):
    """Where a file describes its packets."""
    if b"moof" in content:
        return range(content.index(b"mdat"))
    if b"moov" in content:
        return range(content.index(b"moov") - 4, len(content))
    return range(700) if content.startswith(b"RIFF") else range(content.index(CLUSTER) + 12)


def plain_decode(content):
    frames = []
    with suppress(av.FFmpegError, UnicodeError), av.open(io.BytesIO(content)) as media:
        frames.extend(frame.to_ndarray(format="rgb24") for frame in media.decode(video=0))
    return frames


@pytest.mark.parametrize(
    "name", ["h264-open.mp4", "av1.mp4", "fragments.mp4", "open.mkv", "vp9.webm", "mpeg4.avi"]
)
def test_the_tables_of_a_video_file(tmp_path, name):
    rng, whole = np.random.default_rng(0), FILES[name]()
    for turn in range(ROUNDS):
        content, path = damaged(whole, rng, tables_of(whole)), f"{turn}{name}"
        (tmp_path / path).write_bytes(content)
        try:
            with open_files(tmp_path) as files, open_container(files, path) as video:
                frames = np.concatenate(list(video.read("")))
                is_turned = any(video.opened.scan.track.orientation)
        except SourceError:
            continue
        # Damage can leave a valid file that says to trim, reorder or turn the video.
        if not is_turned and not np.array_equal(frames, plain_decode(content)):
            assert set(map(bytes, frames)) <= set(map(bytes, decoded(whole))), turn
