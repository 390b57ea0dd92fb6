"""The words in a file's path that say which part of a clip it is, and not which clip."""

import re
from functools import lru_cache

from cliplake.catalog.sources.arrays.episodes import EPISODE_WORD

CONTENT = (
    r"(?:rgba?|video|frame|image|img|depth|mask|observation|action|state|reward|normal)s?"
    r"|obs|segmentation|seg|flow|colou?rs?|im|proprio|qpos|qvel"
)
CAMERA = (
    r"(?:camera|cam)[_-][0-9a-f]{6,}"  # with its serial number
    r"|(?:camera|cam|view)s?[_-]?[0-9]*|wrist|ego|exo|exterior|overhead|agentview|frontview"
)
# These may name a task or a class just as well.
SIDE = r"left|right|top|front|side|back|rear|head|hand|high|low|base|main|gripper|static"
DESCRIPTION = (
    r"metadata|json|txt|csv|mp4|npy|npz|h5|anno?|desc"
    r"|(?:meta|info|config|annotation|label|caption|text|prompt|instruction|description|event"
    r"|object|pose|joint|timestamp|calibration|intrinsic|extrinsic|control|step)s?"
)
EPISODE = re.compile(rf"(?<![a-z])(?:{EPISODE_WORD}|take)[_-]?[0-9]", re.IGNORECASE)
STEP = re.compile(r"(^|[/_])((frame|step|timestep)s?|t|time)[/_-]?[0-9]", re.IGNORECASE)
_FILLER = {"video", "videos", "frame", "frames", "images", "imgs", "im"}


class Vocabulary:
    def __init__(self, *alternatives: str) -> None:
        word = rf"(?<![^\W_])(?:{'|'.join(alternatives)})(?![^\W_])"
        self._word = re.compile(word, re.IGNORECASE)
        self._camera = re.compile(rf"(?<![^\W_])(?:{CAMERA})(?![^\W_])", re.IGNORECASE)
        self._has_cameras = CAMERA in alternatives
        self.cut = lru_cache(4096)(self._cut)

    def _cut(self, name: str, kept: frozenset[str] = frozenset()) -> tuple[str, tuple[str, ...]]:
        """A file's or folder's name without these words, and the words. Those `kept` stay in it."""
        words = tuple(word for word in self._word.findall(name) if word not in kept)
        if not words:
            return name, ()
        marked = self._word.sub(lambda word: word[0] if word[0] in kept else "\0", name)
        return re.sub(r"^(?:\0[ ._-]*)+|[ ._-]*\0", "", marked), words

    def names_a_part(self, name: str) -> bool:
        """Whether a whole name, such as `actions` or `zed_cam_2`, says only what it holds."""
        is_camera = self._has_cameras and self._camera.search(name) and not EPISODE.search(name)
        return not self.cut(name)[0] or bool(is_camera and not re.search(r"\d", self.cut(name)[0]))


CONTENTS = Vocabulary(CONTENT)
CAMERAS = Vocabulary(CONTENT, CAMERA)
SIDES = Vocabulary(CONTENT, CAMERA, SIDE)
EVERY_PART = Vocabulary(CONTENT, CAMERA, DESCRIPTION)


def label_of(words: tuple[str, ...] | list[str]) -> str:
    """`videos/cam0/video` is the part `cam0`."""
    telling = [word for word in words if word.lower() not in _FILLER]
    return "_".join(dict.fromkeys(telling or words[-1:]))
