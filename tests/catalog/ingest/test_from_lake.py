import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.storage.write.encoding import Encoder
from tests.catalog.sources.files.servers import hub, s3, web  # noqa: F401
from tests.catalog.sources.layouts.fixtures import write_video
from tests.end_to_end.released import questions, steps
from tests.sources import RECIPE, clip_arrays, write_source

# Where the arrays lie, and which words were guessed, differ between a lake and its copy.
ABOUT_STORAGE = ("assets.zarr_", "assets.source", "streams.guessed")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def partial(tmp_path_factory):
    """A lake of the first release with banks, added streams and columns, and unfetched clips."""
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(Path(questions.__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    steps.move_source(folder / "manifest/lake", steps.NOWHERE, folder / "manifest/source")
    return folder / "manifest/lake"


@pytest.fixture(scope="module")
def whole(partial):
    """The same, fetched, with an edit and a dropped clip. Shared, so never written to."""
    lake = cliplake.ingest(
        partial.with_name("source"), shutil.copytree(partial, partial.parent / "w")
    )
    lake.select()[0].update(split="val", mass=4.0)
    lake.drop(lake.select()[3])
    return lake


def answers(lake):
    found = questions.ask(lake)
    return {q: answer for q, answer in found.items() if not any(w in q for w in ABOUT_STORAGE)}


def record(path, numbers, **columns):
    with cliplake.writer(path) as writer:
        for number in numbers:
            writer.add(clip_arrays(number), sample_id=f"c{number}", **columns)
    return cliplake.open(path)


def test_a_copy_answers_as_its_source_does(whole, tmp_path):
    copy = cliplake.ingest(whole.location, tmp_path / "copy")
    assert answers(copy) == answers(whole)
    assert cliplake.verify(copy).is_empty()
    assert cliplake.ingest(whole, copy).snapshot == 1
    assert not list((tmp_path / "copy").glob("pending/*"))
    # An added stream is still the user's, and a bank still follows its clip's family.
    copy.select()[0].add_stream("latent", [[7, 7]], overwrite=True)
    copy.select("from clips where sample_id = 'c2'").update(family_id="f2")
    assert len(copy.select().having("futures/position")) == 4
    assert len(cliplake.ingest(whole, copy).select().having("futures/position")) == 4


@pytest.mark.parametrize("server", ["web", "s3", "hub"])
def test_a_remote_lake_is_listed_first_and_fetched_later(whole, tmp_path, request, server):
    address = request.getfixturevalue(server).publish(Path(whole.location))
    lake = cliplake.ingest(address, tmp_path / "thin")
    assert not list((tmp_path / "thin").glob("arrays/*"))
    assert lake.sql("select grade, split from clips").row(0) == ("good", "val")
    sel = lake.select()[:2]
    for stream, items in (("rgb", sel), ("z", sel), ("rollout", questions.stored_windows(sel))):
        with pytest.raises(cliplake.NotFetchedError):
            items[stream].read()
    with pytest.raises(cliplake.NotFetchedError):
        lake.sql("select max(z[1]) from frames")
    assert 0 < sel.fetch_size("z").transfer_bytes < sel.fetch_size().transfer_bytes

    sel = sel.fetch(["z", "rgb"])
    assert_array_equal(sel["z"][1], whole.select()[1]["z"][0])
    assert set(lake.sql("select stream from assets where status = 'ready'")["stream"]) == {
        "z",
        "rgb",
    }
    lake.select().fetch(references=True)
    assert answers(lake) == answers(whole)


def test_banks_of_two_kinds_share_streams_and_ids(tmp_path):
    files = write_source(tmp_path / "files", [clip_arrays(number) for number in range(2)])
    (files / "banks.jsonl").write_text('{"id": "bank"}\n')
    recipe = RECIPE
    for kind in range(2):
        np.save(files / f"{kind}.npy", np.full((3, 4, 2), kind))
        recipe += f"""
            [[futures]]
            files = ["banks.jsonl"]
            bank_id = "id"
            applies_to = "clip.mass = {0.5 + kind / 2}"
            streams.position.path = "'{kind}.npy'"
            """
    source = cliplake.ingest(files, tmp_path / "source", recipe)
    copy = cliplake.ingest(source, tmp_path / "copy")
    assert copy.select()["futures/position"][:, 0, 0, 0].read().tolist() == [0, 1]
    swapped = copy.select().update(mass=[1.0, 0.5])
    assert swapped["futures/position"][:, 0, 0, 0].read().tolist() == [1, 0]
    assert cliplake.ingest(source, copy).snapshot == copy.snapshot


def test_a_cohort_takes_few_requests_and_no_decoding(tmp_path, web, monkeypatch):  # noqa: F811
    videos = np.random.default_rng(0).integers(9, size=(60, 4, 40, 40, 3), dtype=np.uint8)
    with cliplake.writer(tmp_path / "big") as writer:
        for number, rgb in enumerate(videos):
            writer.add({"rgb": rgb, "speed": np.arange(4.0) + number}, number=number)
    lake = cliplake.ingest(web.publish(tmp_path / "big"), tmp_path / "thin")
    encoded, encode = [], Encoder.encode

    def spy(self, rows, *arguments, **options):
        encoded.append(rows.shape[1])
        return encode(self, rows, *arguments, **options)

    monkeypatch.setattr(Encoder, "encode", spy)
    cohort = lake.select("from clips where number % 30 < 15").fetch()
    # Two indexes, two runs of frames, and the small rows.
    assert len([path for path in web.gets() if "/arrays/" in path]) <= 5
    assert set(encoded) == {8}
    numbers = np.r_[:15, 30:45]
    assert_array_equal(cohort["rgb"], videos[numbers])
    assert_array_equal(cohort["speed"][:, 0], numbers)


def test_what_the_source_has_not_fetched_stays_unfetched(partial, whole, tmp_path, caplog):
    source = shutil.copytree(partial, tmp_path / "source")
    lake = cliplake.ingest(source, tmp_path / "copy")
    assert "has not fetched" in caplog.text
    for stream in ("rgb", "speed"):
        with pytest.raises(cliplake.NotFetchedError):
            lake.select()[4][stream].read()
    cliplake.open(source).select().fetch(references=True)
    assert answers(cliplake.ingest(source, lake)) == answers(cliplake.open(source))


def test_lakes_merge_under_their_names(tmp_path):
    first, second = record(tmp_path / "a", [0, 1], lab=1), record(tmp_path / "b", [1, 2], lab="x")
    first.select().add_stream("z", np.zeros((2, 2)))
    second.select().add_stream("z", np.ones((2, 2)))
    first.select().add_stream("score", np.zeros((2, 12)), access="student")
    second.select().add_stream("score", np.ones((2, 12)))
    cliplake.ingest(first, tmp_path / "both", name="a")
    with ThreadPoolExecutor(2) as executor:
        lake = cliplake.ingest(second, tmp_path / "both", name="b", executor=executor)
    assert lake.sql("select sample_id, source_name, lab, b_lab from clips").rows() == [
        ("a/c0", "a", 1, None),
        ("a/c1", "a", 1, None),
        ("b/c1", "b", None, "x"),
        ("b/c2", "b", None, "x"),
    ]
    sel = lake.select()
    assert_array_equal(sel["rgb"], [clip_arrays(number)["rgb"] for number in (0, 1, 1, 2)])
    assert sel["z"][:, 0].read().tolist() == [0, 0, 1, 1]
    assert sel.table["digest"].to_list() == [
        *first.select().table["digest"],
        *second.select().table["digest"],
    ]
    # What one lake lets a student see does not open the other's stream of that name.
    access = dict(lake.sql("select stream, access from streams").rows())
    assert (access["score"], access["b/score"]) == ("student", "oracle")

    again = cliplake.ingest(lake, tmp_path / "again", name="all").select()
    assert again.table["sample_id"][2] == "all/b/c1"
    assert_array_equal(again[2:]["b/score"], np.ones((2, 12)))


def test_a_copy_knows_what_the_sources_of_its_source_call_a_stream(tmp_path):
    for name, first_frame in (("a", 0), ("b", 1)):
        streams = {"action": {"first_frame": first_frame}}
        with cliplake.writer(tmp_path / name, streams=streams) as writer:
            writer.add(clip_arrays(first_frame))
        lake = cliplake.ingest(tmp_path / name, tmp_path / "both", name=name)
    for name in ("copy", "of a copy"):
        thin = cliplake.ingest(lake, tmp_path / name, catalog_only=True)
        assert thin._engine.snapshot.namesakes == {"action": ("b/action",)}
        lake = cliplake.ingest(lake, thin)
        assert lake._engine.snapshot.namesakes == {"action": ("b/action",)}


def test_later_ingests_add_and_only_sync_replaces(tmp_path):
    source = record(tmp_path / "source", [0, 1, 2])
    source.select().add_stream("z", np.zeros((3, 2)))
    thin = cliplake.ingest(source, tmp_path / "thin", catalog_only=True)
    lake = cliplake.ingest(source, tmp_path / "copy")
    source = record(tmp_path / "source", [3])
    source.drop(source.select()[0])
    source.drop(streams="lens")
    lake = cliplake.ingest(source, lake)
    assert lake.select().table["sample_id"].to_list() == ["c0", "c1", "c2", "c3"]
    assert_array_equal(lake.select()[1]["lens"][0], clip_arrays(1)["lens"])

    source.select()[0].add_stream("z", np.ones((1, 2)), overwrite=True)
    cliplake.gc(source, keep=1)
    with pytest.raises(cliplake.SourceError, match="has changed or dropped its 'z'"):
        thin.select()[1].fetch("z")
    assert_array_equal(thin.select()[1].fetch("rgb")["rgb"][0], clip_arrays(1)["rgb"])
    with pytest.raises(cliplake.SourceError, match="sync=True"):
        cliplake.ingest(source, lake)
    sel = cliplake.ingest(source, lake, sync=True).select()
    assert sel.table["sample_id"].to_list() == ["c1", "c2", "c3"]
    assert sel[:2]["z"].read().tolist() == [[1, 1], [0, 0]]


def test_a_sync_of_an_added_stream_leaves_the_others_alone(tmp_path, caplog):
    source = record(tmp_path / "source", [0, 1])
    source.select()[0].add_stream("z", np.zeros((1, 12)))
    lake = cliplake.ingest(source, tmp_path / "copy")
    lake.select().add_stream("mine", np.ones((2, 2)))[1].add_stream("z", np.full((1, 12), 2.0))
    source.select()[0].add_stream("z", np.ones((1, 12)), overwrite=True)
    lake = cliplake.ingest(source, lake, sync=True)
    assert_array_equal(lake.select()["mine"], np.ones((2, 2)))
    firsts = lake.sql("select z from frames where frame = 0 order by sample_id")
    assert firsts["z"].to_list() == [1, 2]
    assert lake.sql("select count from streams where stream = 'z'").item() == 2
    assert "added streams" not in caplog.text

    lake = cliplake.ingest(source.drop(streams="lens"), lake, sync=True)
    assert_array_equal(lake.select()["mine"], np.ones((2, 2)))
    assert_array_equal(lake.select()[0]["lens"][0], clip_arrays(0)["lens"])
    assert lake.select().table["digest"].equals(source.select().table["digest"])


def test_a_snapshot_or_a_tag_can_be_the_source(tmp_path):
    record(tmp_path / "source", [0]).tag("paper")
    record(tmp_path / "source", [1])
    pinned = cliplake.open(tmp_path / "source", snapshot=1)
    assert len(cliplake.ingest(pinned, tmp_path / "a").select()) == 1
    assert len(cliplake.ingest(pinned.location, tmp_path / "b", revision="paper").select()) == 1


def test_video_stays_compressed_and_damage_is_mended_from_the_source(tmp_path):
    for number in range(2):
        write_video(tmp_path / f"videos/{number}.mp4", np.full((9, 32, 32, 3), 90 * number, "u1"))
    source = cliplake.ingest(tmp_path / "videos", tmp_path / "source")
    exported = source.select()[1].export(tmp_path / "exported", to="lake")
    assert_array_equal(cliplake.open(exported).select()["rgb"][0], source.select()["rgb"][1])
    copy = cliplake.ingest(source, tmp_path / "copy")
    for shard in (tmp_path / "copy").glob("arrays/*/c.*"):
        shard.unlink()
    next((tmp_path / "copy").glob("tables/sources-*")).write_bytes(b"")
    cliplake.verify(copy, repair=True)
    assert_array_equal(cliplake.open(copy).select()["rgb"], source.select()["rgb"])
    assert cliplake.open(copy).select().table["digest"].equals(source.select().table["digest"])


def test_some_streams_of_recorded_clips_export_as_a_lake(tmp_path):
    sel = record(tmp_path / "source", [0, 1]).select()[1]
    small = cliplake.open(sel.export(tmp_path / "small", to="lake", streams="speed"))
    assert small.streams == ["speed"]
    loaded = small.load_selection(tmp_path / "small/selection.jsonl")
    assert_array_equal(loaded["speed"][0], clip_arrays(1)["speed"])


def test_what_cannot_work(whole, tmp_path):
    assert cliplake.inspect(whole.location).streams["action"].first_frame == 1
    with pytest.raises(cliplake.UsageError, match="its own source"):
        cliplake.ingest(whole, whole, name="again")
    with pytest.raises(cliplake.UsageError, match="takes no recipe"):
        cliplake.ingest(whole, tmp_path / "copy", {"fps": 3})


def test_a_merged_lake_is_a_source_though_its_own_differ_in_timing(tmp_path):
    times = np.arange(12.0) ** 2
    labs = {"none": (None, None), "short": (2, "timestamps"), "long": (3, "rgb_timestamps")}
    for name, (observed_frames, clock) in labs.items():
        with cliplake.writer(tmp_path / name, fps=2, observed_frames=observed_frames) as writer:
            own_times = {clock: times + observed_frames} if clock else {}
            writer.add(clip_arrays(0) | own_times, sample_id="c0")
        merged = cliplake.ingest(tmp_path / name, tmp_path / "merged", name=name)
    # Another source's stream of the same name is no clock, and must not become one.
    with cliplake.writer(tmp_path / "other", fps=2) as writer:
        arrays = {"timestamps": times, "rgb_timestamps": -times}
        writer.add(clip_arrays(1) | arrays, sample_id="c1")
    cliplake.ingest(tmp_path / "other", tmp_path / "copy", name="other")
    copy = cliplake.ingest(merged, tmp_path / "copy", catalog_only=True)
    sel = copy.select().fetch()
    part = cliplake.open(sel[2:].export(tmp_path / "part", to="lake"))

    found = copy.sql("select list(time order by frame) from frames group by sample_id order by 1")
    assert_array_equal(
        found.to_series().to_list(), [np.arange(12) / 2, times, times + 2, times + 3]
    )
    for lake in (copy, part):
        examples = lake.select("from clips where sample_id in ('short/c0', 'long/c0')")
        lengths = [len(examples[at].dataset()[0]["rgb"]) for at in range(2)]
        assert lengths == [2, 3]
    assert len(sel[1].dataset(horizon=1)[0]["rgb"]) == 11
    assert cliplake.ingest(merged, copy).snapshot == copy.snapshot
    copy = cliplake.ingest(merged.drop(merged.select()[1]), copy)
    assert len(copy.select()[2].dataset()[0]["rgb"]) == 2


@pytest.mark.parametrize("stream", ["rgb", "lens"])
def test_a_copy_has_the_digests_of_clips_that_lost_a_stream(tmp_path, stream):
    files = write_source(tmp_path / "files", [clip_arrays(number) for number in range(2)])
    source = cliplake.ingest(files, tmp_path / "source", RECIPE)
    digests = source.select().table["digest"].to_list()
    early = cliplake.ingest(source, tmp_path / "early", catalog_only=True)
    early.select().fetch(stream)
    source.drop(streams=stream)
    late = cliplake.ingest(source, tmp_path / "late")
    copies = [
        cliplake.ingest(source, early),
        late,
        cliplake.ingest(late, tmp_path / "of a copy"),
        cliplake.open(source.select().export(tmp_path / "exported", to="lake")),
    ]
    for copy in copies:
        assert copy.select().table["digest"].to_list() == digests
    assert late.streams == source.streams
    assert cliplake.ingest(source, late).snapshot == 1
