"""The headers that a keyframe may carry in front of its picture, which can change its format."""

import re
from collections.abc import Iterator

from cliplake.storage.video.packets import Bytes, Track

_START_CODE = re.compile(rb"\0?\0\0\x01")
_MPEG4_PICTURE = re.compile(rb"\0\0\x01[\xb3\xb6]")
_JPEG_SIZE = re.compile(rb"\xff[\xc0-\xc3]\0[\x0b\x11\x14].{6}", re.DOTALL)
_AV1_SEQUENCE_HEADER, _AV1_FRAMES = 1, (3, 6)
_VP9_BYTES_TO_SIZE = 9


def keyframe_headers(track: Track, packet: Bytes) -> bytes:
    """Bytes that differ wherever two keyframes differ in size or in how they are coded."""
    if track.codec in ("h264", "hevc"):
        return parameter_sets(track, packet)
    if track.codec == "av1":
        return _sequence_header(packet)
    if track.codec == "vp9":
        return bytes(packet[:_VP9_BYTES_TO_SIZE])
    if track.codec == "mpeg4":
        picture = _MPEG4_PICTURE.search(packet)
        return bytes(packet[: picture.start()]) if picture else b""
    return b"".join(_JPEG_SIZE.findall(packet))


def parameter_sets(track: Track, packet: Bytes) -> bytes:
    """Those in an H.264 or HEVC packet, fit to lead another. A decoder keeps the last it saw."""
    if track.codec not in ("h264", "hevc"):
        return b""
    is_h264, sets = track.codec == "h264", b""
    for start, body, stop in _units(track, packet):
        kind = packet[body] & 0x1F if is_h264 else packet[body] >> 1 & 0x3F
        if kind in ((7, 8) if is_h264 else (32, 33, 34)):
            sets += packet[start:stop]
        elif kind < (6 if is_h264 else 32):  # the picture begins
            break
    return sets


def _units(track: Track, packet: Bytes) -> Iterator[tuple[int, int, int]]:
    """Where each NAL unit's prefix starts, where its content does, and where it ends."""
    if track.extradata[:1] != b"\1":  # AVI marks units by start codes, and MP4 by their lengths.
        code = _START_CODE.search(packet)
        while code and code.end() < len(packet):
            following = _START_CODE.search(packet, code.end())
            yield code.start(), code.end(), following.start() if following else len(packet)
            code = following
        return
    width = (track.extradata[4 if track.codec == "h264" else 21] & 3) + 1
    start = 0
    while start + width < len(packet):
        stop = start + width + int.from_bytes(packet[start : start + width])
        yield start, start + width, stop
        start = stop


def _sequence_header(packet: Bytes) -> bytes:
    at = 0
    while at + 1 < len(packet) and (kind := packet[at] >> 3 & 0xF) not in _AV1_FRAMES:
        at += 2 if packet[at] & 4 else 1  # an extension byte may follow the first
        size_bytes = 0
        for place, byte in enumerate(packet[at : at + 8]):  # seven bits a byte, the lowest first
            size_bytes |= (byte & 0x7F) << 7 * place
            at += 1
            if byte < 0x80:
                break
        if kind == _AV1_SEQUENCE_HEADER:
            return bytes(packet[at : at + size_bytes])
        at += size_bytes
    return b""
