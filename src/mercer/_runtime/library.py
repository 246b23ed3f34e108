"""The shared library that holds all of mercer's machine code for this CPU."""

import ctypes
import functools
import hashlib
import json
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from mercer._runtime import target

PACKAGE = Path(__file__).parents[1]
_REBUILD = (
    "In a clone, `uv run` rebuilds it, or else `uv sync --reinstall-package mercer`. Anywhere "
    "else, install mercer again."
)


class Mismatch(TypeError):
    """The arguments of a call are not as any of its signatures declares."""


#: What an entry needs of Python. It is given their addresses, so one library serves every Python.
OBJECTS = {"ndarray": np.ndarray, "Mismatch": Mismatch, "IndexError": IndexError}
FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyType_IsSubtype", "PyObject_IsTrue"),
    *("PyLong_AsLongLong", "PyFloat_AsDouble", "PyErr_Occurred", "PyErr_Clear", "PyErr_SetString"),
    *("PyEval_SaveThread", "PyEval_RestoreThread"),
)
#: The size of an object's header, and then those addresses.
PYTHON = struct.pack(
    f"{1 + len(OBJECTS) + len(FUNCTIONS)}P",
    object.__basicsize__,
    *map(id, OBJECTS.values()),
    *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in FUNCTIONS),
)


def digests(files: Iterable[str]) -> dict[str, str]:
    """Those of some of the package's files. A frozen application has none of them."""
    paths = {name: PACKAGE / name for name in files if (PACKAGE / name).exists()}
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items()}


@functools.cache
def _library() -> ctypes.PyDLL:
    path = target.library_path(target.CPU)
    if not path.exists():
        raise ImportError(f"mercer's machine code is missing: there is no {path}. {_REBUILD}")
    loaded = ctypes.PyDLL(str(path))
    loaded.sources.restype = ctypes.c_char_p
    built_from = json.loads(loaded.sources())
    for name, digest in digests(built_from).items():
        if digest != built_from[name]:
            raise ImportError(f"{name} has changed since {path} was built from it. {_REBUILD}")
    return loaded


def entry(symbol: str, result: type | None) -> Callable[[bytes, object], object]:
    """The function that takes `PYTHON`, and a tuple of arguments to check."""
    try:
        function = _library()[symbol]
    except AttributeError:
        raise ImportError(f"mercer's machine code lacks {symbol}. {_REBUILD}") from None
    function.argtypes = ctypes.c_char_p, ctypes.py_object
    function.restype = result and (ctypes.c_double if result is float else ctypes.c_int64)
    return function
