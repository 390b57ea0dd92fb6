"""Loaders against other formats; mixtures and quantiles; and samplers at Toy v2.1's size.

    python -m benchmarks.training [PART ...] [--peer NAME ...] [--cache FOLDER] [--build] [--quick]

A peer reads a whole batch in one call and hands it on with no copy for collating. Each is shown at
its best set-up and number of workers, among the set-ups that take at most twice the lake's bytes.
"""

import argparse
import multiprocessing
import tracemalloc
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, default_convert

import cliplake
from benchmarks import peers, peers_data
from benchmarks.catalog import CACHE, filled_lake
from benchmarks.contents import CONTENTS, FRAMES
from benchmarks.timing import compare, duration, median_seconds, seconds, verdict

WORKER_COUNTS = (0, 1, 2, 4)
Row = tuple[str, str, str, str]


@dataclass(frozen=True)
class Case:
    content: str
    length: int
    step: int
    context: int
    batch_size: int
    batches: int  # in a timed pass
    peers: tuple[str, ...] = ("HDF5", "Lance")
    target: int = 2


CASES = {
    "dataloader": Case("flat-moving-256", 16, 1, 16, batch_size=16, batches=12, peers=("HDF5",)),
    "clips": Case("flat-moving-256", FRAMES, 1, 36, batch_size=4, batches=16),
    "textured": Case("textured-static-256", FRAMES, 1, 36, batch_size=4, batches=12),
    "renders": Case("pybullet-256", FRAMES, 1, 36, batch_size=4, batches=16),
    "pusht": Case("pusht-96", 4, 5, 3, batch_size=64, batches=24),
    "clip-windows": Case("flat-moving-256", 8, 1, 7, 16, batches=8, peers=("NPZ",), target=50),
    "render-windows": Case("pybullet-256", 8, 1, 7, 16, batches=4, peers=("NPZ",), target=50),
}


@cache
def _reader(folder: Path, name: str) -> peers.Peer:
    kind, setup = peers.PEERS[name]
    return kind(folder, setup)


@dataclass(frozen=True)
class PeerDataset:
    """Opens its files in the process that reads them."""

    folder: Path
    name: str
    case: Case

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        case = self.case
        clips, starts = np.divmod(indices, FRAMES - (case.length - 1) * case.step)
        request = peers.Request(clips, starts, case.length, case.step)
        rgb = torch.from_numpy(_reader(self.folder, self.name).read(request))
        if case.context == case.length:
            return {"rgb": rgb}
        return {"rgb": rgb[:, : case.context], "target_rgb": rgb[:, case.context :]}


def drain(batches: Iterable[object]) -> None:
    deque(batches, maxlen=1)  # as a training loop does, hold each batch until the next


def loaders(part: str, options: argparse.Namespace) -> Iterator[Row]:
    case = CASES[part]
    folder = options.cache / case.content
    lake = cliplake.open(folder / peers_data.OURS / "lake")
    windows = lake.select().windows(case.length, step=case.step)
    dataset = windows.dataset(context=case.context, include_targets=case.context < case.length)
    # Our pass is longer by the target, so that both take about as long.
    examples = case.batch_size * case.batches
    sampler = windows.sampler(examples * case.target, levels=[])
    indices = list(map(int, sampler))[:examples]
    expected = dataset.read(indices[: case.batch_size])

    def loader(name: str, workers: int) -> Iterable[object]:
        # Lance does not survive a fork.
        processes = {"persistent_workers": True, "multiprocessing_context": "forkserver"}
        batches = DataLoader(
            PeerDataset(folder, name, case),
            case.batch_size,
            sampler=indices,
            num_workers=workers,
            collate_fn=default_convert,
            **(processes if workers else {}),
        )
        for number, batch in enumerate(batches):
            if not number and not all(np.array_equal(batch[k].numpy(), expected[k]) for k in batch):
                raise AssertionError(f"{name} and cliplake disagree on {case.content}")
            if number >= workers:
                break
        return batches

    def size_bytes(name: str) -> int:
        return sum(map(peers_data.size_bytes, _reader(folder, name).paths()))

    for peer in (peer for peer in case.peers if peer in (options.peer or case.peers)):
        names = [name for name in peers.PEERS if name.split()[0] == peer]
        rivals = [name for name in names if size_bytes(name) <= 2 * size_bytes("cliplake")] or names
        ways = product(rivals, (0, 2) if options.quick else WORKER_COUNTS)
        name, workers = min(ways, key=lambda way: _pass_seconds(loader(*way)))
        ours = {"batches()": lambda: drain(dataset.batches(case.batch_size, sampler))}
        if part == "dataloader":
            ours |= _stock_loaders(dataset, sampler, case.batch_size)
        times = compare(ours | {"theirs": partial(drain, loader(name, workers))}, repeats=3)
        their_rate = examples / times.pop("theirs")
        for way, time_s in times.items():
            rate = len(sampler) / time_s
            yield (
                f"{case.content}, {case.length} frames {case.step} apart, batch {case.batch_size}: "
                f"{way} against {name} with {workers} workers",
                f"{rate / their_rate:.1f}× ({rate:,.0f} against {their_rate:,.0f} examples/s)",
                f"{case.target}×",
                verdict(rate / their_rate >= case.target),
            )
        if part == "dataloader":
            share = times["read()"] / times["a DataLoader"]
            yield "a DataLoader against read()", f"{share:.0%}", "80%", verdict(share >= 0.8)


