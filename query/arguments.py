"""Checks of the arguments that many calls share."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from cliplake.errors import UsageError
from cliplake.storage.stores.locations import is_address

Names = str | Sequence[str]
Location = str | os.PathLike[str]
Params = Sequence[Any] | Mapping[str, Any] | None
Tables = Mapping[str, Any] | None


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name or several, each once."""
    given = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if names is not None and not all(isinstance(name, str) for name in given):
        raise UsageError(f"expected text or a list of text, not {names!r:.80}")
    return tuple(dict.fromkeys(name for name in given if name is not None))


def as_location(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path, not {type(location).__name__}")
    return os.fspath(location)


def local_path(location: Location) -> Path:
    if is_address(text := as_location(location)):
        raise UsageError(f"{text} is an address; name a path on this machine, and copy the file")
    return Path(text).expanduser()


def plain_params(params: Params) -> Params:
    """DuckDB binds Python's own values, but not those of NumPy, Polars or pandas, nor sets."""
    if params is None:
        return None
    if isinstance(params, Mapping):
        return {name: _plain(value) for name, value in params.items()}
    if not isinstance(values := _plain(params), list):
        raise UsageError(f"params must be a list for `?` or a dict for `$name`, not {params!r:.80}")
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | range):
        return [_plain(part) for part in value]
    if hasattr(value, "to_list"):
        return value.to_list()
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "mM":
        value = value.astype(f"{value.dtype.kind}8[us]")  # finer units would become integers
    return value.tolist() if hasattr(value, "tolist") else value


def whole_number(name: str, value: object, least: int = 0, most: int = 2**64 - 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
    if int(value) > most:
        raise UsageError(f"{name} must be at most {most:,}, not {value!r}")
    return int(value)


def as_snapshot(which: object) -> int | str:
    """A snapshot's number or tag."""
    return which if isinstance(which, str) else whole_number("snapshot", which, 1)


def frame_count(name: str, value: object, least: int = 0) -> int:
    """Bounded so that the product of two fits in 64 bits."""
    return whole_number(name, value, least, 2**31 - 1)


def normalised(what: str, weights: Mapping[str, float]) -> dict[str, float]:
    """The weights above zero, scaled to a sum of 1."""
    values = list(weights.values()) if isinstance(weights, Mapping) else []
    if not (all(isinstance(v, Real) and 0 <= v < math.inf for v in values) and any(values)):
        raise UsageError(
            f"{what} must be a dict from names to numbers, none negative and not all zero; "
            f"got {weights!r}"
        )
    total = math.fsum(values)
    return {name: float(weight) / total for name, weight in weights.items() if weight}
