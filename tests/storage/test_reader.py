"""The reader gives what NumPy and zarr-python give, and does no more work than it must."""

import pickle

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from cliplake.errors import IndexingError, ShapeError, UsageError
from cliplake.storage.read import batch
from cliplake.storage.read import zarr_reader as reader
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import count_decoded
from tests.storage.arrays import CODECS, RangeStore, Written, assert_same, video

# The last has rows of more than one zstd block, and of several strips.
ROW_TYPES = [("u1", (48, 40, 3)), ("f4", (5, 3)), (">u2", (60, 7, 6)), ("f8", (130, 131))]
LENGTH = 13


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    """For each type of row, a reader of one array in every encoding, and what zarr-python reads."""
    made = []
    for dtype, row_shape in ROW_TYPES:
        root, arrays, values = tmp_path_factory.mktemp("lake"), [], []
        for codec, level in CODECS if dtype != "u1" else CODECS[:-2]:
            for chunk_rows in (1, 5):
                clip = video(len(arrays), (LENGTH, *row_shape), dtype)
                # Rows that no codec can shrink are stored in another way.
                noise = np.random.default_rng(0).bytes(clip[5:10].nbytes)
                clip[5:10] = np.frombuffer(noise, dtype).reshape(clip[5:10].shape)
                [array] = Written(root, [clip], (codec, level, chunk_rows)).arrays
                arrays.append(array)
                values.append(zarr.open_array(root / array.path, mode="r")[:LENGTH].astype(dtype))
                assert_same(values[-1], clip)
        local = Written(root, []).store
        readers = [ZarrReader(local, arrays), ZarrReader(RangeStore(root), arrays)]
        made.append((readers, np.stack(values, dtype=dtype)))
    return made


def axis_indices(size):
    position = st.integers(-size, size - 1)
    return st.one_of(
        position,
        st.just(range(size)),
        st.slices(size).map(lambda key: range(size)[key]),
        st.lists(position, max_size=5).map(lambda positions: np.array(positions, int)),
    )


def row_lists(length):
    def window(step):
        starts = st.integers(0, LENGTH - 1 - (length - 1) * step)
        return starts.map(lambda start: [start + step * n for n in range(length)])

    anywhere = st.lists(st.integers(0, LENGTH - 1), min_size=length, max_size=length)
    return st.one_of(anywhere, window(1), window(1).map(lambda rows: rows[::-1]), window(2))


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_any_read_matches_numpy(lakes, data):
    readers, values = data.draw(st.sampled_from(lakes))
    length = data.draw(st.integers(0, 7))
    numbers = data.draw(st.lists(st.integers(0, len(values) - 1), min_size=1, max_size=3))
    items = st.tuples(st.sampled_from(numbers), row_lists(length))
    array, rows = zip(*data.draw(st.lists(items, min_size=1, max_size=6)), strict=True)
    array, rows = np.array(array), np.array(rows, int)
    axes = values.shape[2 : 2 + data.draw(st.integers(0, values.ndim - 2))]
    within = tuple(data.draw(axis_indices(size)) for size in axes)

    expected = values[array[:, None], rows]
    for axis, index in reversed(list(enumerate(within, 2))):
        expected = expected.take(np.array(index, int), axis)
    for one in readers:
        assert_same(one.read(array, rows, within=within), expected)


def test_every_window_stays_inside_its_output(lakes):
    for [local, _], values in lakes:
        for number, clip in enumerate(values):
            for start in range(0, 11):
                for stop in range(start + 1, min(start + 7, LENGTH + 1)):
                    room = np.full((stop - start + 2, *clip.shape[1:]), 7, clip.dtype)
                    local.read(
                        np.array([number]), np.arange(start, stop)[None], out=room[None, 1:-1]
                    )
                    assert_same(room[1:-1], clip[start:stop])
                    assert (room[[0, -1]] == 7).all()


