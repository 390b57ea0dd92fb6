"""The headers that a keyframe may carry in front of its picture, which can change its format."""

import re
from collections.abc import Iterator

from cliplake.storage.video.packets import Bytes, Track

_START_CODE = re.compile(rb"\0?\0\0\x01")
_MPEG4_PICTURE = re.compile(rb"\0\0\x01[\xb3\xb6]")
_JPEG_SIZE = re.compile(rb"\xff[\xc0-\xc3]\0[\x0b\x11\x14].{6}", re.DOTALL)
_AV1_SEQUENCE_HEADER, AV1_FRAMES = 1, (3, 6)
_VP9_BYTES_TO_SIZE = 9


def keyframe_headers(track: Track, packet: Bytes) -> bytes:
    """Bytes that differ wherever two keyframes differ in size or in how they are coded."""
    if track.codec in ("h264", "hevc"):
        return parameter_sets(track, packet)
    if track.codec == "av1":
        return _sequence_header(packet) or _sequence_header(track.extradata[4:])
    if track.codec == "vp9":
        return bytes(packet[:_VP9_BYTES_TO_SIZE])
    if track.codec == "mpeg4":
        picture = _MPEG4_PICTURE.search(packet)
        return bytes(packet[: picture.start()]) if picture else b""
    return b"".join(_JPEG_SIZE.findall(packet))


def parameter_sets(track: Track, packet: Bytes) -> bytes:
    """Those in an H.264 or HEVC packet, fit to lead another. A decoder keeps the last it saw."""
    return b"".join([packet[start:stop] for start, _, stop in _set_units(track, packet)])


def has_other_sets(track: Track, packet: Bytes) -> bool:
    """Whether an H.264 or HEVC packet has parameter sets that are not among its track's."""
    units = _set_units(track, packet)
    return any(bytes(packet[body:stop]) not in track.extradata for _, body, stop in units)


def extradata_byte(track: Track, at: int) -> int:
    """0 past the end, so that it is the decoder that refuses a damaged track."""
    return int.from_bytes(track.extradata[at : at + 1])


def _set_units(track: Track, packet: Bytes) -> Iterator[tuple[int, int, int]]:
    """The NAL units that are parameter sets."""
    if track.codec not in ("h264", "hevc"):
        return
    is_h264 = track.codec == "h264"
    for start, body, stop in _nal_units(track, packet):
        kind = packet[body] & 0x1F if is_h264 else packet[body] >> 1 & 0x3F
        if kind in ((7, 8) if is_h264 else (32, 33, 34)):
            yield start, body, stop
        elif kind < (6 if is_h264 else 32):  # The picture begins.
            return


def _nal_units(track: Track, packet: Bytes) -> Iterator[tuple[int, int, int]]:
    """Where each NAL unit's prefix starts, where its content does, and where it ends."""
    if track.extradata[:1] != b"\1":  # AVI marks units by start codes, and MP4 by their lengths.
        code = _START_CODE.search(packet)
        while code and code.end() < len(packet):
            following = _START_CODE.search(packet, code.end())
            yield code.start(), code.end(), following.start() if following else len(packet)
            code = following
        return
    width = (extradata_byte(track, 4 if track.codec == "h264" else 21) & 3) + 1
    start = 0
    while start + width < len(packet):
        stop = start + width + int.from_bytes(packet[start : start + width])
        yield start, start + width, stop
        start = stop


def av1_units(packet: Bytes) -> Iterator[tuple[int, memoryview]]:
    """Each unit's kind and content."""
    content, at = memoryview(packet), 0
    while at < len(content):
        head = content[at]
        at += 2 if head & 4 else 1  # An extension byte may follow the first.
        size_bytes = len(content)  # The last unit need not state its size.
        if head & 2:
            size_bytes = 0
            for place, byte in enumerate(content[at : at + 8]):  # seven bits a byte, lowest first
                size_bytes |= (byte & 0x7F) << 7 * place
                at += 1
                if byte < 0x80:
                    break
        yield head >> 3 & 0xF, content[at : at + size_bytes]
        at += size_bytes


def _sequence_header(packet: Bytes) -> bytes:
    headers = (content for kind, content in av1_units(packet) if kind == _AV1_SEQUENCE_HEADER)
    return bytes(next(headers, b""))
