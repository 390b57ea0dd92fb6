"""Arrays whose rows are whole JPEG or PNG files, as HDF5 and Parquet datasets keep video."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import Header, check_size
from cliplake.catalog.sources.arrays.images import parse_image
from cliplake.errors import SourceError

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")


def image_header(first_row: bytes, row_count: int, where: str) -> Header | None:
    """The header of the decoded rows; None where the first row is not an image."""
    if not first_row.startswith(_SIGNATURES):
        return None
    try:
        frame, _ = parse_image(first_row)
    except (SyntaxError, OSError):  # Plain bytes can begin as a JPEG does.
        return None
    return check_size(Header(frame.dtype, (row_count, *frame.shape)), where)


def decode_images(rows: Sequence[bytes | None], header: Header, where: str) -> NDArray[Any]:
    block = np.empty((len(rows), *header.shape[1:]), header.dtype)
    for target, content in zip(block, rows, strict=True):
        frame, decode = parse_image(content) if content else (None, None)
        if decode is None or frame != Header(header.dtype, header.shape[1:]):
            raise SourceError(
                f"{where}: an image is absent, or is not {header.dtype} {header.shape[1:]} as the "
                "first is; mend it, or remove this stream from the recipe"
            )
        target[...] = decode()
    return block
