"""Keeps a disk busy while a batch is decoded, where the data is not in the page cache.

The read loop fetches one range at a time. Telling the kernel of all of them first lets the disk
work on many at once. That is wasted on cached data, so only a batch that met the disk turns it on.
"""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress

SUPPORTED = hasattr(os, "posix_fadvise") and hasattr(resource, "RUSAGE_THREAD")


def disk_reads() -> int:
    """How much this thread has had from disks so far."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def announce(path: bytes, ranges: Iterable[tuple[int, int]]) -> None:
    # A file that cannot be opened is reported by the read that follows.
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for start, stop in ranges:
                os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)
