"""Small videos in every codec, and their packets as a bare demuxer gives them."""

import io
from functools import cache

import av
import numpy as np

from cliplake.storage.video.packets import Packets, Track

QUIET = "log-level=none"
CODINGS = {
    "h264": ("libx264", {"g": "10", "bf": "3"}),
    "h264-open": ("libx264", {"x264-params": "open-gop=1:keyint=9:bframes=3:b-adapt=0"}),
    "h264-long": ("libx264", {"x264-params": "keyint=100:scenecut=0"}),
    "h264-refresh": ("libx264", {"x264-params": "intra-refresh=1:keyint=8:bframes=0"}),
    "hevc-open": ("libx265", {"x265-params": f"keyint=10:{QUIET}", "preset": "ultrafast"}),
    "hevc-layers": ("libx265", {"x265-params": f"keyint=16:temporal-layers=3:{QUIET}"}),
    "hevc-closed": ("libx265", {"x265-params": f"keyint=10:open-gop=0:{QUIET}"}),
    "av1": ("libsvtav1", {"g": "8", "preset": "12"}),
    "vp9": ("libvpx-vp9", {"g": "10", "cpu-used": "8"}),
    "mpeg4": ("mpeg4", {"g": "10", "bf": "2"}),
    "mpeg4-closed": ("mpeg4", {"g": "12"}),
}


def panning(count, seed=0, size=(64, 80)):
    """A scene that moves, so that an encoder uses P and B frames and no two frames are alike."""
    coarse = np.random.default_rng(seed).integers(0, 256, (size[0] // 8, size[1] // 8, 3), np.uint8)
    scene = coarse.repeat(8, 0).repeat(8, 1)
    return np.stack([np.roll(scene, (step, step // 3), (0, 1)) for step in range(count)])


@cache
def encoded(coding, count=45, seed=0, container="mp4", size=(64, 80)):
    codec, options = CODINGS[coding]
    file = io.BytesIO()
    with av.open(file, "w", format=container) as media:
        stream = media.add_stream(codec, 30, options, height=size[0], width=size[1])
        stream.codec_context.thread_count = 1
        for frame in panning(count, seed, size):
            media.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        media.mux(stream.encode())
    return file.getvalue()


def decoded(content):
    with av.open(io.BytesIO(content)) as media:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in media.decode(video=0)])


def packets_of(content):
    with av.open(io.BytesIO(content)) as media:
        codec = media.streams.video[0].codec_context
        track = Track(
            codec=codec.codec.canonical_name,
            height=codec.height,
            width=codec.width,
            pixels="rgb24",
            extradata=codec.extradata or b"",
        )
        packets = [packet for packet in media.demux(video=0) if packet.size]
    shown = np.argsort([packet.pts for packet in packets])
    keys = [
        max(n for n, key in enumerate(packets) if key.is_keyframe and key.pts <= packets[at].pts)
        for at in shown
    ]
    delays = shown.argsort() - np.arange(len(shown))
    return Packets(track, list(map(bytes, packets)), shown, np.array(keys), delays, 1000)
