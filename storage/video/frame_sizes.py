"""Whether a VP9 or AV1 packet may give another size of picture, which needs no keyframe there.

The fields are those of the two codecs' specifications, in their order.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cliplake.storage.video.headers import AV1_FRAMES, av1_units
from cliplake.storage.video.packets import Bytes, Track

_AV1_KEYFRAME, _AV1_SWITCH_FRAME = 0, 3
_EACH_FRAME_SAYS = 2


def may_resize(track: Track, keyframe_headers: bytes, packet: Bytes) -> bool:
    """`keyframe_headers` are those of the last keyframe. Only decoding can tell for sure."""
    if track.codec == "vp9":
        return any(_vp9_may_resize(track, _Bits(frame[:10])) for frame in _vp9_frames(packet))
    if track.codec != "av1":
        return False
    sequence = _av1_sequence(keyframe_headers)
    if sequence is None:
        return True
    head_bytes = 5 if sequence.frame_id_bits else 2  # Heads this short recur, so they are cached.
    for kind, content in av1_units(packet):
        if kind in AV1_FRAMES and _av1_states_size(sequence, bytes(content[:head_bytes])):
            return True
    return False


class _Bits:
    """Past the end there are zeros."""

    def __init__(self, content: Bytes) -> None:
        self._value, self._left = int.from_bytes(content), 8 * len(content)

    def take(self, count: int) -> int:
        self._left -= count
        return self._value >> self._left & (1 << count) - 1 if self._left >= 0 else 0


def _vp9_frames(packet: Bytes) -> Iterator[Bytes]:
    """A packet with several frames ends in a list of their sizes, between two marks."""
    mark = packet[-1] if packet else 0
    count, width = (mark & 7) + 1, (mark >> 3 & 3) + 1
    sizes = len(packet) - 1 - count * width
    if mark >> 5 != 0b110 or sizes < 1 or packet[sizes - 1] != mark:
        yield packet
        return
    start = 0
    for at in range(sizes, len(packet) - 1, width):
        yield packet[start:]
        start += int.from_bytes(packet[at : at + width], "little")


def _vp9_may_resize(track: Track, bits: _Bits) -> bool:
    if bits.take(4) & 3 == 3:  # Profile 3 has a spare bit.
        bits.take(1)
    shows_earlier_frame, is_keyframe = bits.take(1), not bits.take(1)
    if shows_earlier_frame or is_keyframe:
        return False
    is_shown, is_resilient = bits.take(1), bits.take(1)
    if not is_shown and bits.take(1):  # It refers to no other frame.
        return True
    bits.take(20 if is_resilient else 22)  # what it refers to and replaces
    if bits.take(3):  # It has the size of a frame that it refers to.
        return False
    return (bits.take(16) + 1, bits.take(16) + 1) != (track.width, track.height)


class _Sequence(NamedTuple):
    """What decides the fields that an AV1 frame has in front of its size."""

    screen_tools: int
    whole_pixel_motion: int
    frame_id_bits: int


@lru_cache(maxsize=64)
def _av1_sequence(header: bytes) -> _Sequence | None:
    """None for the rare kinds of header that are not worth following."""
    bits = _Bits(header)
    if bits.take(5) & 3 or not header:  # a still picture
        return None
    if bits.take(1):  # It states its timing.
        bits.take(64)
        if bits.take(1):
            bits.take(next((zeros for zeros in range(32) if bits.take(1)), 0))
        if bits.take(1):  # a model of the decoder's buffers
            return None
    has_delays = bits.take(1)
    for _ in range(bits.take(5) + 1):  # operating points
        if bits.take(17) & 31 > 7:  # High levels have a tier.
            bits.take(1)
        if has_delays and bits.take(1):
            bits.take(4)
    bits.take(bits.take(4) + bits.take(4) + 2)  # the greatest width and height
    frame_id_bits = bits.take(4) + bits.take(3) + 3 if bits.take(1) else 0
    if bits.take(8) & 1:  # coding tools, of which the last has two more
        bits.take(2)
    screen_tools = _EACH_FRAME_SAYS if bits.take(1) else bits.take(1)
    whole_pixel_motion = _EACH_FRAME_SAYS if not screen_tools or bits.take(1) else bits.take(1)
    return _Sequence(screen_tools, whole_pixel_motion, frame_id_bits)


@lru_cache(maxsize=4096)
def _av1_states_size(sequence: _Sequence, head: bytes) -> bool:
    bits = _Bits(head)
    if bits.take(1):  # It shows an earlier frame.
        return False
    kind, is_shown = bits.take(2), bits.take(1)
    if kind == _AV1_SWITCH_FRAME:
        return True
    if not is_shown:
        bits.take(1)  # whether it may be shown later
    if not (kind == _AV1_KEYFRAME and is_shown):
        bits.take(1)  # whether it is resilient to errors
    bits.take(1)  # whether it updates probabilities
    says = sequence.screen_tools == _EACH_FRAME_SAYS
    has_screen_tools = bits.take(1) if says else sequence.screen_tools
    if has_screen_tools and sequence.whole_pixel_motion == _EACH_FRAME_SAYS:
        bits.take(1)
    bits.take(sequence.frame_id_bits)
    return bool(bits.take(1))
