"""Every command, once and as a process, on the demo's lake and on one of 237,150 clips.

    python -m benchmarks.commands [WORD ...] [--quick]

There are no targets: this is for seeing what is out of proportion.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cliplake
from benchmarks.calls import add_pictures
from benchmarks.catalog import big_source, filled_lake
from benchmarks.printing import header, row
from benchmarks.timing import duration, seconds

_FEW = "select sample_id from clips order by sample_id limit 64"
# Each runs in a folder with a `source`, and a `lake` whose clips are all fetched.
COMMANDS = {
    "`inspect`": "inspect source",
    "`ingest --catalog-only`": "ingest source listed --catalog-only",
    "`ingest` again, with nothing new": "ingest source listed --catalog-only",
    "`info`": "info lake",
    "`sql`, a count": "sql lake 'select split, count(*) from clips group by all'",
    "`sql`, every clip as a table": "sql lake 'from clips'",
    "`sql`, every clip as CSV": "sql lake 'from clips' --format csv",
    "`sql`, every clip as JSONL": "sql lake 'from clips' --format jsonl",
    "`sql`, every frame as a table": "sql lake 'from frames'",
    "`select` of every clip": "select lake 'select sample_id from clips' -o all.jsonl",
    "`select` of 64 clips": f"select lake '{_FEW}' -o few.jsonl",
    "`select` of every unfetched clip": "select listed 'from clips' -o listed.jsonl",
    "`fetch --dry-run` of those": "fetch listed listed.jsonl --dry-run",
    "`fetch` with nothing to do": "fetch lake all.jsonl",
    "`show`": f"show lake '{_FEW}' --stream picture -o sheet.png",
    "`export` of 64 clips to NPZ": "export lake few.jsonl --to npz -o npz",
    "`export` of 64 clips to LeRobot": "export lake few.jsonl --to lerobot --stream picture -o out",
    "`export` of 64 clips to a lake": "export lake few.jsonl --to lake -o part",
    "`export` of every clip to DuckDB": "export lake --to duckdb -o catalog.duckdb",
    "`audit --metadata-only`": "audit lake --metadata-only",
    "`audit --html`": "audit lake --html audit.html",
    "`ingest` of the lake into another": "ingest lake copy --name copied --catalog-only",
    "`tag`": "tag lake before",
    "`update` of every clip": "update lake 'from clips' checked=true",
    "`drop` of a column": "drop lake --column checked",
    "`drop` of a split": """drop lake "from clips where split = 'test'" """,
    "`log`": "log lake",
    "`diff` across those": "diff lake before",
    "`restore`": "restore lake before",
    "`verify`": "verify lake",
    "`gc`": "gc lake --keep 1",
}


def timed(arguments: str, folder: Path) -> str:
    def run() -> None:
        command = [sys.executable, "-m", "cliplake", *shlex.split(arguments)]
        done = subprocess.run(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        has_finding = done.returncode == 1 and arguments.startswith("audit")
        if (done.returncode and not has_finding) or "Traceback" in done.stderr:
            sys.exit(f"cliplake {arguments}\n{done.stderr}")

    return duration(seconds(run))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that have one of these")
    parser.add_argument("--quick", action="store_true", help="only the demo's lake")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        folders = {"76 clips": small}
        if not options.quick:
            # Files are written once, so links make a safe copy.
            shutil.copytree(filled_lake(), large / "lake", copy_function=os.link)
            (large / "source").symlink_to(big_source())
            folders["237,150 clips"] = large
        header("command", *folders)
        row("`demo`", timed("demo small", small.parent))
        for folder in folders.values():
            add_pictures(cliplake.open(folder / "lake").select(_FEW))
        for name, arguments in COMMANDS.items():
            if not options.words or any(word in name for word in options.words):
                row(name, *(timed(arguments, folder) for folder in folders.values()))


if __name__ == "__main__":
    main()
