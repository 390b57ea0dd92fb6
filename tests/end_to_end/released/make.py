"""Writes `format-1.tar.xz`: lakes of the first release, their sources, and its answers about them.

It has been run once, and is kept to show what the archive holds. It needs commit 9683a25 installed:

    python tests/end_to_end/released/make.py
"""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import av
import numpy as np
import polars as pl
import questions
import steps

import cliplake

RECIPE = """
fps = 10
observed_frames = 6
factors = ["split", "mass"]

[clips]
files = ["manifest.jsonl"]
sample_id = "id"
family_id = "family"
objects = "things"

[streams.rgb]
path = "path"
key = "rgb"
access = "student"

[streams.action]
path = "path"
key = "action"
first_frame = 1
access = "student"

[streams.pose]
path = "path"
key = "pose"
columns = ["x", "y"]

[streams.state]
path = "state_path"
key = "*"

[[futures]]
files = ["banks.jsonl"]
bank_id = "bank"
applies_to = "clip.family_id = bank.family"

[futures.streams.bank]
path = "path"
key = "*"

[sampler]
weights = { easy = 1, hard = 3 }
"""


def pictures(number, n_frames, size):
    ramp = (np.arange(size * size * 3).reshape(size, size, 3) // 40 + 9 * number).astype(np.uint8)
    return np.stack([np.roll(ramp, frame, 0) for frame in range(n_frames)])


def write_manifest_source(folder, count):
    rows = []
    for number in range(count):
        n_frames = 8 + number % 2
        frames = np.arange(n_frames)
        np.savez_compressed(
            folder / f"c{number}.npz",
            rgb=pictures(number, n_frames, 40),
            action=np.outer(frames[1:], [1, -1]).astype(np.int8),
            pose=np.outer(frames + number, [0.5, 0.25]),
        )
        np.savez_compressed(
            folder / f"s{number}.npz",
            speed=(frames / 4 + number).astype(">f8"),
            position=np.arange(n_frames * (2 + number % 2) * 3, dtype="f4").reshape(
                n_frames, -1, 3
            ),
            depth=(pictures(number, n_frames, 12)[..., 0] / 8).astype(np.float32),
            timestamps=frames * 0.125 + number,
            lens=np.eye(3) * number,
            label=np.array(f"clip {number}"),
        )
        rows.append(
            {
                "id": f"c{number}",
                "family": f"f{number // 2}",
                "split": "train" if number < 4 else "test",
                "cohorts": ["easy", "hard"][number % 3 % 2 :],
                "mass": 0.5 * (1 + number % 2),
                "physics": {"gravity": 9.8 + number // 2},
                "things": [{"name": "ball", "size": number}, {"name": "wall", "size": 1}],
                "path": f"c{number}.npz",
                "state_path": f"s{number}.npz",
            }
        )
    banks = [{"bank": f"b{n}", "family": f"f{n}", "path": f"b{n}.npz"} for n in (0, 2)]
    for number, bank in enumerate(banks):
        np.savez_compressed(
            folder / bank["path"],
            position=np.arange(36, dtype=np.int16).reshape(4, 3, 3) + number,
            observation=pictures(number, 6, 8),
            weight=np.arange(4) / 6,
        )
    for name, lines in {"manifest.jsonl": rows, "banks.jsonl": banks}.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_episodes(folder, count):
    """As Dreamer saves them: the first action is a dummy."""
    for number in range(count):
        n_frames = 8 + number
        np.savez_compressed(
            folder / f"20240101T00000{number}-{number:032x}-{n_frames - 1}.npz",
            image=pictures(number, n_frames, 16),
            action=np.outer(np.arange(n_frames), [0.5, 1 + number]).astype(np.float32),
            reward=np.arange(n_frames, dtype=np.float32),
            is_first=np.arange(n_frames) == 0,
        )


def write_videos(folder, count):
    for number in range(count):
        with av.open(str(folder / f"v{number}.mp4"), "w") as media:
            stream = media.add_stream("mpeg4", rate=8)
            stream.height = stream.width = 32
            for frame in pictures(number, 8, 32):
                media.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            media.mux(stream.encode())


def grow_manifest_lake(source, path):
    lake = cliplake.ingest(source, path, RECIPE, catalog_only=True)
    lake.select()[:4].fetch(mode="student")
    clips = lake.select()[:3].fetch(references=True)
    clips = clips.map(lambda rgb: rgb[:, :, 0, :2, 0] / 2, "z", access="student")
    clips = clips.add_stream("latent", np.arange(6).reshape(3, 2))
    windows = questions.stored_windows(clips)
    windows.add_stream("rollout", np.arange(len(windows) * 8.0).reshape(-1, 4, 2))
    lake.select(questions.SELECTIONS["frames"])[:2].add_stream("verdict", [[1, 2, 3], [4, 5, 6]])
    lake.add_columns(pl.DataFrame({"family_id": ["f0", "f2"], "grade": ["good", "poor"]}))
    lake.add_columns(pl.DataFrame({"sample_id": ["c1", "c3"], "score": [0.5, float("nan")]}))
    lake.select()[1].add_stream("z", [np.ones((9, 2))], access="student", overwrite=True)
    return lake


def grow_episode_lake(source, path):
    lake = cliplake.ingest(source, path)
    lake.select()[1:].map(lambda rgb: rgb.mean(axis=(2, 3, 4)), "shade")
    return lake


def grow_video_lake(source, path):
    lake = cliplake.ingest(source, path, catalog_only=True)
    lake.select()[:2].fetch()
    return lake


def make(folder, write_source, count, grow):
    for name, clip_count in {"source": count, "later-source": count + 1}.items():
        (folder / name).mkdir(parents=True)
        write_source(folder / name, clip_count)
        for file in (folder / name).iterdir():
            os.utime(file, (1e9, 1e9))  # a time that the archive keeps exactly
    lake = grow(folder / "source", folder / "lake")
    numbers = range(1, lake.snapshot + 1)
    answers = {
        "snapshots": [questions.ask(cliplake.open(lake, snapshot=number)) for number in numbers],
        "files": {},
    }
    for name, selection in questions.selections(lake).items():
        path = selection.export(folder / f"{name}.jsonl")
        answers["files"][path.name] = questions.ask_of_file(lake, path)
    for step in steps.LATER_STEPS:
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(folder / "lake", Path(scratch, "lake"))
            answers[step.__name__] = questions.ask(step(copy, folder))
    (folder / "answers.json").write_text(json.dumps(answers))
    steps.move_source(folder / "lake", folder / "source", steps.NOWHERE)


if __name__ == "__main__":
    assert cliplake.__version__ == "0.1.0" and not hasattr(cliplake, "writer")
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz") as archive,
    ):
        make(Path(scratch, "manifest"), write_manifest_source, 5, grow_manifest_lake)
        make(Path(scratch, "episodes"), write_episodes, 3, grow_episode_lake)
        make(Path(scratch, "videos"), write_videos, 3, grow_video_lake)
        archive.add(scratch, ".", filter=steps.anonymous)
