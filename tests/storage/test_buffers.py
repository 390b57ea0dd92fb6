"""Memory is recycled, but never while anything can still see it."""

import gc
import tracemalloc

import numpy as np
import pytest

from cliplake.storage import buffers

SHAPE = (512, 1024)


def test_memory_that_was_let_go_is_used_again():
    gc.collect()  # or another test's arrays might be let go in between
    first = buffers.empty(SHAPE, "u1")
    first[:] = 7
    del first
    distraction = np.zeros(SHAPE, "u1")
    assert (buffers.empty(SHAPE, "u1") == 7).all()
    assert not distraction.any()


def as_tensor(array):
    return pytest.importorskip("torch").from_numpy(array)[3:]


@pytest.mark.parametrize(
    "hold",
    [
        lambda array: array,
        lambda array: array[5:][::2].T,
        lambda array: array.view("i1"),
        lambda array: memoryview(array),
        lambda array: np.from_dlpack(array[1]),
        as_tensor,
    ],
)
def test_memory_that_is_held_is_left_alone(hold):
    array = buffers.empty(SHAPE, "u1")
    array[:] = 1
    held = hold(array)
    del array
    others = [buffers.empty(SHAPE, "u1") for _ in range(20)]
    for other in others:
        other[:] = 2
    assert (np.asarray(held) == 1).all()


@pytest.mark.parametrize("dtype", ["?", ">f4", "M8[ms]", "U3", "S2", "O"])
def test_dtype_and_shape_are_those_asked_for(dtype):
    array = buffers.empty(SHAPE, dtype)
    assert (array.dtype, array.shape, array.flags.carray) == (np.dtype(dtype), SHAPE, True)


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "IDLE_BYTES", 4 << 20)
    tracemalloc.start()
    try:
        arrays = [buffers.empty((1 << 20,), "u1") for _ in range(30)]
        del arrays
        assert tracemalloc.get_traced_memory()[0] <= 4 << 20
    finally:
        tracemalloc.stop()
