"""Kernels on strings of Unicode code points."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from mercer._data.patterns import Matrix, Patterns, PatternsLike, as_column
from mercer._operators.formula import Formula, Opaque, Quantity
from mercer.kernels._features import counted, counts_like, numbered
from mercer.kernels._kernel import Kernel
from mercer.kernels._subsequences import Text, diagonal, gram

_CODE_POINTS = 0x110000


def as_text(X: Patterns) -> Text:
    """The code points of a collection of strings, end to end."""
    strings = as_column(X, "strings")
    for string in strings:
        if not isinstance(string, str):
            raise ValueError(f"This kernel compares strings, but a pattern is {string!r:.60}.")
    letters = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), np.uint32)
    return Text(letters, np.cumsum([0, *map(len, strings)], dtype=np.int64))


def _substrings(
    text: Text, longest: int, vocabularies: list[np.ndarray], *, placed: bool
) -> Iterator[Matrix]:
    """For each length from 1 up, the counts of each string's substrings of that length.

    A substring is numbered by its last letter and the number of the prefix before that. The empty
    prefix is numbered 0, or if `placed` by its position, so that substrings in different places
    differ. The first text that is counted fills `vocabularies`.
    """
    count = len(text.starts) - 1
    rows = np.repeat(np.arange(count), np.diff(text.starts))
    last = np.arange(len(rows))
    numbers = last - text.starts[rows] if placed else np.zeros_like(last)
    for level in range(longest):
        keys, numbers = np.unique(numbers * _CODE_POINTS + text.letters[last], return_inverse=True)
        if level == len(vocabularies):
            vocabularies.append(keys)
        known = vocabularies[level]
        places, _ = numbered(keys, known)
        numbers = places[numbers]
        yield counted(rows, numbers, count, len(known))
        longer = last + 1 < text.starts[rows + 1]
        rows, last, numbers = rows[longer], last[longer] + 1, numbers[longer]


def _spelt(vocabularies: list[np.ndarray]) -> Iterator[list[tuple[int, str]]]:
    """For each length, the position and the letters of each substring that has a number."""
    shorter = None
    for keys in vocabularies:
        parts = (divmod(key, _CODE_POINTS) for key in keys.tolist())
        stems = [((n, "") if shorter is None else shorter[n], chr(letter)) for n, letter in parts]
        shorter = [(position, stem + letter) for (position, stem), letter in stems]
        yield shorter


class _OnSubstrings(Kernel):
    """An inner product of substring counts. Its features are those that the stored strings have."""

    is_psd = True
    _placed = False  # Whether substrings match only in the same position.

    def _weights(self) -> np.ndarray:
        """The weight of each length of substring, from 1 up."""
        raise NotImplementedError

    def _counts(self, X: Patterns, vocabularies: list | None) -> tuple[Matrix, list]:
        """The weighted counts of each length side by side, and the substrings that they count."""
        text, weights, vocabularies = as_text(X), self._weights(), vocabularies or []
        levels = _substrings(text, len(weights), vocabularies, placed=self._placed)
        parts = [F * b**0.5 for F, b in zip(levels, weights, strict=True) if b]
        return sparse.hstack(parts, "csr"), vocabularies

    def _columns(self, X: PatternsLike) -> Iterator[str | None]:
        """A name for each column of `_counts`, or None for those of unseen substrings."""
        levels = _spelt(self._counts(self._given(X), None)[1])
        for level in itertools.compress(levels, self._weights()):
            yield from (f"{letters} at {at}" if self._placed else letters for at, letters in level)
            yield None

    def features(self, X: PatternsLike, *, like: PatternsLike | None = None) -> Matrix:
        named = [name is not None for name in self._columns(X if like is None else like)]
        return super().features(X, like=like)[:, np.flatnonzero(named)]

    def feature_names(self, X: PatternsLike) -> list[str]:
        return [name for name in self._columns(X) if name is not None]

    def _declared(self) -> Formula:
        return Quantity("inner_product", lambda stored: counts_like(stored, self._counts))


class Spectrum(_OnSubstrings):
    """Shared substrings, k(s, t) = sum_u count(u in s) count(u in t), over all u of one length.

    Parameters
    ----------
    length : int
        The length of the substrings.

    Examples
    --------
    >>> Spectrum(2)(["banana"], ["nan", "cat"])
    array([[4., 0.]])

    References
    ----------
    Leslie, Eskin and Noble, The spectrum kernel, Pacific Symposium on Biocomputing (2002).
    """

    length: int = 3

    def _weights(self) -> np.ndarray:
        self._require_integer("length", 1)
        return np.append(np.zeros(self.length - 1), 1.0)


class WeightedDegree(_OnSubstrings):
    """Substrings shared in the same place, k(s, t) = sum_k b_k #{i : s[i:i+k] = t[i:i+k]}.

    Here k runs from 1 to d, the `degree`, and b_k = 2 (d - k + 1) / (d (d + 1)). Strings of
    different lengths are aligned at their first letters.

    Parameters
    ----------
    degree : int
        The length of the longest substrings.

    Examples
    --------
    >>> WeightedDegree(2)(["ACGT"], ["ACTT"]).round(4)
    array([[2.3333]])

    References
    ----------
    Raetsch and Sonnenburg, Accurate splice site detection for Caenorhabditis elegans, in Kernel
    Methods in Computational Biology (2004).
    """

    degree: int = 3
    _placed = True

    def _weights(self) -> np.ndarray:
        self._require_integer("degree", 1)
        return 2 * np.arange(self.degree, 0, -1) / (self.degree * (self.degree + 1))


class Subsequence(Kernel):
    """Shared subsequences, gaps allowed, k(s, t) = sum decay^(span in s + span in t).

    The sum is over all ways in which the same `length` letters occur in order in both strings.
    A pair costs length |s| |t| steps.

    Parameters
    ----------
    length : int
        The length of the subsequences.
    decay : float in (0, 1]
        A smaller one penalises gaps more.

    Examples
    --------
    >>> Subsequence(length=2, decay=0.5)(["cat"], ["car", "cut"])
    array([[0.0625  , 0.015625]])

    References
    ----------
    Lodhi, Saunders, Shawe-Taylor, Cristianini and Watkins, Text classification using string
    kernels, JMLR 2 (2002).
    """

    length: int = 3
    decay: float = 0.5
    is_psd = True
    _limits = {"decay": (0.0, 1.0)}

    def _declared(self) -> Formula:
        self._require_integer("length", 1)
        self._require_number("decay", above=0)
        self._require(self.decay <= 1, "decay", "at most 1")
        return Opaque(
            lambda X, Y: gram(as_text(X), as_text(Y), self.length, self.decay),
            lambda X: diagonal(as_text(X), self.length, self.decay),
        )
