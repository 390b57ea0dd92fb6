import pickle
from collections import defaultdict
from fractions import Fraction
from hashlib import blake2b

import numpy as np
import pytest

from cliplake import UsageError
from tests.query.training.lakes import make_lake

LEVELS = ["family_id", "regime", "cell_id", "trajectory_id"]


def exact(rows, levels, weights):
    """The tree walked with fractions."""
    chances = defaultdict(Fraction)

    def walk(members, levels, chance):
        groups = defaultdict(list)
        for number in members:
            groups[repr(rows[number][levels[0]]) if levels else number].append(number)
        for group in groups.values():
            if levels:
                walk(group, levels[1:], chance / len(groups))
            else:
                chances[group[0]] += chance / len(groups)

    total = sum(map(Fraction, weights.values()))
    for cohort, weight in weights.items():
        members = [n for n, row in enumerate(rows) if cohort is None or cohort in row["cohorts"]]
        walk(members, levels, Fraction(weight) / total)
    return np.array([float(chances[number]) for number in range(len(rows))])


@pytest.fixture(scope="module")
def train(toy_lake):
    return toy_lake.select("select sample_id from clips where split = 'train'")


def test_the_static_share_is_the_cards(train):
    # The legacy arm of a renderer bridge is the one render outside the core that has no pair.
    paired = train.where("renderer is distinct from 'legacy'")
    is_static = (paired.table["camera"] == "static").to_numpy()
    assert paired.sampler(1).probabilities()[is_static].sum() == pytest.approx(0.575, abs=1e-12)


def test_the_recipe_gives_levels_and_weights(toy_lake, train):
    expected = exact(train.table.to_dicts(), LEVELS, toy_lake.recipe.sampler.weights)
    np.testing.assert_allclose(train.sampler(1).probabilities(), expected, rtol=1e-12)
    np.testing.assert_allclose(train.sampler(1, levels=[]).probabilities(), 1 / len(train))


@pytest.mark.parametrize(
    "levels", [["camera", "family_id"], ["abcd_group", "strength"], ["cohorts"], ["objects"], []]
)
@pytest.mark.parametrize("weights", [{}, {"history": 3, "enriched": 1}])
def test_any_levels_match_fractions(toy_lake, levels, weights):
    selection = toy_lake.select()[::-1]
    expected = exact(selection.table.to_dicts(), levels, weights or {None: 1})
    sampler = selection.sampler(1, levels=levels, weights=weights)
    np.testing.assert_allclose(sampler.probabilities(), expected, rtol=1e-12)
    drawn = list(selection.sampler(2000, levels=levels, weights=weights))
    assert expected[drawn].all()


def test_rerenders_leave_a_family_as_likely(tmp_path):
    for rerenders in (1, 40):
        rows = [{"family_id": "a", "trajectory_id": "a0"}] * rerenders
        rows += [{"family_id": family, "trajectory_id": family} for family in "bc"]
        chances = make_lake(tmp_path / str(rerenders), rows).select().sampler(1).probabilities()
        assert chances[:rerenders].sum() == pytest.approx(1 / 3)


def test_weights_take_effect_on_groups_of_unequal_size(tmp_path):
    lake = make_lake(tmp_path, [{"cohorts": ["one"]}] + [{"cohorts": ["many"]}] * 100)
    sampler = lake.select().sampler(10_000, weights={"one": 0.9, "many": 0.1})
    np.testing.assert_allclose(sampler.probabilities(), [0.9] + [0.001] * 100)
    assert_drawn_as_promised(sampler)


def assert_drawn_as_promised(sampler):
    expected = sampler.probabilities() * len(sampler)
    counts = np.bincount(list(sampler), minlength=len(expected))
    freedom = len(expected) - 1
    chi_square = ((counts - expected) ** 2 / expected).sum()
    assert abs(chi_square - freedom) < 4 * np.sqrt(2 * freedom)


def test_windows_are_drawn_as_if_listed(episodes_lake):
    windows = episodes_lake.select().windows(4, stride=2, pad=(1, 0))
    expected = exact(windows.table.to_dicts(), ["family_id"], {None: 1})
    sampler = windows.sampler(50_000, levels=["family_id"])
    np.testing.assert_allclose(sampler.probabilities(), expected)
    assert_drawn_as_promised(sampler)


def test_windows_stay_implicit(tmp_path):
    """Listed, these would take 8 TB a column."""
    windows = make_lake(tmp_path, [{"n_frames": 10**9 + 7}] * 1000).select().windows(8)
    drawn = list(windows.sampler(1000, levels=["upper(family_id)"]))
    assert len(windows) == 100 * len(windows.sample(10)) == 10**12 > max(drawn) > 0.99e12


def test_levels_may_be_struct_fields_or_expressions(tmp_path):
    rows = [
        {"physics": {"family": f, "mass": m}} for f, m in zip("aaab", (1, 1, 2, 3), strict=True)
    ]
    clips = make_lake(tmp_path, [row | {"n_frames": 3} for row in rows]).select()
    for levels, sixteenths in {
        ("physics.family", "physics.mass"): [2, 2, 4, 8],
        ("Physics.mass > 1",): [4, 4, 4, 4],
    }.items():
        chances = clips.sampler(1, levels=levels).probabilities()
        np.testing.assert_allclose(chances, np.array(sixteenths) / 16)
    parts = clips.split({"x": 0.5, "y": 0.5}, by="physics.family", exact=True)
    assert sorted(map(len, parts.values())) == [1, 3]
    frames = clips.lake.select("select sample_id, unnest([0, 1, 2]) as frame from clips")
    chances = frames.sampler(1, levels=["frame = 0"]).probabilities()
    np.testing.assert_allclose(chances, np.tile([2, 1, 1], 4) / 16)
    chances = clips.windows(1).sampler(1, levels=["start = 0"]).probabilities()
    np.testing.assert_allclose(chances, np.tile([2, 1, 1], 4) / 16)


