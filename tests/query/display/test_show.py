import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageSequence

import cliplake
from cliplake.commands.show import show
from cliplake.errors import QueryError, ShapeError, UnknownStreamError, UsageError
from tests.query.display.lakes import colour, lake_of, video

PICTURE = np.random.default_rng(0).integers(0, 256, (4, 12, 16, 3), np.uint8)


def panels(figure):
    return [panel for group in figure.scene.groups for panel in group.panels]


def pictures(figure):
    return [panel.pixels for panel in panels(figure)]


def captions(panel):
    return panel.timing.captions()


def colours_in(image):
    return {rgb for _, rgb in image.convert("RGB").getcolors(1 << 24)}


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    first = PICTURE.transpose(0, 3, 1, 2)
    depth = np.tile(np.linspace(1, 5, 16), (4, 12, 1))
    depth[:, 0], depth[:, 1], depth[:, 2] = 1e10, np.nan, 0
    depth[:, 0, :8] = np.finfo(float).max
    flow = np.zeros((4, 12, 16, 2), np.float32)
    flow[:, 0], flow[:, 1] = (2, 0), (-2, 0)
    arrays = {
        "rgb": PICTURE,
        "first": first,
        "unit": (PICTURE / 255).astype(np.float32),
        "half": (first / 255).astype(np.float16),
        "signed": PICTURE / 127.5 - 1,
        "floats": PICTURE.astype(np.float32),
        "longs": PICTURE.astype(np.int64),
        "rgba": np.pad(PICTURE, [(0, 0)] * 3 + [(0, 1)], constant_values=255),
        "stacked": np.concatenate([first, 255 - first], 1),
        "stacked_last": np.concatenate([PICTURE, 255 - PICTURE], 3),
        "views": np.stack([PICTURE, 255 - PICTURE], 1),
        "grey": PICTURE[..., 0],
        "late": PICTURE[1:],
        "rollout": np.concatenate([PICTURE] * 3),
        "depth": depth,
        "segmentation": np.tile(np.arange(16) * 1000, (4, 12, 1)),
        "flow": flow,
        "packed_flow": np.pad(flow * 100 + 30000, [(0, 0)] * 3 + [(0, 1)]).astype(np.uint16),
        "position": np.arange(24.0).reshape(4, 2, 3),
    }
    streams = {"late": {"first_frame": 1, "timed": True}, "rollout": {"timed": False}}
    return lake_of(tmp_path_factory.mktemp("forms"), {"only": arrays}, streams=streams).select()


@pytest.mark.parametrize(
    "name", ["rgb", "first", "unit", "half", "signed", "floats", "longs", "rgba"]
)
def test_each_form_of_an_image_gives_the_same_picture(forms, name):
    np.testing.assert_array_equal(pictures(forms.show(name)), [PICTURE])


@pytest.mark.parametrize("name", ["stacked", "stacked_last", "views"])
def test_stacks_and_views_become_panels(forms, name):
    np.testing.assert_array_equal(pictures(forms.show(name)), [PICTURE, 255 - PICTURE])
    assert panels(forms.show(name))[1].label in ("channels 3-5", "view 1")


def test_an_indexed_array_shows_what_is_left(forms):
    (panel,) = panels(forms["views"][0, 1::2, 1, 2:9, ::-1].show())
    np.testing.assert_array_equal(panel.pixels, 255 - PICTURE[1::2, 2:9, ::-1])
    assert captions(panel) == ["frame 1", "frame 3"]
    np.testing.assert_array_equal(pictures(forms["first"][:, 2].show()), [PICTURE[2:3]])
    for grey in (forms["grey"], forms["rgb"][..., 0]):
        np.testing.assert_array_equal(pictures(grey.show()), [PICTURE[..., [0, 0, 0]]])


def test_streams_stay_in_step_and_an_untimed_video_plays(forms):
    early, late, rollout = panels(forms.show(["rgb", "late", "rollout"]))
    np.testing.assert_array_equal(late.pixels, early.pixels[1:])
    assert late.timing.positions.tolist() == [1, 2, 3]
    assert captions(rollout)[-1] == "step 11"


