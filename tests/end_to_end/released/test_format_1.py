"""Lakes that the first release wrote give what it gave. `make.py` says what they hold."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import cliplake
from tests.catalog.sources.files.servers import web  # noqa: F401
from tests.end_to_end.released import questions, steps


@pytest.fixture(params=["manifest", "episodes", "videos"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE", str(tmp_path / "cache"))
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / request.param
    steps.move_source(folder / "lake", steps.NOWHERE, folder / "source")
    return folder


@pytest.fixture
def released(folder):
    return json.loads((folder / "answers.json").read_text())


def assert_same(today, released):
    assert {question: today.get(question) for question in released} == released


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_snapshot_reads_without_a_write(folder, released):
    before = contents(folder / "lake")
    for number, answers in enumerate(released["snapshots"], 1):
        assert_same(questions.ask(cliplake.open(folder / "lake", snapshot=number)), answers)
    lake = cliplake.open(folder / "lake")
    for name, answers in released["files"].items():
        assert_same(questions.ask_of_file(lake, folder / name), answers)
    assert cliplake.verify(lake).is_empty()
    assert contents(folder / "lake") == before


def test_it_reads_over_http(folder, released, web):  # noqa: F811
    address = web.publish(folder / "lake")
    assert_same(questions.ask(cliplake.open(address)), released["snapshots"][-1])
    assert_same(questions.ask(cliplake.open(address, snapshot=1)), released["snapshots"][0])


def test_the_first_commit_adds_one_snapshot_and_copies_no_array(folder, released):
    lake, before = cliplake.open(folder / "lake"), contents(folder / "lake")
    arrays, count = contents(folder / "lake" / "arrays"), len(released["snapshots"])
    ids = lake.select().table["sample_id"]
    lake.add_columns({"sample_id": ids, "rank": np.arange(len(ids))})

    assert contents(folder / "lake" / "arrays") == arrays
    assert contents(folder / "lake").items() >= before.items()
    assert cliplake.gc(lake).is_empty()
    lake = cliplake.open(folder / "lake")
    assert lake.snapshot == count + 1
    assert lake.select().table["rank"].to_list() == list(range(len(ids)))
    assert_same(questions.ask(cliplake.open(lake, snapshot=count)), released["snapshots"][-1])

    cliplake.gc(lake, keep=1)
    lake = cliplake.open(folder / "lake")
    assert cliplake.verify(lake).is_empty()
    # Merging small arrays moves their rows.
    assert_same(questions.ask(lake), without(released["snapshots"][-1], "assets.zarr_"))
    for name, answers in released["files"].items():
        assert_same(questions.ask_of_file(lake, folder / name), answers)


def test_a_first_commit_that_fails_leaves_format_1(folder):
    def arrays():
        yield np.zeros(2)
        raise KeyboardInterrupt

    before = contents(folder / "lake" / "snapshots")
    with pytest.raises(KeyboardInterrupt):
        cliplake.open(folder / "lake").select()[:2].add_stream("more", arrays())
    assert contents(folder / "lake" / "snapshots") == before


@pytest.mark.parametrize("step", steps.LATER_STEPS)
def test_it_grows_as_it_did(folder, released, step):
    if step is steps.ingest_more:
        shutil.rmtree(folder / "source")
    expected = without(released[step.__name__], "assets.zarr_")
    if folder.name == "videos":  # new clips stay compressed, and their digests are of the packets
        expected = without(expected, ".digest")
    lake = step(folder / "lake", folder)
    assert_same(questions.ask(lake), expected)
    assert cliplake.verify(lake).is_empty()


def without(answers, word):
    return {question: answer for question, answer in answers.items() if word not in question}
