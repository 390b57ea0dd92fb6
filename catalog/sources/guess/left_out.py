"""The report of what a recipe passes over: files by pattern, and keys inside files."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

import pyarrow as pa

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX, Recipe, Stream
from cliplake.catalog.sources.arrays import kind_of, open_container
from cliplake.catalog.sources.expressions import texts_of
from cliplake.catalog.sources.file_names import folder_of, slashed
from cliplake.catalog.sources.files import Files, natural_key
from cliplake.catalog.sources.files.paths import join, literal_prefix, pattern_regex, starting_with
from cliplake.catalog.sources.guess.companions import companions_as_sql, stem_of
from cliplake.catalog.sources.guess.other_formats import why_unread
from cliplake.catalog.sources.guess.pictures import MOVIES
from cliplake.catalog.sources.keys import Shapes, Unread, unread_keys
from cliplake.catalog.sources.parts import whole_of
from cliplake.catalog.sources.records import peek_document
from cliplake.catalog.sources.records.documents import is_document
from cliplake.catalog.sources.records.rows import as_object
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.usage import Usage, toml_lines
from cliplake.catalog.sqltext import literal
from cliplake.errors import RecipeError, SourceError
from cliplake.messages import first_few

_NO_DATA = re.compile(
    r"(^|/)(readme|licen[cs]e|notice|citation|changelog|requirements|makefile)[^/]*$"
    r"|\.(md|rst|pdf|html?|py|ipynb|sh|cff|bib|log|svg)$",
    re.IGNORECASE,
)
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
_PLACE = ("path", "archive", "group", "index", "start", "stop")
_MOST_EXPLAINED = 6
_KEY_PROBES = 8

# Of some keys, given with their shapes, those that are fields of the records.
KeyFilter = Callable[[Shapes], Collection[str]]


def report(files: Files, recipe: Recipe, usage: Usage, table: pa.Table | None) -> list[str]:
    """Data that a recipe could bring in comes first. `table` has the clips' records."""
    named = {} if table is None else _named_paths(recipe, table)
    used = {*usage.paths, *(path for paths in named.values() for path in paths if path)}
    unused = _unused(files.names(), used)
    papers = [name for name in unused if _NO_DATA.search(name)]
    # The folders that the clips lie in, or are named after, tell no kind of file from another.
    folders = set("/".join(map(stem_of, used)).split("/")) if unused else set()
    patterns = by_pattern((name for name in unused if not _NO_DATA.search(name)), folders)
    ranked = sorted(
        patterns, key=lambda one: (not _is_readable(patterns[one][0]), -len(patterns[one]))
    )
    main = next(
        ((sql, paths) for sql, paths in named.items() if any(map(_is_array, paths[:9]))), None
    )
    lines = [_explained(one, patterns[one], recipe, main) for one in ranked[:_MOST_EXPLAINED]]
    if rest := ranked[_MOST_EXPLAINED:]:
        count = sum(len(patterns[one]) for one in rest)
        lines.append(f"{count:,} more files: {first_few(rest, 8)}.")
    if papers:
        lines.append(f"{first_few(papers, 3)}: documentation and code.")
    return [*usage.notes, *_other_parts(files, recipe, usage), *lines]


def _other_parts(files: Files, recipe: Recipe, usage: Usage) -> Iterator[str]:
    """Of each JSON file of which sidecars read only some keys, and the layout nothing."""
    read: dict[str, set[str | None]] = defaultdict(set)
    for sidecar in recipe.sidecars.values():
        read[sidecar.path].add(sidecar.records)
    for sql, keys in read.items():
        path = sql.strip("'")
        if None in keys or sql != literal(path) or path in usage.paths:
            continue
        parts = {part for key in keys for part in (key, str(key).partition(".")[0])}
        if others := [key for key in as_object(peek_document(files, path)) if key not in parts]:
            lines = toml_lines("sidecars", _free(others[0], recipe), path=sql, records=others[0])
            yield f"{first_few(others)} in {path}: of no one clip. To read the first, add:\n{lines}"


