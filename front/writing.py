"""Recording clips straight into a lake."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

from cliplake.catalog.ingest.recording.clip import OpenClip, Streams
from cliplake.catalog.ingest.recording.recorder import Recorder, in_another_process
from cliplake.catalog.ingest.recording.rules import recording_recipe
from cliplake.errors import UsageError
from cliplake.query.arguments import Location, Names, as_location, as_names
from cliplake.query.lake import Lake
from cliplake.storage.stores.locations import open_store


def writer(
    lake: Location | Lake,
    *,
    fps: float | None = None,
    factors: Names = (),
    observed_frames: int | None = None,
    streams: Mapping[str, Mapping[str, Any]] | None = None,
) -> "Writer":
    """Record clips into a lake, which is made if it is not there.

    Any number of processes may each have a writer on one lake. Opening one commits the finished
    clips that a killed writer has left behind.

    Parameters
    ----------
    lake : str, path or Lake
        A folder, or an address on S3.
    fps : float, optional
        Frames a second, for the clips that give none. By default, what the lake last had.
    factors : str or list of str
        The columns whose combinations are cells. They join those that the lake has.
    observed_frames : int, optional
        Frames from this one on are the future, which a student may not read.
    streams : dict, optional
        For a stream's name, a dict of what should not be guessed: `role`, `axes`, `access`,
        `timed`, `first_frame`, `every`, `timestamps`, `unit`, and `columns`, the names of the
        values in a row.

    Returns
    -------
    Writer

    Examples
    --------
    >>> with cliplake.writer("runs.lake", fps=30, streams={"force": {"role": "action"}}) as writer:
    ...     _ = writer.add({"rgb": np.zeros((9, 32, 32, 3), np.uint8), "force": np.ones((8, 2))})
    >>> cliplake.open("runs.lake").select()["force"].shape
    (1, 8, 2)
    """
    if not isinstance(streams, Mapping | None):
        raise UsageError('streams must be a dict, as in streams={"force": {"role": "action"}}')
    settings = {"fps": fps, "factors": as_names(factors), "observed_frames": observed_frames}
    recipe = recording_recipe(settings, streams or {})
    store = open_store(lake.location if isinstance(lake, Lake) else as_location(lake))
    return Writer(Recorder(store, recipe))


class Writer:
    """Records clips into a lake, as `cliplake.writer` gives it.

    Leaving its `with` block closes it, which commits every finished clip, also after an exception.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._recorder.is_closed else "open"
        return f"<Writer of {self._recorder.store.location}, {state}>"

    def __reduce__(self) -> NoReturn:
        raise in_another_process()

    def add(self, arrays: Streams, /, **columns: Any) -> str:
        """Record a whole clip. Once this returns, the clip outlasts this process.

        Parameters
        ----------
        arrays : dict
            An array for each stream. A timed one has time as its first axis. A dict gives a stream
            for each of its keys, such as `obs/joints`.
        **columns
            Columns of `clips`: numbers, text, booleans, or lists and dicts of those. `sample_id`,
            `family_id`, `trajectory_id`, `split`, `cohorts` and `fps` have their usual meaning.
            Without a `sample_id`, one is made up.

        Returns
        -------
        str
            The clip's `sample_id`.

        Examples
        --------
        >>> frames = np.zeros((16, 64, 64, 3), np.uint8)
        >>> with cliplake.writer("runs.lake", fps=30) as writer:
        ...     writer.add({"rgb": frames}, sample_id="first", split="train", mass=0.9)
        'first'
        """
        return self.clip(arrays, **columns).close()

    def clip(self, arrays: Streams | None = None, /, **columns: Any) -> OpenClip:
        """Open a clip, to record it step by step. Any number may be open at once.

        Parameters
        ----------
        arrays : dict, optional
            Whole arrays that the clip starts with, as for `add`, such as a camera's matrix.
        **columns
            As for `add`.

        Returns
        -------
        OpenClip

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer:
        ...     with writer.clip({"intrinsics": np.eye(3)}, split="val") as clip:
        ...         for height in (2.0, 1.5, 0.5):
        ...             clip.step(height=height)
        >>> cliplake.open("runs.lake").sql("select min(height) from frames").item()
        0.5
        """
        return self._recorder.open_clip({} if arrays is None else arrays, columns)

    def commit(self) -> int:
        """Make the finished clips visible to readers now.

        This also happens by itself: every minute, and after 256 MiB or 10,000 clips.

        Returns
        -------
        int
            The number of a snapshot that has them; 0 while the lake has no clip.

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer:
        ...     _ = writer.add({"height": [2.0, 1.5]})
        ...     writer.commit()
        1
        """
        return self._recorder.commit()

    def close(self) -> None:
        """Commit the finished clips, and discard the open ones.

        Examples
        --------
        >>> writer = cliplake.writer("runs.lake")
        >>> _ = writer.add({"height": [2.0, 1.5]})
        >>> writer.close()
        """
        self._recorder.close()
