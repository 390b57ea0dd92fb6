"""What a stream is. It is decided once, when the data enters, and everything else consults it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import Access, Quantity, Role

Shape = tuple[int | None, ...] | None  # None where clips differ, on an axis or in rank


class Feed(NamedTuple):
    """Where one source keeps a stream."""

    source: str
    origin: str  # the recipe's name for the stream, or for the file in which it was found
    key: str  # its key in that file, where the recipe takes every key
    name: str  # its name in a lake of this source alone


class StreamRecord(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """A stream that at least one clip has in the lake. `recipe.Words` explains the words."""

    role: Role = "data"
    axes: tuple[str, ...] = ()
    access: Access = "oracle"
    timed: bool = False
    first_frame: int = 0
    every: int = 1
    timestamps: str | None = None
    unit: str | None = None
    quantity: Quantity | None = None
    continues: str | None = None
    guessed: tuple[str, ...] = ()  # the words that nobody stated
    columns: tuple[str, ...] | str = ()
    table: str | None = None
    origin: str  # as in its first feed; an added stream's is its own name
    feeds: tuple[Feed, ...] = ()
    derived: bool = False  # added by a user, not read from a source
    per_item: bool = False  # one array for each range or frame, not for each clip
    dtypes: tuple[str, ...] = ()
    shape: Shape = None
    count: int = 0

    @property
    def is_picture(self) -> bool:
        return "y" in self.axes and "x" in self.axes

    @property
    def time_axis(self) -> int | None:
        if not self.timed:
            return None
        return 1 if self.axes[:2] == ("draw", "time") else 0

    @property
    def origins(self) -> set[str]:
        """Every name under which a recipe lists it."""
        return {self.origin, *(feed.origin for feed in self.feeds)}

    @property
    def source_key(self) -> str:
        return self.feeds[0].key if self.feeds else ""

    def end_frame(self, rows: NDArray[np.integer[Any]]) -> NDArray[np.integer[Any]]:
        """One past the frame that the last of so many rows belongs to."""
        return np.where(rows > 0, self.first_frame + (rows - 1) * self.every + 1, 0).clip(0)

    def counting(
        self, dtypes: Sequence[str], shapes: Sequence[Shape], count: int
    ) -> "StreamRecord":
        """The record with more arrays counted in."""
        if self.count:
            dtypes, shapes = [*dtypes, *self.dtypes], [*shapes, self.shape]
        return msgspec.structs.replace(
            self,
            dtypes=tuple(sorted(set(dtypes))),
            shape=common_shape(shapes),
            count=self.count + count,
        )


def common_shape(shapes: Sequence[Sequence[int | None] | None]) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({len(shape) for shape in known}) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))
