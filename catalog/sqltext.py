"""The one place where names and text enter SQL, and where connections are made."""

import gc
import glob
import os
import re
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cliplake.errors import UsageError

if TYPE_CHECKING:
    import duckdb

_engine_process: int | None = None
# A forked child crashes if its garbage collector drops one of the parent's connections.
os.register_at_fork(after_in_child=gc.freeze)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def free_name(name: str, taken: Iterable[str] = ()) -> str:
    """SQL ignores case, and Polars takes `*` and `^...$` as patterns, so those are never free."""
    lowered = {other.lower() for other in taken}
    while name.lower() in lowered or re.fullmatch(r"\*|\^.*\$", name, re.DOTALL):
        name = f"source_{name}"
    return name


def path_literal(path: Path) -> str:
    """DuckDB takes every path as a pattern."""
    return literal(glob.escape(str(path)))


def require_unforked() -> None:
    """Call before using DuckDB or Polars, which hang or crash in a child of a process that has."""
    global _engine_process
    _engine_process = _engine_process or os.getpid()
    if _engine_process != os.getpid():
        raise UsageError(
            "the catalog cannot be used in a process forked from one that has used it; make lazy "
            'arrays and datasets before the fork, or start workers with "spawn" or "forkserver"'
        )


def connect(*folders: Path) -> "duckdb.DuckDBPyConnection":
    """A connection that reaches no network, no extension, and no file outside `folders`."""
    import duckdb  # starts threads, which a process that only reads frames should not have

    require_unforked()
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            # The default spills into the working folder.
            "temp_directory": str(Path(tempfile.gettempdir(), f"cliplake-{uuid.uuid4().hex}")),
        }
    )
    allowed = ", ".join(f"{literal(str(folder))}, {path_literal(folder)}" for folder in folders)
    for setting in (
        f"allowed_directories = [{allowed}]",
        "parquet_metadata_cache = true",
        # It answers max() from Parquet's statistics, which cannot say whether there is a NaN.
        "disabled_optimizers = 'statistics_propagation'",
        "enable_external_access = false",
        "lock_configuration = true",
    ):
        connection.execute(f"set {setting}")
    return connection


@contextmanager
def passing_ctrl_c() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB's word for it
            raise KeyboardInterrupt from None
        raise


@contextmanager
def scratch_cursor() -> Iterator["duckdb.DuckDBPyConnection"]:
    """For SQL over tables in memory. Starting a database costs far more than most such queries."""
    require_unforked()
    with _scratch_lock:
        cursor = _scratch_database().cursor()
    with passing_ctrl_c(), cursor:
        yield cursor


_scratch_lock = threading.Lock()
_scratch_database = cache(connect)
