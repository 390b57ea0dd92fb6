"""Opening, making and looking after lakes."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import polars as pl

from cliplake.catalog.recipe import Recipe, RecipeLike
from cliplake.catalog.tables.commit import open_catalog, open_earlier_catalog
from cliplake.catalog.tables.snapshot import UNNAMED, Snapshot
from cliplake.errors import UsageError
from cliplake.query.arguments import Location, as_location, as_snapshot
from cliplake.query.lake import Lake
from cliplake.storage.stores.locations import open_store
from cliplake.storage.stores.store import Store

if TYPE_CHECKING:
    from cliplake.query.training.dataset import Dataset
    from cliplake.query.training.mixture import Mixture


def open(lake: Location | Lake, snapshot: int | str | None = None) -> Lake:
    """Open a lake in a folder, on S3 or behind HTTPS.

    Parameters
    ----------
    lake
        Its folder or URL.
    snapshot
        The number or tag of an earlier snapshot, on which the lake then stays. By default it opens
        at the latest, and follows the commits that are made through it.

    Returns
    -------
    Lake

    Examples
    --------
    >>> cliplake.open(lake.location, snapshot=1).snapshot
    1
    """
    if snapshot is None:
        return Lake(open_catalog(_store_of(lake)))
    return Lake(open_earlier_catalog(_store_of(lake), as_snapshot(snapshot)), is_pinned=True)


def inspect(source: Location, *, revision: str | None = None) -> Recipe:
    """Draft the recipe that `ingest` would use, and report what it would leave out.

    Parameters
    ----------
    source
        A folder, a file, or an `hf://`, `s3://` or `https://` address.
    revision
        A branch, tag or commit of an `hf://` source.

    Returns
    -------
    Recipe
        Print it to see its TOML, headed by what needs a decision, the files and keys that it
        leaves out, and each guess. Edit that text and pass it to `ingest` to change any of them.

    Examples
    --------
    >>> np.savez("push.npz", image=np.zeros((8, 32, 32, 3), "u1"), action=np.ones((7, 2)))
    >>> recipe = cliplake.inspect("push.npz")
    >>> recipe.layout, recipe.video, recipe.left_out
    ('episodes', ('image',), ())
    """
    from cliplake.catalog.ingest.from_lake.listing import lake_recipe
    from cliplake.catalog.ingest.from_lake.opening import SourceLake, open_source
    from cliplake.catalog.sources.layouts import draft

    with open_source(as_location(source), revision) as files:
        if isinstance(files, SourceLake):
            return lake_recipe(files.catalog, Snapshot(), UNNAMED)
        return draft(files)


def ingest(
    source: Location | Lake,
    lake: Location | Lake,
    recipe: RecipeLike | None = None,
    *,
    name: str | None = None,
    sync: bool = False,
    decode: bool = False,
    catalog_only: bool | None = None,
    revision: str | None = None,
    executor: Executor | None = None,
) -> Lake:
    """Make a lake from a source, or add a source or what it has gained, in one commit.

    Parameters
    ----------
    source
        A folder, a file, an S3, HTTPS or `hf://` address, or another lake.
    lake
        The lake's folder or `s3://` address.
    recipe
        A TOML file, TOML text, a dict, or what `inspect` gave. By default it is the one that this
        source was last given, or else it is detected.
    name
        A name for one more source. Its ids start with the name and a slash, and `clips` has it as
        `source_name`.
    sync
        Make the source's clips in the lake match it: replace those that have changed, and drop
        those that it has lost. Otherwise a changed clip is an error, and a lost one stays.
    decode
        Store video and JPEG frames as plain pixels, which read many times faster and take many
        times the room. Later ingests and fetches of a source follow its first ingest in this.
    catalog_only
        Leave the arrays for `Selection.fetch`. This is the default for a remote source.
    revision
        The tag, branch or commit of a source on the Hub. For a lake elsewhere, a snapshot or a tag.
    executor
        Where to convert the arrays, in place of this machine's threads.

    Returns
    -------
    Lake
        The lake at its new snapshot.

    Examples
    --------
    >>> from cliplake.demo import write_worldsim
    >>> lake = cliplake.ingest(write_worldsim("worldsim"), lake, name="sim")
    >>> lake.sources
    ['', 'sim']
    """
    from cliplake.catalog.ingest import ingesting

    if isinstance(source, Lake):
        revision = str(source.snapshot) if source._is_pinned else revision
        source = source.location
    catalog = ingesting.ingest(
        as_location(source),
        _store_of(lake),
        name=UNNAMED if name is None else _source_name(name),
        sync=sync,
        decode=decode,
        recipe=recipe,
        catalog_only=catalog_only,
        revision=revision,
        executor=executor,
    )
    return Lake(catalog)


def mix(datasets: Sequence["Dataset"], weights: Sequence[float] | None = None) -> "Mixture":
    """Join datasets, from any lakes, into one.

    Each keeps its own access rules and transform. An example has every key of every dataset, and
    its `dataset_index`. Where a key is absent or shorter, it is padded with zeros, and
    `<key>_mask` is True on the real values. Unlike dtypes become NumPy's common one.

    Parameters
    ----------
    datasets : list of Dataset
    weights : list of float, optional
        Each dataset's share of the draws of `Mixture.sampler`. By default its share of the
        examples.

    Returns
    -------
    Mixture

    Examples
    --------
    >>> small, large = sel[:2].dataset(labels="camera"), sel[2:].dataset()
    >>> mixture = cliplake.mix([small, large], weights=[3, 1])
    >>> sorted(next(mixture.batches(8, mixture.sampler(100, levels=[]))))
    ['dataset_index', 'label_camera', 'label_camera_mask', 'rgb', 'timestamps']
    """
    from cliplake.query.training.mixture import Mixture

    return Mixture(datasets, weights)


def verify(
    lake: Location | Lake, *, repair: bool = False, executor: Executor | None = None
) -> pl.DataFrame:
    """Check every file of every snapshot that a lake keeps.

    Parameters
    ----------
    lake
        The lake, or its folder or URL. After a repair, a `Lake` is at the new snapshot.
    repair
        Also commit a snapshot that needs no damaged file: what is intact is kept, and the rest is
        fetched again from the sources.
    executor
        Runs the checks, and any fetching, in place of this machine's threads.

    Returns
    -------
    polars.DataFrame
        A row for each damaged `file`, with its `problem` and the `clips` that it affects.

    Examples
    --------
    >>> cliplake.verify(lake).is_empty()
    True
    """
    from cliplake.catalog.upkeep.repair import repair_lake
    from cliplake.catalog.upkeep.verify import find_damage

    store = _store_of(lake)
    if not repair:
        return find_damage(store, executor)
    damage = repair_lake(store, executor)
    _move_to_latest(lake)
    return damage


def gc(lake: Location | Lake, *, keep: int | None = None, dry_run: bool = False) -> pl.DataFrame:
    """Remove the files that no kept snapshot needs, and merge the small arrays of recorded clips.

    It waits until no writer is at work.

    Parameters
    ----------
    lake
        The lake, or its folder or URL. Afterwards, a `Lake` is at the latest snapshot.
    keep
        First expire all but so many of the latest snapshots, and the tagged ones. The arrays that
        hold dropped or replaced data are then rewritten; with 1, their room comes back at once.
    dry_run
        Only list what would be removed.

    Returns
    -------
    polars.DataFrame
        Each removed `file`, with its `size_bytes`.

    Examples
    --------
    >>> lake = lake.drop(sel)
    >>> cliplake.gc(lake, keep=1)["size_bytes"].sum() > 0
    True
    """
    from cliplake.catalog.upkeep.gc import collect_garbage

    removed = collect_garbage(_store_of(lake), keep, dry_run=dry_run)
    if not dry_run:
        _move_to_latest(lake)
    return removed


def _move_to_latest(lake: Location | Lake) -> None:
    if isinstance(lake, Lake):
        lake._follow(lake._latest())


def _source_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name) or name == "futures":
        raise UsageError(f"a source's name is a word such as 'pusht', and not {name!r}")
    return name


def _store_of(lake: Location | Lake) -> Store:
    return open_store(lake.location if isinstance(lake, Lake) else as_location(lake))
