import numpy as np
import polars as pl
import pytest
from scipy.stats import bootstrap

import cliplake


@pytest.fixture
def scored(toy_lake):
    table = toy_lake.select().table.select("sample_id", "family_id", "camera")
    return table.with_columns(psnr=np.random.default_rng(0).normal(30, 3, len(table)))


def test_families_are_averaged_first_and_resampled(toy_lake, scored):
    frame = scored.to_pandas()
    result = toy_lake.select().scores(frame.sample(frac=1, random_state=0), "camera", draws=20_000)
    assert result["camera"].to_list() == ["moving", "static"]
    for row in result.rows(named=True):
        clips = frame[frame.camera == row["camera"]]
        means = clips.groupby("family_id").psnr.mean().to_numpy()
        interval = bootstrap([means], np.mean, method="percentile", rng=1).confidence_interval
        assert row["mean"] == pytest.approx(means.mean())
        assert row["mean"] != pytest.approx(clips.psnr.mean())
        assert (row["low"], row["high"]) == pytest.approx(tuple(interval), abs=0.06)
        assert (row["n_families"], row["n_clips"]) == (len(means), len(clips))


def test_the_interval_follows_the_seed_alone(toy_lake, scored):
    everything = toy_lake.select()
    first = everything.scores(scored, "camera")
    static = everything[::-1].where("camera = 'static'").scores(scored, "camera")
    assert static.row(0) == pytest.approx(first.row(1))
    assert everything.scores(scored, "camera", seed=1)["low"][0] != first["low"][0]


def test_a_clip_counts_in_each_of_its_cohorts(toy_lake, scored):
    result = toy_lake.select().scores(scored, "cohorts")
    assert len(result) == 5
    for cohort, *row in result.rows():
        alone = toy_lake.select().where("? in cohorts", [cohort]).scores(scored)
        assert row == pytest.approx(list(alone.row(0)))


def test_missing_scores_are_counted(clean):
    ids = ["f0_static", "f0_moving", "f1_static", "f1_moving"]
    scores = {"sample_id": ids, "error": [1, 3.0, None, float("nan")]}
    assert clean.select().scores(scores, "split").rows() == [
        ("test", "error", None, None, None, 0, 0, 0, 4),
        ("train", "error", 2.0, None, None, 1, 2, 2, 2),
    ]


def test_an_infinite_score_stays_infinite(clean):
    scores = clean.select().table.with_columns(psnr=np.array([np.inf, *[1] * 7]))
    assert clean.select().scores(scores)[:, :4].rows() == [("psnr", np.inf, 1, np.inf)]


def test_windows_are_scored_by_their_frames(clean):
    windows = clean.select().windows(4, 4)
    scores = windows.table.select("sample_id", "start", "stop", error=pl.col("start") * 2)
    result = windows.scores(scores.reverse(), "start")
    assert result.select("start", "mean", "n_clips").rows() == [(0, 0, 8), (4, 8, 8)]
    with pytest.raises(cliplake.UsageError, match="sample_id and start"):
        windows.scores(scores.drop("start"))


def test_several_runs_each_owe_every_item_a_score(clean):
    ids = clean.select().table.select("sample_id")
    runs = pl.concat(
        [
            ids.with_columns(model=pl.lit("a"), won=True),
            ids[:3].with_columns(model=pl.lit("b"), won=False),
        ]
    )
    result = clean.select().scores(runs, "model")
    assert result.select("model", "mean", "n_missing").rows() == [("a", 1, 0), ("b", 0, 5)]
    assert clean.select().scores(runs).equals(result)
    with pytest.raises(cliplake.UsageError, match="several rows for sample_id = 'f0_static'"):
        clean.select().scores(runs.rename({"model": "run"}))


def test_arrays_have_a_row_an_item_and_a_column_a_horizon(clean):
    clips, errors = clean.select(), np.arange(24.0).reshape(8, 3)
    by_horizon = clips.scores(errors, "horizon")
    assert by_horizon["horizon", "mean"].rows() == [(1, 10.5), (2, 11.5), (3, 12.5)]
    for form in (errors, errors.mean(1), errors.tolist(), pl.Series(errors.mean(1))):
        assert clips.scores(form, "split")["mean"].to_list() == [17.5, 5.5]
    with pytest.raises(cliplake.ShapeError, match=r"\(3, 8\) do not fit 8 items"):
        clips.scores(errors.T)


