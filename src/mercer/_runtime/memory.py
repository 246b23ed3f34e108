"""Aligned arrays, and the refusal of a request that cannot fit in memory."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_CGROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@functools.cache
def physical_memory() -> float:
    """The machine's or the container's memory in bytes, or infinity where neither says."""
    sizes = [float("inf")]
    if "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        if ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes)):
            sizes.append(1024 * kilobytes.value)
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # It is missing, or says "max".
            sizes.append(int(path.read_text()))
    return min(sizes)


def _limit_files() -> Iterator[Path]:
    """The files that limit the memory of this process's control groups, and of their parents."""
    lines = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    own = [line.split(":", 2) for line in lines]
    groups = [path for _, kinds, path in own if not kinds or "memory" in kinds.split(",")]
    for group in (Path(path.lstrip("/")) for path in ["", *groups]):
        for folder in group, *group.parents:
            yield _CGROUPS / folder / "memory.max"  # In version 2 of cgroups, and then in 1.
            yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def require_memory(size: float, what: str, advice: str = "") -> None:
    """Raise `MemoryError` if `size` bytes are more than the machine has."""
    if size > physical_memory():
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{physical_memory() / 1e9:,.1f} GB. {advice}".strip()
        )


def aligned(count: int, dtype: type) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype)
