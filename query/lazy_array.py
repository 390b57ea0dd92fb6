"""The array that users hold: a `StreamArray` that can also show and convert itself."""

from typing import TYPE_CHECKING, Any

from cliplake.query.arrays import adapters
from cliplake.query.arrays.resize import resized
from cliplake.query.arrays.stream_array import StreamArray

if TYPE_CHECKING:
    from cliplake.query.display.colours import Style
    from cliplake.query.display.figure import Figure


class LazyArray(StreamArray):
    """One stream over a selection's items, as `sel[stream]` gives it.

    Indexing follows NumPy and reads nothing. `read`, `np.asarray` and `torch.as_tensor` read. An
    axis on which items differ has size None in `shape`. It pickles, and works in forked processes.

    Examples
    --------
    >>> future = sel["rgb"][:8, 36::4]
    >>> future.shape[:2], future.axes[:2]
    ((8, 15), ('item', 'time'))
    """

    __slots__ = ()

    def resize(self, height: int, width: int) -> "LazyArray":
        """The pictures at another size, still lazy, with the same dtype and order of axes.

        Pictures are antialiased, as by the "bilinear" of Pillow and torch. Depth and labels take
        the nearest value. Flow is multiplied by the change of scale; its components are taken for
        (x, y), unless the stream's unit is "pixels (y, x)". Clips of unlike sizes come out
        alike. A read works on all cores, and holds only a few pictures at their full size.

        Parameters
        ----------
        height, width
            The new sizes of the axes "y" and "x". Slice the array first to crop it.

        Returns
        -------
        LazyArray

        Examples
        --------
        >>> sel["rgb"][:2, :4].resize(8, 12).read().shape
        (2, 4, 8, 12, 3)
        """
        return resized(self, height, width)

    def show(
        self,
        *,
        limit: int | None = None,
        colours: "Style | None" = None,
        size: int | None = None,
        frames: int = 6,
        fps: float | None = None,
    ) -> "Figure":
        """Draw what indexing has left of the first items.

        Parameters
        ----------
        limit, colours, size, frames, fps
            As for `Selection.show`.

        Returns
        -------
        Figure
            A notebook shows it as a player, and `save` writes it.

        Examples
        --------
        >>> sel["rgb"][0, ::8, 4:12].show().save("crop.gif").name
        'crop.gif'
        """
        from cliplake.query.display.show import ShowOptions, show_array

        options = ShowOptions(limit=limit, colours=colours, size=size, frames=frames, fps=fps)
        return show_array(self, options)

    def to_dask(self) -> Any:
        """Give the same values as a Dask array, still lazy. It needs the extra `dask`.

        Returns
        -------
        dask.array.Array
            In chunks of up to 64 MiB. Every axis must have a size.

        Examples
        --------
        >>> sel["rgb"][:2].to_dask().mean(axis=(1, 2, 3)).compute().shape
        (2, 3)
        """
        return adapters.to_dask(self)

    def to_xarray(self) -> Any:
        """Give the same values as a DataArray, still lazy. It needs the extra `xarray`.

        Returns
        -------
        xarray.DataArray
            With `axes` as its dimensions, and ids and frames as coordinates.

        Examples
        --------
        >>> sel["rgb"][:2].to_xarray().sel(time=5).dims
        ('item', 'y', 'x', 'channel')
        """
        return adapters.to_xarray(self)

    def __dlpack__(self, **options: Any) -> Any:
        """Reads. It is how `torch.as_tensor` and JAX take an array."""
        return self.read().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __repr__(self) -> str:
        from cliplake.query.display.summaries import array_summary

        return array_summary(self).text()

    def _repr_html_(self) -> str:
        from cliplake.query.display.summaries import array_summary

        return array_summary(self).html()
