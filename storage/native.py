"""What compiled code needs beyond numba: C functions, raw memory and atomic words.

C functions are bound by name, not by address, so that code can be cached. Pointers are integers.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from cliplake.storage.machine_code import link, sources_hash

_Function = TypeVar("_Function", bound=Callable[..., Any])
_int, _word = types.int32, types.int64


def compiled(function: _Function, *, reorder_sums: bool = False) -> _Function:
    """Compile a function that Python calls: without the GIL, and cached on disk if possible.

    With `reorder_sums`, floats may be added in any order, which lets their sums use vectors.
    """
    # numba watches only the function's own file, but its name is part of the cache's key.
    function.__qualname__ += f"_{sources_hash()}"
    options = {**_LEAN, "nogil": True, "fastmath": {"reassoc"} if reorder_sums else False}
    try:
        return cast(_Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return cast(_Function, numba.njit(function, **options))


def internal(function: _Function) -> _Function:
    """Compile a function that only compiled code calls."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_LEAN))


def part(function: _Function) -> _Function:
    """Compile a part of a program for `machine_code.load`, which optimises the whole once.

    numba would optimise each part again for every caller above it.
    """
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_LEAN, **_AS_PART))


_AS_PART = {"_dbg_optnone": True, "no_rewrites": True}
# Nothing here allocates, so there is nothing to count references to.
_LEAN: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def c_function(function: Any) -> Any:
    """A `part` that takes two integers, compiled to be called as C functions are."""
    options = {"error_model": "numpy", "_nrt": False, **_AS_PART}
    return numba.cfunc(_word(_word, _word), **options)(function.py_func)


def bind(library: str, name: str, signature: Any) -> Callable[..., int]:
    return cast(Callable[..., int], types.ExternalFunction(link(library, name), signature))


_libc, _codec = partial(bind, "libc"), partial(bind, "numcodecs")
open_file = _libc("open", _int(_word, _int))
close_file = _libc("close", _int(_int))
pread = _libc("pread", _word(_int, _word, _word, _word))
preadv = _libc("preadv", _word(_int, _word, _int, _word))
memcpy = _libc("memcpy", _word(_word, _word, _word))
lock = _libc("pthread_mutex_lock", _int(_word))
unlock = _libc("pthread_mutex_unlock", _int(_word))
wait = _libc("pthread_cond_wait", _int(_word, _word))
signal = _libc("pthread_cond_signal", _int(_word))
yield_core = _libc("sched_yield", _int())
sleep_us = _libc("usleep", _int(_int))
_crc32_iscsi = bind("isal", "crc32_iscsi", types.uint32(_word, _int, types.uint32))
lz4_decode = _codec("LZ4_decompress_safe", _int(_word, _word, _int, _int))
lz4_start = _codec("LZ4_decompress_safe_partial", _int(_word, _word, _int, _int, _int))
zstd_context = _codec("ZSTD_initStaticDCtx", _word(_word, _word))
zstd_begin = _codec("ZSTD_decompressBegin", _word(_word))
zstd_wanted = _codec("ZSTD_nextSrcSizeToDecompress", _word(_word))
zstd_continue = _codec("ZSTD_decompressContinue", _word(_word, _word, _word, _word, _word))

if sys.platform == "linux":
    _advise = _libc("posix_fadvise", _int(_int, _word, _word, _int))
    _usage = _libc("getrusage", _int(_int, _word))
    _WILL_NEED, _THIS_THREAD, _BLOCKS_READ = os.POSIX_FADV_WILLNEED, 1, 11

    @internal
    def will_need(descriptor: int, start: int, size: int) -> None:
        _advise(descriptor, start, size, _WILL_NEED)

    @internal
    def disk_reads(room: int) -> int:
        """How much this thread has had from disks so far. `room` is for a `struct rusage`."""
        _usage(_THIS_THREAD, room)
        return load64(room, _BLOCKS_READ)

else:

    @internal
    def will_need(descriptor: int, start: int, size: int) -> None:
        """Only Linux takes such advice."""

    @internal
    def disk_reads(room: int) -> int:
        return 0


_OBJECT_HEAD_BYTES = object.__basicsize__


