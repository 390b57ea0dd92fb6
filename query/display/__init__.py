"""Reprs, contact sheets and the player. Pillow and the drawing code load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cliplake.query.display.figure import Figure
    from cliplake.query.display.show import show_array, show_matched, show_selection

__all__ = ["Figure", "show_array", "show_matched", "show_selection"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'figure' if name == 'Figure' else 'show'}"), name)
