"""What forecasts are scored against: a clip's own stream, its bank, or a pool of banks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import ShapeError, UsageError
from cliplake.query.analysis.columns import groups_of, number_rows
from cliplake.query.analysis.evaluation.batch import Draws
from cliplake.query.analysis.evaluation.tracks import Track, track_of
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.banks import bank_keys
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected

Half = Literal["first", "second"]


@dataclass(frozen=True)
class Truth:
    track: Track
    mask: Track | None
    pool: Integers | None  # the pool of each item
    members: list[Integers]  # for each pool, one item for each of its banks

    @property
    def is_bank(self) -> bool:
        return "draw" in self.track.record.axes

    def banks_of(self, item: int) -> Integers:
        """The items whose draws together are one item's truth."""
        return np.array([item]) if self.pool is None else self.members[self.pool[item]]

    def read(self, items: Integers, frames: Integers, half: Half | None = None) -> Draws:
        """Items of one pool have the same frames, and get one copy of their truth."""
        if self.pool is None:
            parts = [self.track.read(items, frames)]
        else:
            members = self.banks_of(items[0])
            parts = [self.track.read(member, frames[:1]) for member in members[:, None]]
        if half == "first":
            parts = [part[:, : part.shape[1] // 2] for part in parts]
        elif half == "second":
            parts = [part[:, part.shape[1] // 2 :] for part in parts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return Draws(values, tuple(part.shape[1] for part in parts))

    def read_mask(self, items: Integers, frames: Integers) -> NDArray[np.bool_] | None:
        if self.mask is None:
            return None
        shape, own = (track.frame_shape(items[0]) for track in (self.track, self.mask))
        if own != shape[: len(own)] or "draw" in self.mask.record.axes:
            raise ShapeError(
                f"{self.track.name_clip(items[0])}: the mask {self.mask.describe(items[0])}, but "
                f"{self.track.describe(items[0])}; a mask has the first axes of the truth's frames"
            )
        values = self.mask.read(items, frames)
        return np.expand_dims(values != 0, tuple(range(values.ndim, 3 + len(shape))))


def truth_of(selected: Selected, name: str, mask: str | None, pool: Names | None) -> Truth:
    track = track_of(selected, name)
    track.require_frames()
    mask_track = None if mask is None else track_of(selected, mask)
    if not as_names(pool):
        return Truth(track, mask_track, None, [])
    if "draw" not in track.record.axes:
        raise UsageError(f"pool joins banks of futures, but {name!r} has no draw axis")
    pools = number_rows(selected.columns(as_names(pool)))[0]
    owners = np.arange(len(selected)) if track.is_by_item else selected.items.key
    if name.startswith(FUTURES_PREFIX):  # several renders may share one bank
        owners = bank_keys(selected.engine, name.removeprefix(FUTURES_PREFIX))[selected.items.key]
    members = [at[np.unique(owners[at], return_index=True)[1]] for at in groups_of(pools)]
    for first, *others in members:
        if unlike := [m for m in others if track.frame_shape(m) != track.frame_shape(first)]:
            one, other = (f"{track.name_clip(m)}, {track.describe(m)}" for m in (first, unlike[0]))
            raise ShapeError(f"one pool has {one}, and {other}; pool by a finer column")
    return Truth(track, mask_track, pools, members)
