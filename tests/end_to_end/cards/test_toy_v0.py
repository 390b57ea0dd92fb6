import json
import shutil
import tarfile

import numpy as np
import pytest

from cliplake import SourceError
from cliplake.demo import write_toy_v0
from tests.end_to_end.cards.checks import assert_stream, edit_json

RERENDERED = "eval_same_physics_diff_appearance"


@pytest.fixture
def source(tmp_path):
    return write_toy_v0(tmp_path / "toy-v0", train=3, held_out=2, size=16, frames=8)


@pytest.fixture
def unpacked(source, tmp_path):
    for path in source.glob("data/*"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path / "unpacked", filter="data")
    return tmp_path / "unpacked"


def test_arrays_and_json_arrive_unchanged(source, unpacked, ingest):
    lake = ingest(source)
    clips = lake.sql("from clips").to_dicts()
    assert {clip["sample_id"] for clip in clips} == {
        f"{path.parent.name}/{path.name}" for path in unpacked.glob("*/*")
    }
    for clip in clips[::4]:
        folder = unpacked / clip["path"]
        arrays = {**np.load(folder / "rgb.npz"), **np.load(folder / "states.npz")}
        arrays["segmentation"] = np.load(folder / "segmentation.npz")["mask"]
        for stream, array in arrays.items():
            assert_stream(lake, clip["sample_id"], stream, array)
        for name in ("metadata", "config"):
            assert clip[name] == json.loads((folder / f"{name}.json").read_text())
        assert (clip["fps"], clip["n_frames"], clip["delta_t"]) == (12, 8, arrays["delta_t"])


def test_rerenders_are_known_by_their_arrays_not_their_bytes(unpacked, ingest):
    path = unpacked / RERENDERED / "episode_00001/states.npz"
    np.savez(path, **dict(reversed([*np.load(path).items()])))
    counts = ingest(unpacked, catalog_only=True).sql("select split, n_clips from families").rows()
    assert sorted(row for row in counts if row[1] > 1) == [(RERENDERED, 6)] * 2
    assert len(counts) == 3 + 4 * 2


def test_one_split_has_the_same_clips_however_it_is_given(source, unpacked, ingest, caplog):
    for path in source.glob("data/*"):
        if path.name != "val.tar.gz":
            path.unlink()
    places = [source, source / "data", source / "data/val.tar.gz", unpacked / "val"]
    query = "select sample_id, split, trajectory_id, digest from clips"
    first, *others = (ingest(place).sql(query).rows() for place in places)
    assert [row[0] for row in first] == ["val/episode_00000", "val/episode_00001"]
    assert "splits/train.json lists a split whose episodes are not here" in caplog.text
    shutil.copytree(unpacked / "val", source / "val")
    assert [*others, ingest(source).sql(query).rows()] == [first] * 4


def test_optional_files_and_unknown_keys(source, unpacked, ingest):
    shutil.copytree(source / "splits", unpacked / "splits")
    for path in [*unpacked.glob("*/*/config.json"), *unpacked.glob("val/*/segmentation.npz")]:
        path.unlink()
    edit_json(
        unpacked / "splits/val.json",
        lambda listing: listing["episodes"][1].update(
            path="data/val/episode_00001/", pair=7, trajectory_id="t"
        ),
    )
    lake = ingest(unpacked)
    query = "select sample_id, source_trajectory_id from clips where pair = 7"
    assert lake.sql(query).rows() == [("val/episode_00001", "t")]
    assert len(lake.select().having("segmentation")) == len(lake.select()) - 2


def test_a_listed_episode_must_exist(source, ingest):
    edit_json(source / "splits/val.json", lambda d: d["episodes"].append({"path": "val/lost"}))
    with pytest.raises(SourceError, match=r"val\.json: lists val/lost"):
        ingest(source)


def test_an_unpacked_copy_must_agree_with_its_archive(source, unpacked, ingest):
    shutil.copytree(unpacked / "train", source / "val")
    with pytest.raises(SourceError, match=r"differs from .*val\.tar\.gz"):
        ingest(source)


def test_other_files_in_an_archive_are_reported(source, unpacked, ingest, caplog):
    np.save(unpacked / "val/episode_00000/depth.npy", np.zeros(8))
    with tarfile.open(source / "data/val.tar.gz", "w:gz") as archive:
        archive.add(unpacked / "val", "val")
    ingest(source)
    assert "Left out: val/episode_00000/depth.npy in data/val.tar.gz" in caplog.text
