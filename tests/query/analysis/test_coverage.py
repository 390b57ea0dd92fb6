from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier

import cliplake
from cliplake.query.analysis.columns import number_rows
from tests.end_to_end.cards.toy import toy_rows


def test_every_combination_is_counted(toy_lake, toy_source):
    rows = list(toy_rows(toy_source).values())
    table = toy_lake.select().coverage(["regime", "renderer"])
    cells = list(product(("Dcontrol", "Dmass", "Spolicy"), ("enriched", "legacy", None)))
    assert sorted(table[:, :2].rows(), key=str) == sorted(cells, key=str)
    for regime, renderer, clips, families, share in table.rows():
        held = [row for row in rows if (row["regime"], row.get("renderer")) == (regime, renderer)]
        assert (clips, families) == (len(held), len({row["family_id"] for row in held}))
        assert share == pytest.approx(len(held) / len(rows))
    assert 0 in table["n_clips"]


def test_cohorts_are_counted_apart(toy_lake, toy_source):
    rows = list(toy_rows(toy_source).values())
    table = toy_lake.select().coverage("cohorts")
    for cohort, clips, _, share in table.rows():
        assert clips == sum(cohort in row["cohorts"] for row in rows) == round(share * len(rows))
    assert table["n_clips"].sum() > len(rows)


@pytest.mark.parametrize("windows", [False, True])
def test_shortcuts_agree_with_scikit_learn(toy_lake, windows):
    selection = toy_lake.select()
    if windows:
        selection = toy_lake.select("select *, 0 as start, 2 * n_objects as stop from clips")
        selection = selection.windows(4)
    sampler, factors = selection.sampler(1), ["regime", "camera", "renderer", "n_objects"]
    items = selection.table.select(factors).to_pandas().astype(str).fillna("none")
    weights = {"uniform": np.full(len(items), 1 / len(items)), "sampler": sampler.probabilities()}
    table = selection.shortcuts(factors, sampler)
    assert len(table) == 4 * 3 * 2
    for factor, target, weighting, *measures in table.rows():
        weight, features = weights[weighting], pd.get_dummies(items[factor])
        joint = pd.crosstab(items[factor], items[target], weight, aggfunc="sum").fillna(0).values
        tree = DecisionTreeClassifier().fit(features, items[target], weight)
        expected = (
            mutual_info_score(None, None, contingency=np.rint(joint * 1e9).astype(int)) / np.log(2),
            entropy(joint.sum(0), base=2),
            tree.score(features, items[target], weight),
            joint.sum(0).max(),
        )
        assert measures == pytest.approx(expected, abs=1e-6)
    shares = selection.coverage("camera", sampler)["sampler_share"]
    assert shares[1] == pytest.approx(weights["sampler"][items["camera"] == "static"].sum())


def test_factors_may_be_expressions_and_default_to_the_recipe(clean):
    assert clean.select().coverage("mass > 1")[:, :3].rows() == [(False, 2, 1), (True, 6, 3)]
    assert clean.select().coverage().columns[:3] == ["split", "camera", "n_clips"]
    assert clean.select().windows(4, 4).coverage("start")["share"].to_list() == [0.5, 0.5]
    nothing = clean.select().where("false")
    assert (len(nothing.coverage()), len(nothing.shortcuts())) == (0, 0)


def test_refusals(toy_lake):
    everything = toy_lake.select()
    with pytest.raises(cliplake.TooLargeError, match="name fewer"):
        everything.coverage(["sample_id", "rgb_path", "state_path", "family_id"])
    with pytest.raises(cliplake.UsageError, match="from this selection"):
        everything[:5].shortcuts(sampler=everything.sampler(1))
    with pytest.raises(cliplake.UsageError, match="2 or more"):
        everything.shortcuts("camera")


def test_rows_are_numbered_whatever_their_types():
    values = {
        "^text$": ["b", None, "a", "b"],
        "float": [float("nan"), None, -0.0, float("nan")],
        "list": [[2], None, [1, 5], [2]],
        "struct": [{"k": 2}, {"k": None}, {"k": 1}, {"k": 2}],
    }
    table = pl.DataFrame(values | {"nothing": [None] * 4})
    for rows in [table, *(table[:, at : at + 1] for at in range(len(values)))]:
        numbers, distinct = number_rows(rows)
        assert numbers.tolist() == [2, 0, 1, 2] and distinct.equals(rows[[1, 2, 0]])
    assert [len(part) for part in number_rows(table.clear())] == [0, 0]
