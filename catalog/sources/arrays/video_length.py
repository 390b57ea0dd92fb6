"""Whether a video file is as long as it says. FFmpeg reads a cut-off one as a shorter video."""

import io
from typing import BinaryIO

_MATROSKA = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # the header, and the segment after it
_MP4_CONTENT = (b"moov", b"moof", b"mdat")
_HEAD_BYTES = 16


def is_cut_off(file: BinaryIO) -> bool:
    """MP4, Matroska and AVI are each a run of elements that begin with their own size."""
    file_bytes, start = file.seek(0, io.SEEK_END), 0
    while start < file_bytes:
        file.seek(start)
        head = file.read(_HEAD_BYTES).ljust(_HEAD_BYTES, b"\0")
        size_bytes = _element_bytes(head)
        if size_bytes < 8:
            break
        start += size_bytes
        if start > file_bytes:
            # Some cameras append data of their own, and some AVI writers count the head twice.
            is_content = head[4:8] in _MP4_CONTENT or head.startswith(_MATROSKA)
            return is_content or (head.startswith(b"RIFF") and start > file_bytes + 8)
    return False


def _element_bytes(head: bytes) -> int:
    """0 where the size is left open, as in a live recording."""
    if head.startswith(b"RIFF"):
        size_bytes = int.from_bytes(head[4:8], "little")
        return 0 if size_bytes == 2**32 - 1 else 8 + size_bytes + size_bytes % 2
    if head.startswith(_MATROSKA):
        width = 9 - head[4].bit_length()
        all_ones = 2 ** (7 * width) - 1
        size_bytes = int.from_bytes(head[4 : 4 + width]) & all_ones
        return 0 if size_bytes == all_ones else 4 + width + size_bytes
    size_bytes = int.from_bytes(head[:4])
    return int.from_bytes(head[8:16]) if size_bytes == 1 else size_bytes