def by_pattern(names: Iterable[str], alike_folders: Collection[str] = ()) -> dict[str, list[str]]:
    """Files that differ only in their numbers, or that are of one kind in one folder."""

    @cache
    def masked_folder(folder: str) -> str:
        parts = folder.split("/")
        return "/".join("*" if p in alike_folders or re.search(r"\d", p) else p for p in parts)

    masked = {name: name for name in names}
    for name in masked:
        folder, _, own = name.rpartition("/")
        masked[name] = join(folder and masked_folder(folder), own)
    repeats = Counter(masked.values())
    alike: dict[str, list[str]] = defaultdict(list)
    for name, mask in masked.items():
        folder, _, own = mask.rpartition("/")
        suffix = own[own.rfind(".") :] if "." in own and ".zarr/" not in name else ""
        if ".zarr/" in name:
            mask = (
                mask.partition(".zarr/")[0] + ".zarr/**" if ".zarr/" in mask else join(folder, "*")
            )
        elif repeats[mask] == 1 or re.search(r"\d", own.removesuffix(suffix)):
            mask = join(folder, f"*{suffix}")
        alike[mask].append(name)
    found: dict[str, list[str]] = {}
    for mask, held in alike.items():
        if len(held) <= 3 and len({re.sub(r"\d+", "", name) for name in held}) == len(held):
            found |= {name: [name] for name in held}
        else:
            # The folders that they all share are written out.
            levels = mask.split("/")
            folders = (folder.split("/") for folder in set(map(folder_of, held)))
            for level, shared in enumerate(map(set, zip(*folders, strict=False))):
                if len(shared) == 1 and level < len(levels) - 1:
                    levels[level] = shared.pop()
            found["/".join(levels)] = held
    return found


def _named_paths(recipe: Recipe, table: pa.Table) -> dict[str, list[str]]:
    """Each record's path, by the expression that gives it."""
    streams = [*map(recipe.streams.get, recipe.video), *recipe.streams.values()]
    expressions = [sql for one in streams if one for sql in (one.path, one.archive) if sql]
    expressions += [*recipe.clips.documents.values(), *(s.path for s in recipe.sidecars.values())]
    return {sql: list(map(slashed, _texts(table, sql))) for sql in dict.fromkeys(expressions)}


def _texts(table: pa.Table, sql: str | None) -> list[str]:
    with suppress(RecipeError):  # the ingest reports it
        return [text or "" for text in texts_of(table, "streams", sql or "null")]
    return []


def _unused(names: Sequence[str], used: set[str]) -> list[str]:
    wholes = {name: whole_of(name) for name in names if name not in used}
    left = sorted(name for name, whole in wholes.items() if whole not in used)
    covered: set[str] = set()
    for path in used.difference(names, wholes.values()) if left else ():
        pattern = path if "*" in path else "**" if path == "." else f"{path}/**"
        if near := starting_with(literal_prefix(pattern), left):
            covered.update(filter(pattern_regex(pattern).fullmatch, near))
    return [name for name, whole in wholes.items() if whole not in used and name not in covered]


def _is_array(path: str) -> bool:
    return bool(kind_of(whole_of(path))) and not is_document(path)


def _is_readable(path: str) -> bool:
    return _is_array(path) or is_document(path)


def _explained(
    pattern: str, names: list[str], recipe: Recipe, main: tuple[str, list[str]] | None
) -> str:
    head = pattern if len(names) == 1 else f"{pattern} ({len(names):,} files)"
    if not _is_readable(names[0]):
        is_archive = names[0].lower().endswith(_ARCHIVES)
        other = (
            "unpack it to bring it in" if is_archive else "not a kind of file that cliplake reads"
        )
        return f"{head}: {why_unread(names[0]) or other}."
    paths = list(dict.fromkeys(map(whole_of, names))) if len(names) > 1 else names
    own = {path.rpartition("/")[2] for path in paths}
    words = re.findall(r"[^\W\d_]+", pattern.rpartition(".")[0])
    name = _free(words[-1] if words else "more", recipe)
    if main and (found := companions_as_sql(*main, paths)):
        advice, sql = "the recipe does not read them. To bring them in, add:", found[0].sql
    elif main and not recipe.parts and _place(paths[0]) in map(_place, main[1]):
        return f"{head}: no record names {first_few(paths, 3)}. If it is a clip, add its record."
    elif main and folder_of(paths[0]) in set(map(folder_of, main[1])) - {""} and len(own) == 1:
        advice = "it belongs to a folder of clips. To give it to each of them, add:"
        sql = f"regexp_extract({main[0]}, '.*/') || {literal(min(own))}"
    elif len(paths) == 1:
        advice, sql = "it belongs to no one clip. To give it to every clip, add:", literal(paths[0])
    else:
        advice = (
            "no clip's name or record leads to them. If they are parts of clips, add this, with"
        )
        advice, sql = f"{advice} SQL that gives each clip's path:", literal(paths[0])
    if is_document(paths[0]):
        return f"{head}: {advice}\n{toml_lines('sidecars', name, path=sql)}"
    key = {} if kind_of(paths[0]) in (*MOVIES, "npy") else {"key": EVERY_KEY}
    return f"{head}: {advice}\n{toml_lines('streams', name, path=sql, **key, optional=True)}"


