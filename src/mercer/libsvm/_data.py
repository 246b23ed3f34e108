"""LIBSVM's data format: a label, then index:value pairs in rising order, on each line."""

import io
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from mercer._files import reading

#: A weight vector with this many features takes 270 MB.
LARGEST_INDEX = 2**25


class Data(NamedTuple):
    """Column j of X is the file's index j, so no index base is ever guessed."""

    X: Any
    y: np.ndarray
    lines: np.ndarray


def parse(lines: list[str], source: Any, first: int = 1) -> Data:
    """Read lines that start at line `first` of `source`. Blank ones and comments are skipped."""
    text = "\n".join(line.strip() for line in lines)
    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        _name_the_fault(lines, source, first, error)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all() and X.shape[1] <= LARGEST_INDEX + 1):
        _name_the_fault(lines, source, first, None)
    numbers = [first + at for at, line in enumerate(lines) if line.strip()[:1] not in ("", "#")]
    return Data(sparse.csr_array(X), y, np.array(numbers, int))


def _name_the_fault(lines: list[str], source: Any, first: int, error: Any) -> NoReturn:
    for number, line in enumerate(lines, first):
        last = -1
        for place, token in enumerate(line.split("#")[0].split()):
            index, _, value = token.partition(":") if place else ("", "", token)
            if place == 1 and index == "qid":
                continue
            if fault := _fault(index if place else None, value, last):
                raise ValueError(f"{source}, line {number}: {token[:40]!r} {fault}.")
            last = int(index) if place else last
    raise ValueError(f"{source} is not in LIBSVM's format: {str(error)[:100]!r}.")


def _fault(index: str | None, value: str, last: int) -> str | None:
    try:
        finite, position = math.isfinite(float(value.encode())), int((index or "0").encode())
    except ValueError:
        return "is not a numeric label" if index is None else "is not of the form index:value"
    if not finite:
        return "is not a finite number"
    if index is None:
        return None
    if not (index and 0 <= position <= LARGEST_INDEX):
        return f"has an index outside the limits of 0 to {LARGEST_INDEX:,}"
    return f"follows index {last}, but indices must rise" if position <= last else None


def chunks(path: Any, size: int | None, encoding: str | None = None) -> Iterator[Data]:
    """The rows of a file, `size` lines at a time."""
    first, rows = 1, 0
    with reading(path, encoding) as file:
        while lines := list(itertools.islice(file, size)):
            data = parse(lines, path, first)
            first, rows = first + len(lines), rows + len(data.y)
            if len(data.y):
                yield data
    if not rows:
        raise ValueError(f"{path} has no rows.")


def read(path: Any) -> Data:
    (data,) = chunks(path, None)
    return data


def widened(X: Any, width: int) -> Any:
    """X with columns of zeros added, or its last ones cut off."""
    X = X[:, :width] if X.shape[1] > width else X
    return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


def from_one(X: Any, source: Any, n_features: int | None) -> Any:
    """The columns for indices 1 and up."""
    if X[:, :1].count_nonzero():
        raise ValueError(f"{source} uses the index 0, but features are numbered from 1.")
    if n_features is not None and n_features < X.shape[1] - 1:
        raise ValueError(f"{source} has {X.shape[1] - 1} features, more than {n_features}.")
    return widened(X[:, 1:], n_features or max(X.shape[1] - 1, 1))


def read_data(path: str | os.PathLike, *, n_features: int | None = None) -> tuple[Any, np.ndarray]:
    """Read a data file, which may be compressed, as a CSR array X and labels y.

    Index j is column j - 1. A fault is a `ValueError` that names its line and token.
    """
    data = read(path)
    return from_one(data.X, path, n_features), data.y


def number(value: float) -> str:
    """The shortest text that reads back as the same float."""
    return repr(float(value) + 0.0).removesuffix(".0")


def format_rows(heads: Any, X: Any) -> Iterator[str]:
    """A line for each row: the numbers in its row of `heads`, then its index:value pairs."""
    indices, values = X.indices.tolist(), X.data.tolist()
    for head, start, end in zip(heads.tolist(), X.indptr, X.indptr[1:], strict=False):
        pairs = (f"{indices[at]}:{number(values[at])}" for at in range(start, end))
        yield " ".join([*map(number, head), *pairs]) + " \n"
