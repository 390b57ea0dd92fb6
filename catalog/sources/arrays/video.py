"""Video files, as frames or as the packets that hold those."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    row_range,
)
from cliplake.catalog.sources.arrays.video_file import VideoFile
from cliplake.catalog.sources.arrays.video_scan import Integers, Scan, require_size, scan
from cliplake.catalog.sources.files import Files
from cliplake.errors import SourceError
from cliplake.storage.video.decoder import Run, UndecodableError, decode
from cliplake.storage.video.frame_sizes import may_resize
from cliplake.storage.video.headers import keyframe_headers, parameter_sets
from cliplake.storage.video.packets import DepthCodes, Packets, Track
from cliplake.storage.video.pixels import PixelConverter

_SCANS_KEPT = 64
# One file can hold hundreds of clips, and each of them may open it.
_scans: dict[tuple[str, str], Scan] = {}
_scans_lock = Lock()


class Description(NamedTuple):
    """What a file's header says, which costs little to learn."""

    codec: str
    fps: float | None
    frames: int  # 0 where it does not say
    size: tuple[int, int]


class Video:
    """One array, (frames, height, width, 3) of RGB; grey video of over 8 bits keeps its depth."""

    def __init__(self, file: VideoFile, version: str) -> None:
        self.file, self._name = file, (file.where, version)
        # Only an MP4 can be read at any packet. Other files are read from their start.
        self._cursor: Generator[Any, None, None] | None = None
        self._next = 0  # the number of what the cursor gives next

    @cached_property
    def scan(self) -> Scan:
        with _scans_lock:
            known = _scans.get(self._name)
        if known is None:
            known = scan(self.file)
            with _scans_lock:
                _scans[self._name] = known
                if len(_scans) > _SCANS_KEPT:
                    del _scans[next(iter(_scans))]
        return known

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below({"": self._header(self.scan.track, len(self.scan.shown))}, group)

    def remarks(self, group: str = "") -> Mapping[str, str]:
        remarks = dict.fromkeys(self.scan.other_tracks, "only a file's first video track is read.")
        if self.file.may_be_cut:
            remarks["the end"] = (
                "its recorder never closed the file, so it may lack its last frames. All that it "
                "has are read."
            )
        return remarks

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        look_up(self.headers(), key, self.file.where)
        return self.decoded(self.frames(start, stop), self.scan.track)

    def frames(self, start: int | None, stop: int | None) -> Integers:
        rows = row_range(self.headers()[""], start, stop, self.file.where)
        return np.arange(rows.start, rows.stop)

    def track(self, depth: DepthCodes | None) -> Track:
        if depth is None:
            return self.scan.track
        if not self.scan.track.coded_pixels.endswith("12le"):
            raise SourceError(
                f"{self.file.where}: is {self.scan.track.coded_pixels}, but codes of depth have "
                "12 bits; remove the stream's `depth_codes` from the recipe"
            )
        return replace(self.scan.track, depth=depth, pixels="gray12le")

    def decoded(self, frames: Integers, track: Track) -> Iterator[NDArray[Any]]:
        """Frames by their ascending numbers, in blocks."""
        header = check_size(self._header(track, len(frames)), self.file.where)
        source = self._from_packets if self.scan.is_kept and len(frames) else self._from_start
        pictures = source(frames, track)
        for run in blocks_of(range(len(frames)), header):
            block = np.empty((len(run), *track.frame_shape), header.dtype)
            for target in block:
                target[...] = next(pictures)
            yield block
        next(pictures, None)  # Damage in a frame that these refer to may show only after them.

    def packets(self, frames: Integers, track: Track) -> Packets:
        """What these frames are decoded from, in a file that `is_kept`."""
        shown, keys = self.scan.shown[frames], self.scan.keys[frames]
        first, stop = int(keys.min()), int(shown.max()) + 1
        group_bytes = int(self.scan.sizes[first:stop].sum()) // len(np.unique(keys))
        data = self._of_one_size(frames, track)
        delays, origin = self.scan.delays[first:stop], (self._name, first)
        return Packets(track, data, shown - first, keys - first, delays, group_bytes, origin)

    def _header(self, track: Track, count: int) -> Header:
        return Header(track.dtype, (count, *track.frame_shape))

    def _of_one_size(self, frames: Integers, track: Track) -> Iterator[bytes]:
        """The frames' packets. Where their headers leave the size in doubt, decoding settles it."""
        headers, checked, is_in_doubt = b"", self.scan.checked_headers, False
        for number, content, is_key in self._standing_alone(frames):
            if is_key:
                headers = keyframe_headers(track, content)
                if number and headers not in checked:  # The scan decoded packet 0.
                    run = Run(number, number + 1, [number], {number: content}.__getitem__)
                    list(self._decode(track, run))
                checked.add(headers)
            is_in_doubt = is_in_doubt or may_resize(track, headers, content)
            yield content
        if is_in_doubt:
            for _ in self._from_packets(frames, track):
                pass

    def _standing_alone(self, frames: Integers) -> Iterator[tuple[int, bytes, bool]]:
        """Each packet's number, its content, and whether it is a keyframe that can begin a read."""
        keys, sets = set(self.scan.keys[frames].tolist()), b""
        with self.file.explained():
            for number in range(min(keys), int(self.scan.shown[frames].max()) + 1):
                content = self._packet(number)
                if number in keys:
                    own_sets = parameter_sets(self.scan.track, content)
                    content, sets = (content, own_sets) if own_sets else (sets + content, sets)
                yield number, content, number in keys

    def _from_packets(self, frames: Integers, track: Track) -> Iterator[NDArray[Any]]:
        keys, shown = self.scan.keys[frames], self.scan.shown[frames]
        packets, held = self._standing_alone(frames), dict[int, bytes]()
        starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(frames)], strict=True):
            key, wanted = keys.item(start), shown[start:end].tolist()
            held, last = {n: content for n, content in held.items() if n >= key}, max(wanted)
            while last not in held:
                number, content, _ = next(packets)
                held[number] = content
            yield from self._decode(track, Run(key, last + 1, wanted, held.__getitem__))

    def _decode(self, track: Track, run: Run) -> Iterator[NDArray[Any]]:
        missing = set(run.wanted)
        try:
            for number, pixels in decode(track, run):
                missing.remove(number)
                yield pixels
        except UndecodableError as error:
            frame = np.argmax(np.isin(self.scan.shown, list(missing or run.wanted)))
            raise SourceError(
                f"{self.file.where}: frame {frame} does not decode ({error}); "
                "fetch the video again, or re-encode it"
            ) from error

    def _from_start(self, frames: Integers, track: Track) -> Iterator[NDArray[Any]]:
        converter = PixelConverter(track)
        for number in frames.tolist():
            frame = self._advance(self.file.frames, number)
            if frame is None or frame.is_corrupt or frame.pts != self.scan.shown[number]:
                raise SourceError(
                    f"{self.file.where}: frame {number} does not decode; "
                    "the video is probably damaged or cut off, so fetch it again"
                )
            require_size(self.file, track, frame, number)
            yield converter.convert(frame)

    def _packet(self, number: int) -> bytes:
        if self.file.is_mp4:
            return self.file.read_at(self.scan.positions.item(number), self.scan.sizes.item(number))
        return bytes(self._advance(self.file.packets, number))

    def _advance(self, start: Callable[[], Generator[Any, None, None]], number: int) -> Any:
        """One of the file's frames or, if it `is_kept`, of its packets; None past the end."""
        if self._cursor is None or number < self._next:
            self.close()
            self._cursor, self._next = start(), 0
        skipped, self._next = number - self._next, number + 1
        return next(islice(self._cursor, skipped, None), None)

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()


@contextmanager
def open(files: Files, path: str) -> Iterator[Video]:
    with files.open(path) as file:
        info = files.stat(path)
        video = Video(VideoFile(files, path, file), info.version if info else "")
        with closing(video):
            yield video


def describe(files: Files, path: str) -> Description:
    with open(files, path) as opened, opened.file.stream() as stream:
        context, rate = stream.codec_context, stream.average_rate or stream.guessed_rate
        fps, size = float(rate) if rate else None, (context.height, context.width)
        return Description(context.codec.canonical_name, fps, stream.frames, size)


def frame_rate(files: Files, path: str) -> float | None:
    return describe(files, path).fps
