"""Streams that lie in one file."""

import json

import h5py
import numpy as np
import pytest

import cliplake
from cliplake.demo.packing import npz_bytes, tar_bytes


@pytest.mark.parametrize("layout", ["folder", "manifest", "hdf5", "shards"])
def test_a_fetch_of_the_video_brings_its_times(tmp_path, layout):
    times, folder = np.arange(6) * 0.3, tmp_path / "source"
    arrays = {"rgb": np.zeros((6, 32, 32, 3), np.uint8), "timestamps": times, "x": np.ones(6)}
    folder.mkdir()
    if layout == "hdf5":
        with h5py.File(folder / "all.h5", "w") as file:
            file.update({f"data/demo_{n}/{key}": arrays[key] for n in (0, 1) for key in arrays})
    elif layout == "shards":
        members = [(f"{n}.npz", npz_bytes(**arrays)) for n in (0, 1)]
        (folder / "shard-000.tar").write_bytes(tar_bytes(members))
    else:
        for number in (0, 1):
            np.savez(folder / f"c{number}.npz", **arrays)
    if layout == "manifest":
        records = [{"sample_id": f"c{n}", "path": f"c{n}.npz", "fps": 10} for n in (0, 1)]
        (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, records)))
    lake = cliplake.ingest(folder, tmp_path / "lake", catalog_only=True)
    fetched = lake.select().fetch("rgb")
    assert np.allclose(fetched.dataset(context=6)[0]["timestamps"], times)
    with pytest.raises(cliplake.NotFetchedError):
        fetched["x"].read()


def test_an_optional_stream_does_not_excuse_the_file_of_a_required_one(tmp_path):
    source, place = tmp_path / "source", {"path": "id || '.npz'", "archive": "'all.tar'"}
    source.mkdir()
    (source / "all.tar").write_bytes(tar_bytes([("c0.npz", npz_bytes(state=np.ones((4, 2))))]))
    (source / "clips.jsonl").write_text('{"id": "c0"}\n{"id": "c1"}\n')
    recipe = {
        "clips": {"files": ["clips.jsonl"], "sample_id": "id"},
        "streams": {"extra": place | {"key": "extra", "optional": True}, "state": place},
    }
    with pytest.raises(cliplake.SourceError, match=r"c1\.npz"):
        cliplake.ingest(source, tmp_path / "lake", recipe)
