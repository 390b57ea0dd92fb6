import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.ingest.recording import committing, journal, recorder
from cliplake.storage.stores.locations import open_store
from tests.catalog.sources.files.servers import s3  # noqa: F401
from tests.sources import RECIPE, clip_arrays, write_source


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "runs.lake"


@pytest.fixture(params=["folder", "s3"])
def location(path, request):
    return f"s3://{request.getfixturevalue('s3').bucket}/runs" if request.param == "s3" else path


def ids(path):
    return cliplake.open(path).sql("select sample_id from clips")["sample_id"].to_list()


def run(program, *arguments):
    header = "import os, sys, cliplake\nfrom tests.sources import clip_arrays\n"
    command = [sys.executable, "-c", header + program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[3])


def test_recorded_clips_are_what_an_ingest_of_the_same_arrays_gives(path, tmp_path):
    clips = [clip_arrays(number, n_frames=9 + number) for number in range(3)]
    with cliplake.writer(path, fps=30, factors=["split", "mass"]) as writer:
        for number, arrays in enumerate(clips):
            mass, family = 0.5 * (1 + number % 2), f"f{number // 2}"
            writer.add(arrays, sample_id=f"c{number}", family_id=family, split="train", mass=mass)
    recorded = cliplake.open(path)
    ingested = cliplake.ingest(write_source(tmp_path / "source", clips), tmp_path / "lake", RECIPE)
    for query in (
        "select sample_id, family_id, cell_id, n_frames, fps, mass, digest from clips",
        "select sample_id, frame, time, speed, action from frames order by all",
        "select stream, role, axes, access, timed, shape from streams order by all",
        "from cells",
    ):
        assert recorded.sql(query).equals(ingested.sql(query))
    for name, values in clips[2].items():
        assert_array_equal(recorded.select()[name][2].read(), values, strict=True)
    assert cliplake.verify(path).is_empty()
    assert not list((path / "journal").iterdir())


def test_steps_are_copied_and_line_up_with_frames(path):
    frame = np.zeros((8, 8, 3), np.uint8)
    writer = cliplake.writer(path, streams={"force": {"role": "action"}})
    with writer, writer.clip({"lens": np.eye(3)}, split="val") as clip:
        clip.step(rgb=frame)
        for number in range(1, 4):
            frame[...] = number
            clip.step(rgb=frame, force=np.float32([number, 0]), info={"note": "x" * number})
        clip.set(success=np.True_, goal=np.array([1, 2]))
    sel = cliplake.open(path).select()
    assert sel.table.select("sample_id", "n_frames", "success", "goal").row(0) == (
        clip.sample_id,
        4,
        True,
        [1, 2],
    )
    assert sel["info/note"].read().tolist() == [["x", "xx", "xxx"]]
    assert_array_equal(sel["lens"][0], np.eye(3))
    example = sel.windows(2).dataset(controls=["force"])[1]
    assert example["rgb"][:, 0, 0, 0].tolist() == [1, 2]
    assert example["force"][:, 0].tolist() == [2, 3]


