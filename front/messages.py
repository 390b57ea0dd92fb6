"""What every layer uses to tell users things: lists of names, sizes, and progress."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Never

if TYPE_CHECKING:
    from tqdm import tqdm


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first few of the items, and how many more there are."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def size_text(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size_bytes < 999.5 or unit == "TB":
            break
        size_bytes /= 1000
    return f"{size_bytes:.3g} {unit}"


def progress_bar(total: int, label: str, unit: str) -> "tqdm[Never]":
    """Shown in a terminal or notebook, for work that takes over a second."""
    from tqdm import tqdm  # slow to import

    is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(total=total, desc=label, unit=unit, disable=not is_watched, delay=1, leave=False)
