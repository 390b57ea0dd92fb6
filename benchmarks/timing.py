"""Timing and tables, for every benchmark."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

_Name = TypeVar("_Name")


def seconds(call: Callable[[], object]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object], *, repeats: int = 5) -> float:
    """The median wall time, after one call to warm up."""
    return compare({"": call}, repeats=repeats)[""]


def compare(calls: Mapping[_Name, Callable[[], object]], *, repeats: int = 5) -> dict[_Name, float]:
    """The median wall time of each call. They take turns, so that noise falls on all alike."""
    rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in calls}


def duration(time_s: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if time_s * scale < 999.5:
            return f"{time_s * scale:.3g} {unit}"
    return f"{time_s:.3g} s"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
