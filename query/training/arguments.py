"""Checks of the arguments that datasets, samplers and splits share."""

import math
from collections.abc import Mapping
from numbers import Integral, Real

from cliplake.errors import UsageError


def whole_number(name: str, value: object, least: int = 0) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**64:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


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
