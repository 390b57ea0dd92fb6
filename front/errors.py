"""Every error that cliplake raises. A message says where, what, and what to do."""

from importlib import import_module
from types import ModuleType


class CliplakeError(Exception):
    """The base of every error here."""


class UsageError(CliplakeError, ValueError):
    """An argument that cannot work."""


class TooLargeError(UsageError, MemoryError):
    """A result that would not fit in memory."""


class RecipeError(CliplakeError, ValueError):
    """A recipe that is malformed, or does not fit its source."""


class SourceError(CliplakeError, ValueError):
    """A source file that is absent, malformed, unsafe or past a limit."""


class QueryError(CliplakeError, ValueError):
    """SQL that does not run, or a result that does not name items."""


class UnknownStreamError(CliplakeError, LookupError):
    """A stream that the lake, or one of the selected clips, does not have."""


class IndexingError(CliplakeError, IndexError):
    """An index that is out of range, or that a lazy array does not support."""


class ShapeError(CliplakeError, ValueError):
    """Arrays that do not fit together in one result."""


class NotFetchedError(CliplakeError):
    """Data that the catalog lists, but that has not been converted into the lake."""


class LakeError(CliplakeError):
    """A lake that cannot be opened, reached or written."""


class DamageError(LakeError):
    """Stored data that is missing, short, swapped or altered."""


class ClusterError(CliplakeError):
    """Workers that cannot be reached, have died, or do not see the lake or the source."""


class MissingExtraError(CliplakeError, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which is not installed; "
            f'in a clone of cliplake, run: pip install ".[{extra}]"'
        ) from error
