import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

import cliplake
from cliplake.commands.audit import audit as command
from cliplake.demo import write_kubric, write_pickcube, write_worldsim
from tests.query.analysis.builders import OBSERVED, build, experiment


def found(audit):
    return [(check, subject, clips) for check, subject, _, clips in audit.findings.rows()]


def statuses(audit):
    return dict(audit.checks.select("check", "status").rows())


def test_a_clean_lake_passes_every_check_that_applies(clean):
    audit = clean.audit("mass > 2", "abs(speed * mass - 0.022) < 1e-9")
    assert audit.ok
    assert {name for name, status in statuses(audit).items() if status != "passed"} == {"futures"}


def test_rerenders_and_zero_strength_futures_are_no_leak(toy_lake):
    audit = toy_lake.audit()
    assert audit.checks.filter(check="futures")["n_checked"].item() == 2
    assert found(audit) == []
    assert [statuses(audit)[name] for name in ("history", "physics", "reprojection")] == [
        "passed"
    ] * 3


def test_two_renders_of_a_family_in_two_splits(tmp_path):
    clips = experiment()
    clips["f1_moving"]["split"] = "test"
    clips["f3_moving"] |= {"split": "train", "trajectory_id": "own"}
    lake = build(tmp_path, clips)
    assert found(lake.audit()) == [
        ("family", "f1", ["f1_static", "f1_moving"]),
        ("family", "f3", ["f3_static", "f3_moving"]),
        ("trajectory", "t1", ["f1_static", "f1_moving"]),
    ]
    result = CliRunner().invoke(command, [lake.location])
    assert result.exit_code == 1
    assert "3 findings, with 4 clips at fault" in result.output and "--list" in result.output
    listed = CliRunner().invoke(command, [lake.location, "--list"]).output.splitlines()
    assert list(map(json.loads, listed)) == lake.audit().at_fault.to_dicts() and len(listed) == 6
    assert "family: f1: in splits test, train\n    2 clips: f1_static, f1_moving" in result.output


def test_identical_content_is_found_before_and_after_a_fetch(tmp_path):
    clips = experiment()
    clips["f3_static"]["rgb"] = clips["f0_moving"]["rgb"]
    clips["f1_static"]["rgb"] = clips["f1_moving"]["rgb"]  # within one split
    lake = build(tmp_path, clips, catalog_only=True)
    for fetched in (slice(0), slice(4), slice(8)):
        lake.select()[fetched].fetch()
        leak = ("content", "f0_moving", ["f0_moving", "f3_static"])
        assert found(lake.audit(read_arrays=False)) == [leak]


def test_an_identical_history_under_another_future(tmp_path):
    clips = experiment()
    clips["f3_static"]["rgb"][:OBSERVED] = clips["f0_moving"]["rgb"][:OBSERVED]
    clips["f2_static"]["rgb"][1:] = clips["f1_moving"]["rgb"][1:]  # differs in frame 0 alone
    lake = build(tmp_path, clips)
    assert found(lake.audit()) == [("history", "f0_moving", ["f0_moving", "f3_static"])]
    assert statuses(lake.audit(read_arrays=False))["history"] == "skipped"
    shared = lake.select()[:4].overlap(lake.select()[4:])
    assert shared.drop("detail").rows() == [("history", "f0_moving", ["f0_moving"], ["f3_static"])]


def test_checks_that_cannot_run_say_so(tmp_path):
    lake = build(tmp_path, catalog_only=True)
    audit = lake.audit("speed > 1", "select sample_id from frames where speed > 1")
    unrun = ("history", "physics", "reprojection", "holdout", "invariant")
    assert [statuses(audit)[name] for name in (*unrun, "content")] == ["skipped"] * 5 + ["partial"]
    unchecked = lake.select()[:4].overlap(lake.select()[4:])
    assert unchecked["check"].to_list() == ["content", "history"]
    assert unchecked["detail"].str.contains("not checked").all()
    lake.select()[[0, 1, 4]].fetch()
    audit = lake.audit("speed > 1")
    assert [statuses(audit)[name] for name in unrun[:4]] == ["partial"] * 4


