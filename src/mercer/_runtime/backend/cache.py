"""A disk cache that cannot serve the wrong machine code.

Numba's own cache keeps an index per function, which processes that compile at once can corrupt,
and it does not notice a change in a callee. Here each specialisation is one file, named by a hash
of all that its code depends on and renamed into place whole, so there is no index to race on. A
checksum guards it, because damaged machine code would crash every process that loaded it.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize
from numba.misc.appdirs import user_cache_dir

from mercer._runtime import target
from mercer._runtime.outputs import replacing

LOG = logging.getLogger("mercer.compile")

# Machine code that nothing has loaded for this many seconds is deleted.
_UNUSED = 30 * 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Where machine code is kept: under `NUMBA_CACHE_DIR` if that is set."""
    own = Path(config.CACHE_DIR, "mercer") if config.CACHE_DIR else Path(user_cache_dir("mercer"))
    # A container's user may have no home at all. Nothing can be written below the null device.
    return Path(os.devnull, "mercer") if own.parts[0] == "~" else own


def writable_folder() -> Path:
    """The cache's folder, for a caller to whom it matters that code is kept."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(probe := folder / f"{os.getpid()}.probe"):
            pass
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(
            f"Machine code cannot be kept in {folder}: {error.strerror}. Set NUMBA_CACHE_DIR to a "
            "folder that can be written."
        ) from None
    return folder


@functools.cache
def _digest(folder: Path, marker: bytes = b"") -> str:
    """A hash of the source files below `folder` that hold `marker`."""
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(source for source in sources if marker in source)).hexdigest()


class DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, context: Any) -> Path:
        # A compiled function may use this package, its own, and any other compiled function.
        runtime = Path(target.__file__).parent
        own = Path(self._function.__code__.co_filename).parent
        key = (
            (_digest(runtime), _digest(own), _digest(runtime.parent, b"_runtime.compiler")),
            (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
            config.BOUNDSCHECK,
            (context.codegen().magic_tuple(), target.PANEL_BYTES, target.STRIP_BYTES),
            (self._function.__module__, str(signature)),
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return cache_folder() / f"{self._function.__name__}-{digest}.bin"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        path, content = self._path(sig, target_context), b""
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            os.utime(path)  # It is still in use.
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, payload):
            LOG.info("compiling %s", self._function.__name__)
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        path, payload = self._path(sig, cres.target_context), serialize.dumps(cres._reduce())
        with contextlib.suppress(OSError):  # With nowhere to write, each process compiles anew.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(_checksum(path, payload) + payload)
            _prune(path.parent)


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name too, so that sound code for another signature is refused."""
    return hashlib.sha256(path.name.encode() + payload).digest()


@functools.cache
def _prune(folder: Path) -> None:
    """Delete what earlier versions, other CPUs and killed processes have left."""
    for path in *folder.glob("*.bin"), *folder.glob(".*.part"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _UNUSED:
                path.unlink()
