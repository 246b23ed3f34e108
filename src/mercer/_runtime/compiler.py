"""Compilation, and a disk cache that cannot serve the wrong machine code.

Numba's own cache keeps an index per function, which processes that compile at once can corrupt,
and it does not notice a change in a callee. Here each specialisation is one file, named by a hash
of all that its code depends on and renamed into place whole, so there is no index to race on. A
checksum guards it, because damaged machine code would crash every process that loaded it.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import os
import pickle
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import caching, codegen, compiler, config, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import user_cache_dir

from mercer._runtime import target
from mercer._runtime.files import replacing
from mercer._runtime.forks import fork_waits_for

LOG = logging.getLogger("mercer.compile")

# Without Numba's runtime nothing is allocated or reference-counted: callers pass the workspace.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Machine code that nothing has loaded for this many seconds is deleted.
_UNUSED = 30 * 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size

fork_waits_for(global_compiler_lock._lock)
fork_waits_for(ffi.lib._lock._lock)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    It may be one that is also `inlined`.
    """
    function = getattr(function, "py_func", function)
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    if not config.DISABLE_JIT:
        dispatcher._cache = _DiskCache(function)
    return dispatcher


def linked(function: Callable[..., int]) -> Callable[..., int]:
    """Compile a function that is called only at its `entry_point`. It is cached on disk."""
    dispatcher: Any = numba.njit(no_cpython_wrapper=True, pipeline_class=_Compiler, **_OPTIONS)(
        function
    )
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step that only compiled functions call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _StepCompiler}
    return numba.njit(**options, **_OPTIONS)(function)


class _Library(codegen.JITCodeLibrary):
    """One optimisation pass without LLVM's vectorisers, which only bloat explicit SIMD."""

    def _optimize_final_module(self) -> None:
        options = {"loop_vectorize": False, "slp_vectorize": False}
        passes, builder = self._codegen._module_pass_manager(**options)
        passes.run(self._final_module, builder)


class _StepLibrary(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into its callers.

    Numba would optimise and assemble each step again at every level of nesting, which takes
    longer than all the rest of the compilation.
    """

    def _optimize_functions(self, module: object) -> None:
        module.data_layout = self._codegen._data_layout  # type: ignore[attr-defined]

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # There is no machine code, so there is nowhere to record its Python environment.
        self._codegen = types.SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Compiler(compiler.Compiler):
    library: type = _Library

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # Numba makes so many objects that searching them takes much of its time.
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class _StepCompiler(_Compiler):
    library = _StepLibrary


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A read-only C-ordered view, so that writable and read-only inputs share machine code."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def cache_folder() -> Path:
    """Where machine code is kept: under `NUMBA_CACHE_DIR` if that is set."""
    return Path(config.CACHE_DIR, "mercer") if config.CACHE_DIR else Path(user_cache_dir("mercer"))


@functools.cache
def _digest(folder: Path, marker: bytes = b"") -> str:
    """A hash of the source files below `folder` that hold `marker`."""
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(source for source in sources if marker in source)).hexdigest()


class _DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, context: Any) -> Path:
        # A compiled function may use this package, its own, and any other compiled function.
        runtime, own = Path(__file__).parent, Path(self._function.__code__.co_filename).parent
        key = (
            (_digest(runtime), _digest(own), _digest(runtime.parent, __name__.encode())),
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
