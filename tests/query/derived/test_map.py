import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import cliplake
from tests.query.analysis.builders import build, experiment

RGB = np.stack([clip["rgb"] for clip in experiment().values()])


def brightness(folder, gain=1):
    """Logs each batch in a file, and fails on the third for as long as `folder/fail` exists."""

    def function(batch):
        with (folder / "calls").open("a") as log:
            log.write(".")
        if (folder / "fail").exists() and (folder / "calls").read_text() == "...":
            raise RuntimeError("out of memory")
        return gain * batch.reshape(*batch.shape[:2], -1).mean(-1)

    return function


def interrupt(selection, folder, streams="rgb", resume="v1"):
    (folder / "fail").touch()
    with pytest.raises(RuntimeError, match="clip 'f2_static'"):
        selection.map(brightness(folder), "mean", streams, batch_size=2, resume=resume)
    (folder / "fail").unlink()
    (folder / "calls").unlink()


def test_batches_run_on_the_callers_thread(lake):
    seen = []

    def function(rgb, speed):
        seen.append((len(rgb), threading.get_ident()))
        return rgb[:, :, 0, 0, 0] * speed

    mapped = lake.select().map(function, "product", ["rgb", "speed"], batch_size=3)
    assert seen == [(count, threading.get_ident()) for count in (3, 3, 2)]
    np.testing.assert_array_equal(mapped["product"], RGB[:, :, 0, 0, 0] * mapped["speed"].read())
    assert lake.sql("select count(product) from frames").item() == 64


def test_an_interrupted_map_resumes(lake, tmp_path):
    interrupt(lake.select(), tmp_path)
    assert "mean" not in cliplake.open(lake.location).streams
    mapped = lake.select().map(brightness(tmp_path), "mean", batch_size=2, resume="v1")
    assert (tmp_path / "calls").read_text() == ".."
    np.testing.assert_allclose(mapped["mean"], RGB.mean((2, 3, 4)))
    assert not list(Path(lake.location).glob("pending/*"))


def test_another_key_does_not_resume(lake, tmp_path):
    interrupt(lake.select(), tmp_path)
    mapped = lake.select().map(brightness(tmp_path, gain=2), "mean", batch_size=2, resume="v2")
    np.testing.assert_allclose(mapped["mean"], 2 * RGB.mean((2, 3, 4)))


def test_other_inputs_do_not_resume(lake, tmp_path):
    interrupt(lake.select().add_stream("z", RGB), tmp_path, "z")
    changed = lake.select().add_stream("z", RGB // 2, overwrite=True)
    mapped = changed.map(brightness(tmp_path), "mean", "z", batch_size=2, resume="v1")
    np.testing.assert_allclose(mapped["mean"], (RGB // 2).mean((2, 3, 4)))


def test_other_frames_do_not_resume(lake, tmp_path):
    interrupt(lake.select().windows(4, 8), tmp_path)
    others = lake.select().windows(4, 8, step=2)
    mapped = others.map(brightness(tmp_path), "mean", batch_size=2, resume="v1")
    np.testing.assert_allclose(mapped["mean"], RGB[:, ::2].mean((2, 3, 4)))


def test_clips_of_different_lengths_go_in_separate_batches(tmp_path):
    clips = {
        str(at): {"split": "a", "camera": "a", "rgb": RGB[at, :length], "x": np.zeros(length)}
        for at, length in enumerate((8, 8, 5, 8, 7))
    }
    mapped = build(tmp_path, clips).select().map(lambda rgb: rgb[:, :, 0], "top")
    for stored, clip in zip(mapped["top"], clips.values(), strict=True):
        np.testing.assert_array_equal(stored, clip["rgb"][:, 0])


def test_other_processes_can_do_the_work(lake):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        mapped = lake.select().map(partial(np.max, axis=2), "peak", batch_size=3, executor=pool)
    np.testing.assert_array_equal(mapped["peak"], RGB.max(2))


def test_a_result_needs_one_array_an_item(lake):
    with pytest.raises(cliplake.ShapeError, match="function's result is a single float64"):
        lake.select().map(np.mean, "mean")
    with pytest.raises(cliplake.ShapeError, match="gave a tuple"):
        lake.select().map(lambda rgb: (rgb, rgb), "both", batch_size=2)
    with pytest.raises(cliplake.UsageError, match="map takes a function"):
        lake.select().map("mean", np.mean)


def test_nothing_resumes_but_under_the_same_key(lake, tmp_path):
    interrupt(lake.select(), tmp_path, resume=None)
    lake.select().map(brightness(tmp_path), "mean", batch_size=2)
    assert (tmp_path / "calls").read_text() == "...."


def test_several_results_come_from_one_pass(lake):
    before = lake.snapshot
    sel = lake.select().map(lambda rgb: (rgb.max((2, 3, 4)), rgb[:, 0, 0]), ["peak", "top"])
    sel = sel.map(lambda peak: {"b": peak // 2, "a": peak, "unused": 0}, ["a", "b"], "peak")
    assert lake.snapshot == before + 2
    np.testing.assert_array_equal(sel["top"], RGB[:, 0, 0])
    np.testing.assert_array_equal(sel.windows(8)["b"], RGB.max((2, 3, 4)) // 2)
    with pytest.raises(cliplake.ShapeError, match=r"gave a tuple of 1.*\['c', 'd'\]"):
        sel.map(lambda rgb: (rgb,), ["c", "d"])
    assert "c" not in lake.streams


def test_only_the_items_that_lack_a_result_are_worked_out(lake):
    lake.select()[:3].add_stream("a", np.full(3, -1))
    lake.select()[1:5].add_stream("b", np.full(4, -1))
    seen = []

    def function(rgb):
        seen.extend(rgb[:, 0, 0, 0, 0].tolist())
        return np.ones(len(rgb), int), np.full(len(rgb), 2)

    sel = lake.select().map(function, ["a", "b"], batch_size=4, skip_existing=True)
    assert seen == RGB[[0, 3, 4, 5, 6, 7], 0, 0, 0, 0].tolist()
    assert sel["a"].read().tolist() == [-1] * 3 + [1] * 5
    assert sel["b"].read().tolist() == [2] + [-1] * 4 + [2] * 3
    assert sel.map(function, ["a", "b"], skip_existing=True).snapshot == sel.snapshot
    assert len(seen) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor": 3}, "must be a concurrent.futures.Executor"),
        ({"resume": True}, "resume must be text"),
        ({"overwrite": True, "skip_existing": True}, "pass one of them"),
        ({"every": 0}, "every must be a whole number"),
        ({"timed": False, "first_frame": 3}, "timed=False"),
        ({"timestamps": "nope"}, "names no stream"),
    ],
)
def test_options_that_cannot_work(lake, options, message):
    with pytest.raises(cliplake.UsageError, match=message):
        lake.select().map(np.copy, "z", **options)
