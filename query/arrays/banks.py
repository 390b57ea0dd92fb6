"""Which bank of reference futures gives a stream to each clip."""

import numpy as np
import polars as pl

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.schemas import IS_CLIP
from cliplake.errors import UnknownStreamError
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers


def bank_links(engine: Engine, stream: str) -> pl.DataFrame:
    """The `key`, `bank_key` and `origin` of each clip's bank that has the stream.

    An unfetched file of several streams counts too, as it may have it; such rows come first.
    """
    catalog, snapshot = engine.catalog, engine.snapshot
    if not catalog.files("futures"):
        raise UnknownStreamError(
            "this lake has no future banks; the recipe's [[futures]] adds them"
        )
    named = bank_streams(engine)
    bundles = [
        f"{FUTURES_PREFIX}{kind}/{name}"
        for kind, futures in enumerate(snapshot.recipe.futures)
        for name, spec in futures.streams.items()
        if spec.key == EVERY_KEY
    ]
    # Another source's banks may have it under a name of their own, such as `futures/sim/rgb`.
    stored = [FUTURES_PREFIX + stream, *snapshot.namesakes.get(FUTURES_PREFIX + stream, ())]
    listed = [name.removeprefix(FUTURES_PREFIX) for name in stored]
    if stream in named and snapshot.streams.keys().isdisjoint(stored):
        bundles = []  # the recipe says which file has it
    links = catalog.scan("futures")
    placed = catalog.scan("placements").filter(pl.col("stream").is_in(stored))
    waiting = catalog.unfetched(~IS_CLIP)
    candidates = (
        (links.filter(pl.col("origin").is_in(bundles)), waiting),
        (links.filter(pl.col("stream").is_in(listed)), waiting),
        (links, placed),
    )
    found = pl.concat(
        rows.join(banks.select("origin", bank_key="key"), on=["bank_key", "origin"], how="semi")
        for rows, banks in candidates
    )
    rows = found.select("key", "bank_key", "origin").collect()
    if rows.is_empty() and stream not in named:
        raise UnknownStreamError(f"no bank has {stream!r}; they have {', '.join(named)}")
    return rows


def bank_keys(engine: Engine, stream: str) -> Integers:
    """By clip key; -1 where no bank applies."""
    links = bank_links(engine, stream)
    banks = np.full(engine.catalog.row_count("clips"), -1)
    banks[links["key"].to_numpy()] = links["bank_key"].to_numpy()
    return banks


def bank_streams(engine: Engine) -> list[str]:
    """The names that `sel.futures[name]` takes, as far as they are known before a fetch."""
    snapshot = engine.snapshot
    stored = [name for name in snapshot.streams if name.startswith(FUTURES_PREFIX)]
    declared = {
        name
        for futures in snapshot.recipe.futures
        for name, spec in futures.streams.items()
        if spec.key != EVERY_KEY
    }
    return sorted(declared | {name.removeprefix(FUTURES_PREFIX) for name in stored})
