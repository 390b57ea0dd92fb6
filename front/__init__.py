"""Select video and physics clips in SQL, and read their frames lazily and bit-exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cliplake.errors import (
    CliplakeError,
    ClusterError,
    DamageError,
    IndexingError,
    LakeError,
    MissingExtraError,
    NotFetchedError,
    QueryError,
    RecipeError,
    ShapeError,
    SourceError,
    TooLargeError,
    UnknownStreamError,
    UsageError,
)

if TYPE_CHECKING:
    from cliplake.api import gc, ingest, inspect, open, verify
    from cliplake.catalog.recipe import Recipe
    from cliplake.query.analysis.audit.audit import Audit
    from cliplake.query.analysis.matched import Matched
    from cliplake.query.display.figure import Figure
    from cliplake.query.lake import Lake
    from cliplake.query.lazy_array import LazyArray
    from cliplake.query.selection import Selection
    from cliplake.query.training.dataset import Dataset
    from cliplake.query.training.sampler import Sampler

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "CliplakeError",
    "ClusterError",
    "DamageError",
    "Dataset",
    "Figure",
    "IndexingError",
    "Lake",
    "LakeError",
    "LazyArray",
    "Matched",
    "MissingExtraError",
    "NotFetchedError",
    "QueryError",
    "Recipe",
    "RecipeError",
    "Sampler",
    "Selection",
    "ShapeError",
    "SourceError",
    "TooLargeError",
    "UnknownStreamError",
    "UsageError",
    "gc",
    "ingest",
    "inspect",
    "open",
    "verify",
]

# Imported on first use, so that `cliplake --help` and loader workers start quickly.
_MODULES = {
    "gc": "api",
    "verify": "api",
    "ingest": "api",
    "inspect": "api",
    "open": "api",
    "Audit": "query.analysis.audit.audit",
    "Dataset": "query.training.dataset",
    "Figure": "query.display.figure",
    "Matched": "query.analysis.matched",
    "Sampler": "query.training.sampler",
    "Lake": "query.lake",
    "LazyArray": "query.lazy_array",
    "Recipe": "catalog.recipe",
    "Selection": "query.selection",
}


def _imported(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cliplake' has no attribute {name!r}")
    return getattr(import_module(f"cliplake.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # a type checker would let any misspelt name pass
    __getattr__ = _imported


def __dir__() -> list[str]:
    return __all__