def _place(path: str) -> tuple[str, str | None]:
    return re.sub(r"\d+", "", folder_of(path)), kind_of(path)


def sample_keys(files: Files, recipe: Recipe, table: pa.Table) -> tuple[list[Unread], int]:
    """What no stream reads in the loose, local files of a few clips; and how many were opened."""
    if files.remote or not len(table):
        return [], 0
    sample = table.take(spread(range(len(table)), _KEY_PROBES))
    texts = cache(partial(_texts, sample))
    readers: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for name, stream in recipe.streams.items():
        paths, groups = texts(stream.path), texts(stream.group)
        for row, (path, group) in enumerate(zip(paths, groups, strict=False)):
            if path and kind_of(path) not in (*MOVIES, "npy") and (group or not stream.group):
                readers[slashed(path), row][name] = group
    found: list[Unread] = []
    opened = set()
    for (path, _), own in readers.items():
        # It may lie in an archive. Any other fault is for the conversion to report.
        with suppress(SourceError), open_container(files, path) as container:
            for origin in {group: name for name, group in own.items()}.values():
                found += unread_keys(container, recipe.streams, origin, own)
            opened.add(path)
    return found, len(opened)


def report_keys(
    recipe: Recipe, streams: Mapping[str, Stream], unread: Iterable[Unread], in_records: KeyFilter
) -> list[str]:
    """A line for each reason and kind of file. `streams` has the banks' too."""
    described = {*(one.path for one in recipe.sidecars.values()), *recipe.clips.documents.values()}
    described.add("manifest_file")
    keys: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    paths: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for one in unread:
        # What streams leave of such a document is in the records.
        is_layouts = kind_of(one.path) == "json" and recipe.layout not in ("manifest", "episodes")
        if is_layouts or streams[one.origin].path in described:
            continue
        used = in_records(one.shapes)
        if own := [key or "its content" for key in one.shapes if key not in used]:
            where = (one.reason, "" if one.reason else one.origin)
            keys[where] |= dict.fromkeys(own)
            paths[where][one.path] = None
    lines = []
    for where in sorted(keys):
        (reason, origin), held = where, sorted(paths[where], key=natural_key)
        if not reason:
            place = {word: sql for word in _PLACE if (sql := getattr(streams[origin], word))}
            section = "futures.streams" if origin.startswith(FUTURES_PREFIX) else "streams"
            name = _free(f"{origin.rpartition('/')[2]}_others", recipe)
            added = toml_lines("streams", name, **place, key=EVERY_KEY)
            reason = f"no stream reads them. Add:\n[{section}{added.removeprefix('[streams')}"
        more = f" and {len(held) - 1:,} more files" if len(held) > 1 else ""
        lines.append(f"{first_few(list(keys[where]))} in {held[0]}{more}: {reason}")
    if rest := sorted(keys)[_MOST_EXPLAINED:]:
        others = list(dict.fromkeys(key for where in rest for key in keys[where]))
        return [*lines[:_MOST_EXPLAINED], f"more keys, in other files: {first_few(others, 8)}."]
    return lines


def _free(name: str, recipe: Recipe) -> str:
    while name in (*recipe.streams, *recipe.sidecars):
        name += "_"
    return name
