"""Run every benchmark, one at a time and each in a process of its own."""

import subprocess
import sys

NAMES = (
    "reads",
    "ingest",
    "detection",
    "rlds",
    "recording",
    "catalog",
    "changes",
    "training",
    "analysis",
    "evaluating",
    "display",
    "explorer",
    "calls",
    "commands",
    "upkeep",
    "remote",
    "cluster",
    "scaling",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
