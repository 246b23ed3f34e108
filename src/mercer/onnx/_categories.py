"""Finding a category by its text in a graph, whatever its case and spaces.

ONNX cannot tidy text without a locale, but it can match regular expressions. One of them for each
bit of a category's number accepts all the categories that have that bit.
"""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from mercer._tables.read import cells
from mercer.onnx._tensor import Tensor

#: The first version of ONNX's operators that has regular expressions.
OPSET = 20
# RE2 bounds the size of one expression.
_ALTERNATIVES = 500
_SPACE = r"[\s\pZ]"


def _letter(letter: str) -> str:
    """One with an accent may also come as a plain letter and a combining mark."""
    if letter in string.punctuation:  # RE2 would refuse some of Python's other escapes.
        return "\\" + letter
    apart = unicodedata.normalize("NFD", letter)
    return letter if apart == letter else f"(?:{letter}|{''.join(map(_letter, apart))})"


def _spelt(text: str) -> str:
    return f"{_SPACE}+".join("".join(map(_letter, word)) for word in text.split())


def _patterns(categories: list[str], written: Iterable[str], missing: tuple[str, ...]) -> list[str]:
    """One for each category. Spellings beyond ASCII, such as ß for ss, are those `written`."""
    others = defaultdict(set)
    for text in written:
        if not text.isascii():
            others[cells.category(text, missing)].add(text)

    def pattern(name: str) -> str:
        if not name:
            words = "|".join(map(_spelt, sorted(cells.MISSING)))
            return "|".join([f"(?i:{words})", *map(_spelt, missing)])
        words = "|".join(map(_spelt, [name, *sorted(others[name])]))
        return f"(?i:{words})" + r"(\.0+)?" * bool(re.fullmatch(r"-?\d+", name))

    return [*map(pattern, categories)]


def places(
    texts: Tensor, categories: list[str], written: Iterable[str], missing: tuple[str, ...]
) -> Tensor:
    """Each text's place among the categories, or -1."""
    texts.graph.opset = max(texts.graph.opset, OPSET)
    patterns, found = _patterns(categories, written, missing), -1.0
    for bit in range(len(patterns).bit_length()):
        own = [pattern for number, pattern in enumerate(patterns, 1) if number >> bit & 1]
        for start in range(0, len(own), _ALTERNATIVES):
            pattern = f"{_SPACE}*({'|'.join(own[start : start + _ALTERNATIVES])}){_SPACE}*"
            matches = texts.apply("RegexFullMatch", np.zeros((1, 1), bool), texts, pattern=pattern)
            found = found + 2.0**bit * matches
    assert isinstance(found, Tensor)
    return found
