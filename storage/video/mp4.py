"""Writes clips, one after another, into an MP4 file at an even rate."""

import io
import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import import_extra
from cliplake.storage.video.headers import has_other_sets
from cliplake.storage.video.packets import Bytes, Orientation, Packets, Track

_IVF = b"DKIF\0\0\x20\0%b" + struct.pack("<HHII8x", 2, 2, 1, 1)
# For each codec that LeRobot reads, the format and the bytes of a file without frames.
_EMPTY_VIDEOS = {
    "h264": ("h264", b""),
    "hevc": ("hevc", b""),
    "mpeg4": ("m4v", b""),
    "av1": ("ivf", _IVF % b"AV01"),
    "vp9": ("ivf", _IVF % b"VP90"),
}
# By how many frames decoding runs ahead of showing, in the codecs that reorder packets.
_LEADS = {"h264": 4, "hevc": 4, "mpeg4": 4}
_LOSSLESS = {"qp": "0", "preset": "veryfast", "g": "8", "bf": "0"}


class Sample(NamedTuple):
    content: Bytes
    place: int  # among the clip's samples, in the order shown
    is_key: bool


class Clip(NamedTuple):
    track: Track
    samples: Iterable[Sample]
    first: int = 0  # the place of its first frame; the ones before are only referred to


def copied(packets: Packets) -> Clip | None:
    """The packets as they are, unless some readers would get other frames from them."""
    track, numbers = packets.track, np.arange(len(packets.delays))
    places = np.argsort(np.argsort(numbers + packets.delays, kind="stable"))
    keys = np.unique(packets.keys)
    # Readers that seek by time misread an open group, whose first frames follow its keyframe.
    is_closed = (places >= places[keys][np.searchsorted(keys, numbers, "right") - 1]).all()
    is_unbroken = (np.diff(places[packets.shown]) == 1).all()
    fits = track.codec in _EMPTY_VIDEOS and (numbers - places).max() <= _LEADS.get(track.codec, 0)
    if not (fits and is_closed and is_unbroken and track.orientation == Orientation()):
        return None
    samples = map(Sample, packets.data, places.tolist(), np.isin(numbers, keys).tolist())
    return Clip(track, samples, int(places[packets.shown[0]]))


def changes_coding(packets: Packets) -> bool:
    """Whether packets bring parameter sets other than their track's, as joined videos do.

    A reader that seeks would decode the frames before them, and other clips, by those.
    """
    track = packets.track
    has_sets = track.codec in ("h264", "hevc")
    return has_sets and any(has_other_sets(track, content) for content in packets.data)


def encoded(batches: Iterator[NDArray[np.uint8]], fps: Fraction) -> Clip:
    """RGB frames as H.264 without loss."""
    av, first = import_extra("av", extra="video"), next(batches)
    encoder = av.CodecContext.create("libx264rgb", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *first.shape[1:3], "rgb24"
    encoder.time_base, encoder.framerate, encoder.options = 1 / fps, fps, dict(_LOSSLESS)
    encoder.flags |= av.codec.context.Flags.global_header
    encoder.open()

    def packets() -> Iterator[Any]:
        for number, pixels in enumerate(chain(first, chain.from_iterable(batches))):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = number
            yield from encoder.encode(frame)
        yield from encoder.encode(None)

    track = Track(
        codec="h264",
        height=encoder.height,
        width=encoder.width,
        pixels="rgb24",
        coded_pixels="gbrp",
        extradata=encoder.extradata,
    )
    return Clip(track, (Sample(bytes(one), one.pts, one.is_keyframe) for one in packets()))


class Mp4Writer:
    """For clips of one track."""

    def __init__(self, path: Path, track: Track, fps: Fraction) -> None:
        self._av = import_extra("av", extra="video")
        self._tick, self._lead = 1 / fps, _LEADS.get(track.codec, 0)
        self.frames = self.size_bytes = 0
        self._media = self._av.open(str(path), "w", format="mp4")
        # PyAV takes packets without an encoder only for a stream like one that it has read.
        kind, content = _EMPTY_VIDEOS[track.codec]
        with self._av.open(io.BytesIO(content), format=kind) as template:
            self._stream = self._media.add_stream_from_template(template.streams[0], opaque=True)
        context, self._stream.time_base = self._stream.codec_context, self._tick
        context.height, context.width = track.height, track.width
        context.extradata, context.pix_fmt = track.extradata or None, track.coded_pixels
        context.colorspace, context.color_range = track.colorspace, track.color_range

    def append(self, clip: Clip) -> int:
        """Gives the number in this file of the clip's first frame."""
        start = self.frames
        for content, place, is_key in clip.samples:
            packet = self._av.Packet(len(content))
            packet.update(content)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, self._tick, is_key
            packet.pts, packet.dts, packet.duration = start + place, self.frames - self._lead, 1
            self._media.mux(packet)
            self.frames, self.size_bytes = self.frames + 1, self.size_bytes + len(content)
        return start + clip.first

    def close(self) -> None:
        self._media.close()
