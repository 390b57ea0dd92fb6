"""Which columns of an asset index hold paths, archives, hashes and sizes."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.recipe import AssetIndex
from cliplake.catalog.sources.guess.manifest.fields import Field, determines, fields_of
from cliplake.catalog.sources.guess.manifest.paths import Locator, Places
from cliplake.catalog.sources.guess.manifest.record_lists import RecordList, patterns_of
from cliplake.catalog.sources.guess.manifest.survey import names_members
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.records import read_records
from cliplake.messages import first_few

_ARCHIVE_WORDS = {"archive", "shard", "tar", "bundle", "pack", "container"}
_MEMBER_WORDS = {"member", "entry", "arcname", "inner"} | _ARCHIVE_WORDS
_SIZE_WORDS = {"size", "bytes", "nbytes", "length"}
_RUN_ROWS, _RUNS = 200, 20


def draft_index(
    loose: Places, lists: Sequence[RecordList], wanted: Sequence[str], notes: Notes
) -> AssetIndex:
    """`wanted` is some of the paths that manifests give."""
    patterns, key = patterns_of(lists), lists[0].records
    table = read_records(loose.files, patterns, records=key, compact=True, keep=True).table
    # Runs of neighbours show what one archive's rows share.
    starts = range(0, len(table), max(_RUN_ROWS, len(table) // _RUNS))
    sample = pa.concat_tables(table.slice(start, _RUN_ROWS) for start in starts)
    encoded = {f.name for f in table.schema if pa.types.is_dictionary(f.type)}
    plain = [f.with_type(pa.string()) if f.name in encoded else f for f in table.schema]
    fields = fields_of(sample.cast(pa.schema(plain)))
    whole = {field.keys: field.values for field in fields_of(table)}

    paths = sorted(filter(names_members, fields), key=lambda f: bool(f.words & _MEMBER_WORDS))
    if len(paths) > 1 and not whole[paths[0].keys].equals(whole[paths[1].keys]):
        known = pa.array(wanted, pa.string())
        paths.sort(key=lambda field: not pc.any(pc.is_in(whole[field.keys], known)).as_py())
    path, member = paths[0], paths[1] if len(paths) > 1 else None
    archive = next((field for field in fields if field.names_archives), None)

    def of_archive(field: Field) -> bool:
        if archive is not None and archive.level_count < archive.count:
            return determines(archive, field) and field.level_count < field.count
        return bool(field.words & _ARCHIVE_WORDS)

    hashes = [field for field in fields if field.is_sha256]
    sizes = [field for field in fields if field.is_integer and field.words & _SIZE_WORDS]
    roles = {
        "member": member,
        "sha256": next((field for field in hashes if not of_archive(field)), None),
        "archive_sha256": next(filter(of_archive, hashes), None),
        "size_bytes": next((field for field in sizes if not field.words & _ARCHIVE_WORDS), None),
    }
    found = {role: field.sql for role, field in roles.items() if field}
    notes.append(
        f"Asset index: {first_few(patterns)}, with {len(table):,} files. Its path is {path}, its "
        f"archive {archive or 'not given'}"
        + "".join(f", its {role} {field}" for role, field in roles.items() if field)
        + "."
    )
    for role in ("sha256", "archive_sha256") if archive else ():
        if role not in found:
            notes.append(f"The asset index gives no {role}, so that hash is not checked.")
    archive_sql = Locator(loose, sample, fields, notes).archives(archive) if archive else "null"
    return AssetIndex(files=patterns, records=key, path=path.sql, archive=archive_sql, **found)
