"""Video files, decoded by PyAV and addressed by integer frame."""

import io
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from threading import Lock
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    row_range,
)
from cliplake.catalog.sources.files import Files, explained
from cliplake.errors import SourceError, import_extra

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.frame import VideoFrame

# FFmpeg goes by content, and would follow a playlist named x.mp4 to other files and hosts.
_OPTIONS = {"format_whitelist": "mov,matroska,avi"}
_DEEP_GREY = ("gray10le", "gray12le", "gray16le", "gray16be")
_TIMELINES_KEPT = 64
_MATROSKA = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # the header, and the segment after it
_MP4_CONTENT = (b"moov", b"moof", b"mdat")


@dataclass(frozen=True)
class _Timeline:
    """Presentation times of the frames and of the keyframes, ascending."""

    ticks: NDArray[np.int64]
    key_ticks: NDArray[np.int64]
    exact: bool  # False where the file stores no such times, so that frames can only be counted


# One file can hold hundreds of clips, and each of them may open it.
_timelines: dict[tuple[str, str], _Timeline] = {}
_timelines_lock = Lock()


class Video:
    """One array, (frames, height, width, 3) of RGB; grey video of over 8 bits keeps its depth."""

    def __init__(self, media: "InputContainer", where: str, version: str, *, is_cut: bool) -> None:
        if not media.streams.video or media.streams.video[0].codec_context is None:
            raise SourceError(f"{where}: has no video track that FFmpeg decodes; re-encode it")
        self._media, self._where, self._version = media, where, version
        self._stream, self._is_cut = media.streams.video[0], is_cut
        self._frames: Iterator[VideoFrame] | None = None
        self._next = 0  # the frame that `_frames` yields next
        self._reformatter = import_extra("av", extra="video").video.reformatter.VideoReformatter()
        stored = self._stream.codec_context.pix_fmt
        self._format = stored if stored in _DEEP_GREY else "rgb24"

    @property
    def codec(self) -> str:
        return str(self._stream.codec_context.codec.canonical_name)

    @property
    def fps(self) -> float | None:
        rate = self._stream.average_rate or self._stream.guessed_rate
        return float(rate) if rate else None

    @property
    def declared_frames(self) -> int:
        """The count in the file's header, which costs no reading; 0 where it has none."""
        return self._stream.frames

    @property
    def frame_shape(self) -> tuple[int, ...]:
        picture = self._stream.codec_context
        size = (picture.height, picture.width)
        return (*size, 3) if self._format == "rgb24" else size

    def times_s(self) -> NDArray[np.float64]:
        """When each frame is shown, counted from the first."""
        ticks = self._timeline.ticks
        return np.asarray((ticks - ticks[0]) * float(self._stream.time_base or 0), np.float64)

    def headers(self, group: str = "") -> Mapping[str, Header]:
        dtype = np.dtype("u1" if self._format == "rgb24" else "u2")
        return below({"": Header(dtype, (len(self._timeline.ticks), *self.frame_shape))}, group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        header = check_size(look_up(self.headers(), key, self._where), self._where)
        for run in blocks_of(row_range(header, start, stop, self._where), header):
            block = np.empty((len(run), *self.frame_shape), header.dtype)
            with _explained(self._where):
                for target, row in zip(block, run, strict=True):
                    frame = self._reformatter.reformat(self._decode(row), format=self._format)
                    target[...] = frame.to_ndarray()
            yield block

    @cached_property
    def _timeline(self) -> _Timeline:
        name = (self._where, self._version)
        with _timelines_lock:
            known = _timelines.get(name)
        if known is None:
            with _explained(self._where):
                known = self._scan()
            with _timelines_lock:
                _timelines[name] = known
                if len(_timelines) > _TIMELINES_KEPT:
                    del _timelines[next(iter(_timelines))]
        return known

    def _scan(self) -> _Timeline:
        ticks: list[int] = []
        key_ticks: list[int] = []
        exact, whole = self._media.format.name != "avi", 0
        for packet in self._media.demux(self._stream):
            if not packet.size:
                continue
            whole += not packet.is_corrupt
            exact &= packet.pts is not None
            tick = packet.pts if exact and packet.pts is not None else len(ticks)
            if packet.is_keyframe:
                key_ticks.append(tick)
            if not packet.is_discard:  # An edit list hides the frames before a trim.
                ticks.append(tick)
        indexed = len(self._stream.index_entries) if "mov" in self._media.format.name else 0
        if self._is_cut or not ticks or whole < max(len(ticks), indexed):
            raise SourceError(
                f"{self._where}: the video ends after {whole} frames, before its header says; "
                "it was probably cut off in a download or copy, so fetch it again"
            )
        exact &= len(set(ticks)) == len(ticks)
        return _Timeline(np.sort(np.array(ticks)), np.sort(np.array(key_ticks, np.int64)), exact)

    def _decode(self, row: int) -> "VideoFrame":
        timeline = self._timeline
        tick = int(timeline.ticks[row])
        if self._frames is None or row != self._next:
            self._frames = self._frames_towards(row)
        for frame in self._frames:
            if timeline.exact and frame.pts is not None and frame.pts < tick:
                continue
            if not timeline.exact and self._next < row:
                self._next += 1
                continue
            if frame.is_corrupt or (timeline.exact and frame.pts != tick):
                break
            if (frame.height, frame.width) != self.frame_shape[:2]:
                raise SourceError(
                    f"{self._where}: the picture changes size at frame {row}; "
                    "re-encode the video at one size"
                )
            self._next = row + 1
            return frame
        raise SourceError(
            f"{self._where}: frame {row} does not decode; "
            "the video is probably damaged or cut off, so fetch it again"
        )

    def _frames_towards(self, row: int) -> "Iterator[VideoFrame]":
        """Frames from `row` or before it: the running decoder's, unless a keyframe is nearer."""
        timeline = self._timeline
        keys = timeline.key_ticks
        key = int(np.searchsorted(keys, timeline.ticks[row], "right")) - 1 if timeline.exact else 0
        if (
            self._frames is not None
            and self._next <= row
            and (key <= 0 or keys[key] <= timeline.ticks[self._next])
        ):
            return self._frames
        self._next = 0
        # Demuxers may seek by decoding time and so land late; an earlier keyframe is then tried.
        for target in keys[: key + 1][::-1][:3].tolist() if timeline.exact else ():
            self._media.seek(target, stream=self._stream)
            frames = self._media.decode(self._stream)
            first = next(frames, None)
            if first is not None and first.pts is not None and first.pts <= timeline.ticks[row]:
                return chain([first], frames)
        self._media.seek(min(0, int(timeline.ticks[0])), stream=self._stream)
        return self._media.decode(self._stream)


def _is_cut_off(file: BinaryIO) -> bool:
    """FFmpeg takes a cut-off file for a short video, so check the sizes that its parts state."""
    file_bytes, start = file.seek(0, io.SEEK_END), 0
    while start < file_bytes:
        file.seek(start)
        head = file.read(16).ljust(16, b"\0")
        size_bytes = _element_bytes(head)
        if size_bytes < 8:
            break
        start += size_bytes
        if start > file_bytes:
            # Some cameras append data of their own, and some AVI writers count the head twice.
            is_content = head[4:8] in _MP4_CONTENT or head.startswith(_MATROSKA)
            return is_content or (head.startswith(b"RIFF") and start > file_bytes + 8)
    return False


def _element_bytes(head: bytes) -> int:
    """0 where the size is left open, as in a live recording."""
    if head.startswith(b"RIFF"):
        size_bytes = int.from_bytes(head[4:8], "little")
        return 0 if size_bytes == 2**32 - 1 else 8 + size_bytes + size_bytes % 2
    if head.startswith(_MATROSKA):
        width = 9 - head[4].bit_length()
        all_ones = 2 ** (7 * width) - 1
        size_bytes = int.from_bytes(head[4 : 4 + width]) & all_ones
        return 0 if size_bytes == all_ones else 4 + width + size_bytes
    size_bytes = int.from_bytes(head[:4])
    return int.from_bytes(head[8:16]) if size_bytes == 1 else size_bytes


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except import_extra("av", extra="video").FFmpegError as error:
        raise SourceError(
            f"{where}: does not decode as video ({error.strerror}); it was probably cut off, "
            "or its recorder never finished it, so fetch or record it again"
        ) from error


@contextmanager
def open(files: Files, path: str) -> Iterator[Video]:
    av = import_extra("av", extra="video")
    where = files.describe(path)
    # A video is read twice, for its frame times and for its pixels, so a remote one is downloaded.
    with files.local_path(path).open("rb") if files.remote else files.open(path) as file:
        info = files.stat(path)
        with explained(files, path), _explained(where):
            is_cut = _is_cut_off(file)
            file.seek(0)
            # PyAV 18 would fail on a tag that is not UTF-8, and 19 has dropped the option.
            lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
            media = av.open(file, mode="r", options=_OPTIONS, **lenient)
        with closing(media):
            yield Video(media, where, info.version if info else "", is_cut=is_cut)


def frame_rate(files: Files, path: str) -> float | None:
    with open(files, path) as opened:
        return opened.fps
