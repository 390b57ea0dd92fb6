"""The read grid's measurements as tables and a plot, beside their targets."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from benchmarks.contents import CONTENTS
from benchmarks.timing import duration, markdown_table, verdict

Results = dict[str, dict[str, Any]]
_USUAL = ("lz4hc", "zstd3", "NPZ")
_RIVAL_SIZE = 2


class Cell(NamedTuple):
    content: str
    access: str
    cores: int
    times: dict[str, float]  # seconds a frame, by reader
    sizes: dict[str, int]

    def ratio(self, name: str) -> float:
        return self.times[name] / self.times["cliplake"]

    def fastest(self, *setups: str, any_size: bool = False) -> str:
        names = [name for name in self.times if name.endswith(setups)]
        limit = _RIVAL_SIZE * self.sizes["cliplake"]
        rivals = [name for name in names if any_size or self.sizes[name] <= limit]
        # Where no usual set-up comes within twice our size, the smallest stands in.
        smallest = min(self.sizes[name] for name in names)
        rivals = rivals or [name for name in names if self.sizes[name] <= 1.1 * smallest]
        return min(rivals, key=self.times.__getitem__)

    @property
    def lead(self) -> float:
        return self.ratio(self.fastest(*_USUAL))

    @property
    def is_met(self) -> bool:
        """Three times the fastest rival, or as good as the memory's limit."""
        return self.lead >= 3 or self.ratio("memory map") >= 0.8

    def __str__(self) -> str:
        return (
            f"{self.content}, {self.access}, {self.cores} core(s): "
            f"{1e-3 / self.times['cliplake']:,.0f} thousand frames a second, "
            f"{self.lead:.1f}× {self.fastest(*_USUAL)}"
        )


def report(results: Results) -> str:
    cells = list(_cells(results))
    parts = [markdown_table(["what", "target", "measured", ""], _targets(results, cells))]
    for cores in sorted({cell.cores for cell in cells}):
        accesses = list(dict.fromkeys(cell.access for cell in cells))
        leads = {(c.content, c.access): f"{c.lead:.1f}" for c in cells if c.cores == cores}
        rows = [[name, *(leads.get((name, access), "") for access in accesses)] for name in results]
        parts += [f"Times the fastest rival, on {cores} core(s):"]
        parts += [markdown_table(["content", *accesses], rows)]
    header = ["content", "codec ×rows", "size/NPZ", "cliplake", "fastest rival", "fastest peer"]
    parts += [
        "Thousands of frames a second in windows of 8, on one core (and size against ours):",
        markdown_table([*header, "memory map", "bare codec"], _speeds(results, cells)),
    ]
    return "\n\n".join(parts)


def _cells(results: Results) -> Iterator[Cell]:
    for content, result in results.items():
        for cores, accesses in result["cells"].items():
            for access, times in accesses.items():
                yield Cell(content, access, int(cores), times, result["bytes"])


def _speeds(results: Results, cells: list[Cell]) -> Iterator[list[str]]:
    for cell in cells:
        if (cell.access, cell.cores) == ("windows-8", 1):
            speed = {name: f"{1e-3 / time:,.0f}" for name, time in cell.times.items()}
            peers = [cell.fastest(*_USUAL), cell.fastest(*_USUAL, any_size=True)]
            ours = cell.sizes["cliplake"]
            yield [
                cell.content,
                ", ".join(results[cell.content]["encodings"]),
                f"{ours / cell.sizes['NPZ']:.2f}",
                speed["cliplake"],
                *(f"{speed[name]}, {name} ({cell.sizes[name] / ours:.1f}×)" for name in peers),
                speed["memory map"],
                speed.get("bare codec", ""),
            ]


