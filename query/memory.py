"""Refusing, before it starts, a result that cannot fit in memory."""

from pathlib import Path

from cliplake.errors import TooLargeError
from cliplake.messages import size_text

ALWAYS_FITS_BYTES = 256 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size_bytes: int, what: str, remedy: str) -> None:
    if size_bytes > ALWAYS_FITS_BYTES and size_bytes > (available := _available_bytes()):
        raise TooLargeError(
            f"{what} takes {size_text(size_bytes)}, and {size_text(available)} of memory is "
            f"available; {remedy}"
        )


def _available_bytes() -> int:
    import resource

    import psutil

    limits = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space - used.vms)
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text) - used.rss)
    return int(min(limits))
