"""Commits that race."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import cliplake
from cliplake.catalog.tables.commit import commit, writing_to


def retag(lake, name, number, pause_s=0.0):
    def change(latest):
        time.sleep(pause_s)
        return latest.changed(tags=latest.snapshot.tags | {name: number})

    with writing_to(store := lake._engine.catalog.store):
        commit(store, change, "test")


def test_a_slow_commit_gets_through_a_stream_of_quick_ones(lake):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(retag, lake, "slow", 1, pause_s=0.3)
        for number in count(1):
            retag(lake, "quick", number)
            if slow.done():
                break
    assert cliplake.open(lake).tags == {"slow": 1, "quick": number}


def test_the_turn_of_a_writer_that_has_died_runs_out(lake):
    turn = Path(lake.location, "pending/turn")
    turn.write_text("00000000 dead")
    assert lake.tag("paper").tags == {"paper": 1} and not turn.exists()
