"""The hashes that name results: of plain settings, and of a live object's code and state."""

import hashlib
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor

from model_zoo.python_files import OURS, source_digest

LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "__doc__")


def digest(*parts: Any) -> str:
    """Of settings, and of other hashes."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)


def fingerprint(value: Any) -> str:
    """Of any object, alike in every process. It reads compiled code, since a notebook has no source file."""
    return hashlib.sha256(repr(_content(value, {})).encode()).hexdigest()


def _content(value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
    """Plain data that differs whenever the value does. An object met again is only its number in `seen`."""
    if value is None or isinstance(value, str | bytes | int | float | Enum):
        return repr(value)
    if id(value) in seen:
        return seen[id(value)][0]
    if not isinstance(value, tuple | frozenset):  # Whether equal ones are one object is an accident.
        seen[id(value)] = len(seen), value  # Kept alive, so that no other object gets its id.
    parts = [_content(part, seen) for part in _parts(value)]
    return type(value).__name__, sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, Tensor):
        yield value.detach().cpu().double().numpy()
    elif isinstance(value, np.ndarray | np.generic):
        yield from (str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest())
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, property):
        yield value.fget
    elif inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        yield from (value.__func__, getattr(value, "__self__", None))
    elif inspect.ismodule(value):
        file = Path(getattr(value, "__file__", None) or "")
        yield _library(value.__name__) or (source_digest(file) if file.is_file() else value.__name__)
    elif inspect.isfunction(value) or inspect.isclass(value):
        yield from _code(value)
    else:
        yield type(value)
        try:  # What a copy would be made from.
            yield from (list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4))
        except TypeError:
            yield getattr(value, "__qualname__", None)


def _code(value: Any) -> Iterator[Any]:
    """A library's code goes by its name and version, the user's by its content and all that it names."""
    yield from (value.__qualname__, library := _library(value.__module__))
    if inspect.isfunction(value):
        yield [cell.cell_contents for cell in value.__closure__ or ()]
    if library:
        return
    if inspect.isclass(value):
        yield from (value.__bases__, {k: v for k, v in vars(value).items() if k not in BOOKKEEPING})
    else:
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()


def _library(module: str | None) -> str | None:
    """The module's name and its package's version, if it is installed and not the user's own."""
    name = (module or "").partition(".")[0]
    package = sys.modules.get(name)
    is_installed = (getattr(package, "__file__", None) or "").startswith(LIBRARY_FOLDERS)
    if name in (*sys.stdlib_module_names, *OURS) or (is_installed and name != "__main__"):
        return f"{module} {getattr(package, '__version__', '')}"
    return None
