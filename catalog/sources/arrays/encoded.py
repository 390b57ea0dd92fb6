"""Arrays whose rows are whole image files, as HDF5 and Parquet datasets keep video."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import Header, check_size
from cliplake.catalog.sources.arrays.images import JPEG_START, Content, parse_image, whole_jpeg
from cliplake.errors import SourceError
from cliplake.storage.video.packets import JPEG, Bytes, Packets, Track

_SIGNATURES = (JPEG_START, b"\x89PNG\r\n\x1a\n", b"II*\0", b"MM\0*")
_JPEG_PIXELS = b"\xff\xda"  # the marker that ends a JPEG's header


def image_header(first_row: bytes, row_count: int, where: str) -> Header | None:
    """The header of the decoded rows; None where the first row is not an image."""
    if not first_row.startswith(_SIGNATURES):
        return None
    try:
        frame, _ = parse_image(first_row)
    except (SyntaxError, OSError, ValueError, IndexError):  # Plain bytes can begin as one does.
        return None
    return check_size(Header(frame.dtype, (row_count, *frame.shape)), where)


def decode_images(rows: Sequence[Bytes | None], header: Header, where: str) -> NDArray[Any]:
    block = np.empty((len(rows), *header.shape[1:]), header.dtype)
    for target, content in zip(block, rows, strict=True):
        target[...] = _decoder(content, header, where)()
    return block


def checked_files(
    rows: Iterable[Content | None], header: Header, where: str
) -> Iterator[Content | bytes]:
    """What a container's `image_files` gives: rows that will decode as the header says."""
    checked_head = b""
    for content in rows:
        if not content:
            raise _unlike(header, where)
        # One camera's files mostly start alike, and parsing each takes longer than storing it.
        if not checked_head or bytes(content[: len(checked_head)]) != checked_head:
            _decoder(content, header, where)
            head, marker, _ = bytes(content).partition(_JPEG_PIXELS)
            checked_head = head if marker else b""
        yield whole_jpeg(content, partial(decode_images, [content], header, where))


def jpeg_packets(files: Iterator[Bytes], clip_shape: tuple[int, ...]) -> Packets | None:
    """A clip's image files as they are, if the first is a JPEG of an RGB or grey picture."""
    first, (count, *shape) = next(files, b""), clip_shape
    if first[:3] != JPEG_START or shape[2:] not in ([], [3]):
        return None
    pixels = "rgb24" if len(shape) == 3 else "gray"
    track = Track(codec=JPEG, height=shape[0], width=shape[1], pixels=pixels)
    numbers, delays = np.arange(count), np.zeros(count, np.int64)
    return Packets(track, chain([first], files), numbers, numbers, delays, len(first))


def _decoder(content: Bytes | None, header: Header, where: str) -> Callable[[], NDArray[Any]]:
    frame, decode = parse_image(bytes(content)) if content else (None, None)
    if decode is None or frame != Header(header.dtype, header.shape[1:]):
        raise _unlike(header, where)
    return decode


def _unlike(header: Header, where: str) -> SourceError:
    return SourceError(
        f"{where}: an image is absent, or is not {header.dtype} {header.shape[1:]} as the "
        "first is; mend it, or remove this stream from the recipe"
    )