def test_long_clips_that_are_open_at_once_go_through_the_journal(path, monkeypatch):
    monkeypatch.setattr(recorder, "_BUFFER_BYTES", 30_000)
    videos = np.random.default_rng(0).integers(256, size=(3, 200, 16, 16, 3), dtype=np.uint8)
    with cliplake.writer(path) as writer:
        clips = [writer.clip() for _ in videos]
        for number in range(200):
            for clip, video in zip(clips, videos, strict=True):
                # Python's 0 is an integer, and later rewards are not.
                clip.step(rgb=video[number, :, ::-1], reward=0 if number < 150 else 0.5)
        assert min(file.stat().st_size for file in (path / "journal").iterdir()) > 140_000
        for clip in reversed(clips):
            clip.close()
    sel = cliplake.open(path).select()
    assert_array_equal(sel["rgb"], videos[::-1, :, :, ::-1])
    assert_array_equal(sel["reward"][1], np.repeat([0, 0.5], [150, 50]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"state": np.zeros(3, np.float32)}, r"rows of shape \(2,\)"),
        ({"state": np.zeros(2)}, "is float32 in this clip"),
        ({"state": [0.1, 0.2]}, "is float32 in this clip"),
        ({"state": [[1], [2, 3]]}, "cannot make an array"),
        ({"extra": None}, "cannot be stored"),
        ({"is_pad": True}, "cannot be called"),
        ({"gravity": 1.0}, "is a single value"),
        ({"a/b": 1, "a": {"b": 2}}, "'a/b' is given twice"),
    ],
)
def test_a_wrong_step_is_left_out_whole(path, step, message):
    with cliplake.writer(path) as writer, writer.clip({"gravity": 9.8}) as clip:
        clip.step(count=0, state=np.zeros(2, np.float32))
        with pytest.raises(cliplake.CliplakeError, match=message):
            clip.step(count=-1, new=1, **step)
        clip.step(count=1, state=[0.5, 2])
    sel = cliplake.open(path).select()
    assert sorted(sel.streams) == ["count", "gravity", "state"]
    assert sel["count"].read().tolist() == [[0, 1]]
    assert_array_equal(sel["state"][0].read(), np.float32([[0, 0], [0.5, 2]]), strict=True)


@pytest.mark.parametrize("buffer_bytes", [0, 1000])
@pytest.mark.parametrize("steps", [[1, 2**63 + 1], [2**62 + 1, 1, 1, 0.5], [0.5, 2**62 + 1]])
def test_a_stream_never_widens_at_the_cost_of_a_value(path, monkeypatch, steps, buffer_bytes):
    monkeypatch.setattr(recorder, "_BUFFER_BYTES", buffer_bytes)
    with cliplake.writer(path) as writer:
        clip = writer.clip()
        for value in steps[:-1]:
            clip.step(seed=value)
        with pytest.raises(cliplake.ShapeError, match="cast every step"):
            clip.step(seed=steps[-1])
        clip.discard()


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_wrong_clip_costs_no_other(path, is_committed):
    good = {"state": np.zeros((5, 2))}
    writer = cliplake.writer(path)
    writer.add(good, sample_id="first", mass=1, physics={"gravity": 9.8})
    if is_committed:
        writer.close()
        writer = cliplake.writer(path)
    for arrays, columns, message in [
        (good, {"sample_id": "first"}, "already has a clip 'first'"),
        (good, {"mass": "heavy"}, "holds Int64"),
        (good, {"physics": {"gravity": "moon"}}, "holds Struct"),
        (good, {"Mass": 1}, "only in case"),
        (good, {"n_frames": 5}, "reserved"),
        (good, {"sample_id": "\udc80"}, "not valid Unicode"),
        ({"state": np.ma.masked_equal(np.eye(2), 0)}, {}, "mask would be lost"),
        (good, {"fps": 0}, "above 0"),
        (good, {"path": Path()}, "cannot be stored"),
        (good, {"when": np.datetime64("2024-05-01", "ns")}, "with a time zone"),
        (good, {"parts": [1, "a"]}, "unlike types"),
        (good, {"seed": 2**70}, "too large"),
        ({"state": np.zeros(5)}, {}, "has 2 axes in other clips"),
        ({"state": np.zeros((5, 2), int)}, {}, "is float64 in other clips"),
        ({}, {}, "has no arrays"),
        (np.zeros(5), {}, "must be a dict"),
    ]:
        with pytest.raises(cliplake.CliplakeError, match=message):
            writer.add(arrays, **{"sample_id": "second"} | columns)
    with pytest.raises(KeyError), writer.clip(sample_id="second") as clip:
        clip.step(state=np.zeros(2))
        raise KeyError
    writer.add({"state": np.ones((7, 3))}, sample_id="second", mass=0.5, physics={"wind": 2})
    writer.close()
    assert cliplake.open(path).sql("select sample_id, mass, physics.wind from clips").rows() == [
        ("first", 1, None),
        ("second", 0.5, 2),
    ]
    assert not list((path / "journal").iterdir())