def test_threads_give_the_same_result_and_decode_each_chunk_once(lakes, monkeypatch):
    monkeypatch.setattr(batch, "THREAD_WORK", 1)
    random = np.random.default_rng(0)
    for readers, values in lakes:
        array, rows = random.integers(len(values), size=60), random.integers(LENGTH, size=(60, 3))
        chunk_rows = np.array([stored.chunk_rows for stored in readers[0].arrays])
        chunks = np.unique(array[:, None] * LENGTH + rows // chunk_rows[array, None])
        for one in readers:
            with count_decoded() as decoded:
                assert_same(one.read(array, rows), values[array[:, None], rows])
            assert decoded.chunks == len(chunks)


@pytest.mark.parametrize("codec", [("lz4", 5), ("lz4+zstd", 5), ("zstd", 7)], ids=str)
def test_decoding_stops_at_the_last_frame_needed(tmp_path, codec):
    clip = video(0, (96, 64, 64, 3))
    written = Written(tmp_path, [clip], (*codec, 8))
    with count_decoded() as decoded:
        written.read([0], [42])
    assert (decoded.chunks, decoded.size_bytes) == (1, 3 * clip[0].nbytes)


def test_wrapped_frames_decode_without_their_neighbours(tmp_path):
    clip = video(0, (48, 160, 160, 3))
    written = Written(tmp_path, [clip], ("lz4+zstd", 5, 8))
    with count_decoded() as decoded:
        assert_same(written.read([0], [46, 42, 46])[0], clip[[46, 42, 46]])
    assert (decoded.chunks, decoded.size_bytes) == (1, 2 * clip[0].nbytes)


@pytest.mark.parametrize("codec", [("lz4", 5, 1), ("lz4+zstd", 5, 2)], ids=str)
def test_a_crop_of_a_mask(tmp_path, codec):
    clip = np.zeros((4, 128, 128), "u1")
    for frame, mask in enumerate(clip):
        mask[40 : 50 + frame, 30:70] = frame + 1
    crop = Written(tmp_path, [clip], codec).clip(0, within=(range(45, 60), range(20, 40)))
    assert_same(crop, clip[:, 45:60, 20:40])


def test_decoding_stops_at_the_last_line_of_a_crop(tmp_path):
    clip = video(0, (4, 64, 64, 3))
    with count_decoded() as decoded:
        Written(tmp_path, [clip], ("lz4", 5, 1)).read([0], [2], within=(range(8, 16),))
    assert decoded.size_bytes == clip[0, :16].nbytes


def test_a_crop_decodes_only_its_strips(tmp_path):
    clip = video(0, (8, 256, 256, 3))
    written = Written(tmp_path, [clip], ("lz4-strips", 5, 8))
    with count_decoded() as decoded:
        assert_same(written.read([0], [1, 2], within=(range(70, 190),))[0], clip[1:3, 70:190])
    assert decoded.size_bytes == clip[:3, 64:192].nbytes


def test_a_crop_fetches_only_its_strips(tmp_path):
    clip = np.random.default_rng(0).integers(256, size=(2, 256, 256, 3), dtype="u1")
    written, store = Written(tmp_path, [clip], ("lz4-strips", 5, 2)), RangeStore(tmp_path)
    crop = written.clip(0, reader=ZarrReader(store, written.arrays), within=(range(70, 190),))
    assert_same(crop, clip[:, 70:190])
    [(_, start, stop)] = store.calls[-1]
    assert stop - start < 0.51 * clip.nbytes


def test_long_runs_of_raw_chunks_with_gaps_and_repeats(tmp_path):
    clip = np.random.default_rng(0).integers(256, size=(300, 4100), dtype="u1")
    rows = np.r_[299, 0:150, 149, 152:299, 7]
    assert_same(Written(tmp_path, [clip], ("raw", 0, 1)).read([0], rows)[0], clip[rows])


def test_a_remote_batch_is_one_call_for_just_its_chunks(tmp_path):
    written = Written(tmp_path, [video(seed) for seed in range(3)], ("lz4", 5, 4))
    store = RangeStore(tmp_path)
    remote = ZarrReader(store, written.arrays)
    assert store.calls == []
    written.read([2, 0, 2], [3, 4, 5], remote)
    assert [len(ranges) for ranges in store.calls] == [1, 4]
    written.read([1], [0], remote)
    assert [len(ranges) for ranges in store.calls] == [1, 4, 1]


def test_more_pieces_than_the_first_plan_has_room_for(tmp_path):
    clip = np.arange(200_000)
    rows = np.random.default_rng(0).permutation(len(clip))
    assert_same(Written(tmp_path, [clip], block_rows=len(clip)).read([0], rows)[0], rows)


def test_out_may_be_strided_but_must_fit(tmp_path):
    clip = video(0)
    written = Written(tmp_path, [clip])
    out = np.zeros((1, *clip.shape), "u1", order="F")
    assert written.read([0], range(12), out=out) is out
    assert_same(out[0], clip)
    with pytest.raises(ShapeError, match="float32"):
        written.clip(0, out=out.astype("f4"))
    with pytest.raises(ShapeError, match=r"\(1, 3, 48"):
        written.clip(0, out=out[:, :3])
    with pytest.raises(UsageError, match="writable"):
        written.clip(0, out=np.broadcast_to(out, out.shape))


def test_bad_requests_are_refused(tmp_path):
    written = Written(tmp_path, [np.zeros((4, 3)), np.zeros((4, 3), "i8")])
    for frame in (-1, 4):
        with pytest.raises(IndexingError, match="outside the 4 rows"):
            written.read([0], [3, frame])
    for array in ([2], [0, -1]):
        with pytest.raises(IndexingError, match="no array"):
            written.reader.read(np.array(array), np.zeros((len(array), 1), int))
    for within in [(3,), (range(4),), (np.array([-4]),), (0, 0)]:
        with pytest.raises(IndexingError):
            written.read([0], [0], within=within)
    with pytest.raises(ShapeError, match="separately"):
        written.read([0, 1], [0])


def test_a_used_reader_pickles(tmp_path):
    written = Written(tmp_path, [video(0)])
    written.clip(0)
    assert_same(written.clip(0, reader=pickle.loads(pickle.dumps(written.reader))), video(0))


def test_the_index_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "INDEX_CACHE_BYTES", 1)
    written, store = Written(tmp_path, [video(0)]), RangeStore(tmp_path)
    remote = ZarrReader(store, written.arrays)
    for _ in range(2):
        assert_same(written.clip(0, reader=remote), video(0))
    assert len(store.calls) == 4


def test_items_go_to_their_places_and_leave_the_rest_alone(lakes):
    array, rows, places = np.array([3, 0]), np.array([[4, 5, 6], [9, 2, 2]]), np.array([2, 0])
    for readers, values in lakes:
        for one in readers:
            out = np.full((4, 3, *values.shape[2:]), 7, values.dtype)
            expected = out.copy()
            expected[places] = values[array[:, None], rows]
            one.read(array, rows, out=out, places=places)
            assert_same(out, expected)
            with pytest.raises(IndexError):
                one.read(array, rows, out=out, places=np.array([4, 0]))
