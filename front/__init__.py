"""Select video and physics clips in SQL, and read their frames lazily and bit-exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cliplake.errors import *  # noqa: F403

if TYPE_CHECKING:
    from cliplake.api import gc as gc
    from cliplake.api import ingest as ingest
    from cliplake.api import inspect as inspect
    from cliplake.api import mix as mix
    from cliplake.api import open as open
    from cliplake.api import verify as verify
    from cliplake.catalog.ingest.recording.clip import OpenClip as OpenClip
    from cliplake.catalog.recipe import Recipe as Recipe
    from cliplake.explorer.server import Explorer as Explorer
    from cliplake.query.analysis.audit.audit import Audit as Audit
    from cliplake.query.analysis.matched import Matched as Matched
    from cliplake.query.analysis.plot import Plot as Plot
    from cliplake.query.analysis.plot import plot as plot
    from cliplake.query.display.figure import Figure as Figure
    from cliplake.query.lake import Lake as Lake
    from cliplake.query.lazy_array import LazyArray as LazyArray
    from cliplake.query.selection import Selection as Selection
    from cliplake.query.training.dataset import Dataset as Dataset
    from cliplake.query.training.mixture import Mixture as Mixture
    from cliplake.query.training.sampler import Sampler as Sampler
    from cliplake.writing import Writer as Writer
    from cliplake.writing import writer as writer

__version__ = "0.2.0"

# Imported on first use, so that `cliplake --help` and loader workers start quickly.
_MODULES = {
    "gc": "api",
    "verify": "api",
    "ingest": "api",
    "inspect": "api",
    "mix": "api",
    "open": "api",
    "writer": "writing",
    "Writer": "writing",
    "OpenClip": "catalog.ingest.recording.clip",
    "Audit": "query.analysis.audit.audit",
    "Dataset": "query.training.dataset",
    "Explorer": "explorer.server",
    "Figure": "query.display.figure",
    "Matched": "query.analysis.matched",
    "Plot": "query.analysis.plot",
    "plot": "query.analysis.plot",
    "Mixture": "query.training.mixture",
    "Sampler": "query.training.sampler",
    "Lake": "query.lake",
    "LazyArray": "query.lazy_array",
    "Recipe": "catalog.recipe",
    "Selection": "query.selection",
}
__all__ = [*_MODULES, *(name for name in globals().copy() if name.endswith("Error"))]


def _imported(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cliplake' has no attribute {name!r}")
    return getattr(import_module(f"cliplake.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # a type checker would let any misspelt name pass
    __getattr__ = _imported


def __dir__() -> list[str]:
    return __all__
