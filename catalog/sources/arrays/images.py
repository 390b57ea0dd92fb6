"""PNG, JPEG and TIFF images, single or in a numbered sequence, with their stored values."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ImageMode, JpegImagePlugin, PngImagePlugin

from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    row_range,
    rows_in_memory,
)
from cliplake.catalog.sources.files import Files, explained, limits, natural_key
from cliplake.catalog.sources.files.paths import normal_form, pattern_regex
from cliplake.errors import SourceError, import_extra

Parsed = tuple[Header, Callable[[], NDArray[Any]]]
Content = TypeVar("Content", bytes, memoryview)
JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_DEEP_PNG_CHANNELS = {b"\x10\2": 3, b"\x10\4": 2, b"\x10\6": 4}  # by bit depth and colour type
_TIME = re.compile(r"[1-9][0-9]{9,}(\.[0-9]+)?")  # since 1970, in seconds or a finer unit


def parse_image(content: bytes) -> Parsed:
    """The header, and a function that decodes the image. Content decides, not the suffix."""
    if content.startswith((b"II", b"MM")):
        series = import_extra("tifffile", extra="images").TiffFile(io.BytesIO(content)).series[0]
        return Header(np.dtype(series.dtype), series.shape), lambda: _decode_tiff(series, content)
    is_png = content.startswith(b"\x89PNG")
    decoder = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
    image = decoder(io.BytesIO(content))
    if getattr(image, "n_frames", 1) > 1:
        raise ValueError("an animation, of which only one frame would be read")
    # Pillow keeps only the high byte of 16-bit colour.
    channels = _DEEP_PNG_CHANNELS.get(content[24:26]) if is_png else None

    def decode() -> NDArray[Any]:
        if channels:
            decoded = import_extra("imagecodecs", extra="images").png_decode(content)
            return np.ascontiguousarray(decoded[..., :channels])
        decoder(io.BytesIO(content)).verify()  # decoding alone skips PNG's checksums
        return np.asarray(image.convert("L")) > 0 if image.mode == "1" else np.asarray(image)

    if channels:
        return Header(np.dtype(np.uint16), (image.height, image.width, channels)), decode
    mode = ImageMode.getmode(image.mode)
    bands = (len(mode.bands),) if len(mode.bands) > 1 else ()
    return Header(np.dtype(mode.typestr), (image.height, image.width, *bands)), decode


def whole_jpeg(content: Content, decode: Callable[[], object]) -> Content | bytes:
    """A JPEG file without the zeros that pad it. One with no proper end must at least decode."""
    trimmed = content if content[-1] else bytes(content).rstrip(b"\0")
    if trimmed[:3] == JPEG_START and trimmed[-2:] == _JPEG_END:
        return trimmed
    decode()
    return content


def _decode_tiff(series: Any, content: bytes) -> NDArray[Any]:
    # tifffile fills in zeros for what is absent.
    for page in series.pages:
        parts = zip(page.dataoffsets, page.databytecounts, strict=True)
        if not all(count and 0 < offset <= len(content) - count for offset, count in parts):
            raise ValueError("some of its pixels are absent")
    return np.asarray(series.asarray(maxworkers=1))


def _load(files: Files, path: str, content: bytes | None = None) -> Parsed:
    header, decode = parse_image(files.read(path) if content is None else content)
    size_bytes = math.prod(header.shape) * header.dtype.itemsize
    remedy = f"if the shape {header.shape} is right, cut it into tiles"
    limits.check_limit(
        files.describe(path), "image bytes", size_bytes, limits.MAX_ROW_BYTES, remedy
    )
    return header, decode


class _Image:
    def __init__(self, files: Files, path: str) -> None:
        self._where = files.describe(path)
        self._header, self._decode = _load(files, path)

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below({"": self._header}, group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        look_up(self.headers(), key, self._where)
        return rows_in_memory(self._decode(), start, stop, self._where)


class _Sequence:
    def __init__(self, files: Files, pattern: str) -> None:
        self._files, self._where = files, files.describe(pattern)
        self._paths = sequence_paths(files, pattern)
        with explained(files, self._paths[0]):
            self._frame, _ = _load(files, self._paths[0])

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below({"": Header(self._frame.dtype, (len(self._paths), *self._frame.shape))}, group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        header = check_size(look_up(self.headers(), key, self._where), self._where)
        for run in blocks_of(row_range(header, start, stop, self._where), header):
            block = np.empty((len(run), *self._frame.shape), header.dtype)
            for frame, path in zip(block, self._paths[run.start : run.stop], strict=True):
                with explained(self._files, path):
                    frame[...] = self._decoder(path, self._files.read(path))()
            yield block

    def image_files(self, key: str, start: int | None, stop: int | None) -> Iterator[bytes]:
        rows = row_range(look_up(self.headers(), key, self._where), start, stop, self._where)
        for path in self._paths[rows.start : rows.stop]:
            with explained(self._files, path):
                content = self._files.read(path)
                whole = whole_jpeg(content, self._decoder(path, content))
            yield whole

    def _decoder(self, path: str, content: bytes) -> Callable[[], NDArray[Any]]:
        header, decode = _load(self._files, path, content)
        if header != self._frame:
            raise SourceError(
                f"{self._files.describe(path)}: {header.dtype} {header.shape}, but "
                f"{self._paths[0]} is {self._frame.dtype} {self._frame.shape}; "
                "save every frame of a sequence at one size and depth"
            )
        return decode


def sequence_paths(files: Files, pattern: str) -> list[str]:
    """The files of a sequence with a file for each frame, in order and checked for gaps."""
    paths, where = _matching(files, pattern), files.describe(pattern)
    if not paths:
        raise files.absent(pattern)
    keys = [natural_key(path.lower().rpartition(".")[0])[0] for path in paths]
    numbers = [key[1::2] for key in keys]
    if len(paths) == 1 or not any(numbers):
        return paths
    if others := [path for path, key in zip(paths, keys, strict=True) if key[::2] != keys[0][::2]]:
        raise SourceError(
            f"{where}: matches both {paths[0]} and {others[0]}, which are not of one sequence; "
            "narrow the pattern"
        )
    if times := _times_in_names(paths):
        return sorted(paths, key=times.__getitem__)
    # A lost frame would shift every later one, so some number in the names must count evenly.
    counters = ([int(number) for number in counter] for counter in zip(*numbers, strict=True))
    if gaps := min(map(_gaps, counters), key=len):
        before, after = paths[gaps[0] : gaps[0] + 2]
        raise SourceError(
            f"{where}: a gap in the numbers, as {after} follows {before}; "
            "restore the missing frames, or number the files in even steps"
        )
    return paths


def _matching(files: Files, pattern: str) -> list[str]:
    """Of `rgb_1.png` and `rgb_left_1.png`, `rgb_*.png` means the first."""
    paths = files.glob(pattern)
    if len({tuple(natural_key(path)[0][::2]) for path in paths}) < 2:
        return paths
    matches = map(pattern_regex(normal_form(pattern) or "").fullmatch, paths)
    return [match[0] for match in matches if match and match.groups()[-1].isdecimal()] or paths


def _times_in_names(paths: Sequence[str]) -> dict[str, Decimal]:
    """Each file's time of day, if that is all that its name counts by; otherwise nothing."""
    stems = {path: path.rpartition("/")[2].rpartition(".")[0] for path in paths}
    times = {path: Decimal(at[0]) for path, stem in stems.items() if (at := _TIME.search(stem))}
    rests = {_TIME.sub("", stem, count=1) for stem in stems.values()}
    return times if len(rests) == 1 and len(set(times.values())) == len(paths) else {}


def _gaps(counter: Sequence[int]) -> list[int]:
    """The positions after which a counter does not rise by its least step."""
    steps = [b - a for a, b in pairwise(counter)]
    least = min((step for step in steps if step > 0), default=1)
    return [at for at, step in enumerate(steps) if step != least]


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    yield _Sequence(files, path) if "*" in path else _Image(files, path)
