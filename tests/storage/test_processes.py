"""Reading beside threads, across forks, under Ctrl-C, and with few descriptors."""

import dataclasses
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cliplake.storage.read.zarr_reader import ZarrReader
from tests.storage.arrays import Written, assert_same, video

PRELUDE = """
import os, pickle, resource, signal, sys, threading, time
import numpy as np
reader, clip = pickle.load(sys.stdin.buffer)
def read(array, **options):
    return reader.read(array, np.tile(np.arange(len(clip)), (len(array), 1)), **options)
"""


def run(script, reader, clip):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, input=pickle.dumps((reader, clip)), capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode().split()


def copies(written, count):
    """A reader of many arrays, each a link to the one that was written."""
    [array] = written.arrays
    arrays = [dataclasses.replace(array, path=f"{array.path}-{n}") for n in range(count)]
    for copy in arrays:
        written.store.local_path(copy.path).symlink_to(written.store.local_path(array.path))
    return ZarrReader(written.store, arrays)


def test_one_reader_serves_many_threads(tmp_path):
    clip = video(0, (16, 128, 128, 3))
    reader = copies(Written(tmp_path, [clip]), 40)

    def read(seed):
        random = np.random.default_rng(seed)
        rows = random.integers(16, size=(24, 3))
        assert_same(reader.read(random.integers(40, size=24), rows), clip[rows])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read, range(60)))


def test_forked_children_and_exit_handlers_read(tmp_path):
    clip = video(0, (32, 256, 256, 3))
    script = """
import atexit, warnings
warnings.simplefilter("ignore", DeprecationWarning)
held = read([0])
read([0])
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if (read([0, 0]) == clip).all() and (held == clip).all() else 1)
print(os.wait()[1])
atexit.register(lambda: print((read([0]) == clip).all()))
"""
    assert run(script, Written(tmp_path, [clip]).reader, clip) == ["0", "True"]


def test_more_arrays_than_descriptors(tmp_path):
    clip = video(0, (2, 5))
    script = """
assert not {"numba", "zarr", "duckdb", "polars"} & set(sys.modules)
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
print((read(np.arange(1000)) == clip).all(), "numba" in sys.modules)
"""
    written = Written(tmp_path, [clip])
    written.clip(0)  # compiled once, the loop needs no numba
    assert run(script, copies(written, 1000), clip) == ["True", "False"]


def test_ctrl_c_stops_a_long_read(tmp_path):
    clip = np.ones((64, 512, 512), "u1")
    script = """
read([0])
out = np.zeros((1000, 64), "u1")
from cliplake.storage.read import batch
plan, run = batch.compiled_calls()
def one_turn(*arguments):
    status = run(*arguments)
    signal.raise_signal(signal.SIGINT)
    return status
batch.compiled_calls = lambda: (plan, one_turn)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    read(np.arange(1000), within=(511, 511), out=out)
except KeyboardInterrupt:
    done, batch.compiled_calls = out.sum(), lambda: (plan, run)
    print(done < out.size, (read([0]) == clip).all(), out.sum() == done)
"""
    reader = copies(Written(tmp_path, [clip], ("zstd", 7, 1)), 1000)
    assert run(script, reader, clip) == ["True"] * 3
