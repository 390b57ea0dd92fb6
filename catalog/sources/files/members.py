"""What the members of TAR and ZIP archives have in common."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from cliplake.catalog.sources.files import limits
from cliplake.catalog.sources.files.base import Files
from cliplake.catalog.sources.files.paths import FilesByPath
from cliplake.catalog.sources.files.scratch import IN_MEMORY_BYTES
from cliplake.errors import SourceError

T = TypeVar("T")


class Members(Files, Generic[T]):
    members: FilesByPath[T]

    def __init__(self, parent: Files, path: str) -> None:
        super().__init__(parent.describe(path), scratch=parent.scratch)
        whole = parent.stat(path)
        if whole is None:
            raise parent.absent(path)
        self._parent, self._path, self._whole = parent, path, whole
        self.revision, self.remote = parent.revision, parent.remote

    def __exit__(self, *error: object) -> None:
        """The scratch space is the parent's to clear."""

    @abstractmethod
    def scan(self) -> FilesByPath[T]: ...

    @contextmanager
    def scanned_once(self) -> Iterator[None]:
        """Set `members`, sharing the scan with other threads and later uses."""

        def scan() -> tuple[FilesByPath[T], int]:
            members = self.scan()
            return members, (len(members) + 1) * IN_MEMORY_BYTES

        with self.scratch.using(self._own_key("members"), scan) as self.members:
            yield

    def _own_key(self, kind: str) -> Hashable:
        return kind, self.location, self._whole

    def describe(self, path: str) -> str:
        return f"{self.location}, member {path}" if path else self.location

    def absent(self, path: str) -> SourceError:
        return SourceError(
            f"{self.describe(path)}: the archive has no such member; "
            "check the path, and that the index and the archive are of one revision"
        )

    def _list(self, prefix: str, *, deep: bool) -> Sequence[str]:
        return self.members.starting_with(prefix)


def check_member_count(where: str, count: int) -> None:
    limits.check_limit(where, "members", count, limits.MAX_ARCHIVE_MEMBERS, "split the archive")


def last_part(name: str) -> str:
    """What a member whose name leaves the archive is listed as, so that it is not passed over."""
    return name.replace("\\", "/").rpartition("/")[2]
