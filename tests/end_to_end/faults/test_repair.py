"""What exists only in the lake survives damage beside it, repair and gc."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.sources.arrays import DOCUMENT
from tests.end_to_end.faults.test_verify import flip
from tests.sources import RECIPE, clip_arrays, write_source
from tests.storage.video.videos import decoded, encoded

COUNT = 12
CLIPS = [{"rgb": clip_arrays(number)["rgb"]} for number in range(COUNT)]
LATENTS = {
    "frames": np.random.default_rng(0).normal(size=(COUNT, 12, 1024)).astype("f4"),
    "small rows": np.random.default_rng(0).normal(size=(COUNT, 12, 2)).astype("f4"),
    "compressed": np.arange(COUNT * 12 * 2048, dtype="u4").reshape(COUNT, 12, -1) // 97,
}


@pytest.fixture
def path(tmp_path):
    cliplake.ingest(write_source(tmp_path / "source", CLIPS), tmp_path / "lake", RECIPE)
    return tmp_path / "lake"


def shard_of(path, stream, clip="c0"):
    query = "select zarr_path from assets where stream = ? and sample_id = ?"
    return next((path / cliplake.open(path).sql(query, [stream, clip]).item()).glob("c*"))


def table_files(path, table):
    return [path / file.path for file in cliplake.open(path)._engine.catalog.files(table)]


def repair_and_collect(path, keep=1):
    assert len(cliplake.verify(path, repair=True))
    cliplake.gc(path, keep=keep)
    assert cliplake.verify(path).is_empty()
    return cliplake.open(path)


@pytest.mark.parametrize("kind", LATENTS)
def test_one_flipped_bit_costs_one_clip(path, kind, caplog):
    latents = LATENTS[kind]
    before = cliplake.open(path).select().add_stream("latent", latents).snapshot
    flip(shard_of(path, "latent"), 40)
    if kind != "small rows":  # whose clips share chunks
        assert cliplake.verify(path)["clips"].to_list() == [["c0"]]
    repair_and_collect(path, keep=None)
    assert "'latent' is lost for c0;" in caplog.text
    if kind != "small rows":
        earlier = cliplake.open(path, snapshot=before).select()[1:]
        assert_array_equal(earlier["latent"], latents[1:])
    cliplake.gc(path, keep=1)
    assert_array_equal(cliplake.open(path).select().having("latent")["latent"], latents[1:])


@pytest.mark.parametrize("kind", LATENTS)
@pytest.mark.parametrize("harm", ["index", "crc table", "no index", "longer", "metadata"])
def test_an_array_whose_chunks_are_intact_is_put_right(path, kind, harm):
    cliplake.open(path).select().add_stream("latent", LATENTS[kind])
    shard = shard_of(path, "latent")
    whole, metadata = shard.read_bytes(), json.loads(shard.with_name("zarr.json").read_text())
    chunk_rows = metadata["codecs"][0]["configuration"]["chunk_shape"][0]
    index_bytes = 20 * -(-metadata["shape"][0] // chunk_rows) + 4
    if harm in ("index", "crc table"):
        flip(shard, -10 if harm == "index" else -index_bytes)
    elif harm == "metadata":
        shard.with_name("zarr.json").unlink()
    else:
        shard.write_bytes(whole + b"\0" if harm == "longer" else whole[:-index_bytes])
    assert_array_equal(repair_and_collect(path).select()["latent"], LATENTS[kind])
    assert shard.read_bytes() == whole


@pytest.mark.parametrize("kind", ["frames", "compressed"])
def test_a_cut_array_keeps_the_clips_before_the_cut(path, kind):
    cliplake.open(path).select().add_stream("latent", LATENTS[kind])
    shard = shard_of(path, "latent")
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size * 6 // 10])
    left = repair_and_collect(path).select().having("latent")["latent"].read()
    assert 0 < len(left) < COUNT
    assert_array_equal(left, LATENTS[kind][: len(left)])


@pytest.mark.parametrize("lose_record", [False, True])
def test_a_swapped_shard_is_never_taken_for_the_original(path, lose_record):
    sel = cliplake.open(path).select().add_stream("latent", LATENTS["frames"])
    sel.add_stream("other", -LATENTS["frames"])
    shutil.copy(shard_of(path, "other"), shard_of(path, "latent"))
    for file in (path / "tables").glob("arrays-*") if lose_record else ():
        file.unlink()
    lake = repair_and_collect(path)
    assert "latent" not in lake.streams
    assert_array_equal(lake.select()["other"], -LATENTS["frames"])


def test_a_lost_table_of_arrays_is_rebuilt_without_the_source(path):
    sel = cliplake.open(path).select().add_stream("name", [f"é{n}" for n in range(COUNT)])
    for number, latents in enumerate(LATENTS.values()):
        sel = sel.add_stream(f"latent_{number}", latents)
    shutil.rmtree(path.with_name("source"))
    for file in (path / "tables").glob("arrays-*"):
        file.unlink()
    sel = repair_and_collect(path).select()
    for number, latents in enumerate(LATENTS.values()):
        assert_array_equal(sel[f"latent_{number}"], latents)
    assert sel["name"][3].read() == "é3"
    assert_array_equal(sel["rgb"], [clip["rgb"] for clip in CLIPS])


@pytest.fixture(scope="module")
def lived_in_original(tmp_path_factory):
    """Two sources, recorded clips, an added stream, an edit and a dropped clip."""
    path = tmp_path_factory.mktemp("lived-in") / "lake"
    cliplake.ingest(write_source(path.with_name("source"), CLIPS), path, RECIPE)
    cliplake.ingest(write_source(path.with_name("more"), CLIPS[:3]), path, RECIPE, name="more")
    for number in range(2):
        with cliplake.writer(path) as writer:
            writer.add(CLIPS[number], sample_id=f"recorded{number}", score=number + 0.5)
    lake = cliplake.open(path)
    lake.select()[:COUNT].add_stream("latent", LATENTS["small rows"])
    lake.select()[1].update(split="edited")
    lake.drop(lake.select()[2])
    return path


@pytest.fixture
def lived_in(lived_in_original, tmp_path):
    return shutil.copytree(lived_in_original, tmp_path / "lake")


def content(path):
    lake = cliplake.open(path)
    sel = lake.select()
    tables = [lake.sql(f"from {table} order by all") for table in ("clips", "frames", "families")]
    arrays = sel["rgb"].read().tobytes(), sel.having("latent")["latent"].read().tobytes()
    return [table.to_dicts() for table in tables], arrays


@pytest.mark.parametrize("table", ["clips", "clips:split", "dropped", "placements", "sources"])
def test_a_flipped_bit_in_a_table_loses_nothing(lived_in, table):
    before = content(lived_in)
    flip(table_files(lived_in, table)[-1], 30)
    repair_and_collect(lived_in)
    assert content(lived_in) == before


def test_each_source_gives_back_its_own_arrays(lived_in):
    before = content(lived_in)
    for clip in ("c0", "more/c1"):
        shard_of(lived_in, "rgb", clip).unlink()
    repair_and_collect(lived_in)
    assert content(lived_in) == before


def test_lost_clips_come_from_the_sources_and_from_an_earlier_snapshot(lived_in):
    with cliplake.writer(lived_in) as writer:
        writer.add(CLIPS[5], sample_id="last")
    lake = cliplake.open(lived_in)
    lake.drop(columns=["mass"])  # which writes the rows anew
    before = content(lived_in)
    for file in table_files(lived_in, "clips"):
        file.unlink()
    repair_and_collect(lived_in)
    assert content(lived_in) == before


@pytest.mark.parametrize("table", ["clips", "clips:split", "dropped", "placements"])
def test_a_repair_that_would_lose_what_is_intact_is_refused(lived_in, table):
    before, file = content(lived_in), table_files(lived_in, table)[-1]
    copy = file.rename(lived_in.with_name("copy"))
    with pytest.raises(cliplake.DamageError, match=r"nothing else holds.*back to snapshot"):
        cliplake.verify(lived_in, repair=True)
    copy.rename(file)
    cliplake.gc(lived_in)
    assert content(lived_in) == before


def test_gc_spares_what_a_lost_snapshot_may_have_named(path):
    number = cliplake.open(path).select().add_stream("latent", LATENTS["frames"]).snapshot
    file = path / f"snapshots/{number:08}.json"
    copy = file.rename(path.with_name("copy"))
    repair_and_collect(path, keep=None)
    copy.rename(file)
    assert_array_equal(cliplake.open(path, snapshot=number).select()["latent"], LATENTS["frames"])


def test_a_refetch_keeps_an_edit_of_a_column_that_comes_with_the_arrays(tmp_path):
    source, path = write_source(tmp_path / "source", CLIPS[:2]), tmp_path / "lake"
    for number in range(2):
        (source / f"c{number}.json").write_text('{"score": 1}')
    document = (
        f"[streams.meta]\npath = \"id || '.json'\"\ngroup = \"'{DOCUMENT}'\"\ntable = 'clips'"
    )
    lake = cliplake.ingest(source, path, RECIPE + document)
    lake.select()[0].update(score=77)
    shutil.rmtree(path / "arrays")
    assert repair_and_collect(path).sql("from clips")["score"].to_list() == [77, 1]
    table_files(path, "clips:score")[0].unlink()
    assert repair_and_collect(path).sql("from clips")["score"].to_list() == [77, 1]


@pytest.fixture
def videos(tmp_path):
    """Their frames, in a lake whose one array holds all their packets."""
    files = [encoded("mpeg4", 30, seed) for seed in range(3)]
    (tmp_path / "videos").mkdir()
    for number, file in enumerate(files):
        (tmp_path / f"videos/c{number}.mp4").write_bytes(file)
    cliplake.ingest(tmp_path / "videos", tmp_path / "lake")
    assert len(list(tmp_path.glob("lake/arrays/*/c*"))) == 1
    return np.stack([decoded(file) for file in files])


@pytest.mark.parametrize("harm", ["packet", "record"])
def test_video_is_repaired_without_the_source_of_its_intact_clips(videos, tmp_path, harm):
    path = tmp_path / "lake"
    if harm == "packet":
        flip(next(path.glob("arrays/*/c*")), 100)
        assert cliplake.verify(path)["clips"].to_list() == [
            cliplake.open(path).select()[0].table["sample_id"].to_list()
        ]
    else:
        table_files(path, "arrays")[0].unlink()
    (tmp_path / "videos/c2.mp4").unlink()
    assert_array_equal(repair_and_collect(path).select()["rgb"], videos)


def test_gc_takes_a_dropped_clip_out_of_a_video_array(videos, tmp_path):
    lake = cliplake.open(tmp_path / "lake")
    size_bytes = next(tmp_path.glob("lake/arrays/*/c*")).stat().st_size
    lake.drop(lake.select()[1])
    cliplake.gc(lake, keep=1)
    [shard] = tmp_path.glob("lake/arrays/*/c*")
    assert shard.stat().st_size < 0.75 * size_bytes
    assert_array_equal(lake.select()["rgb"], videos[::2])


def test_a_lake_that_is_a_source_gives_back_lists_and_arrays(path, tmp_path):
    merged = tmp_path / "merged"
    cliplake.ingest(path, merged, name="first")
    shard_of(merged, "rgb", "first/c0").unlink()
    for file in (*table_files(merged, "clips"), *table_files(merged, "sources")):
        file.unlink()
    assert_array_equal(repair_and_collect(merged).select()["rgb"], [clip["rgb"] for clip in CLIPS])
