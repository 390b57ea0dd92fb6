import json
import pickle
import shutil
from collections import Counter

import numcodecs
import numpy as np
import pytest
import zarr

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.arrays import zarr as zarr_container
from cliplake.catalog.sources.arrays.zarr_store import FilesStore
from cliplake.catalog.sources.files import open_files
from cliplake.errors import SourceError
from tests.catalog.sources.arrays.reading import assert_same, joined, read, read_all
from tests.catalog.sources.files.builders import write_tree

ARRAYS = {
    "data/img": np.random.default_rng(0).integers(1, 255, (23, 16, 16, 3), np.uint8),
    "data/mask": np.arange(23, dtype=np.uint8).repeat(256).reshape(23, 16, 16) // 15,
    "meta/episode_ends": np.array([7, 9, 23]),
}


def write_group(path, zarr_format=3, sharded=False):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for key, array in ARRAYS.items():
        shards = (10, *array.shape[1:]) if sharded else None
        group.create_array(key, data=array, chunks=(5, *array.shape[1:]), shards=shards)
    return path


@pytest.mark.parametrize(("zarr_format", "sharded"), [(2, False), (3, False), (3, True)])
def test_groups_read_from_folders_and_zip_files(tmp_path, zarr_format, sharded):
    folder = write_group(tmp_path / "buffer", zarr_format, sharded)
    shutil.make_archive(tmp_path / "flat.zarr", "zip", folder)
    shutil.make_archive(tmp_path / "nested.zarr", "zip", tmp_path, "buffer")
    places = [
        (folder, "."),
        *((tmp_path, p) for p in ("buffer", "flat.zarr.zip", "nested.zarr.zip")),
    ]
    for root, path in places:
        found = read_all(root, path)
        assert list(found) == list(ARRAYS)
        for key, array in ARRAYS.items():
            assert_same(found[key], array)
        assert_same(read(root, path, "data/img", 6, 12), ARRAYS["data/img"][6:12])
    assert_same(read_all(folder, "data/img")[""], ARRAYS["data/img"])
    with open_container(open_files(folder), ".") as group:
        assert list(group.headers("data")) == ["img", "mask"]


def test_consecutive_episodes_decode_each_chunk_once(tmp_path, monkeypatch):
    reads, read_chunk = Counter(), FilesStore.read
    monkeypatch.setattr(
        FilesStore, "read", lambda *a: reads.update([(a[0]._folder, a[1])]) or read_chunk(*a)
    )
    with open_container(open_files(write_group(tmp_path)), ".") as group:
        for start, stop in [(0, 7), (7, 9), (9, 9), (9, 23)]:
            for key in ("data/img", "data/mask"):
                assert_same(joined(group.read(key, start, stop)), ARRAYS[key][start:stop])
    assert [count for (at, _), count in reads.items() if at == "data/img"] == [1] * 5


def test_a_chunk_longer_than_memory_allows_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(zarr_container, "MAX_SLAB_BYTES", 16)
    monkeypatch.setattr("cliplake.catalog.sources.arrays.container.BLOCK_BYTES", 16)
    zarr.create_array(tmp_path, data=np.arange(23), chunks=(10,))
    assert_same(read(tmp_path, ".", "", 3, 22), np.arange(3, 22))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_empty_mask_chunk_reads_and_a_lost_video_chunk_raises(tmp_path, zarr_format):
    write_group(tmp_path, zarr_format)
    assert not list(tmp_path.glob("data/mask/0.0.0")) + list(tmp_path.glob("data/mask/c/0/0/0"))
    assert_same(read(tmp_path, ".", "data/mask"), ARRAYS["data/mask"])
    (tmp_path / "data/img" / ("1.0.0.0" if zarr_format == 2 else "c/1/0/0/0")).unlink()
    with pytest.raises(SourceError, match=r"data/img/(c/)?1.0.0.0: this chunk is absent"):
        read(tmp_path, ".", "data/img")


def test_a_real_buffer_reads_and_any_chunk_lost_from_it_raises(shared_data, tmp_path):
    source = shared_data / "real/pusht.zarr"
    expected = zarr.open_array(source / "data/img", mode="r")[150:170]
    assert_same(read(source, ".", "data/img", 150, 170), expected)
    shutil.copytree(source / "data/action", tmp_path / "action", ignore=lambda *_: ["3.0"])
    with pytest.raises(SourceError, match=r"action/3\.0: this chunk is absent"):
        read(tmp_path, "action")


@pytest.mark.parametrize("place", ["compressor", "filters", "shard", "disguised"])
def test_a_pickle_codec_is_never_run(tmp_path, monkeypatch, place):
    in_v2 = place in ("compressor", "filters")
    write_group(tmp_path, 2 if in_v2 else 3, sharded=not in_v2)
    path = tmp_path / "data/img" / (".zarray" if in_v2 else "zarr.json")
    metadata, codec = json.loads(path.read_text()), {"id": "pickle"}
    if in_v2:
        metadata[place] = codec if place == "compressor" else [codec]
    else:
        name = "numcodecs.pickle" if place == "shard" else "numcodecs.zlib"
        metadata["codecs"][0]["configuration"]["codecs"][1] = {"name": name, "configuration": codec}
    path.write_text(json.dumps(metadata))
    monkeypatch.setattr(pickle, "loads", lambda *args: pytest.fail("unpickled"))
    with pytest.raises(SourceError, match=r"data/img: its codec 'pickle.*' is never run"):
        read_all(tmp_path, ".")
    assert_same(read(tmp_path, ".", "data/mask"), ARRAYS["data/mask"])