def test_overlapping_frames_agree_with_sets(clean):
    random, everything = np.random.default_rng(0), clean.select()
    assert everything[:4].overlap(everything[4:]).is_empty()
    candidates = [
        everything,
        everything.windows(2, 3, step=3),
        everything.windows(3, 4, pad=(2, 0)),
        clean.select("select sample_id, 7 as start, 0 as stop, -3 as step from clips"),
        clean.select("select sample_id, frame from frames"),
    ]

    def frames(selection):
        return {
            (row["sample_id"], max(frame, 0))
            for row in selection.table.rows(named=True)
            for frame in (
                [row["frame"]]
                if "frame" in row
                else range(row.get("start", 0), row.get("stop", 8), row.get("step", 1))
            )
        }

    for one, other in zip(candidates * 2, candidates[1:] + candidates[::-1], strict=False):
        one, other = (s[np.flatnonzero(random.random(len(s)) < 0.6)] for s in (one, other))
        shared = one.overlap(other, read_arrays=False).filter(check="frames")
        names = [name for name, _ in frames(one) & frames(other)]
        counts = {name: int(detail.split()[0]) for _, name, detail, *_ in shared.rows()}
        assert counts == {name: names.count(name) for name in names}


def test_holdouts(clean):
    audit = clean.audit(["mass = 2 and camera = 'moving'", "speed > 0.02", "mass > 2"])
    assert [clips for *_, clips in found(audit)] == [["f1_moving"], ["f0_static", "f0_moving"]]
    listed = clean.audit("unnest([mass, mass]) = 2")
    assert listed.findings["clips"].to_list() == [["f1_static", "f1_moving"]]
    with pytest.raises(cliplake.QueryError, match="masss"):
        clean.audit("masss > 2")


def test_a_name_in_both_clips_and_frames(tmp_path):
    clips = experiment()
    for clip in clips.values():
        clip["Speed"] = clip["speed"][0]
    clips["f1_moving"]["speed"][5] = 9
    lake = build(tmp_path, clips)
    for condition in ("speed > 1", "speed > 1 and frame > 2"):
        with pytest.raises(cliplake.QueryError, match=r"(?i)'f1_moving': 'speed' is a column of"):
            lake.audit(condition)
    with pytest.raises(cliplake.QueryError, match="both `clips` and `frames`"):
        lake.audit(invariants="clips.speed = speed")
    assert statuses(lake.audit("clips.speed > 1"))["holdout"] == "passed"
    for condition in ("frames.speed > 1", "frames.speed != clips.speed"):
        assert found(lake.audit(condition)) == [("holdout", condition, ["f1_moving"])]
    agreed = lake.audit("speed > 0.02 and camera = 'static'")
    assert agreed.findings["clips"].to_list() == [["f0_static"]]


def test_worldsims_mass_band_and_speed_law(tmp_path):
    source = write_worldsim(tmp_path / "source", train=6, held_out=2, steps=8, size=16)
    lake = cliplake.ingest(source, tmp_path / "lake")
    law = "abs(sqrt(ball_vx ^ 2 + ball_vy ^ 2) * mass - {}) < 1e-6"
    audit = lake.audit("mass between 0.85 and 1.2", law.format(0.022))
    assert (statuses(audit)["holdout"], statuses(audit)["invariant"]) == ("passed", "passed")
    assert len(lake.audit(invariants=law.format(0.023)).findings["clips"][0]) == len(lake.select())


@pytest.mark.parametrize("wrong", [0.5, np.nan])
def test_an_invariant_broken_in_one_frame(tmp_path, wrong):
    clips = experiment()
    clips["f2_static"]["speed"][5] = wrong
    invariants = [
        "abs(speed * mass - 0.022) < 1e-9",
        "-- too fast\nselect sample_id from frames where speed > 0.1",
    ]
    lake = build(tmp_path, clips)
    assert found(lake.audit(invariants=invariants, skip="finite")) == [
        ("invariant", sql, ["f2_static"]) for sql in invariants
    ]
    with pytest.raises(cliplake.QueryError, match="must select the sample_id"):
        lake.audit(invariants="select count(*) from clips")


