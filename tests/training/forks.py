"""Forked readers. As a script: how far two workers' private memory grows over a pickled dataset."""

import multiprocessing
import pickle
import sys

import numpy as np
import psutil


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


def private_bytes():
    """Without mapped files, whose pages turn private whenever another process lets go of them."""
    return sum(m.private_dirty for m in psutil.Process().memory_maps() if m.path.startswith("["))


def growth_bytes(dataset, barrier):
    order, sizes = np.random.default_rng(0).permutation(len(dataset)), []
    # As many reads of a few items come first, while malloc works through the parent's free heap.
    for part in (order % 1000, order):
        for first in range(0, len(part), 256):
            dataset.read(part[first : first + 256])
        sizes.append(private_bytes())
        barrier.wait()  # what the two share would turn private if one ended first
    return sizes[1] - sizes[0]


if __name__ == "__main__":
    dataset = pickle.load(sys.stdin.buffer)
    dataset[0]
    barrier = multiprocessing.get_context("fork").Barrier(2)
    print(max(in_forks(lambda _: growth_bytes(dataset, barrier), 2)))
