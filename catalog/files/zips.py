"""ZIP archives, which NPZ files and zipped Zarr groups are too."""

import io
import struct
import zipfile
from typing import Any, BinaryIO

from isal import igzip_lib, isal_zlib

from cliplake.catalog.files import limits
from cliplake.catalog.files.base import COPY_BYTES, FileInfo, Files
from cliplake.catalog.files.diagnosis import explained
from cliplake.catalog.files.members import Members, check_member_count
from cliplake.catalog.files.paths import Listing, normal_form
from cliplake.catalog.files.window import part_of
from cliplake.errors import SourceError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_PIECE_BYTES = 2**18  # small enough to stay in the processor's cache between inflate and CRC


class Zip(Members[zipfile.ZipInfo]):
    """No member's bytes are trusted before its CRC is checked."""

    def __init__(self, parent: Files, path: str) -> None:
        super().__init__(parent, path)
        with parent.open(path) as file:
            self._check_directory(file)
            with zipfile.ZipFile(file) as archive:
                entries = [entry for entry in archive.infolist() if _is_regular(entry)]
        named = ((normal_form(entry.filename), entry) for entry in entries)
        self.members = Listing((name, entry) for name, entry in named if name)
        # Members that share their bytes multiply what one small file inflates to.
        if sum(entry.compress_size for entry in entries) > self._whole.size_bytes:
            raise ValueError("its members claim more bytes than it has")

    def stream(self, path: str) -> BinaryIO:
        """A member to read front to back, with no copy. Reaching its end checks its CRC."""
        entry = self._entry(path)
        return io.BufferedReader(_Checked(self._packed(entry), entry), 256)

    def _stat(self, path: str) -> FileInfo | None:
        entry = self.members.get(path)
        return FileInfo(entry.file_size, f"{entry.file_size}-{entry.CRC:08x}") if entry else None

    def _open(self, path: str) -> BinaryIO:
        entry = self._entry(path)
        if entry.file_size <= COPY_BYTES:
            return io.BytesIO(self.read(path))
        if entry.compress_type == zipfile.ZIP_STORED:
            with self.scratch.using(self._key("crc", path), lambda: self._read_through(path)):
                return self._packed(entry)
        with self._copy(path) as copy:
            return copy.open("rb")

    def read(self, path: str) -> bytes:
        path = self._safe(path)
        with explained(self._parent, self._path), self.stream(path) as member:
            return member.read()

    def _read_through(self, path: str) -> tuple[bool, int]:
        with explained(self._parent, self._path), self.stream(path) as member:
            while member.read(COPY_BYTES):
                pass
        return True, COPY_BYTES

    def _entry(self, path: str) -> zipfile.ZipInfo:
        entry = self.members.get(path)
        if entry is None:
            raise self.absent(path)
        where = self.describe(path)
        if entry.flag_bits & 1 or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise SourceError(f"{where}: encrypted, or not packed with deflate; unpack it first")
        most = entry.compress_size * (limits.MAX_INFLATION if entry.compress_type else 1)
        limits.check_limit(where, "claimed bytes", entry.file_size, most, "the file is damaged")
        return entry

    def _packed(self, entry: zipfile.ZipInfo) -> BinaryIO:
        file = self._parent.open(self._path)
        try:
            file.seek(entry.header_offset)
            sign, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            if sign != b"PK\3\4":
                raise ValueError(f"{entry.filename} is not where the ZIP directory says")
        except BaseException:
            file.close()
            raise
        start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return part_of(file, start, entry.compress_size)

    def _check_directory(self, file: BinaryIO) -> None:
        """Apply the limits before zipfile loads the whole directory."""
        if self._whole.size_bytes > limits.MAX_ARCHIVE_MEMBERS * 46:  # the shortest entry
            end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
            if end:
                check_member_count(self.location, end[4])
                most = (end[4] + 1) * 1024
                limits.check_limit(self.location, "directory bytes", end[5], most, "it is damaged")


def _is_regular(entry: zipfile.ZipInfo) -> bool:
    return not entry.filename.endswith("/") and entry.external_attr >> 28 in (0, 0o10)


class _Checked(io.RawIOBase):
    """A member's plain bytes. ISA-L inflates faster than zlib, also without the GIL."""

    def __init__(self, packed: BinaryIO, entry: zipfile.ZipInfo) -> None:
        self._packed, self._entry = packed, entry
        self._inflater = igzip_lib.IgzipDecompressor() if entry.compress_type else None
        self._left_bytes, self._crc = entry.file_size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        count = min(len(buffer), self._left_bytes, _PIECE_BYTES)
        if not count:
            return 0
        piece = self._next(count)
        if not piece:
            raise ValueError(f"{self._entry.filename} ends early")
        buffer[: len(piece)] = piece
        self._crc = isal_zlib.crc32(piece, self._crc)
        self._left_bytes -= len(piece)
        if not self._left_bytes and self._crc != self._entry.CRC:
            raise ValueError(f"{self._entry.filename} fails its CRC check")
        return len(piece)

    def _next(self, count: int) -> bytes:
        if self._inflater is None:
            return self._packed.read(count)
        while not self._inflater.eof:
            starved = self._inflater.needs_input
            packed = self._packed.read(max(count, 2**12)) if starved else b""
            piece = self._inflater.decompress(packed, count)
            if piece or (starved and not packed):
                return piece
        return b""

    def close(self) -> None:
        self._packed.close()
        super().close()
