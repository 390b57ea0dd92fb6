"""Telling one selection's indices from another's."""

from typing import TYPE_CHECKING

import numpy as np
import xxhash

from cliplake.errors import UsageError
from cliplake.query.select.items import Items

if TYPE_CHECKING:  # a loader's worker imports this module, and must not load Polars
    from cliplake.query.select.engine import Engine


def fingerprint(engine: "Engine", items: Items) -> str:
    """Equal for the same items in the same order, also after a fetch or in a copy of the lake."""
    sample_ids = engine.clips(["sample_id"]).to_series().gather(items.key)
    digest = xxhash.xxh3_128(f"{items.kind}\0{sample_ids.str.join(chr(0)).item()}".encode())
    if items.kind != "clips":
        bounds = (items.low, items.high, items.stride, items.offsets)
        for column in (items.start, items.step, items.count, *bounds):
            digest.update(b"-" if column is None else np.ascontiguousarray(column, "<i8").data)
    return digest.hexdigest()


class MarkedIndex(int):
    """An int that remembers its selection, since a DataLoader shows a dataset nothing else."""

    fingerprint: str


def require_same_selection(source: object, fingerprint: str) -> None:
    """`source` is a sampler or an index. Plain lists and ints belong to any selection."""
    if getattr(source, "fingerprint", fingerprint) != fingerprint:
        raise UsageError(
            "the sampler was made from another selection than the dataset, so its indices name "
            "other items; call sampler() and dataset() on the same selection"
        )
