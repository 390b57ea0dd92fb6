"""The outer structure of a video file: whether it is whole, and FFmpeg's way into it."""

import io
import re
import struct
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from cliplake.catalog.sources.files import Files, explained
from cliplake.errors import SourceError, import_extra

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

# FFmpeg goes by content, and would follow a playlist named x.mp4 to other files and hosts.
_OPTIONS = {"format_whitelist": "mov,matroska,avi"}
# An MP4's tables say all about its packets, so FFmpeg need not look into them.
_MP4_OPTIONS = {"fflags": "+noparse+nofillin", "probesize": "32"}
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"  # the two parts of a Matroska file
_CONTENT = (b"moov", b"moof", b"mdat", b"RIFF", _EBML, _SEGMENT)
_SEVERAL_CODINGS = re.compile(rb"stsd\0\0\0\0\0\0\0[^\0\1]")


class _Part(NamedTuple):
    name: bytes
    start: int
    stop: int
    states_size: bool


class VideoFile:
    """MP4, Matroska or AVI. Each is a run of parts that begin with their own size."""

    def __init__(self, files: Files, path: str, file: BinaryIO) -> None:
        self.where, self._files, self._path, self._file = files.describe(path), files, path, file
        with self.explained():
            self._size_bytes = file.seek(0, io.SEEK_END)
            self._parts = list(self._find_parts())
        names = [part.name for part in self._parts]
        self.is_mp4, self.is_fragmented = b"mdat" in names, b"moof" in names
        # A recorder that was stopped leaves a whole file, which looks like one that was cut off.
        is_live = any(part.name == _SEGMENT and not part.states_size for part in self._parts)
        self.may_be_cut = is_live or (self.is_fragmented and b"mfra" not in names)
        # While this is set, FFmpeg gets zeros for an MP4's packets, and those are not read.
        self.skips_packets = False
        self._starts, self._position = [part.start for part in self._parts], 0

    @property
    def ends_early(self) -> bool:
        """FFmpeg would take such a file for a shorter video."""
        last = self._parts[-1] if self._parts else None
        if last is None or last.name not in _CONTENT:  # Some cameras append data of their own.
            return False
        # Some AVI writers count the head twice.
        slack_bytes = 8 if last.name == b"RIFF" else 0
        return last.name == b"moof" or last.stop > self._size_bytes + slack_bytes

    @property
    def changes_coding(self) -> bool:
        """Whether an MP4 describes its packets in more than one way, as joined videos may."""
        return bool(_SEVERAL_CODINGS.search(self._tables()))

    def stated_seconds(self) -> float:
        """The length of a fragmented MP4's longest track, by its header; 0 if that has none."""
        tables = self._tables()
        header, total = tables.find(b"mvhd"), tables.find(b"mehd")
        if min(header, total) < 0:
            return 0
        # A part's name is followed by its version, which says how wide its times are.
        (ticks_a_second,) = struct.unpack_from(
            ">24xI" if tables[header + 4] else ">16xI", tables, header
        )
        (ticks,) = struct.unpack_from(">8xQ" if tables[total + 4] else ">8xI", tables, total)
        return float(ticks / max(ticks_a_second, 1))

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """PyAV's video stream, from its start. Only the last one opened may be read."""
        av = import_extra("av", extra="video")
        self._position, self.skips_packets = 0, False
        options = _OPTIONS | _MP4_OPTIONS if self.is_mp4 else _OPTIONS
        # PyAV would fail on a tag that is not UTF-8, until 19 dropped the option.
        is_strict = int(av.__version__.partition(".")[0]) < 19
        lenient = {"metadata_errors": "ignore"} if is_strict else {}
        with self.explained(), closing(av.open(self, "r", options=options, **lenient)) as media:
            if not media.streams.video or media.streams.video[0].codec_context is None:
                raise SourceError(
                    f"{self.where}: has no video track in a codec that this PyAV "
                    f"({av.__version__}) decodes; upgrade av, or re-encode the video as H.264"
                )
            media.streams.video[0].codec_context.thread_count = 1
            yield media.streams.video[0]

    def packets(self) -> Generator[Any, None, None]:
        with self.stream() as stream:
            yield from (packet for packet in stream.container.demux(stream) if packet.size)

    def frames(self) -> "Generator[VideoFrame, None, None]":
        """A plain decode from the start, in which each frame has its packet's number for a time."""
        with self.stream() as stream:
            packets = (packet for packet in stream.container.demux(stream) if packet.size)
            for number, packet in enumerate(packets):
                packet.pts = number
                yield from packet.decode()
            yield from stream.codec_context.decode(None)

    @contextmanager
    def explained(self) -> Iterator[None]:
        with explained(self._files, self._path):
            try:
                yield
            except import_extra("av", extra="video").FFmpegError as error:
                raise SourceError(
                    f"{self.where}: does not decode as video ({error.strerror}); it was probably "
                    "cut off, or its recorder never finished it, so fetch or record it again"
                ) from error

    def read_at(self, start: int, size_bytes: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size_bytes)

    # FFmpeg reads through the next three.

    def read(self, size_bytes: int) -> bytes:
        start = self._position
        part = self._parts[bisect_right(self._starts, start) - 1] if self.skips_packets else None
        if part and start < part.stop:
            size_bytes = max(0, min(size_bytes, part.stop - start, self._size_bytes - start))
        is_skipped = part and part.name == b"mdat" and part.start + 16 <= start < part.stop
        content = bytes(size_bytes) if is_skipped else self.read_at(start, size_bytes)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size_bytes)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def _tables(self) -> bytes:
        parts = (part for part in self._parts if part.name == b"moov")
        return b"".join(self.read_at(part.start, part.stop - part.start) for part in parts)

    def _find_parts(self) -> Iterator[_Part]:
        start = 0
        while start < self._size_bytes:
            name, size_bytes = _name_and_size(self.read_at(start, 16).ljust(16, b"\0"))
            stop = start + size_bytes if size_bytes >= 8 else self._size_bytes
            yield _Part(name, start, stop, states_size=size_bytes >= 8)
            start = stop


def _name_and_size(head: bytes) -> tuple[bytes, int]:
    """The size is 0 where it is left open, as in a live recording."""
    if head.startswith(b"RIFF"):
        size_bytes = int.from_bytes(head[4:8], "little")
        return head[:4], 0 if size_bytes == 2**32 - 1 else 8 + size_bytes + size_bytes % 2
    if head.startswith((_EBML, _SEGMENT)):
        width = 9 - head[4].bit_length()
        all_ones = 2 ** (7 * width) - 1
        size_bytes = int.from_bytes(head[4 : 4 + width]) & all_ones
        return head[:4], 0 if size_bytes == all_ones else 4 + width + size_bytes
    size_bytes = int.from_bytes(head[:4])
    return head[4:8], int.from_bytes(head[8:16]) if size_bytes == 1 else size_bytes
