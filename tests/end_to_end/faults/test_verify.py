import shutil

import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.tables.commit import commit
from cliplake.cli import main
from tests.sources import RECIPE, clip_arrays, write_source

CLIPS = [{name: clip_arrays(n)[name] for name in ("rgb", "speed")} for n in range(4)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three snapshots: the index, and two fetches."""
    folder = tmp_path_factory.mktemp("verify")
    source = write_source(folder / "source", CLIPS)
    lake = cliplake.ingest(source, folder / "lake", RECIPE, catalog_only=True)
    lake.select()[:3].fetch()
    lake.select().fetch()
    cliplake.gc(folder / "lake")
    return folder / "lake"


@pytest.fixture
def lake(original, tmp_path):
    return shutil.copytree(original, tmp_path / "lake")


def contents(lake):
    return {p: p.read_bytes() for p in sorted(lake.rglob("*")) if p.is_file() and p.stat().st_size}


def flip(path, at=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 0x10
    path.write_bytes(content)


def assert_whole(path):
    assert cliplake.verify(path).is_empty()
    lake = cliplake.open(path)
    assert_array_equal(lake.select()["rgb"], [clip["rgb"] for clip in CLIPS])
    speeds = lake.sql("select speed from frames order by sample_id, frame")["speed"]
    assert_array_equal(speeds, np.concatenate([clip["speed"] for clip in CLIPS]))
    assert lake.sql("select sum(n_clips) from families").item() == 4


def test_every_kind_of_damage_to_every_file_is_found(lake):
    files, rng = contents(lake), np.random.default_rng(0)
    assert cliplake.verify(lake).is_empty()
    for path, content in files.items():
        kin = [c for p, c in files.items() if p.suffix == path.suffix and c != content]
        for damage in (
            lambda: flip(path, rng.integers(len(content))),  # noqa: B023
            lambda: path.write_bytes(content[:-1]),  # noqa: B023
            lambda: path.write_bytes(kin[rng.integers(len(kin))]),  # noqa: B023
            path.unlink,
        ):
            damage()
            (problem,) = cliplake.verify(lake)["problem"]
            assert path.relative_to(lake).as_posix() in problem
            path.write_bytes(content)


def test_damage_names_its_clips_and_is_refetched(lake, capsys):
    query = "select zarr_path from assets where sample_id = 'c3' and stream = 'rgb'"
    before = cliplake.open(lake)
    flip(next((lake / before.sql(query).item()).glob("c*")), 20)
    with pytest.raises(cliplake.DamageError):
        before.select()["rgb"].read()
    assert cliplake.verify(lake)["clips"].to_list() == [["c3"]]
    for arguments, status in ((["verify"], 1), (["verify", "--repair"], 0), (["gc"], 0)):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, str(lake)])
        assert stop.value.code == status
    assert "affects 1 clips: c3" in capsys.readouterr().out
    assert_whole(lake)
    assert cliplake.open(lake).select().table["digest"].equals(before.select().table["digest"])


@pytest.mark.parametrize(
    "table", ["clips", "families", "sources", "placements", "arrays", "frames"]
)
def test_a_damaged_table_is_refused_and_rebuilt(lake, table):
    for file in cliplake.open(lake)._engine.catalog.files(table):
        flip(lake / file.path)
    with pytest.raises(cliplake.DamageError, match="cliplake verify"):
        opened = cliplake.open(lake)
        opened.sql("from assets, families, frames, clips limit 1")
        opened.select()["rgb"]
    assert cliplake.verify(lake, repair=True)["clips"][0].to_list() == ["c0", "c1", "c2", "c3"]
    assert_whole(lake)


def test_a_lost_last_snapshot_is_never_taken_for_an_older_lake(lake):
    (lake / "snapshots/00000003.json").unlink()
    for call in (cliplake.open, cliplake.gc):
        with pytest.raises(cliplake.DamageError, match=r"00000003\.json is missing"):
            call(lake)
    assert cliplake.open(lake, snapshot=2).snapshot == 2
    cliplake.verify(lake, repair=True)
    assert cliplake.open(lake).select().fetch().snapshot == 5
    assert_whole(lake)


def test_a_repair_never_brings_in_other_content(tmp_path):
    source, lake = write_source(tmp_path / "source", CLIPS), tmp_path / "lake"
    cliplake.ingest(source, lake, RECIPE)
    shutil.rmtree(lake / "arrays")
    np.savez(source / "c2.npz", **CLIPS[0])
    with pytest.raises(cliplake.SourceError, match="'c2'"):
        cliplake.verify(lake, repair=True)
    assert cliplake.open(lake).snapshot == 1


def test_gc_removes_only_what_no_snapshot_needs(lake):
    needed = contents(lake)
    orphans = {
        "arrays/lost/c.0",
        "tables/clips-x.parquet.1.draft",
        "pending/x.json",
        "snapshots/x.draft",
    }
    for name in orphans:
        (lake / name).parent.mkdir(exist_ok=True)
        (lake / name).write_text("left by a killed writer")
    assert set(cliplake.gc(lake, dry_run=True)["file"]) == orphans
    assert set(cliplake.gc(lake)["file"]) == orphans
    assert contents(lake) == needed
    assert not (lake / "arrays/lost").exists()
    assert len(cliplake.open(lake, snapshot=2).select()[:3]["rgb"].read()) == 3


def test_gc_expires_history_only_when_told(lake):
    removed = cliplake.gc(lake, keep=1)
    assert len(removed) and removed.select(pl.col("file").str.starts_with("tables/").all()).item()
    assert_whole(lake)
    with pytest.raises(cliplake.LakeError, match="expired snapshot 2"):
        cliplake.open(lake, snapshot=2)


def test_a_newer_format_is_refused(lake):
    path = lake / "snapshots/00000003.json"
    path.write_text(path.read_text().replace('"format_version":2', '"format_version":3'))
    for call in (cliplake.open, cliplake.gc, cliplake.verify):
        with pytest.raises(cliplake.LakeError, match=r"newer release.*format version 3.*upgrade"):
            call(lake)


def test_paths_in_a_snapshot_cannot_leave_the_lake(lake, tmp_path):
    catalog = cliplake.open(lake)._engine.catalog
    (file,) = catalog.files("clips")
    shutil.copy(lake / file.path, tmp_path / "outside.parquet")
    outside = msgspec.structs.replace(file, path="../outside.parquet")
    commit(catalog.store, lambda latest: latest.with_files("clips", [outside]), "test")
    with pytest.raises(cliplake.DamageError, match="leaves the lake"):
        cliplake.open(lake).sql("from clips")
