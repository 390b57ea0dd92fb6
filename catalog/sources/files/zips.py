"""ZIP archives, which NPZ files and zipped Zarr groups are too."""

import io
import stat
import struct
import zipfile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import igzip_lib, isal_zlib

from cliplake.catalog.sources.files import limits
from cliplake.catalog.sources.files.base import COPY_BYTES, Files
from cliplake.catalog.sources.files.diagnosis import explained
from cliplake.catalog.sources.files.members import Members, check_member_count, last_part
from cliplake.catalog.sources.files.paths import FilesByPath, normal_form
from cliplake.catalog.sources.files.range_file import part_of
from cliplake.catalog.sources.files.scratch import IN_MEMORY_BYTES
from cliplake.errors import SourceError
from cliplake.storage.stores.store import FileInfo

_LOCAL_HEADER = struct.Struct("<4s22xHH")
# The number of members and the size of their directory, in the end record and in ZIP64's.
_END, _END_64 = struct.Struct("<10xHI6x"), struct.Struct("<32xQQ28x")
# Fits the processor's cache between inflate and CRC. Smaller pieces make threads queue for the GIL.
_PIECE_BYTES = 2**20


class _Member(NamedTuple):
    entry: zipfile.ZipInfo
    offset: int


class Zip(Members[_Member]):
    """No member's bytes are trusted before its CRC is checked."""

    def __init__(self, parent: Files, path: str) -> None:
        super().__init__(parent, path)
        # Opening a small archive again for each member would cost more than inflating it.
        self._small = parent.read(path) if self._whole.size_bytes <= COPY_BYTES else None

    def scan(self) -> FilesByPath[_Member]:
        with self._open_whole() as file:
            members = [_locate(file, entry) for entry in self._directory(file)]
        end = 0
        for entry, offset in sorted(members, key=lambda member: member.offset):
            # Members that share their bytes multiply what one small file inflates to.
            if entry.header_offset < end or offset + entry.compress_size > self._whole.size_bytes:
                raise ValueError(f"{entry.filename} overlaps another member, or the file's end")
            end = offset + entry.compress_size
        named = FilesByPath[_Member]()
        for member in members:
            if member.entry.filename.endswith("/"):
                continue
            if name := normal_form(member.entry.filename):
                named[name] = member
            else:
                named.setdefault(last_part(member.entry.filename), member)
        return named

    def stream(self, path: str) -> BinaryIO:
        """A member to read front to back, with no copy. Reaching its end checks its CRC."""
        path = self.safe(path)
        entry = self._entry(path)
        return io.BufferedReader(_Checked(self._packed(path), entry), 256)

    def _stat(self, path: str) -> FileInfo | None:
        if path not in self.members:
            return None
        entry = self.members[path].entry
        return FileInfo(entry.file_size, f"{entry.file_size}-{entry.CRC:08x}")

    def _open(self, path: str) -> BinaryIO:
        entry = self._entry(path)
        if entry.file_size <= COPY_BYTES:
            return io.BytesIO(self.read(path))
        if entry.compress_type == zipfile.ZIP_STORED:
            with self.scratch.using(self._key("crc", path), lambda: self._read_through(path)):
                return self._packed(path)
        with self._copy(path) as copy:
            return copy.open("rb")

    def read(self, path: str) -> bytes:
        with explained(self._parent, self._path), self.stream(path) as member:
            return member.read()

    def _read_through(self, path: str) -> tuple[bool, int]:
        with explained(self._parent, self._path), self.stream(path) as member:
            while member.read(COPY_BYTES):
                pass
        return True, IN_MEMORY_BYTES

    def _entry(self, path: str) -> zipfile.ZipInfo:
        if path not in self.members:
            raise self.absent(path)
        entry, where = self.members[path].entry, self.describe(path)
        if stat.S_ISLNK(entry.external_attr >> 16) or not normal_form(entry.filename):
            raise SourceError(
                f"{where}: a link or a name that leaves the archive, which is never read; pack the "
                "files again from a folder that holds them all, without `--symlinks`"
            )
        if entry.flag_bits & 1 or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise SourceError(f"{where}: encrypted, or not packed with deflate; unpack it first")
        most = entry.compress_size * (limits.MAX_INFLATION if entry.compress_type else 1)
        limits.check_limit(where, "claimed bytes", entry.file_size, most, "the file is damaged")
        return entry

    def _packed(self, path: str) -> BinaryIO:
        entry, offset = self.members[path]
        if self._small is not None:
            return io.BytesIO(self._small[offset : offset + entry.compress_size])
        return part_of(self._open_whole(), offset, entry.compress_size)

    def _open_whole(self) -> BinaryIO:
        return self._parent.open(self._path) if self._small is None else io.BytesIO(self._small)

    def _directory(self, file: BinaryIO) -> list[zipfile.ZipInfo]:
        # zipfile loads a directory of any size, and stops without a word at some damage to it.
        count, size_bytes = _directory_size(file)
        check_member_count(self.location, count)
        most = (count + 1) * 1024
        limits.check_limit(self.location, "directory bytes", size_bytes, most, "it is damaged")
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        if len(entries) != count:
            raise ValueError("its ZIP directory has lost members")
        return entries


def _directory_size(file: BinaryIO) -> tuple[int, int]:
    """How many members, and how many bytes of directory, the end of the archive claims."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - 2**16 - _END.size - _END_64.size))
    tail = file.read()  # a comment of up to 64 KiB may follow the record
    at = tail.rfind(b"PK\5\6", 0, len(tail) - _END.size + 4)
    if at < 0:
        raise ValueError("it does not end as a ZIP file does")
    if at >= _END_64.size and tail.startswith(b"PK\6\6", at - _END_64.size):
        return _END_64.unpack_from(tail, at - _END_64.size)
    count, size_bytes = _END.unpack_from(tail, at)
    if at and not count:
        raise ValueError("its ZIP directory has lost members")
    return count, size_bytes


def _locate(file: BinaryIO, entry: zipfile.ZipInfo) -> _Member:
    """The directory has no checksum, so a name counts only where the member repeats it."""
    file.seek(entry.header_offset)
    sign, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    name = entry.orig_filename.encode("utf-8" if entry.flag_bits & 0x800 else "cp437")
    if sign != b"PK\3\4" or file.read(name_bytes) != name or (entry.CRC and not entry.file_size):
        raise ValueError(f"{entry.filename} is not as the ZIP directory says")
    return _Member(entry, file.tell() + extra_bytes)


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
        # NumPy copies without the GIL.
        np.frombuffer(buffer, np.uint8, len(piece))[:] = np.frombuffer(piece, np.uint8)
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