def test_columns_keep_their_values_from_commit_to_commit(path):
    rows = [
        {"seed": 5, "tags": [], "when": None, "cohorts": "easy"},
        {"seed": 2**64 - 1, "tags": [0.5], "when": datetime(2024, 5, 1, tzinfo=UTC)},
        {"seed": 2**62 + 1, "tags": None, "when": None, "family_id": 7},
    ]
    with cliplake.writer(path, factors=["mass"]) as writer:
        for row in rows:
            writer.add({"state": np.zeros(3)}, **row)
            writer.commit()
    lake = cliplake.open(path)
    expected = [(row["seed"], row["tags"], row["when"]) for row in rows]
    assert lake.select().table.select("seed", "tags", "when").rows() == expected
    assert lake.sql("select seed from clips")["seed"].to_list() == [row["seed"] for row in rows]
    assert (
        lake.sql("select count(*) from clips where 'easy' in cohorts or family_id = '7'").item()
        == 2
    )


def test_recording_joins_an_ingested_lake(path, tmp_path):
    source = write_source(tmp_path / "source", [clip_arrays(0)])
    lake = cliplake.ingest(source, path, RECIPE)
    with cliplake.writer(lake) as writer:
        writer.add(clip_arrays(1), split="val", mass=2)
    write_source(source, [clip_arrays(0), clip_arrays(2)])
    lake = cliplake.ingest(source, path)
    assert_array_equal(lake.select()["rgb"], [clip_arrays(number)["rgb"] for number in range(3)])
    assert lake.sql("select fps, cell_id from clips").row(1) == (30, "split=val|mass=2.0")


