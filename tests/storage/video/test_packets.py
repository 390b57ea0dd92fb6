import io
import os
import pickle
from dataclasses import replace

import av
import numpy as np
import pytest
import zarr
from PIL import Image

from cliplake.errors import DamageError, IndexingError, ShapeError
from cliplake.storage.any_array import open_reader
from cliplake.storage.copying import copy_rows
from cliplake.storage.read.verify import check_array
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.video.packets import JPEG, Packets, Track
from cliplake.storage.video.writer import append_packets
from cliplake.storage.write.writer import ArrayWriter
from tests.storage.video.videos import CODINGS, decoded, encoded, packets_of, panning


class Stored:
    """Clips of packets, or of plain frames, in a fresh store."""

    def __init__(self, root, clips):
        self.store = LocalStore(root)
        with ArrayWriter(self.store) as writer:
            self.placed = [self.append(writer, clip) for clip in clips]
            self.arrays = writer.close()
        self.reader = open_reader(self.store, self.arrays)

    @staticmethod
    def append(writer, clip):
        if callable(clip):
            return clip(writer)
        is_plain = isinstance(clip, np.ndarray)
        return writer.append("x", [clip]) if is_plain else append_packets(writer, "x", clip)

    def read(self, clips, frames, **options):
        paths, placed = [array.path for array in self.arrays], [self.placed[n] for n in clips]
        rows = np.array([one.start for one in placed])[:, None] + np.array(frames)
        return self.reader.read(
            np.array([paths.index(one.path) for one in placed]), rows, **options
        )

    def clip(self, clip):
        return self.read([clip], range(self.placed[clip].stop - self.placed[clip].start))[0]


@pytest.fixture
def fed(monkeypatch):
    """The size of each packet that a decoder is given."""
    sizes, make = [], av.Packet
    monkeypatch.setattr(av, "Packet", lambda size: sizes.append(size) or make(size))
    return sizes


@pytest.mark.parametrize("coding", CODINGS)
def test_frames_in_any_order_equal_a_sequential_decode(tmp_path, coding):
    files = [encoded(coding), encoded(coding, 20, seed=1)]
    expected = [decoded(file) for file in files]
    stored, rng = Stored(tmp_path, map(packets_of, files)), np.random.default_rng(0)
    assert len(stored.arrays) == 1
    assert np.array_equal(stored.clip(0), expected[0])
    for frame in [*rng.permutation(45), 44, 0, *range(45)]:
        assert np.array_equal(stored.read([0], [frame])[0, 0], expected[0][frame]), frame
        assert np.array_equal(stored.read([1], [frame % 20])[0, 0], expected[1][frame % 20])
    clips, frames = rng.integers(2, size=12), rng.integers(20, size=(12, 5))
    batch = [expected[clip][at] for clip, at in zip(clips, frames, strict=True)]
    assert np.array_equal(stored.read(clips, frames), batch)


def test_a_batch_decodes_each_packet_once_and_no_further_than_it_must(tmp_path, fed):
    packets = packets_of(encoded("h264-long", 90))
    Stored(tmp_path, [packets]).read([0] * 3, [[30, 31], [10, 11], [31, 32]])
    assert len(fed) == packets.shown[30:33].max() + 1


@pytest.mark.parametrize("width", [1, 7])
def test_a_loop_over_frames_goes_on_from_where_it_was(tmp_path, fed, width):
    file = encoded("h264-long", 90)
    stored = Stored(tmp_path, [packets_of(file)])
    parts = [stored.read([0], range(at, at + width))[0] for at in range(0, 84, width)]
    assert np.array_equal(np.concatenate(parts), decoded(file)[:84])
    assert len(fed) < 4 * 90  # from the keyframe for each frame, it would be 40 × 90


def test_crops_equal_numpy_and_fill_out(tmp_path):
    stored, frames = Stored(tmp_path, [packets_of(encoded("h264"))]), decoded(encoded("h264"))[3:6]
    for within, expected in [
        ((range(2, 40, 3), range(79, -1, -1)), frames[:, 2:40:3, ::-1]),
        ((5, np.array([7, -1, 7]), 2), frames[:, 5][:, [7, -1, 7], 2]),
        ((range(0),), frames[:, :0]),
    ]:
        out = np.zeros((1, *expected.shape, 2), np.uint8)[..., 0]
        assert stored.read([0], [3, 4, 5], within=within, out=out) is out
        assert np.array_equal(out[0], expected)
    with pytest.raises(IndexingError, match="45 frames"):
        stored.read([0], [45])


def test_video_and_plain_clips_share_a_read(tmp_path):
    file, plain = encoded("mpeg4"), panning(9, seed=5)
    stored = Stored(tmp_path, [packets_of(file), plain, plain[:, :32]])
    expected = [plain[[8, 2]], decoded(file)[[8, 2]], plain[[8, 2]]]
    assert np.array_equal(stored.read([1, 0, 1], [8, 2]), expected)
    with pytest.raises(ShapeError):
        stored.read([0, 2], [0])


