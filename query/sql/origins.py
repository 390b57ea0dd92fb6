"""Which of the recipe's streams must be fetched before a stored stream is whole."""

from cliplake.catalog.recipe import EVERY_KEY
from cliplake.catalog.tables.snapshot import Snapshot


def possible_origins(snapshot: Snapshot, stream: str) -> set[str]:
    """Those that give it, and those of other sources that may, once they are first fetched."""
    record = snapshot.streams[stream]
    if not snapshot.unfetched or all(feed.name != stream for feed in record.feeds):
        return record.origins
    promised = set[str]()
    for name in snapshot.sources.keys() - {feed.source for feed in record.feeds}:
        listed = snapshot.sources[name].kept_recipe.streams
        if stream in listed:
            promised.add(stream)
        else:
            feeds = (feed for other in snapshot.streams.values() for feed in other.feeds)
            opened = {feed.origin for feed in feeds if feed.source == name}
            promised |= {n for n, spec in listed.items() if spec.key == EVERY_KEY} - opened
    return record.origins | (promised & snapshot.unfetched.keys())
