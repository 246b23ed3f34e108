"""Long work in pieces, which bounds its memory and lets Ctrl-C in."""

from collections.abc import Iterator

from mercer._runtime.threads import checkpoint

#: A generic reduction reads blocks of this many values: 32 MB.
BLOCK_VALUES = 1 << 22


def batches(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `range(count)`, with a chance to answer Ctrl-C before each."""
    size = max(size, 1)
    for start in range(0, count, size):
        checkpoint()
        yield slice(start, min(start + size, count))