def test_jpeg_frames_are_pillows(tmp_path):
    files = [io.BytesIO() for _ in range(5)]
    for file, frame in zip(files, panning(5), strict=True):
        Image.fromarray(frame).save(file, "JPEG")
    track, numbers = Track(codec=JPEG, height=64, width=80, pixels="rgb24"), np.arange(5)
    stored = Stored(
        tmp_path, [Packets(track, [f.getvalue() for f in files], numbers, numbers, 0 * numbers, 9)]
    )
    assert np.array_equal(stored.clip(0), [np.asarray(Image.open(file)) for file in files])


def test_clips_cut_from_one_video_share_their_packets(tmp_path):
    file = encoded("h264-long", 90)
    whole = replace(packets_of(file), origin=("a.mp4", 0))

    def cut(rows):
        needed = slice(whole.shown[rows].max() + 1)
        part = replace(whole, data=whole.data[needed], delays=whole.delays[needed])
        return replace(part, shown=whole.shown[rows], keys=whole.keys[rows])

    stored = Stored(tmp_path, [cut(slice(at, at + 10)) for at in range(0, 90, 10)])
    assert stored.arrays[0].as_video.index_start == sum(map(len, whole.data))
    assert np.array_equal(np.concatenate([stored.clip(n) for n in range(9)]), decoded(file))


def test_stock_zarr_gives_the_packets_and_verify_sees_a_flipped_bit(tmp_path):
    packets = packets_of(encoded("h264"))
    stored = Stored(tmp_path, [packets])
    (array,) = stored.arrays
    assert zarr.open_array(tmp_path / array.path)[:].tobytes().startswith(b"".join(packets.data))
    check_array(stored.store, array)
    shard = bytearray((tmp_path / array.shard_file).read_bytes())
    shard[900] ^= 1
    (tmp_path / array.shard_file).write_bytes(shard)
    for use in (lambda: check_array(stored.store, array), lambda: stored.clip(0)):
        with pytest.raises(DamageError, match="altered"):
            use()


@pytest.mark.parametrize("coding", ["h264", "hevc-open", "av1", "vp9", "mpeg4"])
def test_a_packet_that_was_damaged_in_the_source_is_never_concealed(tmp_path, coding):
    packets = packets_of(encoded(coding))
    # VP9 takes whatever follows its header for a picture.
    packets.data[0] = packets.data[0][: 12 if coding == "vp9" else len(packets.data[0]) * 2 // 3]
    stored = Stored(tmp_path, [packets])
    for frame in (0, 3):
        with pytest.raises(DamageError, match="does not decode"):
            stored.read([0], [frame])
    assert np.array_equal(stored.read([0], [40])[0, 0], decoded(encoded(coding))[40])


def test_a_reader_works_after_pickling_and_in_a_forked_child(tmp_path):
    file = encoded("av1")
    stored, expected = Stored(tmp_path, [packets_of(file)]), decoded(file)
    stored.clip(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.filters", [("ignore", None, DeprecationWarning, None, 0)])
        if not (child := os.fork()):
            os._exit(0 if np.array_equal(stored.clip(0), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0
    stored.reader = pickle.loads(pickle.dumps(stored.reader))
    assert np.array_equal(stored.clip(0), expected)


def test_copies_keep_the_frames_and_decode_nothing(tmp_path, fed):
    clips = [packets_of(encoded("hevc-open")), panning(37), np.arange(50.0).reshape(25, 2)]
    source = Stored(tmp_path / "source", clips)
    runs = [range(0, 6), range(9, 20), range(19, 25), range(3, 3)]

    def copying(array, rows):
        return lambda writer: copy_rows(source.store, array, [rows], writer, "x")[0]

    copy = Stored(tmp_path / "copy", [copying(one, rows) for one in source.arrays for rows in runs])
    assert not fed
    assert copy.arrays[0].as_video.index_start < source.arrays[0].as_video.index_start
    for array in copy.arrays:
        check_array(copy.store, array)
    for clip in range(3):
        whole = source.clip(clip)
        for number, rows in enumerate(runs[:3]):
            assert np.array_equal(copy.clip(4 * clip + number), whole[rows.start : rows.stop])


def test_a_copy_does_not_launder_damage(tmp_path):
    source = Stored(tmp_path / "source", [panning(8)])
    path = tmp_path / "source" / source.arrays[0].shard_file
    path.write_bytes(b"?" + path.read_bytes()[1:])
    with ArrayWriter(source.store) as writer, pytest.raises(DamageError, match="altered"):
        copy_rows(source.store, source.arrays[0], [range(8)], writer, "x")
