"""What compiled code needs beyond numba: C functions, raw memory and an atomic counter.

The decoders are those inside numcodecs' wheel, and the CRC is ISA-L's, inside that of isal.
They are bound by name, not by address, so that compiled code can be cached. Pointers are integers.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import xxhash
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from cliplake.errors import MissingExtraError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_int, _word = types.int32, types.int64
_SOURCES_HASH = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
)


def compiled(function: _Function) -> _Function:
    """Compile a function that Python calls: without the GIL, and cached on disk if possible."""
    # numba watches only the function's own file, but its name is part of the cache's key.
    function.__qualname__ += f"_{_SOURCES_HASH}"
    try:
        return cast(_Function, numba.njit(function, cache=True, nogil=True, **_LEAN))
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return cast(_Function, numba.njit(function, nogil=True, **_LEAN))


def internal(function: _Function) -> _Function:
    """Compile a function that only compiled code calls."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_LEAN))


# Nothing here allocates, so there is nothing to count references to.
_LEAN: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _extension(package: str, module: str) -> ctypes.CDLL:
    """A package's extension module as a library, without the cost of importing the package."""
    parent = find_spec(package)
    spec = parent and PathFinder.find_spec(module, parent.submodule_search_locations)
    if not spec:
        raise MissingExtraError(f"{package} lacks its compiled part; install it from a wheel")
    return ctypes.CDLL(spec.origin)


def _bind(library: ctypes.CDLL, name: str, signature: Any) -> Callable[..., int]:
    try:
        address = ctypes.cast(library[name], ctypes.c_void_p).value
    except AttributeError:
        raise MissingExtraError(
            f"{library._name} does not export {name}; install that package from its PyPI wheel"
        ) from None
    llvmlite.binding.add_symbol(f"cliplake_{name}", address)
    return cast(Callable[..., int], types.ExternalFunction(f"cliplake_{name}", signature))


_libc = ctypes.CDLL(None)
_codecs = _extension("numcodecs", "blosc")
_crc = _extension("isal", "igzip_lib")
bind_codec = partial(_bind, _codecs)

open_file = _bind(_libc, "open", _int(_word, _int))
close_file = _bind(_libc, "close", _int(_int))
pread = _bind(_libc, "pread", _word(_int, _word, _word, _word))
preadv = _bind(_libc, "preadv", _word(_int, _word, _int, _word))
memcpy = _bind(_libc, "memcpy", _word(_word, _word, _word))
_crc32_iscsi = _bind(_crc, "crc32_iscsi", types.uint32(_word, _int, types.uint32))
lz4_decode = bind_codec("LZ4_decompress_safe", _int(_word, _word, _int, _int))
lz4_start = bind_codec("LZ4_decompress_safe_partial", _int(_word, _word, _int, _int, _int))
zstd_context = bind_codec("ZSTD_initStaticDCtx", _word(_word, _word))
zstd_begin = bind_codec("ZSTD_decompressBegin", _word(_word))
zstd_wanted = bind_codec("ZSTD_nextSrcSizeToDecompress", _word(_word))
zstd_continue = bind_codec("ZSTD_decompressContinue", _word(_word, _word, _word, _word, _word))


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


def _fetch_add(context: Any, address: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = _element(builder, arguments, 64)
        return builder.atomic_rmw("add", counter, arguments[2], "monotonic")

    return _word(_word, _word, _word), generate


fetch_add: Callable[[int, int, int], int] = intrinsic(_fetch_add)


def _trailing_zeros(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return _word(_word), generate


trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
