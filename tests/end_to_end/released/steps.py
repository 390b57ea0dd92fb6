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
    """Edit the snapshots, so that a fetch finds the source with no commit before it."""
    old, new = (json.dumps(str(place))[:-1].encode() for place in (old, new))
    for path in lake.glob("snapshots/*.json"):
        head, _, body = path.read_bytes().partition(b'"snapshot":')
        body = body[:-1].replace(old, new)
        checksum = xxhash.xxh3_128_hexdigest(body).encode()
        version = head.partition(b",")[0]
        path.write_bytes(b'%s,"xxh3":"%s","snapshot":%s}' % (version, checksum, body))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