def test_image_codecs_of_replay_buffers_decode(tmp_path):
    import imagecodecs

    frames = ARRAYS["data/img"][:2]
    metadata = {
        **{"zarr_format": 2, "shape": frames.shape, "chunks": (1, 16, 16, 3), "dtype": "|u1"},
        **{"order": "C", "fill_value": 0, "filters": None},
        "compressor": {"id": "imagecodecs_jpeg2k"},
    }
    chunks = {f"{n}.0.0.0": imagecodecs.jpeg2k_encode(frame) for n, frame in enumerate(frames)}
    write_tree(tmp_path, {".zarray": json.dumps(metadata).encode(), **chunks})
    assert_same(read(tmp_path, "."), frames)
    (tmp_path / "1.0.0.0").write_bytes(imagecodecs.jpeg2k_encode(np.zeros((900, 900, 3), "u1")))
    with pytest.raises(SourceError, match="buffer is smaller"):
        read(tmp_path, ".")


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("size_bytes", [0, 300])
def test_a_cut_off_chunk_raises(tmp_path, sharded, size_bytes):
    path = write_group(tmp_path, 3, sharded) / "data/img/c/1/0/0/0"
    path.write_bytes(path.read_bytes()[:size_bytes])
    with pytest.raises(SourceError, match=r"data/img.*(cut off|empty)"):
        read(tmp_path, ".", "data/img")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_cut_off_blosc_chunk_raises(tmp_path, zarr_format):
    noise = np.random.default_rng(0).integers(0, 255, (8, 1000), np.uint8)
    blosc = {"id": "blosc"} if zarr_format == 2 else zarr.codecs.BloscCodec()
    zarr.create_array(tmp_path, data=noise, zarr_format=zarr_format, compressors=blosc)
    assert_same(read(tmp_path, "."), noise)
    path = tmp_path / ("0.0" if zarr_format == 2 else "c/0/0")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SourceError, match=r"not as long as its header says.*cut off"):
        read(tmp_path, ".")


def write_array(folder, form, codec, chunk):
    """One chunk of 4,000 bytes, which is stored as `chunk`."""
    settings = {key: value for key, value in codec.get_config().items() if key != "id"}
    codecs = [{"name": "bytes"}, {"name": f"numcodecs.{codec.codec_id}", "configuration": settings}]
    if form == "sharded":
        index = [{"name": "bytes", "configuration": {"endian": "little"}}]
        inner = {"chunk_shape": [4000], "codecs": codecs, "index_codecs": index}
        codecs = [{"name": "sharding_indexed", "configuration": inner}]
        chunk += np.array([0, len(chunk)], "<u8").tobytes()
    zarr.create_array(folder, shape=(4000,), dtype="u1", zarr_format=2 if "v2" in form else 3)
    path = folder / (".zarray" if "v2" in form else "zarr.json")
    changes = {
        "v2": {"compressor": codec.get_config()},
        "v2 filter": {"compressor": None, "filters": [codec.get_config()]},
    }
    path.write_text(
        json.dumps(json.loads(path.read_text()) | changes.get(form, {"codecs": codecs}))
    )
    return write_tree(folder, {"0" if "v2" in form else "c/0": chunk})


@pytest.mark.parametrize("form", ["v2", "v2 filter", "v3", "sharded"])
@pytest.mark.parametrize("name", ["blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"])
def test_a_chunk_inflates_to_its_size_and_no_further(tmp_path, form, name):
    codec = numcodecs.get_codec({"id": name})
    values = np.random.default_rng(0).integers(0, 9, 4000, np.uint8)
    whole = bytes(codec.encode(values))
    assert_same(read(write_array(tmp_path / "a", form, codec, whole), "."), values)
    with pytest.raises(SourceError, match="inflates far past"):
        read(write_array(tmp_path / "b", form, codec, bytes(codec.encode(bytes(10**6)))), ".")
    with pytest.raises(SourceError, match="cut off"):
        read(write_array(tmp_path / "c", form, codec, whole[:-9]), ".")


def test_values_that_are_stored_in_a_wider_type(tmp_path):
    values = np.random.default_rng(0).integers(0, 255, 10**5, np.uint8)
    filters = [numcodecs.AsType("<f8", "u1")]
    zarr.create_array(tmp_path, data=values, chunks=values.shape, zarr_format=2, filters=filters)
    assert_same(read(tmp_path, "."), values)


def test_an_absent_blosc_chunk_is_the_fill_value(tmp_path):
    values = np.array([7, 7, 7, 1, 2], "<i4")
    blosc = {"id": "blosc"}
    zarr.create_array(
        tmp_path, data=values, chunks=(2,), zarr_format=2, compressors=blosc, fill_value=7
    )
    assert not (tmp_path / "0").exists()
    assert_same(read(tmp_path, "."), values)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3")
@pytest.mark.parametrize("form", [2, 3])
@pytest.mark.parametrize("name", ["pcodec", "zfpy"])
def test_a_chunk_of_numbers_decodes_to_its_size_and_no_further(tmp_path, form, name):
    pytest.importorskip(name)
    codec = {"compressors": {"id": name}}
    if form == 3:
        serializer = {"name": f"numcodecs.{name}", "configuration": {}}
        codec = {"serializer": serializer, "compressors": None}
    values = np.random.default_rng(0).random((20, 30))
    stored = zarr.create_array(tmp_path, data=values, chunks=(20, 30), zarr_format=form, **codec)
    assert_same(read(tmp_path, "."), stored[:])
    large = numcodecs.get_codec({"id": name}).encode(np.zeros((2000, 300)))
    (tmp_path / ("0.0" if form == 2 else "c/0/0")).write_bytes(large)
    with pytest.raises(SourceError, match="inflates far past"):
        read(tmp_path, ".")
