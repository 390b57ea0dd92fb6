"""TAR archives, plain or compressed, and the choice between TAR and ZIP."""

import bz2
import io
import lzma
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from isal import igzip

from cliplake.catalog.sources.files import limits
from cliplake.catalog.sources.files.base import COPY_BYTES, Files
from cliplake.catalog.sources.files.diagnosis import explained
from cliplake.catalog.sources.files.members import Members, check_member_count, last_part
from cliplake.catalog.sources.files.paths import FilesByPath, normal_form
from cliplake.catalog.sources.files.range_file import part_of
from cliplake.catalog.sources.files.zips import Zip
from cliplake.errors import SourceError
from cliplake.storage.stores.store import FileInfo

_INFLATERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"BZh91AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


class _Member(NamedTuple):
    offset: int
    size_bytes: int


class Tar(Members[_Member | None]):
    def __init__(self, parent: Files, path: str, inflate: Callable[[BinaryIO], Any] | None) -> None:
        super().__init__(parent, path)
        self._inflate = inflate

    def scan(self) -> FilesByPath[_Member | None]:
        with self._open_plain() as file:
            return _scan(file, self.location)

    @contextmanager
    def inflated(self) -> Iterator[Path | None]:
        """The plain copy of a compressed archive."""
        if self._inflate is None:
            yield None
        else:
            with self.scratch.file(self._own_key("inflated"), self._spool) as copy:
                yield copy

    def absent(self, path: str) -> SourceError:
        if path not in self.members:
            return super().absent(path)
        return SourceError(
            f"{self.describe(path)}: a link, a device, a sparse file or a name that leaves the "
            "archive, which is never read; pack the archive again with `tar --dereference`, and "
            "without `--sparse` or `--absolute-names`"
        )

    def _stat(self, path: str) -> FileInfo | None:
        member = self.members.get(path)
        if member is None:
            return None
        # Archives built to be reproducible give every member the same time.
        return FileInfo(member.size_bytes, f"{self._whole.version}-{member.offset}")

    def _open(self, path: str) -> BinaryIO:
        member = self.members.get(path)
        if member is None:
            raise self.absent(path)
        return part_of(self._open_plain(), member.offset, member.size_bytes)

    def _open_plain(self) -> BinaryIO:
        with self.inflated() as copy:
            return copy.open("rb") if copy else self._parent.open(self._path)

    def _spool(self, target: Path) -> None:
        assert self._inflate is not None
        with (
            self._parent.open(self._path) as file,
            self._inflate(file) as plain,
            target.open("wb") as copy,
        ):
            while piece := plain.read(COPY_BYTES):
                copy.write(piece)
                limit = max(limits.ALWAYS_INFLATED_BYTES, file.tell() * limits.MAX_INFLATION)
                remedy = "if it is no decompression bomb, unpack it first"
                limits.check_limit(self.location, "inflated bytes", copy.tell(), limit, remedy)


@contextmanager
def open_archive(parent: Files, path: str, *, sha256: str | None = None) -> Iterator[Files]:
    """The regular members of a TAR or ZIP archive."""
    path = parent.safe(path)
    with parent.at_hand(path), ExitStack() as stack:
        if sha256:
            parent.check(path, sha256)
        with explained(parent, path):
            with parent.open(path) as file:
                start = file.read(16)
            inflate = next(
                (use for sign, use in _INFLATERS.items() if start.startswith(sign)), None
            )
            is_zip = start.startswith((b"PK\3\4", b"PK\5\6"))
            archive: Members[Any] = Zip(parent, path) if is_zip else Tar(parent, path, inflate)
            if isinstance(archive, Tar):
                stack.enter_context(archive.inflated())
            stack.enter_context(archive.scanned_once())
        yield archive


class _Headers:
    """The file as tarfile sees it, which would otherwise read a header of any claimed length."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        self._file, self._where = file, where
        self.seek, self.tell = file.seek, file.tell

    def read(self, count: int) -> bytes:
        if count < 0:
            raise ValueError("a header has a negative length")
        remedy = "the archive is probably damaged"
        limits.check_limit(self._where, "bytes in a header", count, limits.MAX_HEADER_BYTES, remedy)
        return self._file.read(count)


def _scan(file: BinaryIO, where: str) -> FilesByPath[_Member | None]:
    """A member that cannot be read is None, so that it is not passed over."""
    members = FilesByPath[_Member | None]()
    _count_members(file, where)
    file.seek(0)
    headers: Any = _Headers(file, where)
    with tarfile.open(fileobj=headers, mode="r:") as tar:
        for count, info in enumerate(iter(tar.next, None), 1):
            tar.members.clear()  # type: ignore[attr-defined]
            check_member_count(where, count)
            if info.size < 0 or tar.offset < info.offset_data:
                raise ValueError("a member has a negative size")
            if info.isdir():
                continue
            if not (name := normal_form(info.name)):
                members.setdefault(last_part(info.name), None)
            elif info.islnk():  # tar packs a file once, however many names it has
                members[name] = members.get(normal_form(info.linkname) or "")
            elif info.isreg() and not info.issparse():
                members[name] = _Member(info.offset_data, info.size)
            else:
                members[name] = None
        # tarfile takes a damaged or absent header for the end of the archive.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"neither a member nor the end marker at byte {tar.offset:,}")
        while piece := file.read(COPY_BYTES):
            if piece.count(0) != len(piece):
                raise ValueError(f"data follows the end marker at byte {tar.offset:,}")
    return members


def _count_members(file: BinaryIO, where: str) -> None:
    """Refuse too many members by their sizes alone, which is far quicker than parsing them."""
    if file.seek(0, io.SEEK_END) <= limits.MAX_ARCHIVE_MEMBERS * tarfile.BLOCKSIZE:
        return
    file.seek(0)
    count = 0
    while count <= limits.MAX_ARCHIVE_MEMBERS:
        header = file.read(tarfile.BLOCKSIZE)
        octal = header[124:136].strip(b"\0 ")
        if not octal or octal.strip(b"01234567"):
            return
        count += header[156:157] not in b"xgLK"  # these describe the next member
        file.seek(-(-int(octal, 8) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE, io.SEEK_CUR)
    check_member_count(where, count)
