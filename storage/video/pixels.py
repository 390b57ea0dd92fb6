"""From a decoded frame to the array that reads give: RGB, grey or depth, and upright."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import import_extra
from cliplake.storage.video.packets import DepthCodes, Track

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

# FFmpeg's colour spaces that it can turn into RGB, each with the number of its matrix.
_BT709, _BT601 = 1, 5
MATRICES = dict.fromkeys((0, 2, 3, 5, 6), _BT601) | {1: _BT709, 4: 4, 7: 7, 9: 9}
_LAST_DEPTH_CODE = 4095


class PixelConverter:
    """Keeps its tables from frame to frame, so it serves one thread at a time."""

    def __init__(self, track: Track) -> None:
        av = import_extra("av", extra="video")
        self._track, self._reformatter = track, av.video.reformatter.VideoReformatter()
        self._is_before_17 = int(av.__version__.partition(".")[0]) < 17

    def convert(self, frame: "VideoFrame") -> NDArray[Any]:
        """A view, which need not be contiguous."""
        track = self._track
        if track.depth:
            plane = frame.planes[0]
            codes = np.frombuffer(memoryview(plane), "<u2").reshape(plane.height, -1)
            pixels = _millimetres(track.depth).take(codes[:, : plane.width], mode="clip")
        else:
            options = self._options(frame)
            pixels = self._reformatter.reformat(frame, format=track.pixels, **options).to_ndarray()
        transpose, flip_y, flip_x = track.orientation
        pixels = pixels.swapaxes(0, 1) if transpose else pixels
        return pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]

    def _options(self, frame: "VideoFrame") -> dict[str, int]:
        if not self._is_before_17:
            return {"threads": 1}  # A read's own threads fill the cores, and survive a fork.
        if self._track.pixels != "rgb24":
            return {}
        # These releases heed a frame's matrix and range only if told, and told to change them.
        matrix = MATRICES.get(frame.colorspace, _BT601)
        return {
            "src_colorspace": matrix,
            "dst_colorspace": _BT601 if matrix == _BT709 else _BT709,
            "src_color_range": frame.color_range,
        }


@lru_cache(maxsize=16)
def _millimetres(depth: DepthCodes) -> NDArray[np.uint16]:
    """The depth of each code. The arithmetic is in float32, so as to round as LeRobot does."""
    codes = np.arange(_LAST_DEPTH_CODE + 1, dtype=np.float32)
    if depth.log_shift is None:
        metres = codes * ((depth.far - depth.near) / _LAST_DEPTH_CODE) + depth.near
    else:
        low, high = (math.log(end + depth.log_shift) for end in (depth.near, depth.far))
        metres = np.exp(codes * ((high - low) / _LAST_DEPTH_CODE) + low) - depth.log_shift
    millimetres: NDArray[np.float32] = np.rint(metres.clip(depth.near, depth.far) * 1000)
    return millimetres.clip(0, 65535).astype(np.uint16)
