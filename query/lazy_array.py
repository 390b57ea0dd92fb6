"""The array that users hold: a `StreamArray` that can also show and convert itself."""

from typing import TYPE_CHECKING, Any

from cliplake.query.arrays import adapters
from cliplake.query.arrays.stream_array import StreamArray

if TYPE_CHECKING:
    from cliplake.query.display.colours import Style
    from cliplake.query.display.figure import Figure


class LazyArray(StreamArray):
    """One stream over a selection's items. Indexing narrows it, and only `read` touches storage."""

    __slots__ = ()

    def show(
        self,
        *,
        limit: int | None = None,
        colours: "Style | None" = None,
        size: int | None = None,
        frames: int = 6,
        fps: float | None = None,
    ) -> "Figure":
        """A contact sheet and a player; docs/notebooks.md lists the options."""
        from cliplake.query.display.show import ShowOptions, show_array

        options = ShowOptions(limit=limit, colours=colours, size=size, frames=frames, fps=fps)
        return show_array(self, options)

    def to_dask(self) -> Any:
        """A Dask array of the same values, still lazy."""
        return adapters.to_dask(self)

    def to_xarray(self) -> Any:
        """An xarray DataArray of the same values, still lazy."""
        return adapters.to_xarray(self)

    def __repr__(self) -> str:
        from cliplake.query.display.summaries import array_summary

        return array_summary(self).text()

    def _repr_html_(self) -> str:
        from cliplake.query.display.summaries import array_summary

        return array_summary(self).html()
