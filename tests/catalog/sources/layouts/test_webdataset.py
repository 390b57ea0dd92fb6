import gzip
import pickle
import tarfile

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import cliplake
from cliplake.catalog.sources.layouts.webdataset import group_samples
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import (
    column,
    decode_image,
    decode_video,
    encode_image,
    npy_bytes,
    pictures,
    same,
    stream_of,
    write_table,
    write_tar,
    write_video,
)


def test_real_shard(shared_data, ingest):
    lake = ingest(shared_data / "real/webdataset")
    with tarfile.open(shared_data / "real/webdataset/sample.tgz") as archive:
        members = {one.name: archive.extractfile(one).read() for one in archive if one.isfile()}
    keys = column(lake, "sample_id")
    assert len(keys) == 90
    assert column(lake, "cls") == [int(members[f"{key}.cls"]) for key in keys]
    same(lake.select()["rgb"].read(), [[decode_image(members[f"{key}.png"])] for key in keys])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("m_0.85.mp4 m_0.9.mp4 m_0.85.cls m_0.9.cls", {"m_0.85": "cls mp4", "m_0.9": "cls mp4"}),
        ("m_1.png m_1.5.png m_1.cls", {"m_1": "cls png", "m_1.5": "png"}),
        ("a_0.005.png b_0.005.png a_0.005.cls", {"a_0.005": "cls png", "b_0.005": "png"}),
        ("a_0.005.mp4 b_0.005.mp4", {"a_0.005": "mp4", "b_0.005": "mp4"}),
        ("a.l.png a.r.png b.l.png b.r.png", dict.fromkeys("ab", "l.png r.png")),
        ("a.seg.png a.txt.gz", {"a": "seg.png txt.gz"}),
        ("run.one.mp4 run.two.mp4", {"run.one": "mp4", "run.two": "mp4"}),
        ("v1.2/a.npy v1.2/b.npy README", {"v1.2/a": "npy", "v1.2/b": "npy"}),
        ("a/rgb.npy b/rgb.npy a/state.npy b/state.npy", dict.fromkeys("ab", "rgb.npy state.npy")),
        ("a.0.jpg a.1.jpg a.json", {"a": "jpg json"}),
        ("a.000.jpg a.001.jpg b.000.jpg b.001.jpg", dict.fromkeys("ab", "jpg")),
        ("a.cam0.jpg a.cam1.jpg a.json", {"a": "cam0.jpg cam1.jpg json"}),
    ],
)
def test_where_a_name_is_cut(names, expected):
    assert {
        key: " ".join(sorted(one)) for key, one in group_samples(names.split()).items()
    } == expected


def test_members_that_are_far_apart_make_whole_clips(source, ingest):
    keys = ["mass_0.85", "mass_0.9"]
    videos = [write_video(source.parent / f"{n}.mp4", pictures(8, n)) for n in range(2)]
    fields = {
        "mp4": [path.read_bytes() for path in videos],
        "state.npy": [npy_bytes(np.arange(8.0) + n) for n in range(2)],
        "json": [b'{"mass": 0.85, "key": "x"}', b'{"mass": 0.9}'],
        "txt.gz": [gzip.compress(b"007"), gzip.compress(b"a ball")],
    }
    members = {f"./{keys[n]}.{field}": fields[field][n] for field in fields for n in range(2)}
    write_tar(source / "train-0000.tar", members)
    lake = ingest(source)
    assert lake.sql("select sample_id, mass, txt, split, n_frames from clips").rows() == [
        ("mass_0.9", 0.9, "a ball", "train", 8),
        ("mass_0.85", 0.85, "007", "train", 8),
    ]
    same(stream_of(lake, "mass_0.9", "rgb"), decode_video(videos[1]))
    same(stream_of(lake, "mass_0.9", "state.npy"), np.arange(8.0) + 1)


def test_numbered_frames_and_keys_that_repeat_between_shards(source, ingest):
    for shard in range(2):
        frames = enumerate(pictures(11, shard))
        members = {f"a.{step}.png": encode_image(frame) for step, frame in frames}
        write_tar(source / f"{shard}.tgz", {**members, "a.cls": b"1"})
    same(stream_of(ingest(source), "1.tgz/a", "rgb"), pictures(11, 1))


def test_fields_of_one_key_in_different_shards(source, ingest):
    write_tar(source / "frames.tar", {f"{n}.npy": npy_bytes(pictures(6, n)) for n in range(2)})
    write_tar(source / "labels.tar", {"1.cls": b"7", "0.cls": b"5"})
    lake = ingest(source)
    assert lake.sql("select sample_id, cls from clips").rows() == [("0", 5), ("1", 7)]
    same(stream_of(lake, "1", "rgb"), pictures(6, 1))


def test_a_table_of_urls_beside_the_shard_is_no_manifest(source):
    write_tar(source / "00000.tar", {"0.jpg": encode_image(pictures(1)[0], "JPEG")})
    write_table(source / "00000.parquet", pa.table({"key": ["0"], "url": ["http://x.test/0.jpg"]}))
    assert cliplake.inspect(source).layout == "webdataset"


def test_a_pickled_field_is_refused_until_the_recipe_drops_it(source, ingest):
    write_tar(source / "0.tar", {"a.npy": npy_bytes(pictures(6)), "a.meta.pyd": pickle.dumps({})})
    with pytest.raises(SourceError, match=r"a\.meta\.pyd.*pickle.*'meta\.pyd'"):
        ingest(source)
    draft = cliplake.inspect(source)
    recipe = msgspec.structs.replace(draft, streams={"npy": draft.streams["npy"]})
    same(stream_of(ingest(source, recipe=recipe), "a", "rgb"), pictures(6))
