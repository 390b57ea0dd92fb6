"""The bytes and the text of a manifest file."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.diagnosis import START_BYTES, stand_in
from cliplake.errors import SourceError

MAX_LINE_BYTES = 16 * 2**20
MAX_DOCUMENT_BYTES = 512 * 2**20


@contextmanager
def open_bytes(files: Files, path: str) -> Iterator[BinaryIO]:
    """The file's content, inflated if it is gzip."""
    with files.open(path) as file:
        start = file.read(START_BYTES)
        if start and (cause := stand_in(start)):
            raise SourceError(f"{files.describe(path)}: {cause}")
        file.seek(0)
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if start[:2] == b"\x1f\x8b" else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise SourceError(
                f"{files.describe(path)}: damaged or cut-off gzip ({error}); copy it again"
            ) from error


@contextmanager
def open_text(files: Files, path: str) -> Iterator[io.TextIOWrapper]:
    with open_bytes(files, path) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        with io.TextIOWrapper(file, encoding, newline="") as text:
            try:
                yield text
            except UnicodeError as error:
                text.seek(0)
                text.reconfigure(errors="replace")
                line = next((at for at, line in enumerate(text, 1) if "\ufffd" in line), 1)
                raise not_text(f"{files.describe(path)}:{line}") from error


def not_text(where: str) -> SourceError:
    return SourceError(f'{where}: not UTF-8 text; save the file as UTF-8 ("CSV UTF-8" in Excel)')


def too_long(where: str) -> SourceError:
    return SourceError(
        f"{where}: the line is longer than {MAX_LINE_BYTES >> 20} MiB; "
        "write one record a line, and keep arrays in files of their own"
    )