@internal
def array_data(array: int) -> int:
    """The address of a NumPy array's values, from its `id`, as NumPy's `PyArray_DATA` finds it."""
    return load64(array + _OBJECT_HEAD_BYTES, 0)


@internal
def address(array: NDArray[Any]) -> int:
    return numba.int64(array.ctypes.data)  # type: ignore[no-any-return]


@internal
def crc32c(source: int, size: int) -> int:
    return numba.int64(_crc32_iscsi(source, size, 0xFFFFFFFF)) ^ 0xFFFFFFFF  # type: ignore[no-any-return]


@internal
def least(one: int, other: int) -> int:
    """`min`, whose version in numba is slow to compile."""
    return one if one < other else other


def _element(builder: Any, arguments: Any, bits: int) -> Any:
    """The pointer that an intrinsic's first two arguments, an address and an index, stand for."""
    pointer = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
    return builder.gep(pointer, [arguments[1]])


def _accessors(bits: int) -> tuple[Callable[[int, int], int], Callable[[int, int, int], None]]:
    """`load(address, index)` and `store(address, index, value)` for unsigned, unaligned numbers."""

    def load(context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = builder.load(_element(builder, arguments, bits), align=1)
            return builder.zext(value, ir.IntType(64))

        return _word(_word, _word), generate

    def store(context: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            value = builder.trunc(arguments[2], ir.IntType(bits))
            builder.store(value, _element(builder, arguments, bits), align=1)

        return types.void(_word, _word, _word), generate

    return intrinsic(load), intrinsic(store)


load8, store8 = _accessors(8)
load16, store16 = _accessors(16)
load32, store32 = _accessors(32)
load64, store64 = _accessors(64)


def _atomic(operation: str) -> Callable[[int, int, int], int]:
    """`change(address, index, value)` for a word that threads share; it gives the old value."""

    def change(context: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = _element(builder, arguments, 64)
            return builder.atomic_rmw(operation, word, arguments[2], "seq_cst")

        return _word(_word, _word, _word), generate

    return cast(Callable[[int, int, int], int], intrinsic(change))


fetch_add, exchange = _atomic("add"), _atomic("xchg")


VECTOR_BYTES, STRIDE_BYTES = 64, 256


def copier(size: int) -> Callable[[int, int], int]:
    """`copy(target, source)`, which moves `size` bytes, a vector at a time, and gives `size`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = min(size, VECTOR_BYTES)
        for start in range(0, size, width):
            target, source = (_vector_at(builder, at, start, width) for at in arguments)
            builder.store(builder.load(source, align=1), target, align=1)
        return ir.IntType(64)(size)

    return _of_two_addresses(generate)


def repeater(period: int) -> Callable[[int, int], int]:
    """`repeat(target, source)`, which writes up to STRIDE_BYTES of the first `period` at `source`.

    It reads 16 bytes there, and gives how many of those that it wrote are whole periods.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pattern = builder.load(_vector_at(builder, arguments[1], 0, 16), align=1)
        lanes = ir.VectorType(ir.IntType(32), VECTOR_BYTES)(
            [n % period for n in range(VECTOR_BYTES)]
        )
        vector = builder.shuffle_vector(pattern, pattern, lanes)
        step, count = VECTOR_BYTES // period * period, STRIDE_BYTES // VECTOR_BYTES
        for start in range(0, count * step, step):
            builder.store(vector, _vector_at(builder, arguments[0], start, VECTOR_BYTES), align=1)
        return ir.IntType(64)(count * step)

    return _of_two_addresses(generate)


def _vector_at(builder: Any, address: Any, start: int, width: int) -> Any:
    vector = ir.VectorType(ir.IntType(8), width)
    return builder.inttoptr(builder.add(address, ir.IntType(64)(start)), vector.as_pointer())


def _of_two_addresses(generate: Callable[..., Any]) -> Callable[[int, int], int]:
    def typed(context: Any, target: Any, source: Any) -> Any:
        return _word(_word, _word), generate

    return cast(Callable[[int, int], int], intrinsic(typed))


def _trailing_zeros(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return _word(_word), generate


trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
