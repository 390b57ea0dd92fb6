"""The read grid's measurements as tables and a plot, beside their targets."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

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
                speed["bare codec"],
            ]


def _targets(results: Results, cells: list[Cell]) -> Iterator[list[str]]:
    def rows(
        what: str,
        ratios: dict[str, float],
        *,
        mean: float | None = None,
        worst: float | None = None,
        less_is_better: bool = False,
    ) -> Iterator[list[str]]:
        if not ratios:
            return
        sign = -1 if less_is_better else 1
        if mean is not None or worst is None:
            value = geometric_mean(ratios.values())
            target = (
                ["", ""] if mean is None else [f"{mean:g}×", verdict(sign * (value - mean) >= 0)]
            )
            yield [f"{what}: geometric mean", target[0], f"{value:.2f}×", target[1]]
        if worst is not None:
            name = min(ratios, key=lambda name: sign * ratios[name])
            misses = sum(sign * (ratio - worst) < 0 for ratio in ratios.values())
            measured = f"{ratios[name]:.2f}× ({name}); {misses} of {len(ratios)} miss"
            yield [f"{what}: worst", f"{worst:.3g}×", measured, verdict(not misses)]

    for cores in sorted({cell.cores for cell in cells}):
        every = {f"{c.content} {c.access}": c for c in cells if c.cores == cores}
        warm = {name: cell for name, cell in every.items() if cell.access != "cold"}
        on = f"{cores} core(s), against"
        yield from rows(
            f"{on} the fastest rival", {n: c.lead for n, c in warm.items()}, mean=3, worst=1.2
        )
        any_size = {n: c.ratio(c.fastest(*_USUAL, any_size=True)) for n, c in warm.items()}
        yield from rows(f"{on} the fastest peer of any size", any_size)
        ours = {n: c.ratio(c.fastest("ours")) for n, c in warm.items()}
        yield from rows(f"{on} peers given our chunks", ours, mean=2)
        bare = {n: c.ratio("bare codec") for n, c in warm.items()}
        yield from rows(f"{on} the bare codec", bare, mean=0.8)
        cold = {n: c.lead for n, c in every.items() if n not in warm}
        yield from rows(f"{on} the fastest rival, cold page cache", cold)
        windows = {c.content: c for c in warm.values() if c.access == "windows-8"}
        for peer, target in (("TensorStore", 2), ("zarr-python", 5)):
            ratios = {n: c.ratio(f"{peer} ours") for n, c in windows.items()}
            yield from rows(f"{on} {peer} on the same arrays, windows of 8", ratios, worst=target)
        loads = {n: c.ratio("NPZ") for n, c in windows.items() if n.endswith("256")}
        yield from rows(f"{on} np.load, windows of 8 at 256×256", loads, worst=100)

    alone = {(c.content, c.access): c.times["cliplake"] for c in cells if c.cores == 1}
    gains = {
        f"{c.content} {c.access}": alone[c.content, c.access] / c.times["cliplake"]
        for c in cells
        if c.cores > 1 and (c.content, c.access) in alone
        if c.access != "cold" and c.content.endswith(("256", "128", "96"))
    }
    yield from rows("all cores against one, batches over 8 MB", gains, mean=1.6)
    small = {name: result["small"] for name, result in results.items()}
    gains = {
        name: times["1"]["small batch"] / times[max(times, key=int)]["small batch"]
        for name, times in small.items()
        if len(times) > 1
    }
    yield from rows("all cores against one, 16 frames (10% for noise)", gains, worst=0.9)
    over = {
        name: max(one["one frame"] - one["its decode"] for one in times.values())
        for name, times in small.items()
    }
    name = max(over, key=over.__getitem__)
    measured = f"{duration(over[name])} ({name})"
    yield ["one frame, over its decode: worst", "50 µs", measured, verdict(over[name] <= 50e-6)]

    sizes = {n: r["bytes"]["cliplake"] / r["bytes"]["NPZ"] for n, r in results.items()}
    yield from rows("size against NPZ", sizes, mean=0.7, worst=1.35, less_is_better=True)
    still = {name: size for name, size in sizes.items() if name.startswith("textured-static")}
    yield from rows("size against NPZ, still texture", still, worst=1 / 3, less_is_better=True)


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
        mean = geometric_mean(cell.lead for cell in cells if cell.cores == cores)
        axes.set_title(f"{cores} core{'s' * (cores > 1)}: geometric mean {mean:.1f}×")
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
