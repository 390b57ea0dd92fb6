"""Which ranges of bytes to ask for in one request. Arithmetic only."""

from collections.abc import Iterable
from itertools import pairwise

Range = tuple[str, int, int]

# Unwanted bytes between ranges, as a share of the wanted ones.
_MOST_WASTE = 0.15
# Receiving this much costs about what another request does.
_MOST_GAP_BYTES = 64 << 10
# One connection is slower than several.
MOST_REQUEST_BYTES = 4 << 20


def merge_ranges(ranges: Iterable[Range]) -> dict[Range, list[Range]]:
    """Each request, with the ranges that it covers. The smallest gaps are bridged first."""
    ordered = sorted(set(ranges))
    gaps = sorted(
        (max(start - stop, 0), position)
        for position, ((name, _, stop), (other, start, _)) in enumerate(pairwise(ordered), 1)
        if name == other and start - stop <= _MOST_GAP_BYTES
    )
    spare_bytes = _MOST_WASTE * sum(stop - start for _, start, stop in ordered)
    bridged = set()
    for gap_bytes, position in gaps:
        if (spare_bytes := spare_bytes - gap_bytes) < 0:
            break
        bridged.add(position)

    groups: list[list[Range]] = []
    for position, part in enumerate(ordered):
        if position in bridged and part[2] - groups[-1][0][1] <= MOST_REQUEST_BYTES:
            groups[-1].append(part)
        else:
            groups.append([part])
    return {(*group[0][:2], max(stop for _, _, stop in group)): group for group in groups}
