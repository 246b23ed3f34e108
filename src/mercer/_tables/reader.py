"""Tables from files as people save them, a batch of rows at a time.

Cells of a text file stay text, so that labels such as NA and 007 are kept as written. A frame's
index is each row's line in the file, for messages.
"""

import collections
import csv
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from mercer._runtime.files import OPENERS, reading
from mercer._tables import cells, marks
from mercer._tables.layout import Layout

_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx"}
_SUFFIXES |= {".libsvm": "libsvm", ".svm": "libsvm", ".svmlight": "libsvm", ".xlsm": "xlsx"}
_LIBSVM_LINE = re.compile(r"[^\s:,;]+([ \t]+\w+:[^\s:,;]+)+\s*(#.*)?\s*")
# The lines in which the delimiter, the header and the decimal mark are looked for.
_HEAD = 500
_BATCH_CELLS, _LONGEST_CELL = 1_000_000, 2**24

Row = tuple[int, list[str]]


def format_of(path: Path, layout: Layout) -> str:
    if layout.format:
        return layout.format
    suffix = Path(path.stem).suffix if path.suffix.lower() in OPENERS else path.suffix
    if suffix.lower() in _SUFFIXES or path.is_fifo() or path.is_char_device():
        return _SUFFIXES.get(suffix.lower(), "csv")
    with reading(path, layout.encoding) as file:
        lines = [line for line in itertools.islice(file, 50) if ":" in line]
    return "libsvm" if any(map(_LIBSVM_LINE.fullmatch, lines)) else "csv"


def batches(path: Path, layout: Layout, expected: list[str]) -> Iterator[pd.DataFrame]:
    """The rows of a table. Its header is the line that has most of the `expected` names."""
    kind, count = format_of(path, layout), 0
    for frame in {"csv": _text, "xlsx": _sheet, "parquet": _parquet}[kind](path, layout, expected):
        count += len(frame)
        yield frame
    if not count:
        raise ValueError(f"{path} has no rows of data.")


def _parquet(path: Path, layout: Layout, expected: list[str]) -> Iterator[pd.DataFrame]:
    from pyarrow import parquet

    with open(path, "rb") as source, parquet.ParquetFile(source) as file:
        for batch in file.iter_batches(max(_BATCH_CELLS // len(file.schema_arrow), 1)):
            frame = batch.to_pandas()
            yield frame.reset_index(drop=None in frame.index.names)


def _sheet(path: Path, layout: Layout, expected: list[str]) -> Iterator[pd.DataFrame]:
    options: Any = {"header": None, "dtype": object, "na_filter": False, "engine": "openpyxl"}
    try:
        sheet = pd.read_excel(path, layout.sheet or 0, **options)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not an xlsx workbook: {error}") from None
    if expected and not any(_known([*map(str, row)], expected) for row in sheet[:50].to_numpy()):
        raise ValueError(f"This sheet of {path} has no column {expected[0]!r}. Try --sheet NAME.")
    rows = ([*map(_cell, row)] for row in sheet.to_numpy(object).tolist())
    return _frames(path, enumerate(rows, 1), layout, expected)


def _cell(value: object) -> str:
    if isinstance(value, float):  # pandas makes NaN of an error such as #DIV/0!.
        return marks.Verbatim(value) if value == value else "#ERROR"
    return str(value)


def _text(path: Path, layout: Layout, expected: list[str]) -> Iterator[pd.DataFrame]:
    csv.field_size_limit(_LONGEST_CELL)
    with reading(path, layout.encoding) as file:
        head = list(itertools.islice(file, _HEAD))
        if any("\0" in line for line in head[:2]):
            raise ValueError(f"{path} is not UTF-8 text. Give its --encoding or its --format.")
        delimiter = layout.delimiter or max(",;\t|", key=lambda mark: _fit(head, mark, expected))
        if len(delimiter := delimiter.replace("\\t", "\t")) != 1:
            raise ValueError(f"--delimiter takes one character, got {delimiter!r}.")
        rows = _rows(path, itertools.chain(head, file), delimiter)
        yield from _frames(path, rows, layout, expected)


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    pending: list[str] = []

    def watched() -> Iterator[str]:
        for line in lines:
            pending.append(line)
            yield line
        pending.append("")  # The reader looks past the last line only from within quotes.

    start, dialect = 1, dict[str, Any](delimiter=delimiter, skipinitialspace=True)
    try:
        for row in csv.reader(watched(), **dialect):
            if len(pending) > 1:  # A stray quote would swallow the rows that follow it.
                next(csv.reader(pending, strict=True, **dialect))
            yield start, row
            start += len(pending)
            pending.clear()
    except csv.Error as error:
        raise ValueError(f"{path}, line {start}: a quote is never closed ({error}).") from None


def _fit(head: list[str], delimiter: str, expected: list[str]) -> tuple[int, float, int]:
    """How well a delimiter does: names found, then rows of one width, then that width."""
    rows = [row for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row]
    ((width, count),) = collections.Counter(map(len, rows or [[]])).most_common(1)
    return max((_known(row, expected) for row in rows[:50]), default=0), count * (width > 1), width


def _known(row: list[str], expected: list[str]) -> int:
    return len({*map(cells.plain, row)} & {*map(cells.plain, expected)})


def _filled(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """Skip blank rows. Empty cells between two rows of data may have been meant as a row."""
    run, gaps, said = 0, list[int](), False
    for line, row in rows:
        if not any(map(str.strip, row)):
            gaps += [line] * bool(row and run > 1 and not gaps)
            continue
        if gaps and not said:
            message = f"{path}, line {gaps[0]} has only empty cells. All such rows are skipped."
            warnings.warn(message, stacklevel=2)
        run, said = run + 1, said or bool(gaps)
        yield line, row


def _header(head: list[Row], expected: list[str]) -> tuple[int, list[str]]:
    """The header's place below any titles, and its names."""
    rows = [row for _, row in head]
    usual = collections.Counter(map(len, rows)).most_common(1)[0][0]
    most = max(sum(map(bool, row)) for row in rows)
    merits = [
        (_known(r, expected), len(r) == usual, 2 * sum(map(bool, r)) > most) for r in rows[:50]
    ]
    top = merits.index(max(merits))
    width = max(at for row in rows[top:] for at, cell in enumerate(row, 1) if cell.strip())
    return top, [name.strip() or f"column {at}" for at, name in enumerate(rows[top][:width], 1)]


def _frames(path: Path, rows: Iterable[Row], layout: Layout, expected: list[str]) -> Iterator[Any]:
    rows = _filled(path, rows)
    if not (head := list(itertools.islice(rows, _HEAD))):
        return
    top, names = _header(head, expected)
    sample = [cell for _, row in head[top + 1 :] for cell in row]
    found, width = marks.settle(sample, layout.decimal, layout.thousands), len(names)
    rows = itertools.chain(head[top + 1 :], rows)
    while batch := list(itertools.islice(rows, max(_BATCH_CELLS // width, 1))):
        table = [row if len(row) == width else _fitted(path, n, row, width) for n, row in batch]
        lines = pd.Index([n for n, _ in batch], name="line")
        frame = pd.DataFrame(table, lines, names, dtype=object)
        yield frame if found == (".", None) else frame.apply(marks.undressed, args=found)


def _fitted(path: Path, line: int, row: list[str], width: int) -> list[str]:
    if len(row) < width or "".join(row[width:]).strip():
        raise ValueError(
            f"{path}, line {line} has {len(row)} cells, but the header has {width}. Check its "
            "quotes, remove any notes among the rows, or give the --delimiter."
        )
    return row[:width]
