"""What is done to a lake of the first release, by that release and by today's."""

import json

import xxhash

import cliplake

NOWHERE = "/source"  # what the archived snapshots name as their source


def fetch(lake, folder):
    cliplake.open(lake).select().fetch(references=True)
    return cliplake.open(lake)


def ingest_more(lake, folder):
    return cliplake.ingest(folder / "later-source", lake)


LATER_STEPS = (fetch, ingest_more)


def move_source(lake, old, new):
    """Edit format 1's snapshots, so that a fetch finds the source with no commit before it."""
    old, new = (f'"source":{json.dumps(str(place))}'.encode() for place in (old, new))
    for path in lake.glob("snapshots/*.json"):
        body = path.read_bytes().partition(b'"snapshot":')[2][:-1].replace(old, new)
        checksum = xxhash.xxh3_128_hexdigest(body).encode()
        path.write_bytes(b'{"format_version":1,"xxh3":"%s","snapshot":%s}' % (checksum, body))
