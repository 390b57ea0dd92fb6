import random
from hashlib import blake2b

import numpy as np
import pytest

from cliplake import UsageError
from tests.query.training.lakes import make_lake

SHARES = {"train": 0.8, "val": 0.15, "test": 0.05}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    rows = [{"family_id": f"f{n % 400}", "ordinal": n % 400 or None} for n in range(1000)]
    return make_lake(tmp_path_factory.mktemp("groups"), rows).select()


def families(selection):
    return set(selection.table["family_id"])


def test_a_part_follows_from_the_name_and_seed_alone(clips):
    def part_of(family):
        digest = blake2b(f'split/3/"{family}"'.encode(), digest_size=8).digest()
        place = int.from_bytes(digest) / 2**64
        return "test" if place < 0.05 else "train" if place < 0.85 else "val"

    for selection in (clips, clips[::-3], clips[100:300]):
        for shares in (SHARES, dict(reversed(SHARES.items()))):
            parts = selection.split(shares, seed=3)
            assert list(parts) == list(shares)
            for name, part in parts.items():
                rows = selection.table.select("sample_id", "family_id").rows()
                assert part.table["sample_id"].to_list() == [
                    s for s, f in rows if part_of(f) == name
                ]


def test_global_seeds_do_not_move_a_split(clips):
    found = []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        found.append((families(clips.split(SHARES)["val"]), families(clips.sample(5))))
    assert found[0] == found[1]
    assert families(clips.split(SHARES, seed=1)["val"]) != found[0][0]


@pytest.mark.parametrize(
    ("count", "sizes"), [(400, [320, 60, 20]), (21, [17, 3, 1]), (5, [3, 1, 1]), (3, [1, 1, 1])]
)
def test_exact_shares(clips, count, sizes):
    parts = clips[:count].split(SHARES, exact=True)
    assert [len(families(part)) for part in parts.values()] == sizes
    assert set().union(*map(families, parts.values())) == families(clips[:count])


def test_an_empty_part_is_reported(clips):
    with pytest.warns(UserWarning, match="'val' gets none of the 3 values.*exact=True"):
        parts = clips[:3].split({"train": 0.9999, "val": 0.0001})
    assert [len(part) for part in parts.values()] == [3, 0]
    assert len(clips.split({"train": 1, "val": 0})["val"]) == 0


def test_samples_are_whole_groups_and_nest(clips):
    small, large = clips.sample(5), clips.sample(50)
    assert (len(families(small)), len(families(large))) == (5, 50)
    assert families(small) < families(large)
    assert len(large) == clips.table["family_id"].is_in(families(large)).sum()
    assert len(clips.sample(7, by="sample_id")) == 7
    assert len(clips.sample(400, by="ordinal")) == len(clips)
    assert families(large) - families(clips.split({"a": 0.5, "b": 0.5})["a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda clips: clips.sample(401), "has 400 values"),
        (lambda clips: clips.sample(-1), "whole number"),
        (lambda clips: clips.sample(1, by="famly"), "no column"),
        (lambda clips: clips.split({"train": 0.9, "val": 0.2}), "add up to 1"),
        (lambda clips: clips.split({"train": 1.5, "val": -0.5}), "none negative"),
        (lambda clips: clips.split([0.9, 0.1]), "must be a dict"),
    ],
)
def test_bad_arguments_are_refused(clips, call, message):
    with pytest.raises(UsageError, match=message):
        call(clips)