def test_draws_are_splitmix64_in_plain_integers(bounded_lake):
    key = int.from_bytes(blake2b(b"7/3", digest_size=16).digest()[:8], "little")
    expected = []
    for k in range(40_000):
        bits = (key + k * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        expected.append((bits ^ bits >> 31) * 5 >> 64)
    sampler = bounded_lake.select().sampler(40_000, seed=7, levels=[])
    sampler.set_epoch(3)
    assert list(sampler) == list(sampler) == list(pickle.loads(pickle.dumps(sampler))) == expected


def test_seeds_and_epochs_give_other_draws(train):
    sequences = set()
    for seed, epoch in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        sampler = train.sampler(30, seed)
        sampler.set_epoch(epoch)
        sequences.add(tuple(sampler))
    assert len(sequences) == 4


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
@pytest.mark.parametrize("position", [0, 24, 97, 100])
def test_ranks_share_what_is_left_of_one_sequence(train, world_size, position):
    whole = train.sampler(100)
    whole.set_epoch(2)
    shares = []
    for rank in range(world_size):
        sampler = train.sampler(100, rank=rank, world_size=world_size)
        sampler.set_epoch(2, position)
        assert len(sampler) == (100 - position) // world_size
        shares.append(list(sampler))
    merged = [index for turn in zip(*shares, strict=True) for index in turn]
    assert merged == list(whole)[position : 100 - (100 - position) % world_size]


def test_a_resumed_run_skips_once(tmp_path):
    selection = make_lake(tmp_path, [{}] * 100).select()

    def three_epochs(sampler):
        drawn = []
        for epoch in range(3):
            sampler.set_epoch(epoch)
            drawn += sampler
        return drawn

    unbroken, resumed = three_epochs(selection.sampler(100)), selection.sampler(100)
    resumed.set_epoch(0, position=3 * 8)
    assert three_epochs(resumed) == unbroken[24:]
    resumed.set_epoch(0, position=24)
    assert (list(resumed), list(resumed)) == (unbroken[24:100], unbroken[:100])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"enriched": 1, "absent": 1}}, "'absent' has a weight.*legacy_core"),
        ({"weights": {"enriched": -1}}, "none negative"),
        ({"weights": {"enriched": float("nan")}}, "none negative"),
        ({"weights": {"enriched": 0}}, "not all zero"),
        ({"weights": [0.5, 0.5]}, "must be a dict"),
        ({"weights": [1], "by": "camera"}, "leave out levels and by"),
        ({"levels": ["famly"]}, "no column 'famly'"),
        ({"rank": 2, "world_size": 2}, "rank 2"),
        ({"world_size": 11}, "leave some"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bad_options_are_refused(train, options, message):
    with pytest.raises(UsageError, match=message):
        train.sampler(10, **options)


def test_what_cannot_be_drawn_is_refused(train):
    with pytest.raises(UsageError, match="'legacy_core' has a weight"):
        train.where("'enriched' in cohorts").sampler(10)
    with pytest.raises(UsageError, match="empty"):
        train[:0].sampler(10)
    with pytest.raises(UsageError, match="past the 10 draws"):
        train.sampler(10).set_epoch(0, 11)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    rows = [
        {"task": task, "level": level, "cohorts": ["all"], "n_frames": 4}
        for task, level in [("push", 1), ("push", 2), ("push", 2), ("lift", 3), (None, 3)]
    ]
    return make_lake(tmp_path_factory.mktemp("tasks"), rows)


@pytest.mark.parametrize(
    ("options", "twelfths"),
    [
        ({"weights": {"push": 3, "lift": 1}, "by": "task"}, [3, 3, 3, 3, 0]),
        ({"weights": {"push": 1, None: 2}, "by": "task", "levels": ["level"]}, [2, 1, 1, 0, 8]),
        ({"weights": {True: 1, False: 3}, "by": "level > 2"}, [3, 3, 3, 1.5, 1.5]),
        ({"by": "level"}, [4, 2, 2, 2, 2]),
        ({"weights": np.array([1, 0, 2, 3, 0])}, [2, 0, 4, 6, 0]),
    ],
)
def test_weights_by_any_column_or_for_each_item(tasks, options, twelfths):
    sampler = tasks.select().sampler(500, **options)
    np.testing.assert_allclose(sampler.probabilities(), np.array(twelfths) / 12)
    assert set(sampler) == set(np.flatnonzero(twelfths))
    assert sampler.never_drawn == twelfths.count(0)


def test_the_querys_own_cohorts_are_weighted(tasks):
    for column in ("[task]", "[task, task]", "task"):
        clips = tasks.select(f"select sample_id, {column} as cohorts from clips")
        chances = clips.windows(3).sampler(1, weights={"lift": 1}).probabilities()
        assert chances.tolist() == [0] * 6 + [0.5, 0.5, 0, 0]


def test_it_says_what_the_datasets_weights_never_draw(tmp_path):
    rows = [{"cohorts": [cohort]} for cohort in "aabbcc"]
    clips = make_lake(tmp_path, rows, sampler={"weights": {"a": 3, "b": 1}}).select()
    with pytest.warns(UserWarning, match="2 of the 6 items are never drawn"):
        sampler = clips.sampler(10)
    np.testing.assert_allclose(sampler.probabilities(), np.array([3, 3, 1, 1, 0, 0]) / 8)
    assert "2 of 6 items are never drawn" in repr(sampler)
