import multiprocessing
import pickle
import pickletools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import cliplake
from cliplake import UsageError
from cliplake.storage.reader import count_decoded
from tests.query.training.lakes import coded_arrays

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


@pytest.fixture(scope="module")
def loader():
    return pytest.importorskip("torch.utils.data").DataLoader


@pytest.mark.parametrize("method", [None, "fork", "spawn", "forkserver"])
def test_a_stock_loader_resumes_after_the_parent_has_read(loader, episodes_lake, method):
    windows = episodes_lake.select("select sample_id from clips").windows(4, pad=(1, 1))
    dataset = windows.dataset(
        context=3, include_targets=True, controls="action", labels=["position", "mass"]
    )
    sampler = windows.sampler(24)
    sampler.set_epoch(1)
    expected = list(dataset.batches(4, sampler))[2:]
    sampler.set_epoch(1, position=8)
    workers = (
        {"num_workers": 2, "multiprocessing_context": method, "timeout": 120} if method else {}
    )
    batches = loader(dataset, 4, sampler=sampler, **workers)
    assert len(batches) == 4
    np.testing.assert_equal([{k: v.numpy() for k, v in b.items()} for b in batches], expected)


def test_a_loader_reads_a_batch_at_once(loader, bounded_lake):
    dataset = bounded_lake.select().dataset()
    with count_decoded() as batched:
        next(iter(loader(dataset, 5, sampler=[0] * 5)))
    with count_decoded() as single:
        dataset[0]
    assert batched.chunks == single.chunks


def test_a_loaders_worker_refuses_another_selections_sampler(loader, bounded_lake):
    clips = bounded_lake.select()
    workers = {"num_workers": 1, "multiprocessing_context": "fork"}
    with pytest.raises(UsageError, match="another selection"):
        list(loader(clips.dataset(), 2, sampler=clips[1:].sampler(2), **workers))


def test_a_worker_imports_no_engine_and_no_torch(bounded_lake):
    selection = bounded_lake.select()
    script = """
import pickle, sys
dataset, sampler = pickle.load(sys.stdin.buffer)
batches = list(dataset.batches(2, sampler))
print(len(batches), [name for name in ("duckdb", "polars", "torch") if name in sys.modules])"""
    pickled = pickle.dumps((selection.dataset(controls="action"), selection.sampler(6)))
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert output.strip() == b"3 []"


def test_an_unpickled_selection_trains_without_duckdb(bounded_lake):
    script = """
import pickle, sys
selection = pickle.load(sys.stdin.buffer)
print(len(list(selection.dataset().batches(2, selection.sampler(6)))), "duckdb" in sys.modules)"""
    pickled = pickle.dumps(bounded_lake.select("select sample_id from clips"))
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert output.strip() == b"3 False"


def in_forks(job, count):
    """What `job(number)` gives in each of several forked children that run at once."""
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    children = [
        context.Process(target=lambda n=n: queue.put((n, job(n))), daemon=True)
        for n in range(count)
    ]
    for child in children:
        child.start()
    results = dict(queue.get(timeout=60) for _ in children)
    for child in children:
        child.join()
    return [results[number] for number in range(count)]


def test_four_children_read_what_the_parent_has_opened(bounded_lake):
    dataset = bounded_lake.select().dataset()
    dataset[4]
    found = in_forks(lambda clip: {dataset[clip]["rgb"].tobytes() for _ in range(50)}, 4)
    assert found == [{coded_arrays(clip, 20)["rgb"][:8].tobytes()} for clip in range(4)]


def test_an_epoch_gives_a_workers_memory_no_cause_to_grow(tmp_path):
    """What the kernel counts depends on malloc and huge pages; benchmarks/training.py shows it."""
    clips = 100_000
    (tmp_path / "source").mkdir()
    np.save(tmp_path / "source/rgb.npy", np.ones((4, 1, 1, 3), np.uint8))
    rows = "".join(f"clip_{number}\n" for number in range(clips))
    (tmp_path / "source/clips.csv").write_text(f"sample_id\n{rows}")
    recipe = {"clips": {"files": ["clips.csv"]}, "streams": {"rgb": {"path": "'rgb.npy'"}}}
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake", recipe, catalog_only=True)
    # Converting every clip is slow, so the items share a few.
    fetched = lake.select()[:: clips // 50].fetch()
    dataset = fetched[np.arange(clips) % len(fetched)].dataset()

    # A fork copies the page of each Python object that it touches, so there is none an item.
    assert sum(1 for _ in pickletools.genops(pickle.dumps(dataset))) < 2000

    batches = np.random.default_rng(0).permutation(clips).reshape(-1, 250)
    dataset.read(batches[0])
    tracemalloc.start()
    try:
        for batch in batches:
            dataset.read(batch)
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 4 * clips
