"""Who may read a source's streams. Whatever is not marked here is for the oracle alone."""

from collections.abc import Iterable

from msgspec.structs import replace

from cliplake.catalog.recipe import CLOCK, EVERY_KEY, Stream
from cliplake.catalog.sources.guess.pictures import is_colour


def seen(stream: Stream) -> Stream:
    """What a camera saw at the time."""
    return known(replace(stream, role="video"))


def known(stream: Stream) -> Stream:
    """What else an agent has at the time, such as its own actions and its clock."""
    return replace(stream, access="student")


def other_views(stream: Stream) -> Stream:
    return replace(stream, role="video", access="teacher")


def movie(stream: Stream, name: str) -> Stream:
    """A video file or a sequence of images, which may also hold depth, masks or the future."""
    return seen(stream) if is_colour(name) else stream


def shown(streams: dict[str, Stream]) -> list[str]:
    """Of streams that were drafted from bare files, those that can be the main video."""
    return [name for name, stream in streams.items() if stream.access == "student"]


def every_array(where: Stream, videos: tuple[str, ...], keys: Iterable[str]) -> dict[str, Stream]:
    """All the arrays at `where`, with the videos named apart so that students may read them."""
    named = {key: seen(replace(where, key=key, optional=True)) for key in videos}
    return {**named, **clock(where, keys), "arrays": replace(where, key=EVERY_KEY)}


def clock(where: Stream, keys: Iterable[str]) -> dict[str, Stream]:
    """The frames' times, named apart so that a partly fetched lake knows that it has them."""
    return {CLOCK: replace(where, key=CLOCK, optional=True)} if CLOCK in keys else {}
