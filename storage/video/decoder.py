"""Decodes chosen frames from a keyframe on, with decoders that are kept from read to read."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import import_extra
from cliplake.storage.video.headers import extradata_byte, parameter_sets
from cliplake.storage.video.packets import JPEG, Bytes, Track
from cliplake.storage.video.pixels import PixelConverter

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

# No codec holds a frame back for more packets than this.
MOST_DELAY = 17
_IDLE_DECODERS = 16
_INTRA = 1  # FFmpeg's number for a picture that refers to no other
# Oldest first. There is no lock for a fork to inherit: whoever pops a decoder owns it.
_idle: dict[int, "_Decoder"] = {}


class UndecodableError(Exception):
    """Packets that do not give the frames that they should. Callers say whose they are."""


class FalseKeyframeError(UndecodableError):
    """Some files mark as keyframes ones from which the picture only begins to recover."""


class Run(NamedTuple):
    """The packets from a keyframe up to `stop`, and which of their frames are wanted."""

    key: int
    stop: int
    wanted: Sequence[int]  # in the order in which they are shown
    packet: Callable[[int], Bytes]
    # Set where a later run is likely to go on from this one: the name of the video they are in.
    resumable: str | None = None


def decode(track: Track, run: Run) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each wanted packet's number and pixels. Damage may show only after some have been given."""
    if track.codec == JPEG:
        yield from ((number, _decode_jpeg(track, run.packet(number))) for number in run.wanted)
        return
    try:
        decoder = _take_idle(track, run) or _Decoder(track)
        yield from decoder.decode(run)
    except import_extra("av", extra="video").FFmpegError as error:
        raise UndecodableError(error.strerror) from error
    except (ValueError, OverflowError) as error:  # PyAV's own checks of a track
        raise UndecodableError(str(error)) from error
    _idle[id(decoder)] = decoder
    for name in list(_idle)[:-_IDLE_DECODERS]:
        _idle.pop(name, None)


def _take_idle(track: Track, run: Run) -> "_Decoder | None":
    fitting = [decoder for decoder in _idle.copy().values() if decoder.track == track]
    # One that can go on, else one that no other run could go on with.
    fitting.sort(key=lambda decoder: (not decoder.can_resume(run), decoder.stopped_in is not None))
    return next((one for one in fitting if _idle.pop(id(one), None) is one), None)


def _decode_jpeg(track: Track, content: Bytes) -> NDArray[Any]:
    from PIL import Image  # slow to import

    try:
        image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "TIFF"))
        # A damaged header may state any size, so nothing is decoded before that is checked.
        pixels = np.asarray(image) if image.size == (track.width, track.height) else None
    except Exception as error:  # parsers of damaged files raise errors of every type
        raise UndecodableError(str(error)) from error
    if pixels is None or (pixels.dtype, pixels.shape) != (track.dtype, track.frame_shape):
        raise UndecodableError(f"it is not {track.dtype} {track.frame_shape} as the others are")
    return pixels


class _Decoder:
    """A packet's number goes in as its time, and so comes out on its frame."""

    def __init__(self, track: Track) -> None:
        self.track = track
        # The video and the keyframe of a run that a later one can go on with.
        self.stopped_in: tuple[str, int] | None = None
        self._av = import_extra("av", extra="video")
        self._converter = PixelConverter(track)
        self._context = self._new_context()
        self._has_own_sets = True  # whether its parameter sets are still those of the track
        self._next = 0  # the packet to feed
        self._passed: set[int] = set()  # frames that have come out and been let go
        self._ahead: list[VideoFrame] = []  # frames that came out after the last one wanted

    def can_resume(self, run: Run) -> bool:
        return self.stopped_in == (run.resumable, run.key) and self._passed.isdisjoint(run.wanted)

    def decode(self, run: Run) -> Iterator[tuple[int, NDArray[Any]]]:
        if not self.can_resume(run):
            self._restart(run)
        missing, given = set(run.wanted), []
        earlier, self._ahead = self._ahead, []
        for frame in chain(earlier, self._feed(run, missing)):
            number = frame.pts if frame.pts is not None else -1
            if number == run.key and frame.pict_type != _INTRA:
                raise FalseKeyframeError("its keyframe depends on earlier frames")
            if run.key not in self._passed and number != run.key and number not in missing:
                continue  # It is shown before the keyframe, and may refer to frames not fed.
            if frame.is_corrupt:
                raise UndecodableError("the decoder had to guess a part of the picture")
            if not missing and run.resumable:
                self._ahead.append(frame)
                continue
            self._passed.add(number)
            if number in missing:
                missing.remove(number)
                given.append(number)
                yield number, self._pixels(frame)
        if run.key not in self._passed:
            raise FalseKeyframeError("its keyframe gave no picture")
        if missing:
            raise UndecodableError("the decoder gave no picture")
        if given != list(run.wanted):
            raise UndecodableError("the file's times put its frames in the wrong order")

    def _restart(self, run: Run) -> None:
        if not self._has_own_sets and not parameter_sets(self.track, run.packet(run.key)):
            self._context, self._has_own_sets = self._new_context(), True
        self._context.flush_buffers()
        self._next, self._passed, self._ahead = run.key, set(), []
        self.stopped_in = (run.resumable, run.key) if run.resumable else None

    def _feed(self, run: Run, missing: set[int]) -> "Iterator[VideoFrame]":
        context, may_skip = self._context, not run.resumable and _can_skip(self.track)
        for number in range(self._next, run.stop):
            content = run.packet(number)
            if self._has_own_sets and parameter_sets(self.track, content):
                self._has_own_sets = False
            # Decoders read past the end of a packet, so it needs FFmpeg's zeroed margin.
            packet = self._av.Packet(len(content))
            packet.update(content)
            packet.pts = number
            context.skip_frame = "NONREF" if may_skip and number not in missing else "DEFAULT"
            self._next = number + 1
            yield from context.decode(packet)
        if missing or not run.resumable:
            self.stopped_in = None
            yield from context.decode(None)

    def _pixels(self, frame: "VideoFrame") -> NDArray[Any]:
        track = self.track
        if (frame.height, frame.width) != (track.height, track.width):
            raise UndecodableError(
                f"the picture changes size, from {track.width}×{track.height} "
                f"to {frame.width}×{frame.height}"
            )
        if track.depth and frame.format.name != track.coded_pixels:
            raise UndecodableError(f"it is {frame.format.name}, which holds no codes of depth")
        return self._converter.convert(frame)

    def _new_context(self) -> Any:
        track = self.track
        # FFmpeg's own AV1 decoder works only with hardware.
        name = "libdav1d" if track.codec == "av1" else track.codec
        context = self._av.CodecContext.create(name, "r")
        context.thread_count = 1
        context.height, context.width = track.height, track.width
        context.colorspace, context.color_range = track.colorspace, track.color_range
        if track.extradata:
            context.extradata = track.extradata
        if track.tag:
            context.codec_tag = track.tag
        # H.264 would else guess how far frames are reordered, and drop some while it learns. It
        # marks a frame in which it has hidden damage; the others must be told to stop at any.
        context.options = (
            {"strict": "strict"} if track.codec == "h264" else {"err_detect": "explode"}
        )
        return context


def _can_skip(track: Track) -> bool:
    """Whether a frame that is marked as no reference really is none."""
    if track.codec == "hevc":  # The mark holds only within a temporal layer, so count the layers.
        return track.extradata[:1] == b"\1" and extradata_byte(track, 21) >> 3 & 7 == 1
    return track.codec in ("h264", "mpeg4")