def _stock_loaders(dataset: Any, sampler: Any, batch_size: int) -> dict[str, Callable[[], None]]:
    stock = partial(DataLoader, dataset, batch_size, sampler=sampler)
    requests = np.reshape(list(sampler), (-1, batch_size))
    workers = stock(num_workers=2, persistent_workers=True)
    return {
        "read()": lambda: drain(map(dataset.read, requests)),
        "a DataLoader": partial(drain, stock()),
        "a DataLoader of 2 workers": lambda: drain(map(_touched, workers)),
    }


def _touched(batch: dict[str, Any]) -> dict[str, Any]:
    """Shared memory costs its receiver nothing until it is read, so read a byte of each page."""
    batch["rgb"].numpy().reshape(-1)[::4096].max()
    return batch


def _clips(options: argparse.Namespace, content: str = "flat-moving-256") -> cliplake.Selection:
    return cliplake.open(options.cache / content / peers_data.OURS / "lake").select()


def mixing(options: argparse.Namespace) -> Iterator[Row]:
    """The same examples, mixed, and as batches of each dataset in turn."""
    clips = _clips(options)
    halves = [clips[::2], clips[1::2]]
    for length, batch_size, batches, formats in [
        (16, 16, 48, {}),
        (16, 16, 24, {"channels": "first"}),
        (4, 64, 24, {"size": (64, 64), "channels": "first"}),
        (1, 64, 128, {}),
    ]:
        parts = [half.windows(length).dataset(**formats) for half in halves]
        mixture = cliplake.mix(parts)
        draws = np.array(list(mixture.sampler(batches * batch_size, levels=[])))
        own = [draws[draws < len(parts[0])], draws[draws >= len(parts[0])] - len(parts[0])]
        times = compare(
            {
                "mixed": partial(_drain_each, [mixture], [draws], batch_size),
                "apart": partial(_drain_each, parts, own, batch_size),
            }
        )
        cost = times["mixed"] / times["apart"] - 1
        yield (
            f"mix against its parts: {length} frames, batch {batch_size}, {formats or 'as stored'}",
            f"{cost:+.0%} ({len(draws) / times['mixed']:,.0f} examples/s)",
            "+10%",
            verdict(cost <= 0.1),
        )


def _drain_each(datasets: list[Any], indices: list[Any], batch_size: int) -> None:
    for dataset, own in zip(datasets, indices, strict=True):
        drain(dataset.batches(batch_size, own.tolist()))


def statistics(options: argparse.Namespace) -> Iterator[Row]:
    clips = _clips(options)
    calls = {
        "mean_std": partial(clips.mean_std, "rgb"),
        "quantiles": partial(clips.quantiles, "rgb", [0.01, 0.99]),
    }
    for name, call in calls.items():
        time_s = seconds(call)
        tracemalloc.start()
        call()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        measured = f"{duration(time_s)}, in {peak_bytes / 1e6:.0f} MB"
        yield f"{name} of {clips['rgb'].nbytes / 1e6:.0f} MB of video", measured, "", ""