def test_depth_darkens_with_distance_and_ignores_rays_that_miss(forms):
    figure = forms.show("depth")
    frame = pictures(figure)[0][0].astype(int)
    assert not frame[:3].any()
    assert (np.diff(frame[5].sum(-1)) < 0).all()
    assert "light 1 to dark 5" in figure.scene.caption


def test_each_id_has_its_own_colour(forms):
    row = pictures(forms.show("segmentation"))[0][0, 0]
    assert not row[0].any()
    assert len(np.unique(row, axis=0)) == 16
    assert "black for 0" in forms.show("grey", colours="labels").scene.caption


@pytest.mark.parametrize("name", ["flow", "packed_flow"])
def test_opposite_flow_has_opposite_hues(forms, name):
    column = pictures(forms.show(name))[0][0, :3, 0]
    assert column.tolist() == [[255, 0, 0], [0, 255, 255], [255, 255, 255]]


def test_ranges_frames_and_curves_follow_the_items(lake, forms):
    ranges = lake.select("select 'clip2' as sample_id, 3 as start, 12 as stop, 4 as step")
    (group,) = ranges.show(curves=["height", "if(frame = 7, null, -height)"]).scene.groups
    assert group.panels[0].pixels[:, 0, 0].tolist() == [colour(2, frame) for frame in (3, 7, 11)]
    assert captions(group.panels[0]) == ["frame 3", "frame 7", "frame 11"]
    lines = [chart.lines[0].values for chart in group.charts]
    np.testing.assert_array_equal(lines, [[9, 21, 33], [-9, np.nan, -33]])
    padded = lake.select()[0].windows(3, pad=(1, 0))[0].show()
    assert captions(panels(padded)[0]) == ["frame 0", "frame 0", "frame 1"]
    singles = lake.select("select sample_id, 5 as frame from clips").show(curves="height")
    assert {tuple(colour(clip, 5)) for clip in range(6)} <= colours_in(singles.sheet())
    components = forms.show(curves="position").scene.groups[0].charts[0].lines
    np.testing.assert_array_equal([c.values for c in components], np.arange(24).reshape(4, 6).T)


def test_matched_variants_share_a_group(lake):
    matched = lake.select().matched("trajectory_id", "camera")
    front = matched.variants["camera"].to_list().index("front")
    for figure in (matched.show(), matched["rgb"].show()):
        for number, group in enumerate(figure.scene.groups):
            assert len(group.panels) == 2
            assert group.panels[front].pixels[4, 0, 0].tolist() == colour(2 * number, 4)
    group = matched.show(curves="height").scene.groups[2]
    panel, line = group.panels[front], group.charts[0].lines[front]
    assert (group.title, group.detail) == ("trajectory_id=run2", "split=test")
    assert (panel.label, panel.detail) == ("camera=front", "clip4")
    assert (line.label, line.values[1]) == ("camera=front", 5)


def test_unlabelled_variants_are_told_apart_and_sets_left_out_are_counted(lake):
    matched = lake.select()[2:5].matched("trajectory_id")
    assert panels(matched.show())[0][:2] == ("camera=front", "clip2")
    assert panels(matched.show(labels="sample_id[5]"))[1].label == "sample_id[5]=3"
    assert matched.show().scene.caption == "1 set; 1 incomplete set left out"


def test_a_single_frame_has_the_curve_of_its_clip(lake):
    figure = lake.select("select 'clip2' as sample_id, 5 as frame").show(curves="height")
    (chart,) = figure.scene.groups[0].charts
    assert (chart.ticks, figure.scene.steps.tolist()) == (("frame 0", "19"), [0])
    assert dict(zip(chart.lines[0].positions, chart.lines[0].values, strict=True))[0] == 15
    assert "frame 0" in figure.html


