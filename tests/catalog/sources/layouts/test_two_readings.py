"""Sources whose shapes and names fit more than one way of making clips."""

import numpy as np
import pytest

import cliplake
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import write_tree
from tests.catalog.sources.layouts.fixtures import (
    column,
    encode_image,
    pictures,
    same,
    stream_of,
    write_npz,
)

FRAMES = pictures(24, size=16)
STARTS = np.array([0, 8, 16])


def walks(*shape):
    """Smooth along the second axis."""
    random = np.random.default_rng(0)
    return random.normal(size=(shape[0], 1, *shape[2:])) + random.random(shape).cumsum(1) / 50


def write_sequence(source, folder, frames):
    write_tree(source, {f"{folder}/{at:04}.png": encode_image(f) for at, f in enumerate(frames)})


@pytest.mark.parametrize("names", [["all"], ["train", "test"], ["part0", "part1"]])
@pytest.mark.parametrize("shape", [(6, 20, 4), (6, 20, 10, 3), (6, 20, 17)])
def test_a_bare_stack_of_states_stops_the_ingest(source, ingest, names, shape):
    for name in names:
        write_npz(source / f"{name}.npz", states=walks(*shape))
    with pytest.raises(SourceError, match=r'"axis 0"  # 6 episodes of 20(.|\n)*"files"'):
        ingest(source)
    lake = ingest(source, recipe='episodes = "axis 0"')
    assert column(lake, "n_frames") == [20] * 6 * len(names)
    same(stream_of(lake, f"{names[0]}/4", "states"), walks(*shape)[4])


def test_one_file_whose_values_tell_nothing(source, ingest):
    np.save(source / "a.npy", np.random.default_rng(0).random((6, 20, 4)))
    with pytest.raises(SourceError, match='episodes = "axis 0"'):
        ingest(source)
    assert column(ingest(source, recipe='episodes = "files"'), "sample_id") == ["a"]


@pytest.mark.parametrize("is_smooth", [False, True])
def test_episodes_of_many_objects_stay_whole(source, ingest, caplog, is_smooth):
    noise = np.random.default_rng(0).random((20, 12, 3))
    for name in "abc":
        states = walks(12, 20, 3).swapaxes(0, 1) if is_smooth else noise
        write_npz(source / f"{name}.npz", states=states)
    assert column(ingest(source), "n_frames") == [20] * 3
    assert 'one episode of 20 frames. If it holds many:\nepisodes = "axis 0"' in caplog.text


@pytest.mark.parametrize(
    "index",
    [
        np.c_[STARTS, [8, 8, 8]],
        np.c_[STARTS, STARTS + 8],
        np.stack([np.c_[STARTS, [5, 5, 5]], np.c_[STARTS + 5, [3, 3, 3]]]),
    ],
    ids=["lengths", "ends", "context and future"],
)
def test_an_index_cuts_the_frames(source, ingest, index):
    write_npz(source / "a.npz", clips=index, raw_data=FRAMES)
    same(ingest(source).select()["rgb"].read(), FRAMES.reshape(3, 8, 16, 16, 3))


@pytest.mark.parametrize(("name", "length"), [("clips", 6), ("phases", 8)])
def test_an_index_with_gaps_or_another_name_stops_the_ingest(source, ingest, name, length):
    write_npz(source / "a.npz", rgb=FRAMES, **{name: np.c_[STARTS, [length] * 3]})
    with pytest.raises(SourceError, match=r'"flags"(.|\n)*"files"'):
        ingest(source)
    same(stream_of(ingest(source, recipe='episodes = "flags"'), "a/1", "rgb"), FRAMES[8:][:length])


def test_the_phases_of_episodes_cut_nothing(source, ingest, caplog):
    for name in "ab":
        write_npz(source / f"{name}.npz", rgb=FRAMES, phases=np.c_[STARTS, STARTS + 8])
    assert column(ingest(source), "n_frames") == [24, 24]
    assert 'episodes = "flags"' in caplog.text


@pytest.mark.parametrize("others", [["clean", "final"], ["rgb"], ["rgb", "depth"]])
@pytest.mark.parametrize("folder", ["occlusions", "invalid"])
def test_parallel_folders_of_any_name(source, ingest, caplog, others, folder):
    for name in ("alley", "cave"):
        for other in others:
            write_sequence(source, f"{other}/{name}", FRAMES[:4])
        write_sequence(source, f"{folder}/{name}", FRAMES[:3, ..., 0])
    lake = ingest(source)
    assert column(lake, "sample_id") == ["alley", "cave"]
    same(stream_of(lake, "cave", folder), FRAMES[:3, ..., 0])
    same(stream_of(lake, "cave", "rgb"), FRAMES[:4])
    assert 'episodes = "files"' in caplog.text


@pytest.mark.parametrize(("recipe", "count"), [(None, 4), ('episodes = "parallel folders"', 2)])
def test_classes_that_reuse_names_stay_apart(source, ingest, recipe, count):
    for folder in ("push/0", "push/1", "pull/0", "pull/1"):
        write_sequence(source, folder, FRAMES[:3])
    assert 'episodes = "parallel folders"' in cliplake.inspect(source).checks[0]
    assert len(column(ingest(source, recipe=recipe), "sample_id")) == count


def test_splits_that_reuse_names_raise_no_doubt(source, ingest):
    for name in range(3):
        for split in ("train", "test"):
            write_sequence(source, f"{split}/{name}", FRAMES[: 2 + name])
    assert not cliplake.inspect(source).checks
    assert len(column(ingest(source), "sample_id")) == 6
