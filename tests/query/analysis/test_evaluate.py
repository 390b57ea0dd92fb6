import numpy as np
import polars as pl
import pytest
import scoringrules
from scipy.spatial.distance import cdist, pdist
from skimage import metrics as skimage

import cliplake
from cliplake.query.analysis.evaluation import evaluate
from tests.query.analysis.builders import FRAMES, OBSERVED, build, experiment

DRAWN = ("draw", "time", "object", "value")
AHEAD = FRAMES - OBSERVED


@pytest.fixture
def clips(tmp_path):
    return build(tmp_path).select()


def stacked(stream):
    return np.stack([clip[stream] for clip in experiment().values()])


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def grid(table, metric, model="pred", items=8):
    return table.filter(model=model)[metric].to_numpy().reshape(items, -1)


@pytest.fixture(params=["whole", "cut"])
def batches(request, monkeypatch):
    """Results must not depend on whether the work is cut by item and by frame."""
    if request.param == "cut":
        monkeypatch.setattr(evaluate, "_BATCH_BYTES", 1)
        monkeypatch.setattr(evaluate, "_MOST_BATCH_BYTES", 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pictures_agree_with_scikit_image(clips, batches, dtype):
    truth = stacked("rgb")[:, OBSERVED:]
    draws = (truth[:, None] + 20 * noise(8, 2, *truth.shape[1:])).clip(0, 255).astype(dtype)
    axes = ("draw", "time", "y", "x", "channel")
    clips = clips.add_stream("pred", draws, first_frame=OBSERVED, axes=axes)
    names = ["mse", "mae", "psnr", "ssim", "max_ssim", "motion_iou"]
    table = clips.evaluate("pred", metrics=names)
    assert table.columns == ["sample_id", "model", "horizon", "target_frame", "k", *names]
    assert table[:AHEAD, 2:5].rows() == [(h + 1, OBSERVED + h, 2) for h in range(AHEAD)]

    def each(metric, **options):
        values = np.empty(draws.shape[:3])
        for n, k, t in np.ndindex(values.shape):
            values[n, k, t] = metric(truth[n, t] * 1.0, draws[n, k, t].astype(float), **options)
        return values

    ssim = each(skimage.structural_similarity, data_range=255, channel_axis=-1)
    last = stacked("rgb")[:, None, OBSERVED - 1 : OBSERVED]
    ours, theirs = (
        (np.abs(np.diff(video.astype(float), axis=2, prepend=before)) > 12.75).any(-1)
        for video, before in ((draws, last.repeat(2, 1)), (truth[:, None], last))
    )
    expected = {
        "mse": each(skimage.mean_squared_error).mean(1),
        "mae": each(lambda a, b: np.abs(a - b).mean()).mean(1),
        "psnr": each(skimage.peak_signal_noise_ratio, data_range=255).mean(1),
        "ssim": ssim.mean(1),
        "max_ssim": ssim[np.arange(8), ssim.mean(2).argmax(1)],
        "motion_iou": ((ours & theirs).sum((3, 4)) / (ours | theirs).sum((3, 4))).mean(1),
    }
    for name, values in expected.items():
        assert grid(table, name) == pytest.approx(values, rel=1e-9), name


def test_axes_are_matched_by_name_and_scales_must_agree(clips):
    truth = stacked("rgb")[:, OBSERVED:]
    first = np.moveaxis(truth, -1, 2)
    clips = clips.add_stream("first", first, first_frame=OBSERVED)
    assert clips.evaluate("first")[:, -3:].unique().rows() == [(0, np.inf, pytest.approx(1))]
    clips = clips.add_stream("unit", truth / 255, first_frame=OBSERVED)
    with pytest.raises(cliplake.UsageError, match="store it in the truth's scale"):
        clips.evaluate("unit")
    clips = clips.add_stream("signed", truth / 127.5 - 1, first_frame=OBSERVED)
    with pytest.raises(cliplake.UsageError, match="pass data_range="):
        clips.evaluate("unit", "signed", "psnr")
    table = clips.evaluate("unit", "signed", ["mse", "psnr"], data_range=2)
    assert table["psnr"].to_numpy() == pytest.approx(10 * np.log10(4 / table["mse"].to_numpy()))


def test_the_best_draw_is_chosen_once(clips, batches):
    truth = stacked("position")[:, None, OBSERVED:]
    draws = truth + noise(8, 6, AHEAD, 2, 3)
    clips = clips.add_stream("pred", draws, first_frame=OBSERVED, axes=DRAWN)
    table = clips.evaluate("pred", "position", ["ade", "fde", "min_ade", "min_fde"])
    error = np.linalg.norm(draws - truth, axis=-1).mean(-1)
    assert grid(table, "ade") == pytest.approx(error.mean(1))
    assert grid(table, "min_ade") == pytest.approx(error[np.arange(8), error.mean(2).argmin(1)])
    assert (grid(table, "min_ade") > error.min(1) + 1e-9).any()
    means = dict(clips.scores(table)["score", "mean"].rows())
    assert means == pytest.approx(
        {
            "ade": error.mean(),
            "fde": error[..., -1].mean(),
            "min_ade": error.mean(2).min(1).mean(),
            "min_fde": error[..., -1].min(1).mean(),
        }
    )


def test_padded_masked_and_unknown_objects_are_not_scored(tmp_path):
    clips = experiment()
    clips["f0_static"]["position"] = clips["f0_static"]["position"][:, :1]
    clips["f1_static"]["position"][:, 1] = np.nan
    clips["f2_static"]["position"][-1] = np.nan
    sel = build(tmp_path, clips).select()
    pred = stacked("position")[:, OBSERVED:] + np.array([[3, 4, 0], [0, 0, 1]])
    pred[0, :, 1] = np.nan
    sel = sel.add_stream("pred", pred, first_frame=OBSERVED)
    sel = sel.add_stream("real", [[False] * (n > 0) + [True] for n in range(8)], timed=False)

    def errors(**options):
        table = sel.evaluate("pred", "position", ["ade", "fde", "mae"], **options)
        return table.group_by("sample_id", maintain_order=True).agg(pl.mean("ade", "fde"), pl.len())

    assert errors()["ade"].to_list() == pytest.approx([5, 3, 5, 3, 3, 3, 3, 3])
    assert errors().row(4)[2:] == pytest.approx((3, AHEAD - 1))
    assert errors(mask="real")["ade"].to_list() == pytest.approx([5, 1, 1, 1, 1, 1, 1])
    with pytest.raises(cliplake.ShapeError, match="a mask has the first axes"):
        errors(mask="intrinsics")


def test_windows_line_up_by_their_frames(clips, batches):
    position = stacked("position")
    windows = clips.windows(4, step=2)  # they start at frames 0 and 1
    own = windows["position"].read()
    windows = windows.add_stream("pred", own[:, 2:] + 1, first_frame=2)
    table = windows.evaluate("pred", "position", "mse", baselines=True)
    assert table[:4].select("start", "horizon", "target_frame").rows() == [
        (0, 1, 4),
        (0, 2, 6),
        (1, 1, 5),
        (1, 2, 7),
    ]
    straight = own[:, 1:2] + np.array([1, 2])[:, None, None] * (own[:, 1:2] - own[:, :1])
    for model, pred in {"copy_last": own[:, 1:2], "constant_velocity": straight}.items():
        expected = ((pred - own[:, 2:]) ** 2).mean((2, 3))
        assert grid(table, "mse", model, 16) == pytest.approx(expected)
    assert grid(table, "mse", items=16) == pytest.approx(np.ones((16, 2)))

    # A clip's forecast is scored where a window covers it, and keeps its horizons.
    clips = clips.add_stream("sparse", position[:, 3::2] + 2, first_frame=3, every=2)
    table = clips[0].windows(4, 4).evaluate("sparse", "position", "mse")
    assert table.select("start", "horizon", "target_frame").rows() == [
        (0, 1, 3),
        (4, 3, 5),
        (4, 5, 7),
    ]
    assert table["mse"].to_list() == pytest.approx([4] * 3)


def test_padding_is_not_scored(clips):
    windows = clips[:2].windows(4, 3, pad=(0, 2))
    windows = windows.add_stream("pred", windows["position"].read()[:, 1:], first_frame=1)
    table = windows.evaluate("pred", "position", "mse")
    assert table.filter(start=6)["target_frame"].to_list() == [7, 7]
    assert windows.scores(table).select("mean", "n_items", "n_missing").row(0) == (0, 6, 0)


def test_missing_and_nan_forecasts_are_counted(clips):
    draws = stacked("position")[:6, None, OBSERVED:].repeat(2, axis=1)
    draws[1, 1, 2, 0, 0] = np.nan
    draws[3] += 1
    clips[:6].add_stream("pred", draws, first_frame=OBSERVED, axes=DRAWN)
    clips = clips.lake.select()
    table = clips.evaluate(
        "pred", "position", {"mse": "mse", "min_ade": "min_ade", "own": skip_nan}
    )
    assert len(table) == 8 * AHEAD
    assert clips.scores(table)["n_missing"].to_list() == [3, 3, 3]
    by_horizon = clips.scores(table, "horizon")
    assert by_horizon.filter(score="own")["n_missing"].to_list() == [2, 2, 3, 2, 2]
    assert clips.worst(table, "mse", 2).table["sample_id"].to_list() == ["f0_moving", "f1_moving"]
    assert len(clips.worst(table, lowest=True)) == 6


def skip_nan(forecast, truth):
    return np.nanmean(np.abs(forecast - truth), axis=(1, 2))


def test_a_function_gets_floats_and_all_frames(clips, batches):
    truth = stacked("rgb")[:, OBSERVED:]
    clips = clips.add_stream("pred", truth[::-1], first_frame=OBSERVED)

    def l1(forecast, truth):
        return np.abs(forecast - truth).mean(axis=(1, 2, 3))

    table = clips.evaluate("pred", metrics=["mae", l1, lambda a, b: len(a)])
    assert table["l1"].to_numpy() == pytest.approx(table["mae"].to_numpy(), rel=1e-5)
    assert set(table["lambda"]) == {AHEAD}
    with pytest.raises(
        cliplake.ShapeError, match=r"one for each of the 5 frames.*\(5, 16, 16, 3\)"
    ):
        clips.evaluate("pred", metrics=np.subtract)


def energy_distance(x, y):
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    return 2 * cdist(x, y).mean() - (pdist(x).mean() if len(x) > 1 else 0) - pdist(y).mean()


def test_a_bank_agrees_with_scipy_and_scoringrules(tmp_path, batches):
    bank, draws = noise(9, AHEAD, 2, 3), 2 * noise(1, 5, AHEAD, 2, 3, seed=2)
    clips = build(tmp_path, bank={"position": bank}).select()
    sel = clips.having("futures/position").add_stream(
        "pred", draws, first_frame=OBSERVED, axes=DRAWN
    )
    table = sel.evaluate("pred", "futures/position", baselines=True)
    last = experiment()["f2_moving"]["position"][None, OBSERVED - 1]
    for t in range(AHEAD):
        x, y, rows = draws[0, :, t], bank[:, t], table.filter(horizon=t + 1)
        crps = [scoringrules.crps_ensemble(one, x, m_axis=0, estimator="fair") for one in y]
        spread = np.sqrt(x.var(0, ddof=1).sum() / y.var(0, ddof=1).sum())
        assert rows.row(0)[-4:] == pytest.approx((5, energy_distance(x, y), np.mean(crps), spread))
        distances = dict(rows["model", "energy_distance"].rows())
        assert distances["copy_last"] == pytest.approx(energy_distance(last, y))
        assert distances["bank_floor"] == pytest.approx(energy_distance(y[:4], y[4:]))
    own = sel.evaluate("pred", "futures/position", lambda x, y: len(x) * len(y))
    assert set(own["lambda"]) == {45}
    with pytest.raises(cliplake.UnknownStreamError, match=r"no bank .* applies to the render"):
        clips.lake.select().evaluate("pred", "futures/position")
    with pytest.raises(cliplake.UsageError, match="mse needs one truth"):
        sel.evaluate("pred", "futures/position", "mse")


def test_a_bank_of_pictures_that_starts_at_frame_0(tmp_path):
    random = np.random.default_rng(0)
    bank, draws = random.integers(0, 256, (2, 3, FRAMES, 16, 16, 3), np.uint8)
    sel = build(tmp_path, bank={"rgb": bank}).select().having("futures/rgb")
    axes = ("draw", "time", "y", "x", "channel")
    sel = sel.add_stream("pred", [draws[:, OBSERVED:]], first_frame=OBSERVED, axes=axes)
    expected = [
        energy_distance(draws[:, t] * 1.0, bank[:, t] * 1.0) for t in range(OBSERVED, FRAMES)
    ]
    assert sel.evaluate("pred", "futures/rgb")["energy_distance"].to_list() == pytest.approx(
        expected
    )


def test_the_true_distribution_is_nearest(clips):
    shape = (8, 48, AHEAD, 2, 3)
    models = {"bank": noise(*shape), "true": noise(*shape, seed=2)}
    models |= {"collapsed": 0.1 * models["true"], "shifted": models["true"] + 0.5}
    for name, draws in models.items():
        clips = clips.add_stream(name, draws, first_frame=OBSERVED, axes=DRAWN)
    table = clips.evaluate(["true", "collapsed", "shifted"], "bank", baselines=True)
    means = clips.scores(table).pivot("score", index="model", values="mean").rows_by_key("model")
    (distance, crps, spread), (floor, _, _) = means["true"][0], means["bank_floor"][0]
    assert max(abs(distance), abs(floor)) < 0.03 and spread == pytest.approx(1, abs=0.03)
    for wrong in ("collapsed", "shifted"):
        assert means[wrong][0][0] > 0.3 and means[wrong][0][1] > crps + 0.05
    assert means["collapsed"][0][2] == pytest.approx(0.1, abs=0.01)
    paired = clips.compare(table, baseline="true").filter(score="energy_distance")
    assert (paired.filter(pl.col("model") != "bank_floor")["low"] > 0).all()


def test_conditions_can_be_pooled(clips, batches):
    """A family's two clips stand for two hidden strengths, and the model draws from both."""
    bank = noise(8, 6, AHEAD, 2, 3) * np.tile([0, 3], 4)[:, None, None, None, None]
    draws = noise(8, 4, AHEAD, 2, 3, seed=2)
    clips = clips.add_stream("bank", bank, first_frame=OBSERVED, axes=DRAWN)
    clips = clips.add_stream("pred", draws, first_frame=OBSERVED, axes=DRAWN)
    table = clips.evaluate("pred", "bank", pool="family_id", baselines=True)
    for item in range(8):
        x, a, b = (v[:, 0].reshape(-1, 6) for v in (draws[item], *bank[item // 2 * 2 :][:2]))
        within = (pdist(a).mean() + pdist(b).mean() + 2 * cdist(a, b).mean()) / 4
        expected = 2 * cdist(x, np.concatenate([a, b])).mean() - pdist(x).mean() - within
        assert grid(table, "energy_distance")[item, 0] == pytest.approx(expected)
    assert clips.scores(table)["n_missing"].sum() == 0
    assert clips.scores(clips.evaluate("pred", "bank", "spread_ratio"))["n_missing"].item() == 4


@pytest.mark.parametrize(
    ("shape", "words", "message"),
    [
        ((5, 3, 3), {"first_frame": 3}, r"'pred' has the shape \(5, 3, 3\).*shape \(8, 2, 3\)"),
        ((5, 6), {"first_frame": 3}, r"'pred' has the shape \(5, 6\).*shape \(8, 2, 3\)"),
        ((6, 2, 3), {"first_frame": 3}, "frames 3 to 8, but 'position' .* frames 0 to 7"),
        ((5, 2, 3), {"timed": False}, "store it with first_frame="),
    ],
)
def test_what_does_not_line_up(clips, shape, words, message):
    clips = clips.add_stream("pred", np.zeros((8, *shape)), **words)
    with pytest.raises(cliplake.ShapeError, match=message):
        clips.evaluate("pred", "position")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "rmse"}, "no metric is 'rmse'"),
        ({"metrics": "ssim"}, "ssim needs pictures"),
        ({"metrics": "spread_ratio"}, "needs a bank"),
        ({"metrics": [lambda a, b: 0, lambda a, b: 1]}, "a name of its own"),
        ({"metrics": {"horizon": "mse"}}, "rename that metric"),
        ({"pool": "family_id"}, "no draw axis"),
        ({"data_range": 0}, "above 0"),
    ],
)
def test_refusals(clean, options, message):
    with pytest.raises(cliplake.UsageError, match=message):
        clean.select().evaluate("points_3d", "position", **options)