def test_a_long_clip_keeps_its_spikes_and_its_last_frame(tmp_path):
    force = np.zeros(5001)
    force[[1234, 3777, 4321]] = 9, -7, np.nan
    rgb = np.zeros((5001, 6, 6, 3), np.uint8)
    rgb[-1] = 255
    clips = {
        "long": {"rgb": rgb, "force": force},
        "shorter": {"rgb": rgb[-118:], "force": force[:118]},
    }
    scene = lake_of(tmp_path, clips).select().show(curves="force").scene
    (line,) = scene.groups[0].charts[0].lines
    assert len(line.values) < 1000
    np.testing.assert_array_equal(line.values, force[line.positions.astype(int)])
    assert {1234, 3777, 4321} <= set(line.positions)
    for group, last in zip(scene.groups, (5000, 117), strict=True):
        (panel,) = group.panels
        entry = panel.timing.at(scene.steps[-1])
        assert (captions(panel)[entry], panel.pixels[entry].min()) == (f"frame {last}", 255)


def test_numbers_play_as_curves_and_a_lacking_stream_is_explained(tmp_path):
    state = np.arange(12.0).reshape(6, 2)
    selection = lake_of(tmp_path, {"a": {"action": state}}).select()
    figure = selection.show("action")
    np.testing.assert_array_equal(
        [n.values for n in figure.scene.groups[0].charts[0].lines], state.T
    )
    for name in ("a.png", "a.gif", "a.html"):
        assert figure.save(tmp_path / name).stat().st_size
    both = lake_of(tmp_path / "both", {n: {"rgb": video(0, 2)} for n in "abc"}).select()
    both[0].add_stream("guess", [video(1, 2)])
    both = cliplake.open(tmp_path / "both" / "lake").select()
    for show_it in (lambda: both.show("guess"), lambda: both["guess"].show()):
        with pytest.raises(UnknownStreamError, match="2 of the selected clips"):
            show_it()


def test_a_stream_stored_for_windows_plays_beside_its_source(tmp_path):
    windows = lake_of(tmp_path, {"a": {"rgb": video(1, 12)}}).select().windows(4, stride=8)
    windows = windows.add_stream("guess", windows["rgb"].read() / 255)
    source, guess = panels(windows[1].show(["rgb", "guess"]))
    np.testing.assert_array_equal(guess.pixels, source.pixels)
    assert captions(guess) == [f"frame {frame}" for frame in range(8, 12)]


def test_future_draws_play_side_by_side(toy_lake):
    banks = toy_lake.select("select sample_id from futures where stream = 'rgb'").futures["rgb"]
    np.testing.assert_array_equal(pictures(banks[0].show()), banks[0].read())


def test_long_noisy_clips_stay_within_the_budget(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 128, 128, 3), np.uint8)
    lake = lake_of(tmp_path, {"noise": {"rgb": noise}})
    many = lake.select("select 'noise' as sample_id from range(100)", duplicates="keep")
    figure = many.show()
    assert figure.scene.caption == "the first 16 of 100 clips; one frame in 4"
    np.testing.assert_array_equal(pictures(figure)[0], noise[[*range(0, 300, 4), 299]])
    assert len(figure.html) < 5_000_000


def test_large_pictures_shrink_by_averaging_but_ids_do_not(tmp_path):
    stripes = np.tile(np.array([0, 200], np.uint8), (2, 64, 32))
    arrays = {"rgb": np.stack([stripes] * 3, -1), "mask": stripes}
    selection = lake_of(tmp_path, {"a": arrays}).select()
    rgb, mask = pictures(selection.show(["rgb", "mask"], size=32))
    np.testing.assert_array_equal(rgb, np.full((2, 32, 32, 3), 100))
    np.testing.assert_array_equal(mask[0, 0, 0], pictures(selection.show("mask"))[0][0, 0, 1])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda s: s[:0].show(), UsageError, "nothing to show"),
        (lambda s: s["rgb"][:0].show(), UsageError, "nothing to show"),
        (lambda s: s.show([]), UsageError, "name a stream"),
        (lambda s: s.show("rbg"), UnknownStreamError, "did you mean 'rgb'"),
        (lambda s: s["rgb"][0, 1, 3].show(), ShapeError, "neither pictures nor numbers"),
        (lambda s: s.show(limit=0), UsageError, "limit"),
        (lambda s: s[[0] * 99].show(limit=99, size=1024), UsageError, "lower `size`"),
        (lambda s: s[[0] * 300].show("views", limit=300), UsageError, "at most 512 panels"),
        (lambda s: s.show(curves="speed"), QueryError, "speed"),
        (lambda s: s.show(curves="sample_id"), UsageError, "give numbers"),
        (lambda s: s.show(labels="nope"), UsageError, "no column 'nope'"),
        (lambda s: s.show("depth", colours="flow"), ShapeError, "flow needs two"),
        (lambda s: s.show().save("sheet.bmp"), UsageError, "must end in"),
        (lambda s: s.show().save(f"{__file__}/sheet.png"), UsageError, "cannot write"),
    ],
)
def test_mistakes_are_explained(forms, call, error, words):
    with pytest.raises(error, match=words):
        call(forms)


