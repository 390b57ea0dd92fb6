"""A clip that is being recorded."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cliplake.catalog.ingest.recording.journal import BLOCK_BYTES, OpenFile, Track
from cliplake.catalog.ingest.recording.rows import Rows, as_array
from cliplake.catalog.ingest.recording.rules import Rules
from cliplake.errors import LakeError, UsageError

Streams = Mapping[str, "ArrayLike | Streams"]


class Owner(Protocol):
    """What a clip needs of its writer."""

    rules: Rules

    def buffer_bytes(self) -> int:
        """How much an open clip may hold in memory."""

    def accept(
        self, file: OpenFile, sample_id: str, columns: dict[str, Any], tracks: dict[str, Track]
    ) -> None: ...

    def release(self, sample_id: str) -> None: ...


class OpenClip:
    """A clip that is recorded step by step, as `Writer.clip` gives it.

    Leaving its `with` block closes it, or after an exception discards it.

    Attributes
    ----------
    sample_id : str
        The id that the clip will have in the lake.
    """

    def __init__(self, owner: Owner, file: OpenFile, sample_id: str) -> None:
        self.sample_id = sample_id
        self._owner, self._file = owner, file
        self._streams: dict[str, Rows] = {}
        self._columns: dict[str, Any] = {}
        self._ended = ""  # how

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if kind is not None:
            self.discard()
        elif not self._ended:
            self.close()

    def __repr__(self) -> str:
        return f"<OpenClip {self.sample_id}, {self._ended or 'open'}>"

    def step(self, /, **rows: "ArrayLike | Streams") -> None:
        """Add one row to each named stream.

        The values are copied, so a simulator may reuse its buffers. A value whose shape or dtype
        differs from the stream's earlier rows is an error, and the whole step is then left out.

        Parameters
        ----------
        **rows : array_like or dict
            A row for each stream. Row n of a stream belongs to frame n, whichever call gave it.
            A dict gives a stream for each of its keys, such as `obs/joints`.

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer, writer.clip() as clip:
        ...     clip.step(state=[0.0, 1.0], action=1)
        ...     clip.step(state=[0.5, 1.0])
        >>> cliplake.open("runs.lake").select()["action"].read()
        array([[1]])
        """
        self._require_open()
        checked = []
        for name, value in _flattened(rows):
            stream = self._streams.get(name) or self._new_stream(name, value)
            checked.append((stream, stream.checked(value)))
        for stream, row in checked:
            if stream.buffered == len(stream.buffer):
                self._make_room(stream)
            if row.dtype != stream.dtype:
                stream.widen(row.dtype)
            stream.buffer[stream.buffered] = row
            stream.buffered += 1
            if not stream.is_stepped:
                stream.is_stepped = True
                self._streams[stream.name] = stream

    def set(self, /, **columns: Any) -> None:
        """Set columns of `clips`, such as an outcome that is known only at the end.

        Parameters
        ----------
        **columns
            As for `Writer.add`, apart from `sample_id`.

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer, writer.clip() as clip:
        ...     clip.step(state=[0.0, 1.0])
        ...     clip.set(success=True)
        >>> cliplake.open("runs.lake").sql("select success from clips").item()
        True
        """
        self._require_open()
        if "sample_id" in columns:
            raise UsageError("an open clip keeps its id; pass sample_id to writer.clip()")
        self._columns |= self._owner.rules.checked_columns(columns)

    def close(self) -> str:
        """Finish the clip. From here on it outlasts this process, and the next commit has it.

        Returns
        -------
        str
            Its `sample_id`.

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer:
        ...     clips = [writer.clip(sample_id=f"env{n}") for n in range(2)]
        ...     for clip in clips:
        ...         clip.step(state=[0.0, 1.0])
        ...     [clip.close() for clip in clips]
        ['env0', 'env1']
        """
        self._require_open()
        with self._lost_on_error():
            if not self._streams:
                raise UsageError(f"clip {self.sample_id!r} has no arrays; give it at least one")
            for stream in self._streams.values():
                self._write_buffer(stream)
            tracks = {name: stream.track() for name, stream in self._streams.items()}
            self._owner.accept(self._file, self.sample_id, self._columns, tracks)
        self._end("closed")
        return self.sample_id

    def discard(self) -> None:
        """Drop the clip, unless it is closed already. Its id is free again.

        Examples
        --------
        >>> with cliplake.writer("runs.lake") as writer:
        ...     clip = writer.clip()
        ...     clip.step(state=[0.0, float("nan")])
        ...     clip.discard()
        """
        if not self._ended:
            self._end("discarded")
            self._file.discard()

    def _start_with(self, arrays: Streams, columns: dict[str, Any]) -> None:
        self._columns = columns
        with self._lost_on_error():
            if not isinstance(arrays, Mapping):
                raise UsageError('a clip\'s arrays must be a dict, as in {"rgb": frames}')
            for name, value in _flattened(arrays):
                array = as_array(name, value)
                self._owner.rules.check_stream(name, array.dtype, array.shape)
                stream = self._streams[name] = Rows(name, array.dtype, array.shape[1:])
                stream.is_single = not array.ndim
                stream.blocks += map(self._file.append, _blocks(array))

    def _has_arrays(self) -> bool:
        return bool(self._streams)

    def _new_stream(self, name: str, value: object) -> Rows:
        stream = Rows.starting_with(name, value)
        self._owner.rules.check_stream(name, stream.dtype, (1, *stream.shape))
        return stream

    def _make_room(self, stream: Rows) -> None:
        share = self._owner.buffer_bytes() // len(self._streams)
        if 2 * stream.buffer.nbytes <= min(share, BLOCK_BYTES):
            stream.grow()
        else:
            with self._lost_on_error():
                self._write_buffer(stream)

    def _write_buffer(self, stream: Rows) -> None:
        if stream.buffered:
            stream.blocks.append(self._file.append(stream.take_buffered()))

    @contextmanager
    def _lost_on_error(self) -> Iterator[None]:
        """Some streams would have a step that others lack."""
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                raise LakeError(
                    f"{error.filename or self._file.folder}: {error.strerror}. Clip "
                    f"{self.sample_id!r} is discarded, and the finished ones are safe; mend the "
                    "cause, and record it again"
                ) from error
            raise

    def _end(self, how: str) -> None:
        self._ended, self._streams = how, {}
        self._owner.release(self.sample_id)

    def _require_open(self) -> None:
        if self._ended:
            raise UsageError(
                f"clip {self.sample_id!r} has been {self._ended}; start another with writer.clip()"
            )


def _flattened(streams: Streams, prefix: str = "") -> list[tuple[str, Any]]:
    flat, has_groups = [], False
    for name, value in streams.items():
        if type(value) is not np.ndarray and isinstance(value, Mapping):
            flat += _flattened(value, f"{prefix}{name}/")
            has_groups = True
        else:
            flat.append((f"{prefix}{name}", value))
    if has_groups and len(dict(flat)) < len(flat):
        [(name, _)] = Counter(name for name, _ in flat).most_common(1)
        raise UsageError(f"the stream {name!r} is given twice; leave one out")
    return flat


def _blocks(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views, so that an array which is mapped from a file is never in memory whole."""
    array = np.atleast_1d(array)
    step = max(1, BLOCK_BYTES // max(array[:1].nbytes, 1))
    return [array[first : first + step] for first in range(0, max(len(array), 1), step)]