def _targets(results: Results, cells: list[Cell]) -> Iterator[list[str]]:
    for cores in sorted({cell.cores for cell in cells}):
        yield from _against_peers([cell for cell in cells if cell.cores == cores], cores)

    alone = {(c.content, c.access): c.times["cliplake"] for c in cells if c.cores == 1}
    gains = [
        alone[c.content, c.access] / c.times["cliplake"]
        for c in cells
        if c.cores > 1 and (c.content, c.access) in alone
        if c.access != "cold" and c.content.endswith(("640", "256", "128", "96"))
    ]
    if gains:
        yield _at_least(
            "all cores against one, batches over 8 MB: mean", geometric_mean(gains), 1.85
        )
    small = [result["small"] for result in results.values()]
    gains = [t["1"]["small batch"] / t[max(t, key=int)]["small batch"] for t in small if len(t) > 1]
    if gains:
        yield _at_least("all cores against one, 16 frames: worst", min(gains), 0.9)
    waits = [one["before the first byte"] for times in small for one in times.values()]
    measured = f"{duration(median(waits))} ({duration(min(waits))} to {duration(max(waits))})"
    yield ["Python before a batch's first byte", "30 µs", measured, verdict(median(waits) <= 30e-6)]

    sizes = [result["bytes"]["cliplake"] / result["bytes"]["NPZ"] for result in results.values()]
    for what, size, most in (("mean", geometric_mean(sizes), 0.8), ("worst", max(sizes), 1.5)):
        yield [f"size against NPZ: {what}", f"{most}×", f"{size:.2f}×", verdict(size <= most)]


def _against_peers(cells: list[Cell], cores: int) -> Iterator[list[str]]:
    """Means are geometric."""
    warm, on = [cell for cell in cells if cell.access != "cold"], f"{cores} core(s)"
    if cold := [cell.lead for cell in cells if cell.access == "cold"]:
        yield _at_least(f"{on}, cold page cache: mean", geometric_mean(cold))
    if not warm:
        return
    met = sum(cell.is_met for cell in warm)
    what = f"{on}, cells at 3× the fastest rival or 80% of a memory map"
    yield [what, "all", f"{met} of {len(warm)}", verdict(met == len(warm))]
    target = 3 if cores == 1 else 2.5
    yield _at_least(f"{on}, median cell", median(cell.lead for cell in warm), target)
    if held_out := [cell.lead for cell in warm if CONTENTS[cell.content].held_out]:
        yield _at_least(f"{on}, median cell of the held-out contents", median(held_out), target)
    worst = min(warm, key=lambda cell: cell.lead)
    yield _at_least(f"{on}, worst cell ({worst.content}, {worst.access})", worst.lead, 1.1)
    any_size = [cell.ratio(cell.fastest(*_USUAL, any_size=True)) for cell in warm]
    yield _at_least(f"{on}, against the fastest peer of any size: mean", geometric_mean(any_size))
    if whole := [cell for cell in warm if "bare codec" in cell.times]:
        ours = geometric_mean(cell.ratio(cell.fastest("ours")) for cell in whole)
        yield _at_least(f"{on}, against peers given our chunks: mean", ours, 2)
        bare = geometric_mean(cell.ratio("bare codec") for cell in whole)
        yield _at_least(f"{on}, against the bare codec: mean", bare, 0.8)


def _at_least(what: str, ratio: float, target: float | None = None) -> list[str]:
    if target is None:
        return [what, "", f"{ratio:.2f}×", ""]
    return [what, f"{target:g}×", f"{ratio:.2f}×", verdict(ratio >= target)]


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    cells = [cell for cell in _cells(results) if cell.access != "cold"]
    core_counts = sorted({cell.cores for cell in cells})
    accesses = list(dict.fromkeys(cell.access for cell in cells))
    figure = Figure(figsize=(10, 1.6 + 0.3 * len(results)), layout="constrained")
    panels = figure.subplots(1, len(core_counts), sharex=True, sharey=True, squeeze=False)[0]
    for axes, cores in zip(panels, core_counts, strict=True):
        axes.axvline(1, color="0.2", linewidth=1)
        for access, marker in zip(accesses, "osD^vPX", strict=False):
            shown = [cell for cell in cells if (cell.cores, cell.access) == (cores, access)]
            rows = [list(results).index(cell.content) for cell in shown]
            leads = [cell.lead for cell in shown]
            axes.scatter(leads, rows, 28, marker=marker, alpha=0.8, label=access, zorder=3)
        middle = median(cell.lead for cell in cells if cell.cores == cores)
        axes.set_title(f"{cores} core(s): median {middle:.1f}×")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.set_xlabel("cliplake's speed over the fastest rival's")
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(results)), list(results))
    panels[0].invert_yaxis()
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(accesses), frameon=False)
    figure.savefig(path, dpi=130)