def test_what_was_dropped_can_be_recorded_again(path):
    with cliplake.writer(path) as writer:
        writer.add(clip_arrays(0), sample_id="a", mass=1)
        writer.add(clip_arrays(1), sample_id="b", mass=2)
        writer.commit()
        lake = cliplake.open(path)
        lake.drop(lake.select()[0])
        lake.drop(streams="speed", columns="mass")
        writer.add(clip_arrays(0), sample_id="a", mass=3)
    lake = cliplake.open(path)
    assert lake.sql("select sample_id, mass from clips").rows() == [("b", None), ("a", 3)]
    assert_array_equal(lake.select().having("speed")["speed"], [clip_arrays(0)["speed"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": -1}, "fps"),
        ({"observed_frames": 3}, "observed_frames is 4"),
        ({"streams": {"state": {"role": "motor"}}}, "motor"),
        ({"streams": {"state": {"path": "x"}}}, "keys among"),
        ({"streams": {"state": {"first_frame": 2}}}, "first_frame of 'state' is 0"),
    ],
)
def test_settings_that_cannot_work(path, options, message):
    with cliplake.writer(path, observed_frames=4) as writer:
        writer.add({"state": np.zeros((8, 2))})
    with pytest.raises(cliplake.UsageError, match=message):
        cliplake.writer(path, **options)


def test_words_are_checked_against_each_array(path):
    words = {"axes": ("draw", "time", "value"), "first_frame": 2}
    draws = np.arange(24.0).reshape(2, 4, 3)
    with cliplake.writer(path, streams={"guess": words, "pose": {"columns": ["x", "y"]}}) as writer:
        for wrong in ({"guess": draws[0]}, {"pose": np.zeros((6, 3))}):
            with pytest.raises(cliplake.ShapeError):
                writer.add(wrong)
        writer.add({"guess": draws, "pose": np.ones((6, 2)), "rgb": clip_arrays(0, 6)["rgb"]})
    lake = cliplake.open(path)
    assert_array_equal(lake.select()["guess"][0], draws)
    assert lake.sql("select sum(y) from frames").item() == 6


def test_only_a_free_folder_becomes_a_lake(path):
    path.mkdir()
    (path / "notes.txt").touch()
    with pytest.raises(cliplake.LakeError, match="holds other files"):
        cliplake.writer(path)


def test_a_closed_writer_has_discarded_its_open_clips(path, caplog):
    with caplog.at_level(logging.WARNING), cliplake.writer(path) as writer:
        kept, clip = writer.add({"state": np.zeros(3)}), writer.clip()
        clip.step(state=1.0)
    assert "1 unfinished" in caplog.text
    assert ids(path) == [kept]
    for call in (clip.close, writer.clip, writer.commit, lambda: pickle.dumps(writer)):
        with pytest.raises(cliplake.UsageError):
            call()


def test_commits_happen_by_themselves(path, monkeypatch):
    committed = threading.Event()

    def commit_clips(*arguments):
        outcome = committing.commit_clips(*arguments)
        committed.set()
        return outcome

    monkeypatch.setattr(recorder, "COMMIT_CLIPS", 2)
    with cliplake.writer(path) as writer:
        monkeypatch.setattr(recorder, "commit_clips", commit_clips)
        added = [writer.add(clip_arrays(number)) for number in range(2)]
        assert committed.wait(60)
        assert ids(path) == added


def test_clips_outlast_kill_9_and_gc(path):
    program = """
writer = cliplake.writer(sys.argv[1], fps=5, streams={"speed": {"unit": "m/s"}})
writer.add(clip_arrays(0), sample_id="c0")
writer.commit()
for number in range(1, 4):
    writer.add(clip_arrays(number), sample_id=f"c{number}")
writer.clip(clip_arrays(9), sample_id="half")
os.kill(os.getpid(), 9)
"""
    assert run(program, path).wait() == -signal.SIGKILL
    assert ids(path) == ["c0"]
    cliplake.gc(path)
    with cliplake.writer(path, fps=99):
        assert ids(path) == ["c0", "c1", "c2", "c3"]
    sel = cliplake.open(path).select()
    assert_array_equal(sel["rgb"], [clip_arrays(number)["rgb"] for number in range(4)])
    assert set(sel.table["fps"]) == {5}
    assert not list((path / "journal").iterdir())


def test_a_writer_that_is_never_closed_commits_at_exit(location):
    program = "cliplake.writer(sys.argv[1]).add(clip_arrays(0), sample_id='a')"
    assert run(program, location).wait() == 0
    assert ids(location) == ["a"]


def left_in_journal(path, monkeypatch, count):
    """Clips whose commit has failed, as on a full disk."""

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    writer = cliplake.writer(path)
    for number in range(count):
        writer.add(clip_arrays(number), sample_id=f"c{number}")
    with monkeypatch.context() as patch, pytest.raises(cliplake.LakeError, match="No space"):
        patch.setattr(committing, "add_clips", full_disk)
        writer.close()
    return journal.left_behind(path / "journal")


def test_a_crash_after_the_commit_doubles_nothing_and_undoes_no_drop(path, monkeypatch):
    files = {file: file.read_bytes() for file in left_in_journal(path, monkeypatch, 2)}
    cliplake.writer(path).close()
    lake = cliplake.open(path)
    lake.drop(lake.select()[0])
    for file, content in files.items():
        file.write_bytes(content)
    cliplake.writer(path).close()
    assert (ids(path), cliplake.open(path).snapshot) == (["c1"], lake.snapshot)


def test_a_damaged_file_is_set_aside(path, monkeypatch, caplog):
    _, in_rows, cut_off, _ = left_in_journal(path, monkeypatch, 4)
    in_rows.write_bytes(b"\xff" * 9 + in_rows.read_bytes()[9:])
    cut_off.write_bytes(cut_off.read_bytes()[:100])
    cliplake.writer(path).close()
    assert ids(path) == ["c0", "c3"]
    assert "clip 'c1' could not be committed (its file is damaged" in caplog.text
    assert [file.suffix for file in (path / "journal").iterdir()] == [".refused"] * 2


def claims_left(location):
    store = open_store(location)
    return [*store.sizes("journal"), *store.sizes("leases")]


def test_an_id_that_another_writer_has_is_an_error_at_the_call(location):
    def refused(sample_id, message):
        with pytest.raises(cliplake.UsageError, match=message):
            second.add(clip_arrays(9), sample_id=sample_id)

    with cliplake.writer(location) as first, cliplake.writer(location) as second:
        clip = first.clip(sample_id="open")
        first.add(clip_arrays(0), sample_id="finished")
        refused("open", "another writer is recording a clip 'open'")
        refused("finished", "another writer is recording")
        first.commit()
        refused("finished", "already has a clip 'finished'")
        clip.discard()
        second.add(clip_arrays(1), sample_id="open")
    assert ids(location) == ["finished", "open"]
    assert cliplake.open(location).select()["rgb"][:, 0, 0, 0, 0].read().tolist() == [0, 1]
    assert not claims_left(location)


def test_of_writers_that_race_for_each_id_one_gets_it(path):
    together = threading.Barrier(3, timeout=60)

    def record(_):
        won = []
        with cliplake.writer(path) as writer:
            for number in range(30):
                together.wait()
                with suppress(cliplake.UsageError):
                    won.append(writer.add({"state": np.zeros(3)}, sample_id=number))
        return won

    with ThreadPoolExecutor(3) as pool:
        won = [sample_id for some in pool.map(record, range(3)) for sample_id in some]
    assert sorted(won) == sorted(ids(path)) == sorted(map(str, range(30)))


def test_a_killed_writer_keeps_the_ids_of_its_finished_clips_only(location):
    program = """
writer = cliplake.writer(sys.argv[1])
writer.add(clip_arrays(0), sample_id="finished")
clips = [writer.clip(sample_id=name) for name in ("open", "never again")]
os.kill(os.getpid(), 9)
"""
    with cliplake.writer(location) as writer:
        assert run(program, location).wait() == -signal.SIGKILL
        with pytest.raises(cliplake.UsageError, match="already has a clip 'finished'"):
            writer.add(clip_arrays(1), sample_id="finished")
        writer.add(clip_arrays(2), sample_id="open")
    assert len(claims_left(location)) == 1
    cliplake.writer(location).close()
    assert ids(location) == ["finished", "open"] and not claims_left(location)


def test_a_writer_that_was_taken_for_dead_loses_no_clip(path):
    with cliplake.writer(path) as first, cliplake.writer(path) as second:
        clip = first.clip(clip_arrays(0), sample_id="same")
        for lease in (path / "leases/writers").iterdir():
            os.utime(lease, (1, 1))
        second.add(clip_arrays(1), sample_id="same")
        second.commit()
        clip.close()
        with pytest.raises(cliplake.UsageError, match="is in the lake as 'same~"):
            first.commit()
    assert cliplake.open(path).select()["rgb"][:, 0, 0, 0, 0].read().tolist() == [1, 0]


def test_a_clip_that_another_writer_has_committed_is_not_doubled(path):
    with cliplake.writer(path) as writer:
        added = writer.add(clip_arrays(0))
        cliplake.writer(path).close()
        assert ids(path) == [added]
    assert ids(path) == [added]


def test_several_processes_record_into_one_lake(location):
    program = """
with cliplake.writer(sys.argv[1]) as writer:
    for number in range(int(sys.argv[2]), 6, 2):
        writer.add(clip_arrays(number), number=number)
        writer.commit()
"""
    assert [process.wait() for process in [run(program, location, n) for n in (0, 1)]] == [0, 0]
    sel = cliplake.open(location).select("from clips order by number")
    assert_array_equal(sel["rgb"], [clip_arrays(number)["rgb"] for number in range(6)])


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_cannot_use_the_writer(path):
    def child():
        with pytest.raises(cliplake.UsageError, match="in each process"):
            writer.add(clip_arrays(0))
        os._exit(7)

    with cliplake.writer(path) as writer:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    assert process.exitcode == 7
