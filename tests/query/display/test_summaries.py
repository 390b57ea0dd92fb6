import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import cliplake
from cliplake.errors import DamageError
from tests.query.display.lakes import lake_of, video
from tests.storage.video.videos import encoded


def fact(described, name):
    (line,) = [line for line in repr(described).splitlines() if line.startswith(f"  {name} ")]
    return line.removeprefix(f"  {name} ").strip()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_lake_counts_agree_with_sql(toy_lake):
    families, clips, frames = toy_lake.sql(
        "select count(distinct family_id), count(*), sum(n_frames) from clips"
    ).row(0)
    assert fact(toy_lake, "holds") == f"{families} families, {clips} clips, {frames:,} frames"
    for split, count in toy_lake.sql("select split, count(*) from clips group by all").rows():
        assert f"{split} ({count})" in fact(toy_lake, "split")
    assert "names no families" not in repr(toy_lake)


def test_each_stream_has_its_record_with_the_guesses_marked(tmp_path):
    stated = {"role": "action", "axes": ["time", "joint"], "access": "student", "unit": "N"}
    streams = {"push": stated | {"first_frame": 1, "every": 2}}
    clips = {"a": {"rgb": video(0, 8), "push": np.zeros((4, 2)), "mass": np.ones(3)}}
    lake = lake_of(tmp_path, clips, streams=streams)
    push, rgb, mass = (re.split("  +", fact(lake, name)) for name in ("push", "rgb", "mass"))
    assert push == ["action", "(time 4, joint 2)", "float64 in N", "1, 3, …", "student", "1"]
    assert rgb[:2] == ["video?", "(time 8, y 18, x 24, channel 3)?"]
    assert mass[3] == "static?"


def test_a_compressed_stream_is_marked_with_the_call_that_stores_a_fast_copy(tmp_path, toy_lake):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "a.mp4").write_bytes(encoded("h264", count=4))
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    assert fact(lake, "video").endswith("(compressed: h264)")
    exec(re.search("sel.add_stream.*", repr(lake))[0], {"sel": lake.select()})
    assert fact(lake, "rgb128").endswith("1 (derived)")
    assert "compressed" not in repr(toy_lake)


def test_how_much_is_fetched(toy_source, tmp_path):
    lake = cliplake.ingest(toy_source, tmp_path / "lake", catalog_only=True)
    assert fact(lake, "fetched").startswith("0 of ")
    assert fact(lake, "rgb").endswith("0 of 76")
    lake.select()[:3].fetch("rgb")
    assert fact(lake, "fetched").startswith("6 of ")  # with each clip's metadata.json
    assert fact(lake, "rgb").endswith("3 of 76")
    assert fact(lake.select()[2:7], "fetched") == "rgb of 1 of 5 clips"


def test_groups_windows_and_empty_selections(lake):
    assert repr(lake.select("from families")).startswith("Selection: 2 families → 6 clips")
    windows = lake.select().windows(10)
    assert repr(windows).startswith("Selection: 48 ranges")
    assert fact(windows, "covers") == "2 families, 6 clips, 480 frames"
    assert fact(windows, "split") == "train (44), test (4)"
    assert repr(windows).endswith("… 43 more")
    assert fact(windows[:0], "covers") == "0 families, 0 clips, 0 frames"


def test_items_too_short_for_a_window_are_counted(lake):
    assert fact(lake.select().windows(7, step=2), "left out") == "2 items too short for one window"
    assert "left out" not in repr(lake.select().windows(6, step=2))


def test_a_selection_counts_by_the_columns_of_its_query(lake):
    selection = lake.select("select sample_id, trajectory_id as family_id, 'a' as split from clips")
    assert fact(selection, "covers").startswith("3 families")
    assert fact(selection, "split") == "a (6)"


def test_dropped_clips_are_not_counted(tmp_path):
    clips = {name: {"split": name, "rgb": video(0, 2)} for name in ("train", "val", "test")}
    lake = lake_of(tmp_path, clips)
    lake.drop(lake.select("from clips where split = 'val'"))
    assert fact(lake, "holds") == "2 families, 2 clips, 4 frames"
    assert fact(lake, "split") == "train (1), test (1)"
    assert fact(lake, "fetched").startswith("2 of 2 ")


def test_matched_sets_name_their_variants_and_gaps(lake):
    matched = lake.select()[:5].matched("trajectory_id", "camera")
    assert repr(matched).startswith("Matched: 2 sets × 2 variants")
    assert "front" in fact(matched, "vary")
    assert "1 incomplete set left out" in repr(matched)


def test_array_says_what_a_read_takes(lake):
    rgb = lake.select()["rgb"]
    assert repr(rgb[:4]) == "LazyArray: rgb (4, 20, 18, 24, 3) uint8, 104 kB to read"
    assert "(6, None, 18, 24, 3)" in repr(rgb)
    assert "read_padded" in rgb._repr_html_()


def test_no_repr_reads_frames_and_markup_stays_text(frameless_lake):
    selection = frameless_lake.select()
    with pytest.raises(DamageError):
        selection["rgb"][0].read()
    assert "(6, None" in Page(selection["rgb"]._repr_html_()).text
    for described in (frameless_lake, selection, selection.matched("trajectory_id", "camera")):
        page = Page(described._repr_html_())
        assert "</script>" in page.text
        assert not page.tags & {"img", "script"}
        assert "\x1b" not in repr(described)


def test_size_is_bounded_and_missing_families_are_reported(tmp_path):
    clips = {
        f"{n}{'x' * 5000}": {"note": f"{n}{'y' * 5000}", "rgb": video(0, 2)} for n in range(30)
    }
    lake = lake_of(tmp_path, clips, factors=["note"])
    for described in (lake, lake.select()):
        assert len(repr(described)) < 2000
        assert len(described._repr_html_()) < 5000
        assert "names no families" in repr(described)
        assert "24 more" in repr(described)


def test_a_repr_loads_neither_duckdb_nor_pillow(lake):
    code = (
        "import sys, cliplake; lake = cliplake.open(sys.argv[1]); repr(lake); repr(lake.select());"
        "print(*{'duckdb', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, lake.location]).strip() == b""
