"""Which packet of a video file gives which frame, and when. Most files need one frame decoded."""

import re
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.video_file import VideoFile
from cliplake.errors import SourceError
from cliplake.storage.video.decoder import Run, UndecodableError, decode
from cliplake.storage.video.packets import CODECS, Orientation, Track
from cliplake.storage.video.pixels import MATRICES, PixelConverter

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

Integers = NDArray[np.int64]
_DEEP_GREY = {f"gray{bits}{end}": f"gray{bits}le" for bits in (10, 12, 16) for end in ("le", "be")}
_OTHER_COLOURS = {8: "YCgCo", 10: "BT.2020 with constant luminance", 14: "ICtCp"}
_HEAD_PACKETS = 8
_NO_TIME = np.iinfo(np.int64).min
_PACKET = np.dtype(
    [(name, "i8") for name in ("pts", "dts", "duration", "position", "size")]
    + [(name, "?") for name in ("is_key", "is_hidden", "is_short")]
)


@dataclass(frozen=True)
class Scan:
    track: Track
    is_kept: bool  # whether the packets give the right frames without their file
    sizes: Integers  # of each packet
    positions: Integers  # of each packet's bytes, in an MP4
    times_s: NDArray[np.float64]  # when each frame is shown, counted from the first
    tick_s: float  # how finely the file states times
    shown: Integers  # each frame's packet
    keys: Integers  # the packet from which to decode each frame
    delays: Integers  # as in `Packets`
    other_tracks: list[str]
    # Headers of keyframes that are known to give the track's size. Readers of the file add them.
    checked_headers: set[bytes] = field(default_factory=set)


def scan(file: VideoFile) -> Scan:
    with file.stream() as stream:
        packets, first, head = _list_packets(file, stream)
        _require_whole(file, stream, packets, has_frame=first is not None)
        assert first
        track, tick_s = _track(file, stream, first), float(stream.time_base or 0)
        period_s = 1 / float(stream.average_rate or stream.guessed_rate or 1)
        others = (one for one in stream.container.streams if one.index != stream.index)
        other_tracks = [f"{one.type} track {one.index}" for one in others]
        has_order = _times_give_order(stream, packets, track, head)
    if has_order:
        # An edit list hides the frames before a trim, and a cut leaves some that do not decode.
        (shown,) = np.nonzero(~packets["is_hidden"] & (packets["pts"] >= (first.pts or 0)))
        shown = shown[np.argsort(packets["pts"][shown], kind="stable")]
        order, is_key, ticks = packets["pts"], packets["is_key"], packets["pts"][shown]
    else:
        shown, is_key = _decode_for_order(file, track, len(packets))
        order = np.full(len(packets), -1)
        order[shown] = np.arange(len(shown))
        ticks = np.sort(packets["dts"][shown])
        if not (np.diff(ticks) > 0).all():
            ticks, tick_s = np.arange(len(shown)), period_s
    # With this setting, x264 marks as keyframes ones after which the picture only slowly recovers.
    if b"intra_refresh=1" in head[0]:
        is_key = np.zeros_like(is_key)
    keys = _keyframes(shown, order, is_key)
    run = Run(int(keys[0]), int(shown[0]) + 1, [int(shown[0])], head.__getitem__)
    return Scan(
        track=track,
        is_kept=not file.changes_coding and _decodes_alone(track, run, first),
        sizes=packets["size"].copy(),
        positions=packets["position"].copy(),
        times_s=(ticks - ticks[0]) * tick_s,
        tick_s=tick_s,
        shown=shown,
        keys=keys,
        delays=np.argsort(np.argsort(order, kind="stable")) - np.arange(len(order)),
        other_tracks=other_tracks,
    )


def require_size(file: VideoFile, track: Track, frame: "VideoFrame", number: int) -> None:
    if (frame.height, frame.width) != (track.height, track.width):
        raise SourceError(
            f"{file.where}: the picture changes size at frame {number}, from {track.width}×"
            f"{track.height} to {frame.width}×{frame.height}; re-encode the video at one size"
        )


def _list_packets(
    file: VideoFile, stream: Any
) -> "tuple[NDArray[Any], VideoFrame | None, list[bytes]]":
    """A row for each packet; the first frame; and the first packets, at least up to that frame."""
    rows, first, head = [], None, []
    for packet in stream.container.demux(stream):
        if first is None or len(head) < _HEAD_PACKETS:
            head.append(bytes(packet) if packet.size else b"")
            first = first or next(iter(packet.decode()), None)
        else:
            file.skips_packets = file.is_mp4
        if size := packet.size:
            pts, dts = packet.pts, packet.dts
            times = _NO_TIME if pts is None else pts, _NO_TIME if dts is None else dts
            flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
            rows.append((*times, packet.duration or 0, packet.pos or 0, size, *flags))
    return np.array(rows, _PACKET), first, list(filter(None, head))


