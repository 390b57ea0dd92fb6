"""How a video lies in an array of bytes: its packets back to back, then an NPZ file, the index."""

import io
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from cliplake.storage.layout import Video
from cliplake.storage.video.packets import CODECS, JPEG, Bytes, Track

# The array's rows, which are the unit of a read.
PAGE_BYTES = 512


@dataclass(frozen=True)
class PacketIndex:
    track: Track
    offsets: NDArray[np.int64]  # where each packet starts, and the last one ends
    shown: NDArray[np.int64]  # for each frame, its packet
    keys: NDArray[np.int64]  # for each frame, the packet from which to decode it
    delays: NDArray[np.int64]  # as in `Packets`
    cuts: NDArray[np.int64]  # packets that do not continue the video of the one before; 0 is one

    @property
    def size_bytes(self) -> int:
        return sum(part.nbytes for part in (self.offsets, self.shown, self.keys, self.delays))

    def uncut(self, packet: int) -> range:
        """The packets around this one that come from the same stretch of video."""
        after = int(np.searchsorted(self.cuts, packet, "right"))
        stop = self.cuts[after] if after < len(self.cuts) else len(self.offsets) - 1
        return range(self.cuts[after - 1], stop)

    def pack(self) -> bytes:
        """Numbers that grow are kept as their steps, which deflate to a few bits."""
        file = io.BytesIO()
        np.savez_compressed(
            file,
            track=np.frombuffer(msgspec.json.encode(self.track), np.uint8),
            sizes=np.diff(self.offsets).astype("<i4"),
            shown_steps=np.diff(self.shown, prepend=0).astype("<i4"),
            key_steps=np.diff(self.keys, prepend=0).astype("<i4"),
            delays=self.delays.astype("<i4"),
            cuts=self.cuts.astype("<i4"),
        )
        return file.getvalue()

    @staticmethod
    def unpack(content: Bytes, video: Video) -> "PacketIndex | None":
        """None unless these bytes are a sound index of that video."""
        try:
            with np.load(io.BytesIO(content)) as parts:
                index = PacketIndex(
                    track=msgspec.json.decode(parts["track"].tobytes(), type=Track),
                    offsets=np.append(0, parts["sizes"].cumsum(dtype=np.int64)),
                    shown=parts["shown_steps"].cumsum(dtype=np.int64),
                    keys=parts["key_steps"].cumsum(dtype=np.int64),
                    delays=parts["delays"].astype(np.int64).ravel(),
                    cuts=parts["cuts"].astype(np.int64).ravel(),
                )
            return index if index._describes(video) else None
        except Exception:  # zipfile, zlib and NumPy raise errors of every type
            return None

    def _describes(self, video: Video) -> bool:
        track, count = self.track, len(self.offsets) - 1
        frames = track.codec, track.dtype.str, track.frame_shape
        return bool(
            frames == (video.codec, video.dtype, video.frame_shape)
            and track.codec in (*CODECS, JPEG)
            and len(self.shown) == len(self.keys) == video.frames
            and len(self.delays) == count
            and self.offsets[-1] == video.index_start
            and (np.diff(self.offsets) > 0).all()
            and ((self.keys >= 0) & (self.keys <= self.shown) & (self.shown < count)).all()
            and self.cuts[0] == 0
            and (np.diff(self.cuts, append=count) > 0).all()
        )
