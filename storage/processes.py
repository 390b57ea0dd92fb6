"""Names for processes, by which another process of the machine can tell that one has ended.

File locks would do the same, but a cluster's file system may honour them on one node only.
"""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash


def this_process() -> str:
    """Fit to start a file's name, with `-` after it."""
    return f"{_this_machine()}-{os.getpid()}"


def has_ended(name: str) -> bool:
    """Whether a name starts with a process that is surely gone. Another machine's never is."""
    machine, _, rest = name.partition("-")
    number = rest.partition("-")[0]
    if machine != _this_machine() or not number.isdecimal():
        return False
    import psutil  # slow to import

    try:
        return bool(psutil.Process(int(number)).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@cache
def _this_machine() -> str:
    """A container that numbers its own processes counts as a machine."""
    marks = [socket.gethostname()]
    with suppress(OSError):  # only Linux has these
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
    return xxhash.xxh3_64_hexdigest(" ".join(marks).encode())
