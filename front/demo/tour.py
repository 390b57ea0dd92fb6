"""The main job from end to end, on generated data."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from cliplake.api import ingest
from cliplake.demo.toy import write_toy
from cliplake.errors import UsageError

_MARK = ".cliplake-demo"
_QUERY = """select sample_id from clips
where split = 'train' and geometry = 'rigid' and 'enriched' in cohorts"""


def tour(folder: Path) -> Iterator[str]:
    """Do each step, and describe it. A second run keeps whatever was added to the lake."""
    source, lake_path, selection = (folder / name for name in ("source", "lake", "selection.jsonl"))
    yield f"1. Simulate colliding objects, packed as TAR archives with JSONL manifests: {source}"
    try:
        _claim(folder)
        if not (source / "release.json").exists():  # it is written last
            write_toy(source, size=64, state_draws=16, rgb_draws=4)
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}; name a writable folder") from error

    yield f"\n2. Ingest them, with no recipe: {lake_path}"
    lake = ingest(source, lake_path)
    counts = lake.sql("""
        select split, count(*), sum(n_clips) from families
        group by split order by min(family_id)""")
    for split, families, clips in counts.iter_rows():
        yield f"   {split:<6}{families} families, {clips} clips"

    yield f"\n3. Select a cohort in SQL:\n{indent(_QUERY, '     ')}"
    chosen = lake.select(_QUERY)
    yield f"   {len(chosen)} clips of {chosen.table['family_id'].n_unique()} families"

    rgb = chosen["rgb"]
    future = rgb[:8, 36:96:4].read()
    yield "\n4. Slice their frames:"
    yield f'   sel["rgb"]                      {rgb.shape}, nothing read yet'
    yield f'   sel["rgb"][:8, 36:96:4].read()  {future.shape} {future.dtype}'

    chosen.export(selection)
    yield f"\n5. Export the selection: {selection}"

    quoted = shlex.quote(str(lake_path))
    yield f"""
Next:
  cliplake explore {quoted}    # in a browser; needs: pip install ".[explore]"
  cliplake info {quoted}
  cliplake sql {quoted} "select * from cells"
  cliplake show {quoted} "select sample_id from clips where camera = 'moving'" -o sheet.png
  cliplake audit {quoted}"""


def _claim(folder: Path) -> None:
    if (folder / _MARK).exists():
        return
    if folder.is_file() or any(path.name != ".DS_Store" for path in folder.glob("*")):
        raise UsageError(
            f"{folder} exists, and was not made by `cliplake demo`; name a new or empty folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
