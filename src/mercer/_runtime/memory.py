"""Aligned arrays, and the refusal of a request that cannot fit in memory."""

import functools
import os

import numpy as np


@functools.cache
def physical_memory() -> float:
    """The machine's memory in bytes, or infinity where the system does not say."""
    if "SC_PHYS_PAGES" not in getattr(os, "sysconf_names", ()):
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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
