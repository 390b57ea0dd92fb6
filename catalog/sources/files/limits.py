"""What a source may hold. docs/limits.md states each of these."""

from cliplake.errors import SourceError

MAX_ARRAY_BYTES = 2**44
MAX_ROWS = 2**31 - 1
MAX_ROW_BYTES = 2**30  # a row, a Zarr chunk and an image are each held in memory whole
MAX_CHUNKS_IN_ROW = 2**14
MAX_JSON_BYTES = 2**25
MAX_JSON_DEPTH = 64
MAX_ARCHIVE_MEMBERS = 1_000_000
MAX_HEADER_BYTES = 2**16
MAX_INFLATION = 1_100  # deflate cannot pass 1,032
ALWAYS_INFLATED_BYTES = 2**28


def check_limit(where: str, what: str, amount: int, limit: int, remedy: str) -> None:
    if amount > limit:
        raise SourceError(
            f"{where}: {what}: {amount:,}, past the limit of {limit:,} (docs/limits.md); {remedy}"
        )
