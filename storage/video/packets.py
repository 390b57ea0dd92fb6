"""Compressed frames on their way into or out of a lake, and what it takes to decode them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cliplake.errors import SourceError

Bytes = bytes | memoryview
CODECS = ("h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg")  # FFmpeg's names of those that are kept
JPEG = "jpeg"  # whole JPEG files, which Pillow decodes
# Checked when an index is read, as some releases of PyAV cut a larger number short.
_ColourCode = Annotated[int, msgspec.Meta(ge=0, le=255)]


class Orientation(NamedTuple):
    """What makes a decoded picture upright, in this order."""

    transpose: bool = False
    flip_y: bool = False
    flip_x: bool = False


class DepthCodes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A video whose 12-bit brightness stands for depths from `near` to `far`, in metres.

    The codes are evenly spaced in depth or, with a `log_shift`, in log(depth + log_shift).
    """

    near: float
    far: float
    log_shift: float | None = None

    def __post_init__(self) -> None:
        if not self.near < self.far or (
            self.log_shift is not None and self.near + self.log_shift <= 0
        ):
            raise SourceError(
                f"depths from {self.near} to {self.far} m with the shift {self.log_shift} do not "
                "decode; make the first less than the last, and its sum with the shift positive"
            )


class Track(msgspec.Struct, frozen=True, kw_only=True):
    """All that a decoder must be told. Clips with equal tracks share arrays and decoders."""

    codec: str
    height: int  # as coded, before `orientation`
    width: int
    pixels: str  # FFmpeg's name for the format that reads give: rgb24, gray, gray12le, ...
    coded_pixels: str = "yuv420p"
    extradata: bytes = b""
    tag: str = ""  # an AVI file's FourCC, by which FFmpeg knows some encoders' faults
    colorspace: _ColourCode = 2  # FFmpeg's numbers, for frames that do not carry their own
    color_range: _ColourCode = 0
    orientation: Orientation = Orientation()
    depth: DepthCodes | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("u1" if self.pixels in ("rgb24", "gray") else "<u2")

    @property
    def frame_shape(self) -> tuple[int, ...]:
        size = (self.height, self.width)
        size = size[::-1] if self.orientation.transpose else size
        return (*size, 3) if self.pixels == "rgb24" else size


@dataclass(frozen=True)
class Packets:
    """One clip's frames. Packets are numbered from 0, in the order in which they are decoded."""

    track: Track
    data: Iterable[Bytes]  # to be gone through once
    shown: NDArray[np.int64]  # for each frame, the packet that gives it
    keys: NDArray[np.int64]  # for each frame, the keyframe's packet from which to decode it
    # For each packet: by how many places it is shown later than it is decoded. Some packets are
    # there only for others to refer to, and this tells where their frames belong.
    delays: NDArray[np.int64]
    group_bytes: int  # the usual distance between keyframes
    # Clips that are cut from one video can share packets. This names it, and their first one in it.
    origin: tuple[Hashable, int] | None = None
