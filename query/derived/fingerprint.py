"""Identifying a user's function, so that only the same one resumes an interrupted `map`."""

import logging
import pickle
import site
import sys
import sysconfig
import threading
import uuid
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

log = logging.getLogger("cliplake")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_STATELESS = (type(threading.Lock()), type(threading.RLock()))


def fingerprint(function: object) -> str:
    """A hash of the code and of every value that it holds or names, model weights included.

    A function that cannot be hashed gets a new fingerprint each time.
    """
    hasher = xxhash.xxh3_128()
    try:
        _Describer(SimpleNamespace(write=hasher.update), protocol=5).dump(function)
    except Exception as error:  # pickling runs the objects' own code
        log.warning("this map cannot resume if it is interrupted: %s", error)
        return uuid.uuid4().hex
    return hasher.hexdigest()


class _Describer(pickle.Pickler):
    """Pickle names functions and classes, and so would miss an edit. This spells them out."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, _STATELESS):
            return "lock"
        if isinstance(value, ModuleType):
            return value.__name__, str(vars(value).get("__version__"))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, property):
            return [value.fget]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            # A pickled tensor holds its address in memory.
            content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), xxhash.xxh3_128_digest(content)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        is_wrapper = "__wrapped__" in getattr(value, "__dict__", ())
        if not (is_wrapper or isinstance(value, FunctionType | type)):
            return None
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, type):
            return _class_parts(value)
        # A decorator's object, such as a cache, which pickle would only name.
        return [type(value), vars(value)]


def _function_parts(function: FunctionType) -> list[object]:
    code, named = function.__code__, {}
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    if not code.co_filename.startswith(_LIBRARIES):
        names = sorted(set(_names(code)))
        named = {name: function.__globals__[name] for name in names if name in function.__globals__}
        modules = [value for value in (*held, *named.values()) if isinstance(value, ModuleType)]
        for module in modules:  # grows as submodules are found
            for name in names if _is_users(module) else ():
                named[f"{module.__name__}.{name}"] = value = vars(module).get(name)
                if isinstance(value, ModuleType) and value not in modules:
                    modules.append(value)
    return [code, function.__defaults__, function.__kwdefaults__, vars(function), held, named]


def _class_parts(kind: type) -> list[object]:
    if not _is_users(sys.modules.get(kind.__module__)):
        return [kind.__module__, kind.__qualname__]
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return [kind.__qualname__, kind.__bases__, members]


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    is_ours = module.__name__.partition(".")[0] == "cliplake"
    return bool(file) and not is_ours and not str(file).startswith(_LIBRARIES)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