def test_models_are_compared_item_by_item(clean):
    clips, random = clean.select(), np.random.default_rng(0)
    old, gain = 1000 * random.random((8, 2)), random.random((8, 2))
    rows = clips.table.select("sample_id").join(pl.DataFrame({"horizon": [1, 2]}), how="cross")
    runs = {100: old, 200: old - gain}
    table = pl.concat(rows.with_columns(ckpt=c, e=e.ravel()) for c, e in runs.items())
    result = clips.compare(table.sample(fraction=1, shuffle=True, seed=0), "ckpt", 100, "horizon")
    assert result["difference"].to_numpy() == pytest.approx(-gain.mean(0))
    alone = clips.scores(-gain, "horizon")
    assert result["low", "high"].to_numpy() == pytest.approx(alone["low", "high"].to_numpy())
    assert clips.compare(runs, "ckpt", by="horizon").drop("score").equals(result.drop("score"))
    assert clips.compare(table.partition_by("ckpt"), "ckpt", by="horizon").equals(result)
    partly = clips.compare(table[2:], "ckpt")
    assert partly.select("ckpt", "n_pairs", "n_missing").rows() == [(200, 7, 1)]
    for options, message in [
        ({"vary": "ckpt", "baseline": 300}, "but the scores have: 100, 200"),
        ({"vary": "camera"}, "use sel.matched"),
        ({}, "no column 'model'"),
    ]:
        with pytest.raises(cliplake.UsageError, match=message):
            clips.compare(table, **options)


def test_every_call_sees_the_querys_own_families(clean):
    query = "select sample_id, camera as family_id from clips where split = ?"
    train, test = (clean.select(query, [split]) for split in ("train", "test"))
    assert train.overlap(test)["check", "subject"].rows() == [
        ("family", "static"),
        ("family", "moving"),
    ]
    one = clean.select("select sample_id, 'all' as family_id from clips")
    assert one.coverage("split")["n_families"].to_list() == [1, 1]
    assert one.scores("mass")["n_families"].item() == 1


def test_differences_are_paired(clean):
    matched = clean.select().matched("trajectory_id", "camera")
    # Families differ by hundreds, and cameras by 1, 2 and 6.
    errors = [100, 101, 500, 502, 900, 906, 0, None]
    scores = clean.select().table.select("sample_id").with_columns(error=pl.Series(errors))
    result = matched.differences(scores, baseline="static")
    assert result.rows() == [("moving", "error", 3, 1, 6, 3, 3, 1)]
    by_split = matched.differences(scores, "split")
    assert by_split[:, :4].rows() == [
        ("test", "static", "error", -6),
        ("train", "static", "error", -1.5),
    ]
    with pytest.raises(cliplake.UsageError, match="not a variant"):
        matched.differences(scores, baseline="still")
    with pytest.raises(cliplake.UsageError, match="spans two families"):
        clean.select().matched("camera", "mass").differences(scores)


def test_the_numbers_of_a_matched_table_are_no_scores(clean):
    matched = clean.select().matched("trajectory_id", "camera")
    scores = matched.table.with_columns(error=pl.col("variant") * pl.col("mass"))
    assert matched.differences(scores)[:, :3].rows() == [("static", "error", 2.5)]
    assert matched[2:].differences(scores.to_pandas())[:, 1:3].rows() == [("error", 3.5)]
    by_set = matched.selection.scores(scores, by="set")
    assert by_set.select("score", "mean").rows() == [("error", n / 2) for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({"sample_id": ["nobody"], "error": [1]}, {}, "no sample_id 'nobody'"),
        ({"sample_id": ["f0_static"], "error": ["1.5"]}, {}, "column of numbers"),
        ({"id": list("abcdefgh"), "error": [1] * 8}, {}, "need sample_id"),
        ("camera", {}, "columns of numbers"),
        ("mass", {"confidence": 95}, "between 0 and 1"),
        ("mass", {"draws": 10**10}, "at most 1,000,000"),
        ("mass", {"by": "cam"}, "no column 'cam'"),
    ],
)
def test_refusals(clean, scores, options, message):
    with pytest.raises(cliplake.UsageError, match=message):
        clean.select().scores(scores, **options)
