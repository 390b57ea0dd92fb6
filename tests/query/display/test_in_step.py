"""Forecasts, draws, banks, slow latents and sensors each play under their own frames."""

import numpy as np

from tests.query.display.lakes import colour, lake_of, video


def frames_shown(figure, panel):
    """At each step, the frame that the panel's picture says it is, or None."""
    reds, timing = panel.pixels[:, 0, 0, 0] // 10, panel.timing
    return [
        None if timing.at(step) < 0 or timing.has_ended(step) else reds[timing.at(step)]
        for step in figure.scene.steps
    ]


def test_a_forecast_and_its_draws_begin_at_their_first_frame(tmp_path):
    window = lake_of(tmp_path, {"a": {"rgb": video(0, 24)}}).select().windows(12, stride=12)[1]
    window = window.add_stream("forecast", [video(1, 24)[16:]], first_frame=4)
    draws = np.stack([video(draw, 24)[16:] for draw in (2, 3)])
    axes = ("draw", "time", "y", "x", "channel")
    window = window.add_stream("draws", [draws], first_frame=4, axes=axes)
    figure = window.show(["rgb", "forecast", "draws"], frames=3, size=24)
    truth, *forecasts = figure.scene.groups[0].panels
    assert [panel.label for panel in forecasts] == ["forecast", "draws, draw 0", "draws, draw 1"]
    assert frames_shown(figure, truth) == list(range(12, 24))
    for panel in forecasts:
        assert frames_shown(figure, panel) == [None] * 4 + list(range(16, 24))
        assert panel.timing.captions()[0] == "frame 16"
    sheet = np.asarray(figure.sheet())
    columns = [(sheet == colour(clip, 23)).all(-1).any(0).argmax() for clip in range(4)]
    assert len(set(columns)) == 1
    assert columns[0] > 0


def test_a_bank_follows_the_past_that_its_draws_share(toy_lake):
    clip = toy_lake.select("select sample_id from futures where stream = 'rgb'")[0]
    figure = clip.show(["rgb", "futures/observation", "futures/rgb"], curves="futures/position")
    (group,) = figure.scene.groups
    rgb, past, *draws = group.panels
    assert (past.timing.positions.tolist(), past.timing.end) == (list(range(36)), 36)
    np.testing.assert_array_equal(past.pixels, rgb.pixels[:36])
    np.testing.assert_array_equal([draw.pixels for draw in draws], clip.futures["rgb"][0].read())
    line = group.charts[0].lines[1]
    assert draws[0].timing.positions.tolist() == line.positions.tolist() == list(range(36, 96))
    np.testing.assert_array_equal(line.values, clip.futures["position"][0, 1, :, 0, 0].read())
    assert clip.show("futures/rgb").scene.steps[0] == 36


def test_a_slow_stream_holds_each_row_for_its_frames(tmp_path):
    clips = lake_of(tmp_path, {"a": {"rgb": video(0, 16)}}).select()
    clips = clips.add_stream("slow", [video(1, 16)[::4]], every=4)
    figure = clips.show(["rgb", "slow"])
    assert frames_shown(figure, figure.scene.groups[0].panels[1]) == [n // 4 * 4 for n in range(16)]
    figure = clips.windows(8)[2].show(["rgb", "slow"])
    assert frames_shown(figure, figure.scene.groups[0].panels[1]) == [None, None, 4, 4, 4, 4, 8, 8]


def test_a_fast_sensor_lies_under_the_frames_of_its_times(tmp_path):
    arrays = {
        "rgb": video(0, 8),
        "clock": np.arange(8) / 8,
        "force": np.arange(32.0),
        "force_clock": np.arange(32) / 32,
    }
    streams = {"force": {"timestamps": "force_clock"}}
    clips = lake_of(tmp_path, {"a": arrays}, streams=streams, timestamps="clock").select()
    for selection, samples in ((clips, np.arange(32)), (clips.windows(3)[2], np.arange(8, 20))):
        (line,) = selection.show(["rgb", "force"]).scene.groups[0].charts[0].lines
        np.testing.assert_array_equal(line.values, samples)
        np.testing.assert_array_equal(line.positions, (samples - samples[0]) / 4)


def test_the_record_decides_how_a_stream_is_drawn_and_not_its_name(tmp_path):
    values = np.tile(np.arange(1.0, 7), (2, 6, 1))
    streams = {"depth": {"role": "labels"}, "mask": {"role": "depth"}}
    clips = lake_of(tmp_path, {"a": {"depth": values, "mask": values}}, streams=streams).select()
    assert "a colour for each id" in clips.show("depth").scene.caption
    assert "light 1 to dark 6" in clips.show("mask").scene.caption
