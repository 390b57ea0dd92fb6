"""What a stream is taken to be, where the recipe says nothing, and where it does."""

import json

import numpy as np
import pytest
import xxhash

import cliplake
from tests.sources import RECIPE, write_source

T = 12
GUESSES = {
    "rgb": (np.zeros((T, 16, 16, 3), np.uint8), "video", "time y x channel"),
    "stacked": (np.zeros((T, 9, 16, 16), np.uint8), "video", "time channel y x"),
    "views": (np.zeros((T, 2, 16, 16, 3), np.uint8), "video", "time view y x channel"),
    "depth": (np.zeros((T, 16, 16), np.float32), "depth", "time y x"),
    "seg": (np.zeros((T, 16, 16), np.int32), "labels", "time y x"),
    "flow": (np.zeros((T, 16, 16, 2), np.float32), "flow", "time y x channel"),
    "action": (np.zeros((T - 1, 4)), "action", "time value"),
    "control_points": (np.zeros((T, 20, 3)), "data", "time object value"),
    "state": (np.zeros((T + 1, 8, 13)), "data", "time object value"),
    "intrinsics": (np.zeros((3, 3)), "camera", "row column"),
    "gravity": (np.zeros(()), "data", ""),
}


def ingested(tmp_path, arrays, recipe=RECIPE):
    return cliplake.ingest(
        write_source(tmp_path / "source", [arrays] * 2), tmp_path / "lake", recipe
    )


def records(lake):
    return {row["stream"]: row for row in lake.sql("from streams").rows(named=True)}


def test_guesses_are_recorded_as_guesses(tmp_path):
    found = records(ingested(tmp_path, {name: guess[0] for name, guess in GUESSES.items()}))
    assert {name: (r["role"], " ".join(r["axes"])) for name, r in found.items()} == {
        name: guess[1:] for name, guess in GUESSES.items()
    }
    assert found["rgb"]["guessed"] == ["role", "axes", "timed"]
    assert [name for name, record in found.items() if record["access"] == "student"] == ["rgb"]


def test_a_recipes_words_place_rows_on_their_frames(tmp_path):
    words = '[streams.z]\npath = "path"\nfirst_frame = 2\nevery = 4\nunit = "m"\nrole = "action"'
    lake = ingested(tmp_path, {"rgb": GUESSES["rgb"][0], "z": np.arange(3)}, RECIPE + words)
    query = "select frame, z from frames where z is not null and sample_id = 'c0' order by frame"
    assert lake.sql(query).rows() == [(2, 0), (6, 1), (10, 2)]
    assert [records(lake)["z"][word] for word in ("role", "unit", "guessed")] == [
        "action",
        "m",
        ["axes", "access"],
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ('axes = ["time"]', "must name 2"),
        ('axes = ["value", "time"]', 'must start with "time"'),
        ('timestamps = "t"\nevery = 2', "not both"),
        ('timestamps = "t"', "no stream 't'"),
        ('role = "robot"', "Invalid enum value"),
    ],
)
def test_words_that_cannot_hold_are_refused(tmp_path, words, message):
    arrays = {"rgb": GUESSES["rgb"][0], "z": np.zeros((T, 2))}
    with pytest.raises(cliplake.RecipeError, match=message):
        ingested(tmp_path, arrays, f'{RECIPE}[streams.z]\npath = "path"\n{words}')


def test_sql_sees_the_state_after_the_last_frame(tmp_path):
    lake = ingested(tmp_path, {"rgb": GUESSES["rgb"][0], "success": np.arange(T + 1) // T})
    assert lake.sql("select max(success), max(frame) from frames").row(0) == (1, T)
    assert lake.select().windows(4)["rgb"].read().shape[:2] == (2 * (T - 3), 4)


def test_a_sensor_keeps_its_own_times_and_the_video_gives_the_frames_theirs(tmp_path):
    video_times = 5 + np.arange(T) / 30
    sensor = {"timestamps": 5 + np.arange(5 * T) / 150, "touch": np.zeros((5 * T, 3))}
    lake = ingested(tmp_path, {"rgb": GUESSES["rgb"][0], "rgb_timestamps": video_times} | sensor)
    assert [records(lake)["touch"][word] for word in ("timed", "timestamps")] == [
        True,
        "timestamps",
    ]
    times = lake.sql("select time from frames where sample_id = 'c0' order by frame")["time"]
    assert times.to_list() == video_times.tolist()


def test_a_frame_that_its_clock_missed_has_no_time(tmp_path):
    lake = ingested(tmp_path, {"rgb": GUESSES["rgb"][0], "timestamps": 1000.0 + np.arange(T - 1)})
    times = lake.sql("select time from frames where sample_id = 'c0' order by frame")["time"]
    assert times.to_list()[-2:] == [1000.0 + T - 2, None]


def test_a_key_from_a_newer_release_is_not_taken_for_damage(tmp_path):
    ingested(tmp_path, {"rgb": GUESSES["rgb"][0]})
    path = tmp_path / "lake/snapshots/00000001.json"
    snapshot = json.loads(path.read_text())["snapshot"]
    snapshot["sources"][""]["recipe"]["novelty"] = True
    body = json.dumps(snapshot)
    checksum = xxhash.xxh3_128_hexdigest(body.encode())
    path.write_text(f'{{"format_version":2,"xxh3":"{checksum}","snapshot":{body}}}')
    files = sorted((tmp_path / "lake").rglob("*"))
    for call in (cliplake.open, cliplake.gc, lambda lake: cliplake.verify(lake, repair=True)):
        with pytest.raises(cliplake.LakeError, match=r"newer release.*novelty") as refusal:
            call(tmp_path / "lake")
        assert not isinstance(refusal.value, cliplake.DamageError)
    assert sorted((tmp_path / "lake").rglob("*")) == files
