"""Writing what a user asked for, so that it appears whole or not at all."""

import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cliplake.errors import UsageError

_DRAFT_PREFIX = ".export-"
_DAY_S = 86_400


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of the path, or of the file that it links to, once whole."""
    with _reporting(path):
        if path.name == "-" or (path.exists() and not path.is_file()):
            raise UsageError(f"cannot write {path}, which is not a plain file; name a file")
        with _drafting(path) as draft, draft.open("wb") as file:
            yield file


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Where to write a file or folder that then moves to `path`. It replaces nothing."""
    with _reporting(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(f"{path} already exists; remove it, or export to another path")
        with _drafting(path) as draft:
            yield draft


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A draft lies in a hidden folder, which is locked for as long as its writer lives."""
    target, prefix = path.resolve(), f"{_DRAFT_PREFIX}{socket.gethostname()}-"
    target.parent.mkdir(parents=True, exist_ok=True)
    for folder in target.parent.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError):  # locked, or another user's
            _remove_if_abandoned(folder, is_from_here=folder.name.startswith(prefix))
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as name,
        Path(name, "lock").open("w") as lock,
    ):
        with suppress(OSError):  # where there are no locks, no draft is taken for abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(name, "locked").touch()
        yield (draft := Path(name, "draft"))
        draft.replace(target)


def _remove_if_abandoned(folder: Path, *, is_from_here: bool) -> None:
    # A lock may hold on one machine only, so another's draft must also have lain for days.
    age_s = time.time() - (folder / "locked").stat().st_mtime
    if is_from_here or age_s > 7 * _DAY_S:
        with (folder / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"cannot write {path}: {cause}; choose another path") from error