def test_renders_with_different_physics(tmp_path):
    clips = experiment()
    clips["f2_moving"]["position"][6, 1, 0] += 1e-3
    audit = build(tmp_path, clips).audit()
    assert audit.findings.rows() == [
        ("physics", "t2", "its renders differ in position", ["f2_static", "f2_moving"])
    ]


@pytest.mark.parametrize("owner", ["f2_moving", "f2_static"])
@pytest.mark.parametrize("holds", ["observation", "rgb"])
def test_a_bank_continues_its_own_clip(tmp_path, owner, holds):
    clips = experiment()
    draws = np.stack([clips["f2_moving"]["rgb"], clips[owner]["rgb"]])
    draws[:, OBSERVED:] = 0
    bank = {holds: draws if holds == "rgb" else draws[1, :OBSERVED]}
    audit = build(tmp_path, bank=bank).audit()
    assert statuses(audit)["futures"] == ("passed" if owner == "f2_moving" else "failed")
    assert found(audit) == [("futures", "bank", ["f2_moving"])] * (owner != "f2_moving")


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_each_draw_is_compared_with_each_clip(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr("cliplake.query.arrays.batches._BATCH_BYTES", batch_bytes)
    clips = experiment()
    past = clips["f0_static"]["speed"]
    past[1] = np.nan
    for clip in clips.values():
        clip["speed"] = past.copy()
    clips["f1_static"]["speed"][OBSERVED] = 5  # the future may differ
    clips["f2_static"]["speed"][1] = 5
    clips["f3_moving"]["speed"] = past.astype(np.float32)
    draws = np.stack([past] * 3)
    audit = build(tmp_path / "same", clips, bank={"speed": draws}, applies_to="true").audit(
        skip="finite"
    )
    assert found(audit)[0] == ("futures", "bank", ["f2_static", "f3_moving"])
    draws[2, 0] = np.nan
    audit = build(tmp_path / "other", clips, bank={"speed": draws}, applies_to="true").audit(
        skip="finite"
    )
    assert found(audit)[0] == ("futures", "bank", list(clips))


@pytest.mark.parametrize(("stream", "status"), [("rgb", "failed"), ("position", "skipped")])
def test_a_bank_of_futures_alone_for_two_renders(tmp_path, stream, status):
    bank = {stream: experiment()["f2_moving"][stream][None, OBSERVED:]}
    lake = build(tmp_path, bank=bank, applies_to="clip.trajectory_id = 't2'")
    assert statuses(lake.audit())["futures"] == status


def test_reprojection_errors_are_in_pixels(tmp_path):
    clips = experiment()
    clips["f1_moving"]["points_2d"][4, 0] += (1.5, -2)
    clips["f2_moving"]["points_2d"][:, 0] = -1  # out of view
    clips["f3_moving"]["extrinsics"][2] = np.nan
    audit = build(tmp_path, clips).audit(skip="finite")
    assert [subject for _, subject, _ in found(audit)] == ["f1_moving", "f3_moving"]
    assert audit.reprojection.row(3)[1:] == pytest.approx((2.5 / 16, 2.5))


def test_kubrics_cameras(tmp_path):
    source = write_kubric(tmp_path / "source", scenes=2, size=32, frames=4)
    path = max(source.rglob("metadata.json"))
    document = json.loads(path.read_text())
    for instance in document["instances"]:
        instance["image_positions"] = np.add(instance["image_positions"], (0, 2 / 32)).tolist()
    path.write_text(json.dumps(document))
    audit = cliplake.ingest(source, tmp_path / "lake").audit()
    assert audit.reprojection["max_px"].to_list() == pytest.approx([0, 2], abs=1e-4)


def test_pickcubes_cameras(pickcube, tmp_path):
    assert found(pickcube.audit()) == []
    source = write_pickcube(tmp_path / "source", trajs=1, frames=4, size=64)
    path = min(source.glob("clips/*.npz"))
    with np.load(path) as clip:
        frames, meta = clip["frames"], json.loads(str(clip["meta"]))
    meta["cam_params"]["intrinsic_cv"][0][2] += 6
    np.savez(path, frames=frames, meta=json.dumps(meta))
    audit = cliplake.ingest(source, tmp_path / "lake").audit()
    assert found(audit) == [("reprojection", path.stem, [path.stem])]


def test_the_report_is_self_contained_and_escaped(tmp_path):
    markup, clips = "<img src=x>\x1b[2J", experiment()
    clips[markup] = clips["f0_static"] | {"split": markup, "camera": markup}
    lake, report = build(tmp_path, clips), tmp_path / "out" / "audit.html"
    options = ["--html", str(report), "--holdout", f"camera = '{markup}'"]
    result = CliRunner().invoke(command, [lake.location, *options], color=True)
    assert result.exit_code == 1
    assert "\x1b" not in result.output
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(report.read_text() + lake.audit()._repr_html_())
    assert tags.count("svg") >= 4
    assert not {"img", "script", "link", "src", "href"} & set(tags)
    assert "&lt;img src=x&gt;" in report.read_text()


def test_the_command_passes_a_clean_lake(clean, tmp_path):
    result = CliRunner().invoke(command, [clean.location, "--metadata-only"])
    assert result.exit_code == 0
    assert "skipped  history" in result.output
    with pytest.raises(cliplake.UsageError, match="no check is called 'nan'"):
        clean.audit(skip="nan")
    with pytest.raises(cliplake.UsageError, match="not a plain file"):
        clean.audit().save(tmp_path)


def test_the_record_says_what_is_physics_whatever_the_name(tmp_path):
    clips = experiment()
    clips["f2_moving"]["speed"] = clips["f2_moving"]["speed"] * 2
    assert build(tmp_path / "guessed", clips).audit().ok
    stated = {"pace": {"path": "file || '.npz'", "key": "speed", "quantity": "state"}}
    audit = build(tmp_path / "stated", clips, streams=stated).audit()
    assert audit.findings["detail"].to_list() == ["its renders differ in pace"]


@pytest.mark.parametrize("first", [0, OBSERVED])
def test_a_bank_knows_its_first_frame(tmp_path, first):
    lake = build(tmp_path, bank={"position": experiment()["f2_moving"]["position"][None, first:]})
    record = lake.sql("select first_frame, continues from streams where stream like 'futures/%'")
    assert record.rows() == [(first, "position")]


def test_nan_breaks_an_invariant_and_leaves_a_holdout_open(tmp_path):
    clips = experiment()
    clips["f0_static"]["speed"][5] = np.nan
    lake = build(tmp_path, clips)
    broken = ["speed >= 0", "not speed < 0", "speed between 0 and 'inf'", "speed * 2 <> -1"]
    broken += ["position[1][1] + speed > -9", "sample_id <> 'f0_static' or 0 / (mass - 1) >= 0"]
    kept = ["isnan(speed) or speed >= 0", "camera = 'static' or speed >= 0", "camera <> 'nan'"]
    audit = lake.audit(invariants=broken + kept, read_arrays=False)
    assert found(audit) == [("invariant", sql, ["f0_static"]) for sql in broken]
    audit = lake.audit("0 / (mass - 1) > 5", read_arrays=False)
    assert audit.checks.filter(check="holdout")["status", "n_unchecked"].row(0) == ("partial", 2)
    with pytest.raises(cliplake.QueryError, match="syntax"):
        lake.audit(invariants="speed >= >")


def test_an_audit_that_checks_nothing_does_not_pass(tmp_path):
    (tmp_path / "clips.csv").write_text("sample_id\na\nb\n")
    lake = cliplake.ingest(tmp_path, tmp_path / "lake", {"clips": {"files": ["clips.csv"]}})
    audit = lake.audit()
    assert not audit.ok and "nothing was checked" in repr(audit)
    assert '"failed">nothing was checked' in audit.save(tmp_path / "audit.html").read_text()
    assert CliRunner().invoke(command, [lake.location]).exit_code == 1


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_blank_frozen_and_non_finite_clips(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr("cliplake.query.arrays.batches._BATCH_BYTES", batch_bytes)
    clips = experiment()
    clips["f0_static"]["rgb"][:] = (0, 255, 0)
    clips["f0_moving"]["rgb"][[0, -1]] = 0  # it only fades in and out
    for name in ("f1_static", "f2_static"):
        clips[name]["rgb"][:] = clips[name]["rgb"][0]
    for name in ("f2_static", "f2_moving"):
        clips[name]["position"][:] = clips[name]["position"][0]
    clips["f3_static"]["speed"][-1], clips["f3_moving"]["speed"][0] = np.nan, -np.inf
    clips["f1_moving"]["points_2d"][2] = np.nan
    bank = {"position": np.full((2, 5, 2, 3), np.nan)}
    audit = build(tmp_path, clips, bank=bank).audit()
    assert audit.findings.rows() == [
        ("blank", "rgb", "is one flat colour in every frame", ["f0_static"]),
        ("frozen", "rgb", "never changes, although position does", ["f1_static"]),
        ("finite", "speed", "holds NaN values", ["f3_static"]),
        ("finite", "speed", "holds infinite values", ["f3_moving"]),
        ("finite", "futures/position", "holds NaN values", ["f2_moving"]),
    ]
    assert audit.notes["check", "clips"].rows() == [
        ("frozen", ["f2_static"]),
        ("finite", ["f1_moving"]),
    ]


def test_duplicates_inside_a_split(tmp_path):
    clips = experiment()
    clips["f1_static"]["rgb"] = clips["f0_static"]["rgb"]
    clips["f2_moving"]["rgb"] = clips["f2_static"]["rgb"]
    audit = build(tmp_path, clips).audit(read_arrays=False)
    assert found(audit) == [("duplicates", "f0_static", ["f0_static", "f1_static"])]
    assert audit.notes["clips"].to_list() == [["f2_static", "f2_moving"]]


def test_dropped_clips_and_other_sources(tmp_path):
    clips = experiment()
    clips["f1_moving"] |= {"split": "test", "rgb": np.zeros_like(clips["f1_moving"]["rgb"])}
    lake = build(tmp_path, clips)
    assert set(lake.audit().at_fault["sample_id"]) == {"f1_static", "f1_moving"}
    lake.drop(lake.select("from clips where sample_id = 'f1_moving'"))
    with cliplake.writer(lake.location, observed_frames=2) as writer:
        writer.add({"rgb": np.moveaxis(clips["f0_static"]["rgb"], -1, 1)}, split="test")
    audit = cliplake.open(lake.location).audit(invariants="n_frames = 8")
    assert audit.ok
    checked = dict(audit.checks["check", "n_checked"].rows())
    assert [checked[name] for name in ("family", "history", "blank", "invariant")] == [8] * 4


def test_a_bank_of_a_source_without_a_boundary_is_not_called_checked(tmp_path):
    other = build(tmp_path / "other", bank={"rgb": np.stack([experiment()["f0_moving"]["rgb"]])})
    recipe = other.recipe.to_toml().replace(f"observed_frames = {OBSERVED}\n", "")
    lake = cliplake.ingest(tmp_path / "other/source", build(tmp_path), recipe, name="other")
    assert statuses(lake.audit())["futures"] == "skipped"


def test_an_emptied_lake_has_a_report(tmp_path):
    lake = build(tmp_path)
    audit = lake.drop(lake.select()).audit()
    assert "nothing was checked" in audit.save(tmp_path / "audit.html").read_text()
