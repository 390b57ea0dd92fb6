import itertools

import numpy as np
import pytest

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source


def ingest(tmp_path, clips, recipe=RECIPE, **options):
    return cliplake.ingest(
        write_source(tmp_path / "source", clips), tmp_path / "lake", recipe, **options
    )


def timed(lake):
    return {name for name, info in lake._engine.snapshot.streams.items() if info.timed}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[::2])
def test_the_order_of_fetches_makes_no_difference(tmp_path, order):
    clips = [clip_arrays(number, length) for number, length in enumerate((3, 4, 9))]
    lake = ingest(tmp_path, clips, catalog_only=True)
    for stream, number in itertools.product(("arrays", "rgb"), order):
        lake.select()[number].fetch(stream)
    assert timed(lake) == {"rgb", "speed", "position", "action"}
    assert lake.sql("select n_frames from clips")["n_frames"].to_list() == [3, 4, 9]
    assert lake.sql("select count(*), count(speed), count(action) from frames").row(0) == (
        16,
        16,
        13,
    )


def test_one_cut_off_recording_leaves_a_signal_timed(tmp_path):
    clips = [clip_arrays(number) for number in range(3)]
    clips[1]["speed"] = clips[1]["speed"][:7]
    assert ingest(tmp_path, clips).sql("select count(speed) from frames").item() == 31


def test_a_picture_does_not_set_the_length(tmp_path):
    clips = [{"goal": np.zeros((16, 16, 3), np.uint8), "state": np.ones((n, 2))} for n in (8, 9)]
    lake = ingest(tmp_path, clips, RECIPE.replace('key = "rgb"', 'key = "rgb"\noptional = true'))
    assert (timed(lake), lake.select().table["n_frames"].to_list()) == ({"state"}, [8, 9])


def test_whole_numbers_beside_floats_stay_a_column(tmp_path):
    clips = [clip_arrays(0), clip_arrays(1) | {"speed": np.zeros(12, np.int64)}]
    lake = ingest(tmp_path, clips)
    assert (
        lake.sql("select sum(speed) from frames").item()
        == 66
        == lake.select()["speed"].read().sum()
    )


def test_a_signal_at_another_rate_never_reaches_a_student_whole(tmp_path):
    recipe = "observed_frames = 5\n" + RECIPE + '[streams.imu]\npath = "path"\naccess = "student"\n'
    clips = [clip_arrays(0) | {"imu": np.arange(24)}]
    with pytest.raises(cliplake.UsageError, match="timed=false"):
        ingest(tmp_path, clips, recipe).select().dataset(streams=["rgb", "imu"])
    declared = ingest(tmp_path, clips, recipe + "timed = false").select()
    assert declared.dataset(streams=["rgb", "imu"])[0]["imu"].shape == (24,)
    latents = declared.add_stream("latent", np.ones((1, 6, 2)), access="student")
    with pytest.raises(cliplake.UsageError, match="cannot be cut off"):
        latents.dataset(streams=["latent"])


def test_a_small_lake_keeps_what_the_whole_one_knew(tmp_path):
    lake = ingest(tmp_path, [clip_arrays(0, 3), clip_arrays(1, 9)])
    assert timed(cliplake.open(lake.select()[0].export(tmp_path / "part", to="lake"))) == timed(
        lake
    )
