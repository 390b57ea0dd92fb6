import tarfile
from collections import Counter
from hashlib import sha256

import numpy as np
import pytest
from click.testing import CliRunner

import cliplake
from cliplake.commands.demo import demo
from cliplake.demo import tour, write_toy
from cliplake.demo.toy_plan import FULL_SCALE, plan_banks, plan_clips
from tests.end_to_end.cards.toy import read_jsonl, toy_arrays, toy_members, toy_rows


def test_the_index_names_live_copies_and_stale_ones_remain(toy_source):
    members, index = toy_members(toy_source), read_jsonl(toy_source / "asset_index.jsonl")
    assert len(members) == len(index)
    assert all(sha256(members[row["path"]]).hexdigest() == row["sha256"] for row in index)
    stale = set()
    for name, digest in {(row["archive"], row["archive_sha256"]) for row in index}:
        assert sha256((toy_source / name).read_bytes()).hexdigest() == digest
        with tarfile.open(toy_source / name) as archive:
            stale |= {m.name for m in archive if archive.extractfile(m).read() != members[m.name]}
    assert {name.rpartition("/")[2] for name in stale} == {"rgb.npz", "metadata.json"}


def test_rerenders_share_physics_and_points_reproject(toy_source):
    arrays, positions = toy_arrays(toy_source), {}
    for row in toy_rows(toy_source).values():
        position = arrays(row["state_path"])["position"]
        assert np.array_equal(positions.setdefault(row["trajectory_id"], position), position)
        if "points_path" in row:
            points, camera = arrays(row["points_path"]), arrays(row["camera_path"])
            world = np.pad(points["points_3d"], ((0, 0), (0, 0), (0, 1)), constant_values=1)
            seen = world @ (camera["intrinsics"] @ camera["extrinsics"]).swapaxes(1, 2)
            assert np.abs(seen[..., :2] / seen[..., 2:] - points["points_2d"]).max() < 1e-3
    assert len({position.tobytes() for position in positions.values()}) == len(positions)


def test_a_bank_continues_its_canonical_render(toy_source):
    arrays, rows = toy_arrays(toy_source), toy_rows(toy_source)
    banks = read_jsonl(toy_source / "references/banks.jsonl")
    assert [bank["strength"] for bank in banks] == [0, 1]
    for bank in banks:
        rgb = arrays(rows[bank["sample_id"]]["rgb_path"])["rgb"]
        observed, futures = (arrays(bank[f"{k}_path"])["rgb"] for k in ("observation", "rgb"))
        np.testing.assert_array_equal(observed, rgb[: len(observed)])
        coincide = [np.array_equal(draw, rgb[len(observed) :]) for draw in futures]
        assert coincide == [bank["strength"] == 0] * bank["n_rgb_draws"]


def test_the_full_plan_has_the_published_counts():
    core, extension = plan_clips(FULL_SCALE)
    clips = core + extension
    assert (len(core), len({row["sample_id"] for row in clips})) == (207_000, 237_150)
    assert len({(row["family_id"], row["split"]) for row in clips}) == 11_904
    assert tuple(map(len, plan_banks(core, extension))) == (1200, 144)
    assert Counter(row["abcd_group"] for row in extension)["A"] == 216
    assert sum(row["n_views"] == 1 for row in extension) == 36
    assert sum("history" in row["cohorts"] for row in extension) == 432


def test_the_demo_runs_twice_and_keeps_what_was_added(tmp_path, monkeypatch):
    monkeypatch.setattr(tour, "write_toy", lambda folder, **_: write_toy(folder, size=8))
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "cliplake-demo"
    first = CliRunner().invoke(demo, catch_exceptions=False)
    assert "12 clips of 2 families" in first.output
    exported = (folder / "selection.jsonl").read_bytes()

    lake = cliplake.open(folder / "lake")
    chosen, rows = lake.load_selection(folder / "selection.jsonl"), toy_rows(folder / "source")
    arrays = toy_arrays(folder / "source")
    expected = [arrays(rows[name]["rgb_path"])["rgb"] for name in chosen.table["sample_id"]]
    np.testing.assert_array_equal(chosen["rgb"].read(), expected)

    (folder / "notes.txt").write_text("mine")
    assert CliRunner().invoke(demo, catch_exceptions=False).stdout == first.stdout
    assert (folder / "selection.jsonl").read_bytes() == exported
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", [".", "source", "source/below"])
def test_the_demo_leaves_other_folders_alone(tmp_path, name):
    (tmp_path / "source").write_text("mine")
    with pytest.raises(cliplake.UsageError, match="name a"):
        list(tour.tour(tmp_path / name))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
