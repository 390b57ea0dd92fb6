import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import cliplake
from cliplake.query.derived.fingerprint import fingerprint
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


def interrupt(selection, folder, streams="rgb"):
    (folder / "fail").touch()
    with pytest.raises(RuntimeError, match="clip 'f2_static'"):
        selection.map(brightness(folder), "mean", streams, batch_size=2)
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
    mapped = lake.select().map(brightness(tmp_path), "mean", batch_size=2)
    assert (tmp_path / "calls").read_text() == ".."
    np.testing.assert_allclose(mapped["mean"], RGB.mean((2, 3, 4)))
    assert not list(Path(lake.location).glob("pending/*"))


def test_another_function_does_not_resume(lake, tmp_path):
    interrupt(lake.select(), tmp_path)
    mapped = lake.select().map(brightness(tmp_path, gain=2), "mean", batch_size=2)
    np.testing.assert_allclose(mapped["mean"], 2 * RGB.mean((2, 3, 4)))


def test_other_inputs_do_not_resume(lake, tmp_path):
    interrupt(lake.select().add_stream("z", RGB), tmp_path, "z")
    changed = lake.select().add_stream("z", RGB // 2, overwrite=True)
    mapped = changed.map(brightness(tmp_path), "mean", "z", batch_size=2)
    np.testing.assert_allclose(mapped["mean"], (RGB // 2).mean((2, 3, 4)))


def test_other_frames_do_not_resume(lake, tmp_path):
    interrupt(lake.select().windows(4, 8), tmp_path)
    mapped = lake.select().windows(4, 8, step=2).map(brightness(tmp_path), "mean", batch_size=2)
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


SCRIPT = """
import functools, numpy as np
WEIGHTS = np.array([1, 2])
class Model:
    scale = 3
    def __init__(self): self.bias, self.tags = 4, {"a", "b", "c"}
    @property
    def gain(self): return 5
    @staticmethod
    def offset(): return 6
    def __call__(self, x): return x * self.scale + self.bias + 7
@functools.cache
def helper(): return 8
def recursive(n): return n and recursive(n - 1)
model = Model()
def function(x, shift=9): return [model(v) @ WEIGHTS + helper() + recursive(shift) for v in x]
"""


@pytest.mark.parametrize("constant", "23456789")
def test_any_edit_changes_the_fingerprint(constant):
    def of(script):
        exec(script, namespace := {"__name__": "__main__"})
        return fingerprint(namespace["function"])

    assert of(SCRIPT) == of(SCRIPT) != of(SCRIPT.replace(constant, "0"))


def test_a_fingerprint_is_the_same_in_each_process():
    script = f"{SCRIPT}from {fingerprint.__module__} import *; print(fingerprint(function))"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1


def test_a_wrapper_does_not_hide_its_own_state():
    class Scaled:
        def __init__(self, function, gain):
            self.__wrapped__, self.gain = function, gain

    assert fingerprint(Scaled(abs, 1)) != fingerprint(Scaled(abs, 2))
    assert fingerprint(lru_cache(abs)) == fingerprint(lru_cache(abs)) != fingerprint(lru_cache(len))


def test_a_torch_model_is_known_by_its_weights():
    torch = pytest.importorskip("torch")
    models = [torch.nn.Linear(3, 2) for _ in range(3)]
    models[1].load_state_dict(models[0].state_dict())
    first, twin, other = map(fingerprint, models)
    assert first == twin != other


def test_what_cannot_be_hashed_never_resumes(caplog):
    function = partial(next, (n for n in range(3)))
    assert fingerprint(function) != fingerprint(function)
    assert "cannot resume" in caplog.text
