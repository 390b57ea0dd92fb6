"""Which array is the video, and which axis is time, where nothing says so."""

import numpy as np
import pytest

import cliplake
from cliplake.errors import SourceError, UsageError
from tests.catalog.sources.layouts.fixtures import (
    column,
    npy_bytes,
    pictures,
    same,
    stream_of,
    write_npz,
    write_tar,
    write_video,
)

VIEWS = np.stack([pictures(6, seed, 16) for seed in range(3)], axis=1)
FIELD = np.random.default_rng(0).normal(size=(6, 16, 32)).astype(np.float32)


def as_npz(source, arrays):
    write_npz(source / "a.npz", **arrays)


def as_npy(source, arrays):
    (source / "a").mkdir()
    for name, array in {"mass": 0.5, **arrays}.items():
        np.save(source / f"a/{name}.npy", array)


def with_manifest(source, arrays):
    as_npz(source, arrays)
    (source / "manifest.csv").write_text("id,path\na,a.npz\n")


def in_a_shard(source, arrays):
    as_npz(source.parent, arrays)
    write_tar(source / "0.tar", {"a.npz": (source.parent / "a.npz").read_bytes()})


SAVERS = [as_npz, as_npy, with_manifest, in_a_shard]


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_other_arrays_tell_which_axis_is_time(source, ingest, save, axis):
    saved = np.moveaxis(VIEWS, 0, axis)
    others = {"position": np.ones((6, 3)), "intrinsics": np.ones((3, 3, 3))}
    save(source, {"rgb": saved, "depth": saved[..., 0] / 2, **others})
    lake = ingest(source)
    assert column(lake, "n_frames") == [6]
    same(stream_of(lake, "a", "rgb"), VIEWS)
    same(stream_of(lake, "a", "depth"), VIEWS[..., 0] / 2)
    same(stream_of(lake, "a", "intrinsics"), others["intrinsics"])


def test_more_views_than_frames(source, ingest):
    write_npz(source / "a.npz", rgb=pictures(3))
    write_npz(source / "views.npz", rgb=VIEWS)
    (source / "manifest.csv").write_text("id,rgb,multiview\na,a.npz,views.npz\n")
    same(stream_of(ingest(source), "a", "views"), VIEWS.swapaxes(0, 1))


def test_a_video_file_tells_the_time_of_the_teachers_views(source, ingest):
    write_video(source / "a.mp4", pictures(6))
    write_npz(source / "a.npz", views=VIEWS.swapaxes(0, 1))
    same(ingest(source).select().dataset("teacher")[0]["views"], VIEWS)


def test_an_axis_of_one_is_not_time(source, ingest):
    write_npz(source / "a.npz", frames=pictures(6)[None])
    same(ingest(source).select().dataset()[0]["rgb"], pictures(6)[:, None])


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize(
    "others",
    [
        {},
        {"intrinsics": np.ones((3, 3, 3))},
    ],
    ids=["alone", "cameras"],
)
def test_a_time_axis_that_nothing_tells_is_left_to_the_user(source, ingest, save, others):
    save(source, {"rgb": VIEWS.swapaxes(0, 1), **others})
    with pytest.raises(SourceError, match=r"\(3, 6, 16, 16, 3\).*which axis is time(.|\n)*inspect"):
        ingest(source)
    recipe = str(cliplake.inspect(source)).replace('time_axis = "auto"', "time_axis = 1")
    same(stream_of(ingest(source, recipe=recipe), "a", "rgb"), VIEWS)


def test_a_stack_of_clips_is_read_by_its_index(source, ingest):
    stack, actions = VIEWS.swapaxes(0, 1), np.arange(15).reshape(3, 5)
    write_npz(source / "train.npz", obs=stack, actions=actions)
    streams = {key: {"path": "arrays_file", "index": "stack_index"} for key in ("obs", "actions")}
    lake = ingest(source, recipe={"layout": "episodes", "streams": streams})
    assert column(lake, "split") == ["train"] * 3
    same(lake.select().dataset()[2]["rgb"], stack[2])
    same(stream_of(lake, "train/1", "actions"), actions[1])


def test_draws_of_a_future_beside_a_video_stay_whole(source, ingest):
    write_npz(source / "a.npz", rgb=pictures(9), future=VIEWS)
    window = ingest(source).select("select 'a' as sample_id, 0 as start, 2 as stop")
    same(window["future"][0].read(), VIEWS)


@pytest.mark.parametrize("save", [as_npz, with_manifest, in_a_shard])
@pytest.mark.parametrize(
    "arrays",
    [
        {"u": FIELD},
        {"u": (FIELD * 999).astype(np.int16), "t": np.arange(6), "terrain": FIELD[0]},
        {"u": np.stack([FIELD, -FIELD], axis=-1)},
        {"frames": FIELD, "pressure": -FIELD},
        {"u": FIELD, "depth": -FIELD, "next_u": -FIELD},
    ],
)
def test_a_field_is_the_video_of_a_clip_that_has_no_other(source, ingest, save, arrays):
    save(source, arrays)
    same(ingest(source).select().dataset()[0]["rgb"], next(iter(arrays.values())))


def test_a_bare_npy_field_is_a_video(source, ingest):
    np.save(source / "a.npy", FIELD)
    write_tar(source.parent / "shards/0.tar", {"a.npy": npy_bytes(FIELD)})
    shard = cliplake.ingest(source.parent / "shards", source.parent / "other")
    for lake in (ingest(source), shard):
        same(lake.select().dataset()[0]["rgb"], FIELD)


@pytest.mark.parametrize(
    "arrays",
    [
        {"u": FIELD, "v": FIELD},
        {"u": FIELD, "rgb": pictures(6)},
        {"states": FIELD},
        {"u": FIELD, "actions": np.ones(20)},
    ],
)
def test_other_fields_are_not_shown_to_students(source, ingest, arrays):
    write_npz(source / "a.npz", **arrays)
    with pytest.raises(UsageError):
        ingest(source).select().dataset(streams=[next(iter(arrays))])
