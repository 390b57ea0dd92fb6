"""Why a file does not open: the one place that turns a library's error into a SourceError."""

import errno
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Protocol

from cliplake.errors import CliplakeError, SourceError

START_BYTES = 200
_STAND_INS = {
    rb"\Z": "the file is empty, probably from an interrupted download or write; get it again",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"/annex/objects/": "this is a git-annex pointer, not the data; run `git annex get`",
    rb"(?i)\s*<(!doctype html|html)": (
        "this is a web page, probably a login or error page saved by a download; get it again"
    ),
}


class _Named(Protocol):
    def describe(self, path: str) -> str: ...
    def stream(self, path: str) -> BinaryIO: ...


class TransferError(SourceError):
    """A file that did not arrive, so that nothing can be told from its content."""


@contextmanager
def needing_room(where: str) -> Iterator[None]:
    """Around whatever writes temporary files."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TransferError(
            f"{where}: cannot keep a temporary copy in {tempfile.gettempdir()} ({error.strerror}); "
            "free some space, or set TMPDIR to a larger disk"
        ) from error


def stand_in(start: bytes) -> str | None:
    """What a file holds in place of its data, where its first bytes tell."""
    return next((cause for sign, cause in _STAND_INS.items() if re.match(sign, start)), None)


@contextmanager
def explained(files: _Named, path: str) -> Iterator[None]:
    """Name the file and the likely cause in whatever reading it raises."""
    try:
        with needing_room(files.describe(path)):
            yield
    except Exception as error:  # parsers of damaged files raise errors of every type
        if isinstance(error, CliplakeError) and type(error) is not SourceError:
            raise
        cause = None
        with suppress(Exception), files.stream(path) as file:  # the first error says more
            cause = stand_in(file.read(START_BYTES))
        if cause is None and isinstance(error, SourceError):
            raise
        cause = cause or (
            f"cannot be read ({str(error)[:300] or type(error).__name__}); it is probably cut off, "
            "damaged, or not what its suffix says, so download or write it again"
        )
        raise SourceError(f"{files.describe(path)}: {cause}") from error
