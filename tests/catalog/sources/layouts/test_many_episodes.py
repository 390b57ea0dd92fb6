"""Files that hold many episodes."""

import h5py
import numpy as np
import pytest

import cliplake
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import column, pictures, same, stream_of, write_npz

STACK = np.stack([pictures(10, seed, 16) for seed in range(5)])
ACTIONS = np.arange(100.0).reshape(5, 10, 2)


def write_h5(path, **arrays):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.update(arrays)


def write_folder(path, **arrays):
    path.with_suffix("").mkdir()
    for name, array in arrays.items():
        np.save(path.with_suffix("") / name, array)


@pytest.mark.parametrize("write", [write_npz, write_h5, write_folder])
@pytest.mark.parametrize(("axis", "steps"), [(0, 10), (0, 9), (1, 9)])
def test_a_stack_along_an_axis(source, ingest, write, axis, steps):
    arrays = {"frames": STACK, "actions": ACTIONS[:, :steps]}
    arrays = {key: np.moveaxis(array, 0, axis) for key, array in arrays.items()}
    write(source / "train.npz", **arrays, mass=np.arange(5) / 2)
    lake = ingest(source)
    same(lake.select()["rgb"].read(), STACK)
    same(lake.select()["actions"].read(), ACTIONS[:, :steps])
    assert lake.sql("select sample_id, split, mass from clips").row(3) == ("train/3", "train", 1.5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("stack", [STACK, STACK[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("with_draft", [False, True])
def test_two_readings_stop_the_ingest(source, ingest, axis, stack, with_draft):
    np.save(source / "a.npy", stack)
    line = f'episodes = "axis {axis}"'
    with pytest.raises(SourceError, match=f"{line}  # {stack.shape[axis]} episodes"):
        ingest(source)
    recipe = f"{line}\n{cliplake.inspect(source)}" if with_draft else line
    clips = ingest(source, recipe=recipe).select()
    same(clips.dataset()[3]["rgb"], stack.take(3, axis))


def test_frames_that_change_slowly_on_the_first_axis_are_not_taken_for_episodes(source, ingest):
    by_time = np.arange(5)[:, None] + 20 * np.arange(10)
    frames = np.broadcast_to(by_time[..., None, None, None], STACK.shape).astype(np.uint8)
    write_npz(source / "a.npz", frames=frames, actions=ACTIONS)
    with pytest.raises(SourceError, match='episodes = "axis 1"'):
        ingest(source)


@pytest.mark.parametrize("write", [write_npz, write_h5])
@pytest.mark.parametrize("key", ["{name}_{at}", "{name}{at}", "{at:03}_{name}", "ep{at}_{name}"])
def test_numbered_keys(source, ingest, write, key):
    both = {"rgb": STACK, "actions": ACTIONS}
    arrays = {key.format(name=name, at=at): both[name][at] for name in both for at in range(5)}
    write(source / "a.npz", **arrays, scale=np.ones(3))
    clips = ingest(source).select()
    same(clips["rgb"].read(), STACK)
    same(clips["actions"].read(), ACTIONS)
    assert clips["scale"].shape == (5, 3)


def test_numbered_keys_with_one_list_of_actions_are_one_episode(source, ingest):
    write_npz(source / "a.npz", image_0=STACK[0], image_1=STACK[1], action=ACTIONS[0])
    assert column(ingest(source), "sample_id") == ["a"]


def test_arrays_without_names(source, ingest):
    np.savez(source / "a.npz", *STACK)
    with pytest.raises(SourceError, match='episodes = "numbered keys"  # 5 episodes'):
        ingest(source)
    same(ingest(source, recipe={"episodes": "numbered keys"}).select()["rgb"].read(), STACK)


def test_groups_of_any_name(source, ingest):
    both = {"rgb": STACK, "action": ACTIONS}
    write_h5(source / "a", **{f"{g}/{k}": both[k][at] for k in both for at, g in enumerate("xyz")})
    same(stream_of(ingest(source), "y", "rgb"), STACK[1])


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": np.arange(10) == 3, "timeouts": np.arange(10) == 9},
        {"is_first": np.isin(np.arange(10), [0, 4])},
        {"episode_index": np.repeat([7, 8], [4, 6])},
    ],
)
def test_episodes_end_to_end(source, ingest, marks):
    write_h5(source / "a", pixels=STACK[0], actions=ACTIONS[0], **marks)
    lake = ingest(source)
    assert column(lake, "n_frames") == [4, 6]
    same(stream_of(lake, "a/1", "rgb"), STACK[0, 4:])


def test_done_that_stays_on_cuts_nothing(source, ingest):
    write_npz(source / "a.npz", pixels=STACK[0], done=np.arange(10) > 7)
    assert column(ingest(source), "n_frames") == [10]


def test_the_well(source, ingest):
    density = np.random.default_rng(0).random((4, 4, 16, 24), np.float32)
    datasets = {
        "dimensions/time": (np.arange(4) / 2, False, True),
        "scalars/tcool": (0.03, False, False),
        "scalars/mass": (np.arange(4.0), True, False),
        "scalars/energy": (np.arange(4.0) + 5, False, True),
        "t0_fields/density": (density, True, True),
        "t0_fields/wall": (density[:, 0], True, False),
        "t1_fields/velocity": (np.stack([density, -density], axis=-1), True, True),
    }
    (source / "valid").mkdir()
    with h5py.File(source / "valid/a.hdf5", "w") as file:
        for key, (values, by_sample, by_time) in datasets.items():
            file[key] = values
            file[key].attrs.update(sample_varying=by_sample, time_varying=by_time)
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
    lake = ingest(source)
    assert lake.sql("select split, tcool, mass from clips").row(2) == ("valid", 0.03, 2)
    same(lake.select().dataset()[2]["rgb"], density[2])
    same(lake.select()["t0_fields/wall"].read(), density[:, 0])
    assert lake.sql('select max(time), max("scalars/energy") from frames').row(0) == (1.5, 8)