def _pass_seconds(batches: Iterable[object]) -> float:
    started = iter(batches)  # waits for what the workers had in hand
    return seconds(partial(drain, started))


def sampling(options: argparse.Namespace) -> Iterator[Row]:
    path = filled_lake(cache=options.cache)
    weights = {"enriched": 0.5, "legacy_core": 0.15, "history": 0.05}
    weights |= {"tracking_cross": 0.15, "stochastic_strength": 0.15}
    levels = ["family_id", "regime", "cell_id", "trajectory_id"]
    cliplake.open(path).select()[:1].sampler(1)  # imports are not timed
    for kind in ("clips", "windows"):
        clips = cliplake.open(path).select()
        selection = clips if kind == "clips" else clips.windows(16)
        build = partial(selection.sampler, 10**6, levels=levels, weights=weights)
        times = {"building the sampler": seconds(build)}
        times["a million draws"] = median_seconds(partial(list, build()), repeats=3)
        if kind == "windows":
            draw = partial(_first_million, selection.epoch())
            times["a million draws of epoch()"] = median_seconds(draw, repeats=3)
        for what, time_s in times.items():
            label = f"{what}, {len(selection):,} {kind}"
            yield label, duration(time_s), duration(0.5), verdict(time_s < 0.5)


def _first_million(sampler: Iterable[int]) -> list[int]:
    return list(islice(sampler, 10**6))


@dataclass(frozen=True)
class MemoryProbe:
    """Reads a batch, and gives the private memory of the worker in its place."""

    dataset: Any

    def __getitems__(self, indices: list[int]) -> tuple[int, int]:
        self.dataset.__getitems__(indices)
        return torch.utils.data.get_worker_info().id, psutil.Process().memory_full_info().uss


def memory(options: argparse.Namespace) -> Iterator[Row]:
    dataset = cliplake.open(filled_lake(cache=options.cache)).select().dataset()
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    workers = {"num_workers": 2, "multiprocessing_context": "fork", "collate_fn": default_convert}
    probes = list(DataLoader(MemoryProbe(dataset), 1024, sampler=order, **workers))
    sizes = [size for worker, size in probes if worker == 0]
    early, last = sizes[len(sizes) // 20], sizes[-1]
    yield (
        f"a forked worker's private memory, from 5% of an epoch of {len(dataset):,} to its end",
        f"{early / 1e6:.1f} MB to {last / 1e6:.1f} MB",
        "level (within 5 MB)",
        verdict(last - early < 5e6),
    )


def main() -> None:
    parts = {name: partial(loaders, name) for name in CASES} | {
        "mix": mixing,
        "statistics": statistics,
        "sampler": sampling,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--peer", nargs="+", choices=["HDF5", "Lance", "NPZ"])
    parser.add_argument("--cache", type=Path, default=CACHE, help="keeps the data between runs")
    parser.add_argument("--build", action="store_true", help="write the data, and time nothing")
    parser.add_argument("--quick", action="store_true", help="a few parts, on less data")
    options = parser.parse_args()
    if options.quick:
        options.cache /= "training-quick"
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {min(unknown)}")
    warnings.filterwarnings("ignore", "This DataLoader will create|lance is not fork-safe")
    multiprocessing.set_forkserver_preload(["torch", "h5py", "benchmarks.timing"])
    print("| what | measured | target | |\n| --- | --- | --- | --- |")
    for part in options.parts or (["dataloader", "mix", "statistics"] if options.quick else parts):
        content = CASES.get(part, CASES["dataloader"]).content
        if part in ("sampler", "memory"):
            filled_lake(cache=options.cache)
        elif CONTENTS[content].available:
            peers_data.build(options.cache / content, share=0.25 if options.quick else 1)
        else:
            print(f"| {part} | not run: its data is absent | | |")
            continue
        for row in () if options.build else parts[part](options):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