def test_command_writes_a_sheet_and_an_animation(lake, tmp_path):
    def run(name, *options):
        arguments = [lake.location, "from clips limit 4", "-o", str(tmp_path / name), *options]
        assert CliRunner().invoke(show, arguments, catch_exceptions=False).exit_code == 0
        return Image.open(tmp_path / name)

    with run("sheet.png", "--frames", "2", "--limit", "3") as sheet:
        shown = colours_in(sheet) & {tuple(colour(c, f)) for c in range(6) for f in range(20)}
    assert shown == {tuple(colour(clip, frame)) for clip in range(3) for frame in (0, 19)}
    with run("a.gif", "--same", "trajectory_id", "--vary", "camera", "--curve", "height") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (20, 50)
        for number, frame in enumerate(ImageSequence.Iterator(gif)):
            errors = np.abs(np.asarray(frame.convert("RGB"), int) - colour(3, number)).max(-1)
            assert (errors <= 8).sum() >= 128 * 96


def test_a_single_frame_clip_has_every_output(tmp_path):
    figure = lake_of(tmp_path, {"名前": {"rgb": video(1, 1)}}).select().show()
    for name in ("a.png", "a.gif"):
        with Image.open(figure.save(tmp_path / name)) as image:
            assert tuple(colour(1, 0)) in colours_in(image)
    assert "名前" in figure.save(tmp_path / "a.html").read_text(encoding="utf-8")


FULL_DISK = """
import resource, sys, cliplake
lake = cliplake.open(sys.argv[1])
figure, audit = lake.select()[:1].show(), lake.audit()
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for what, path in zip([audit, figure, figure, figure], sys.argv[2:]):
    try:
        what.save(path)
    except cliplake.UsageError as error:
        print(error)
"""


def test_a_save_to_an_address_makes_no_folder(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for result in (lake.select()[:1].show(), lake.audit()):
        with pytest.raises(UsageError, match="is an address"):
            result.save("s3://bucket/page.html")
    assert not list(tmp_path.iterdir())


def test_a_save_that_runs_out_of_room_keeps_the_older_file(lake, tmp_path):
    paths = [tmp_path / name for name in ("audit.html", "a.html", "a.png", "a.gif")]
    for path in paths:
        path.write_text("older")
    command = [sys.executable, "-B", "-c", FULL_DISK, lake.location, *paths]
    messages = subprocess.check_output(command, text=True)
    assert all(f"cannot write {path}: File too large" in messages for path in paths)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "older")


@pytest.mark.parametrize("name", ["metaworld-npz", "bair-fractal-npz"])
def test_real_images_keep_their_values(shared_data, tmp_path, name):
    lake = cliplake.ingest(shared_data / "real" / name, tmp_path / "lake", catalog_only=True)
    selection = lake.select()[:2].fetch()
    for item, group in zip(selection, selection.show(size=512).scene.groups, strict=True):
        stored = item["rgb"][0].read()
        expected = stored.transpose(0, 2, 3, 1) if name == "metaworld-npz" else stored
        np.testing.assert_array_equal(np.concatenate([p.pixels for p in group.panels], 3), expected)
