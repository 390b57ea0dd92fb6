"""Checks of the arguments that many calls share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

from cliplake.errors import UsageError

Names = str | Sequence[str]


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name or several, each once."""
    given = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if names is not None and not all(isinstance(name, str) for name in given):
        raise UsageError(f"expected text or a list of text, not {names!r:.80}")
    return tuple(dict.fromkeys(name for name in given if name is not None))


def whole_number(name: str, value: object, least: int = 0, most: int = 2**64 - 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
    if int(value) > most:
        raise UsageError(f"{name} must be at most {most:,}, not {value!r}")
    return int(value)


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
