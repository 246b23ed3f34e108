"""Where a table begins: its header, below any titles, and any further rows of headings."""

import collections
import itertools
import re
import warnings
from pathlib import Path

from mercer._tables.read import amounts, cells, dates

#: A line's number, and its cells.
Row = tuple[int, list[str]]

# The lines in which a header is looked for.
_TOP = 50
# The rows that must follow one before it can be seen to differ from them.
_ENOUGH = 10


def known(row: list[str], expected: list[str]) -> int:
    """How many of the `expected` names a row has."""
    return len({*map(cells.plain, row)} & {*map(cells.plain, expected)})


def find(
    path: Path, head: list[Row], expected: list[str], most_headings: int
) -> tuple[int, list[str], int]:
    """The place of the first row of data, the columns' names, and how many headings lie between."""
    rows = [row for _, row in head]
    usual = collections.Counter(map(len, rows)).most_common(1)[0][0]
    most = max(sum(map(bool, row)) for row in rows)
    merits = [
        (known(r, expected), len(r) == usual, 2 * sum(map(bool, r)) > most) for r in rows[:_TOP]
    ]
    top = merits.index(max(merits))
    names = [name.strip() for name in rows[top][: _width(rows[top:])]]
    if _is_data(names) and top and len(rows[top - 1]) == usual and _is_data(rows[top - 1]):
        raise ValueError(f"{path} seems to have no header. Use --no-header.")
    if _is_data(names):
        warnings.warn(
            f"{path}, line {head[top][0]} is taken as the header, but looks like data. If it is, "
            "use --no-header.",
            stacklevel=2,
        )
    first = top + 1
    body = [row for row in rows[first + most_headings :] if len(row) >= len(names)]
    while len(body) >= _ENOUGH and first <= top + most_headings and _is_heading(rows[first], body):
        warnings.warn(
            f"{path}, line {head[first][0]} is left out, as a row of headings, types or units: "
            f"{cells.listed([c for c in rows[first] if c], 4)}.",
            stacklevel=2,
        )
        first += 1
    return first, [name or f"column {at}" for at, name in enumerate(names, 1)], first - top - 1


def supplied(path: Path, head: list[Row], choices: tuple[list[str], ...]) -> list[str]:
    """The names for a file that has none: 1, 2, 3, or those of the `choices` that are as many."""
    width = _width([row for _, row in head])
    if not choices:
        return [str(number) for number in range(1, width + 1)]
    for count in len(head[0][1]), width:  # Its last column may be empty.
        if names := next((names for names in choices if len(names) == count), None):
            return names
    raise ValueError(
        f"{path} has {width} columns. With no header it needs those of the fit, in order: "
        f"{len(choices[0])} with the target, or one less."
    )


def _width(rows: list[list[str]]) -> int:
    return max(at for row in rows for at, cell in enumerate(row, 1) if cell.strip())


def _is_number(cell: str) -> bool:
    found = (
        amounts.split(cell) or dates.DATE.fullmatch(cell[:60]) or dates.TIME.fullmatch(cell[:60])
    )
    return bool(found) or bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell))


def _is_data(names: list[str]) -> bool:
    """Years and wavelengths are good names, but they come in order."""
    numbers = [a.factor * a.value(".") for a in map(amounts.split, names) if a and not a.unit]
    steps = {(a > b) - (a < b) for a, b in itertools.pairwise(numbers)}
    return 2 * len(numbers) >= len(names) and (
        len(steps) > 1 or 0 in steps or (len(names) < 6 and any(n % 1 for n in numbers))
    )


def _is_heading(row: list[str], body: list[list[str]]) -> bool:
    """Whether each cell that can be judged is unlike its column: a word among numbers, or a value
    that a column of few values never has again.
    """
    unlike, filled = [], [(at, cell.strip()) for at, cell in enumerate(row[: len(body[0])])]
    filled = [(at, cell) for at, cell in filled if not cells.is_missing(cell, ("None", "none"))]
    for at, cell in filled:
        column = [
            text
            for other in body
            if at < len(other) and not cells.is_missing(text := other[at].strip(), ())
        ]
        values = {cells.category(text, ()) for text in set(column)}
        if column and sum(map(_is_number, column)) >= 0.95 * len(column):
            unlike.append(not _is_number(cell))
        elif column and len(values) <= len(column) / 5:
            unlike.append(cells.category(cell, ()) not in values)
    return (
        len(unlike) >= min(2, len(filled)) > 0 and all(unlike) and (len(unlike) > 1 or len(row) > 1)
    )
