import duckdb
import numpy as np
import polars as pl
import pytest

import cliplake
from cliplake.errors import UsageError
from cliplake.query.export import exports

FRAMES = 8
RECIPE = {
    "clips": {"files": ["clips.csv"]},
    "streams": {name: {"path": "path", "key": name} for name in ("rgb", "action")},
}


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    (folder / "clips.csv").write_text("sample_id,split,path\na,train,a.npz\nb,test,b.npz\n")
    for name in "ab":
        rgb = np.zeros((FRAMES, 4, 4, 3), np.uint8)
        np.savez(folder / f"{name}.npz", rgb=rgb, action=np.arange(FRAMES))
    return folder


@pytest.fixture
def clips(source, tmp_path):
    return cliplake.ingest(source, tmp_path / "lake", RECIPE).select()


def test_a_stream_of_unfetched_clips_must_say_whether_it_is_timed(source, tmp_path):
    clips = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True).select()
    latents = np.arange(2 * FRAMES).reshape(2, FRAMES)
    with pytest.raises(UsageError, match="timed=True or timed=False"):
        clips.add_stream("z", latents)
    clips = clips.add_stream("loss", [0.5, 1.5]).add_stream("z", latents, timed=True).fetch()
    assert np.array_equal(clips.windows(4, stride=4)["z"].read(), latents.reshape(4, 4))


def test_scores_refuse_a_label_that_the_selection_would_override(clips):
    scores = pl.DataFrame({"sample_id": ["a", "b"], "split": ["train", "test"], "e": [1.0, 2.0]})
    assert clips.scores(scores, by="split")["mean"].to_list() == [2.0, 1.0]
    with pytest.raises(UsageError, match="'split' differs"):
        clips.scores(scores.with_columns(split=pl.lit("probe")), by="split")
    by_step = {"sample_id": ["a", "a"], "start": [0, 0], "step": [1, 2], "e": [1.0, 2.0]}
    with pytest.raises(UsageError, match="'step' differs"):
        clips.windows(FRAMES).scores(by_step, by="step")


def test_coverage_refuses_the_sampler_of_a_reordered_selection(clips):
    with pytest.raises(UsageError, match="make the sampler from this selection"):
        clips.coverage(["split"], clips[::-1].sampler(4))


def test_a_control_is_left_out_of_the_default_inputs(clips):
    example = clips.dataset("oracle", context=2, controls=["action"])[0]
    assert len(example["rgb"]) == 2
    assert example["action"].tolist() == list(range(FRAMES))


def test_a_missing_cut_is_reported_in_frames(clips):
    with pytest.raises(UsageError, match="a target of 1;"):
        clips.dataset(include_targets=True)


@pytest.mark.parametrize("error", [duckdb.IOException("No space left"), OSError(28, "full")])
def test_a_failed_export_names_its_target(clips, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(exports, "_write_duckdb", fail)
    with pytest.raises(cliplake.CliplakeError, match=r"out\.db.*No space left"):
        clips.export(tmp_path / "out.db", to="duckdb")
