"""Compiled code that later processes load without numba, whose import takes a third of a second.

It calls C functions by name: the decoders inside numcodecs' wheel, ISA-L's CRC inside that of isal,
and the C library's.
"""

import ctypes
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import xxhash

from cliplake.errors import MissingExtraError

_EXTENSIONS = {"numcodecs": "blosc", "isal": "igzip_lib"}
_CHECKSUM_BYTES = 16
_engines: list[object] = []  # each owns the memory of its code


@cache
def sources_hash() -> str:
    """Changes with anything that compiled code is made from."""
    package = Path(__file__).parent
    paths = [*package.glob("*.py"), *package.glob("read/**/*.py"), *package.glob("write/*.py")]
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(paths)))


def link(library: str, name: str) -> str:
    """Make a C function known to compiled code; gives the symbol that stands for it."""
    symbol = f"cliplake.{library}.{name}"
    _link(symbol)
    return symbol


def load(module: str, function: str) -> int:
    """The address of a C function `int64 (int64, int64)`, made from a `native.part`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # not every system tells
        features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu, features, opt=2, jit=True
    )
    key = " ".join([module, sources_hash(), sys.version, llvmlite.__version__, cpu, features])
    name = f"{function}-{xxhash.xxh3_64_hexdigest(key.encode())}.code"
    content = _cached(name)
    if content is None:
        content = _compile(module, function, machine)
        _keep(name, content)

    symbols, _, code = content.partition(b"\n")
    entry, *called = symbols.decode().split()
    for symbol in called:
        _link(symbol)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(entry))


def _compile(module: str, function: str, machine: llvm.TargetMachine) -> bytes:
    """A line with the entry's symbol and those that it calls, and then the object code."""
    compiled = import_module("cliplake.storage.native").c_function(
        getattr(import_module(module), function)
    )
    # The parts come marked as not to be optimised, and LLVM allows no empty list of marks.
    code = llvm.parse_assembly(compiled.inspect_llvm().replace("noinline optnone", "nounwind"))
    for defined in code.functions:
        if not defined.is_declaration and defined.name != compiled.native_name:
            defined.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False  # it takes long, and gains these loops nothing
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(code, passes)
    called = []
    for value in (*code.functions, *code.global_variables):
        if value.is_declaration and not value.name.startswith("llvm."):
            if not value.name.startswith("cliplake."):
                # numba's runtime only reports exceptions, and this code raises none.
                value.name = f"cliplake.libc.abort.{value.name}"
            called.append(value.name)
    return f"{compiled.native_name} {' '.join(called)}\n".encode() + bytes(
        machine.emit_object(code)
    )


def _folders() -> Iterator[Path]:
    """Where numba keeps its own cache."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "cliplake")
    else:
        yield Path(__file__).with_name("__pycache__")
    with suppress(RuntimeError):  # a user without a home
        yield Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "numba", "cliplake").expanduser()


def _cached(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if xxhash.xxh3_128_digest(stored[_CHECKSUM_BYTES:]) == stored[:_CHECKSUM_BYTES]:
                return stored[_CHECKSUM_BYTES:]
    return None


def _keep(name: str, content: bytes) -> None:
    """With nowhere to write, each process compiles."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"{uuid.uuid4().hex}.draft"
            draft.write_bytes(xxhash.xxh3_128_digest(content) + content)
            draft.replace(folder / name)
            return


def _link(symbol: str) -> None:
    library, name = symbol.split(".")[1:3]
    try:
        address = ctypes.cast(_library(library)[name], ctypes.c_void_p).value
    except AttributeError:
        raise MissingExtraError(
            f"{library} does not export {name}; install that package from its PyPI wheel"
        ) from None
    llvm.add_symbol(symbol, address)


@cache
def _library(package: str) -> ctypes.CDLL:
    """A package's extension module as a library, without the cost of importing the package."""
    if package == "libc":
        return ctypes.CDLL(None)
    parent = find_spec(package)
    spec = parent and PathFinder.find_spec(_EXTENSIONS[package], parent.submodule_search_locations)
    if not spec:
        raise MissingExtraError(f"{package} lacks its compiled part; install it from a wheel")
    return ctypes.CDLL(spec.origin)
