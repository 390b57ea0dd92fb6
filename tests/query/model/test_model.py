"""Random chains of public calls, against a model in plain NumPy and Polars.

For a long run: MODEL_RUNS=200 MODEL_SEED=1 pytest -s tests/query/model
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, run_state_machine_as_test

from tests.query.model.copying import Copying
from tests.query.model.writing import Writing

done = Counter()


class Model(Writing, Copying):
    @initialize(
        others=st.sampled_from([("cam",), ("cam", "lab"), ("lab",), ()]),
        count=st.integers(2, 3),
        is_listed_only=st.sampled_from([False, False, True]),
    )
    def start(self, others, count, is_listed_only):
        done["chains"] += 1
        for name in ("", *others):
            for _ in range(2 if name else count):
                self.sources[name].put(next(self.numbers))
            self.ingest(self.sources[name], is_listed_only=is_listed_only)
        self.select_clips("true")
        if not is_listed_only:
            self.add_stream("slow", 0)
            self.add_stream("pred", 1)

    @invariant()
    def after_each_step(self):
        done["steps"] += 1
        if not self.chosen.items:  # most calls need some
            self.select_clips("true")


@pytest.mark.timeout(0 if "MODEL_RUNS" in os.environ else 300)
def test_chains_of_calls_agree_with_the_model():
    options = settings(
        max_examples=int(os.environ.get("MODEL_RUNS", 8)),
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("MODEL_SEED", 0)))(Model), settings=options)
    print(dict(done))


def test_recording_leaves_the_unfetched_clips_unfetched():
    model = Model()
    model.start(others=(), count=2, is_listed_only=True)
    model.record()
    model.select_clips(condition="true")
    model.fetch(references=False)
    model.teardown()


def test_a_recorded_matrix_joins_that_of_a_merged_lake():
    model = Model()
    model.start(others=(), count=2, is_listed_only=True)
    model.change_a_source(name="lab", change="add", number=0)
    model.record()
    assert "recorded/lens" not in model.lake.streams
    model.teardown()
