"""The Arrow type that holds given values exactly."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

MAX_DEPTH = 32
MAX_FIELDS = 2000
EXACT_FLOAT = 2**53  # a float64 holds every integer up to this one
TOO_DEEP = f"lists and objects nest more than {MAX_DEPTH} deep; flatten the record"

_TEXT_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_INTEGER_TYPES = (
    (-(2**63), 2**63, pa.int64()),
    (0, 2**64, pa.uint64()),
    (1 - 10**38, 10**38, pa.decimal128(38, 0)),
)


class UnfitError(Exception):
    """Values past a limit. The caller knows where they came from."""


def to_array(values: Sequence[Any], name: str, notes: list[str], depth: int = 1) -> pa.Array:
    """Type one field's values. Where no type holds them all, they become text, with a note."""
    if depth > MAX_DEPTH:
        raise UnfitError(TOO_DEEP)
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        return to_array([_plain(value) for value in values], name, notes, depth + 1)
    if not kinds:
        return pa.nulls(len(values))
    reason = "mixes kinds of value"
    if kinds == {dict}:
        keys = dict.fromkeys(chain.from_iterable(filter(None, values)))
        if len(keys) <= MAX_FIELDS:
            return _structs(values, list(keys), name, notes, depth)
        reason = f"has more than {MAX_FIELDS:,} different keys"
    elif kinds <= {list, tuple}:
        offsets = pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())
        items = to_array(list(chain.from_iterable(filter(None, values))), name, notes, depth + 1)
        return pa.ListArray.from_arrays(offsets, items, mask=_absent(values))
    elif kinds == {int}:
        present = [value for value in values if value is not None]
        least, most = min(present), max(present)
        for start, stop, kind in _INTEGER_TYPES:
            if start <= least and most < stop:
                return pa.array(values, kind)
        reason = "has integers of more than 38 digits"
    elif kinds == {int, float}:
        if all(abs(value) <= EXACT_FLOAT for value in values if type(value) is int):
            return pa.array(values, pa.float64())
        reason = "mixes fractions with integers that a float would round"
    elif len(kinds) == 1:
        return pa.array(values)
    notes.append(f"field {name!r} {reason}, so it is kept as text")
    return pa.array([_text(value) for value in values], pa.string())


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type to which a checked cast takes both, or None where only the values can tell."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    both = (first, second)
    if {first, second} == {pa.string(), _TEXT_DICTIONARY}:
        return _TEXT_DICTIONARY
    if all(map(pa.types.is_list, both)):
        item = common_type(first.value_type, second.value_type)
        return None if item is None else pa.list_(item)
    if all(map(pa.types.is_struct, both)):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = common_type(fields.get(field.name, pa.null()), field.type)
        fits = len(fields) <= MAX_FIELDS and all(kind is not None for kind in fields.values())
        return pa.struct(fields) if fits else None
    if all(map(pa.types.is_integer, both)):
        return pa.uint64() if pa.uint64() in both else pa.int64()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in both):
        return pa.float64()
    return None


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from leaves(child)
    elif pa.types.is_list(array.type):
        yield from leaves(array.flatten())
    else:
        yield array


def _structs(
    values: Sequence[Any], keys: list[Any], name: str, notes: list[str], depth: int
) -> pa.Array:
    if not keys:
        return pa.array(values, pa.struct([]))
    objects = [value or {} for value in values]
    children = [
        to_array([value.get(key) for value in objects], f"{name}.{key}", notes, depth + 1)
        for key in keys
    ]
    return pa.StructArray.from_arrays(children, list(map(str, keys)), mask=_absent(values))


def _absent(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _text(value: Any) -> str | None:
    if isinstance(value, dict | list | tuple | bool | float):
        return json.dumps(value, ensure_ascii=False, default=lambda item: str(_plain(item)))
    return None if value is None else str(value)