def _require_whole(file: VideoFile, stream: Any, packets: NDArray[Any], *, has_frame: bool) -> None:
    is_cut = file.ends_early or not has_frame or bool(packets["is_short"].any())
    # Only a stated length shows a cut between two fragments, or a table that breaks off.
    if not is_cut and (file.is_fragmented or (file.is_mp4 and len(packets) < stream.frames)):
        step = max(int(packets["duration"].max()), int(np.diff(packets["dts"]).max(initial=1)))
        end = packets["pts"].max() - min(0, packets["dts"].min()) + 1.5 * step
        tick_s, longest_s = float(stream.time_base or 0), (stream.container.duration or 0) / 1e6
        is_cut = (stream.duration or 0) > end or file.stated_seconds() > max(
            end * tick_s, longest_s + step * tick_s / 2
        )
    if is_cut:
        raise SourceError(
            f"{file.where}: the video ends after {np.sum(~packets['is_short'])} frames, before its "
            "header says; it was probably cut off in a download or copy, so fetch it again"
        )


def _track(file: VideoFile, stream: Any, first: "VideoFrame") -> Track:
    context = stream.codec_context
    codec, pixels = context.codec.canonical_name, _DEEP_GREY.get(first.format.name, "rgb24")
    if pixels == "rgb24" and not first.format.is_rgb and first.colorspace not in MATRICES:
        name = _OTHER_COLOURS.get(first.colorspace, f"colour space {first.colorspace}")
        raise SourceError(
            f"{file.where}: its colours are coded as {name}, which FFmpeg does not turn into RGB; "
            "re-encode the video with BT.709 colours"
        )
    return Track(
        codec=codec,
        height=first.height,
        width=first.width,
        pixels=pixels,
        coded_pixels=first.format.name,
        extradata=context.extradata or b"",
        tag=context.codec_tag if codec == "mpeg4" else "",
        colorspace=first.colorspace,
        color_range=first.color_range,
        orientation=_orientation(first),
    )


def _orientation(frame: "VideoFrame") -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # A point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(memoryview(matrix), np.int32)[:5].tolist()
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)


def _times_give_order(stream: Any, packets: NDArray[Any], track: Track, head: list[bytes]) -> bool:
    """Whether the file's own times and marks of keyframes can be believed."""
    visible = packets[~packets["is_hidden"]]
    pts = visible["pts"]
    # AVI keeps no times of showing, and VP8 has packets that show nothing.
    if stream.container.format.name == "avi" or track.codec == "vp8":
        return False
    if (pts == _NO_TIME).any() or len(np.unique(pts)) < len(pts):
        return False
    # A clock may have been set back, as where recordings were joined. No codec would show a frame
    # after a later keyframe, and some never reorder at all.
    is_early = pts < np.maximum.accumulate(pts)
    if (is_early & (visible["is_key"] | (track.codec in ("av1", "vp9")))).any():
        return False
    # A file that was made of a bare stream may lack its order, or mark every frame as a keyframe.
    may_lack_order = stream.codec_context.has_b_frames and not is_early.any()
    is_untimed = (packets["pts"] == packets["dts"]).all()
    lacks_order = may_lack_order and (is_untimed or not _start_in_order(track, head))
    lacks_keys = track.codec in CODECS and track.codec != "mjpeg" and packets["is_key"].all()
    return not (lacks_order or lacks_keys)


def _start_in_order(track: Track, head: list[bytes]) -> bool:
    """Whether the first packets are shown in their order. Many streams never use their B-frames."""
    try:
        list(decode(track, Run(0, len(head), range(len(head)), head.__getitem__)))
    except UndecodableError:
        return False
    return True


def _decode_for_order(
    file: VideoFile, track: Track, packet_count: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """Each frame's packet, and which packets are keyframes, by decoding the whole video."""
    shown, is_key = list[int](), np.zeros(packet_count, bool)
    with closing(file.frames()) as frames:
        for frame in frames:
            require_size(file, track, frame, len(shown))
            shown.append(frame.pts or 0)
            is_key[shown[-1]] = frame.key_frame
    return np.array(shown), is_key


def _keyframes(shown: Integers, order: Integers, is_key: NDArray[np.bool_]) -> Integers:
    keys = np.union1d(0, np.flatnonzero(is_key))
    last = np.searchsorted(keys, shown, "right") - 1
    # In an open group, frames that are shown before their keyframe need the group before.
    leads = order[shown] < order[keys[last]]
    return np.asarray(keys[np.maximum(last - leads, 0)])


def _decodes_alone(track: Track, run: Run, first: "VideoFrame") -> bool:
    """Whether the lake's decoder, which has only `track` to go by, gives the first frame too."""
    if track.codec not in CODECS:
        return False
    # Old x264 coded 4:4:4 wrongly. FFmpeg allows for that only if it has seen the first packet.
    encoder = re.search(rb"x264 - core (\d+)", run.packet(0))
    if encoder and int(encoder[1]) < 151 and re.search("444|gbr", track.coded_pixels):
        return False
    try:
        ((_, pixels),) = decode(track, run)
    except UndecodableError:
        return False
    return np.array_equal(pixels, PixelConverter(track).convert(first))
