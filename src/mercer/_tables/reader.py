"""Tables from files as people save them, a batch of rows at a time.

Cells of a text file stay text, so that labels such as NA and 007 are kept as written. A frame's
index is each row's line in the file, for messages.
"""

import collections
import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mercer._files import OPENERS, reading
from mercer._tables import cells

FORMATS = "csv", "libsvm", "parquet", "xlsx"
_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx"}
_SUFFIXES |= {".libsvm": "libsvm", ".svm": "libsvm", ".svmlight": "libsvm", ".xlsm": "xlsx"}
_LIBSVM_LINE = re.compile(r"[^\s:,;]+([ \t]+\w+:[^\s:,;]+)+\s*(#.*)?\s*")
# The lines in which the delimiter, the header and the decimal mark are looked for.
_HEAD = 500
_BATCH_CELLS, _LONGEST_CELL = 1_000_000, 2**24

Row = tuple[int, list[str]]


class Layout(NamedTuple):
    """What the user has said about a file. None is for the reader to work out."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    sheet: str | None = None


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
            yield batch.to_pandas().reset_index(drop=True)


def _sheet(path: Path, layout: Layout, expected: list[str]) -> Iterator[pd.DataFrame]:
    options: Any = {"header": None, "dtype": str, "na_filter": False, "engine": "openpyxl"}
    try:
        sheet = pd.read_excel(path, layout.sheet or 0, **options)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not an xlsx workbook: {error}") from None
    return _frames(path, enumerate(sheet.to_numpy(object).tolist(), 1), layout, expected)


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
    ended: list[bool] = []

    def watched() -> Iterator[str]:
        yield from lines
        ended.append(True)

    reader, start = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if ended:  # The reader looks past the last line only from within quotes.
                raise csv.Error("a quote is never closed")
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {start}: {error}.") from None


def _fit(head: list[str], delimiter: str, expected: list[str]) -> tuple[int, float, int]:
    """How well a delimiter does: names found, then rows of one width, then that width."""
    rows = [row for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row]
    ((width, count),) = collections.Counter(map(len, rows or [[]])).most_common(1)
    return max((_known(row, expected) for row in rows[:50]), default=0), count * (width > 1), width


def _known(row: list[str], expected: list[str]) -> int:
    return len({*map(cells.plain, row)} & {*map(cells.plain, expected)})


def _frames(path: Path, rows: Iterable[Row], layout: Layout, expected: list[str]) -> Iterator[Any]:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    head = list(itertools.islice(rows, _HEAD))
    if not head:
        return
    filled = [sum(map(bool, row)) for _, row in head[:50]]
    merits = [
        (_known(row, expected), 2 * n > max(filled))
        for n, (_, row) in zip(filled, head, strict=False)
    ]
    top = merits.index(max(merits))
    names = [name.strip() for name in head[top][1]]
    while not names[-1] and not any(
        "".join(row[len(names) - 1 :]).strip() for _, row in head[top:]
    ):
        names.pop()
    names = [name or f"column {place}" for place, name in enumerate(names, 1)]
    rows, marks = itertools.chain(head[top + 1 :], rows), _marks(head[top + 1 :], layout)
    while batch := list(itertools.islice(rows, max(_BATCH_CELLS // len(names), 1))):
        table = [
            row if len(row) == len(names) else _fitted(path, n, row, len(names)) for n, row in batch
        ]
        frame = pd.DataFrame(
            table, pd.Index([n for n, _ in batch], name="line"), names, dtype=object
        )
        yield frame if marks == (".", None) else frame.apply(_undressed, args=marks)


def _fitted(path: Path, line: int, row: list[str], width: int) -> list[str]:
    if len(row) < width or "".join(row[width:]).strip():
        raise ValueError(
            f"{path}, line {line} has {len(row)} cells, but the header has {width}. Check its "
            "quotes, remove any notes among the rows, or give the --delimiter."
        )
    return row[:width]


def _marks(head: list[Row], layout: Layout) -> tuple[str, str | None]:
    """The decimal and thousands marks. A comma is decimal only if nothing else explains it."""

    def is_decimal(mark: str) -> bool:
        sure = re.compile(rf"\s*[-+]?(0?{mark}\d+|\d+{mark}(\d\d?|\d{{4,}})|\d{{4,}}{mark}\d+)\s*")
        return any(sure.fullmatch(cell) for _, row in head for cell in row)

    comma = layout.thousands == "." or (
        layout.thousands != "," and is_decimal(",") and not is_decimal(r"\.")
    )
    return layout.decimal or ("," if comma else "."), layout.thousands


def _undressed(column: pd.Series, decimal: str, thousands: str | None) -> pd.Series:
    """Numbers with a plain decimal point, and other cells as they are."""
    point, group = re.escape(decimal), re.escape(thousands or ".")
    grouped = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?\s*")
    number = re.compile(rf"\s*[-+]?\d*{point}\d+([eE][-+]?\d+)?\s*")
    plain = {}
    for cell in column.unique():
        if grouped.fullmatch(cell) and not thousands:
            raise ValueError(
                f"Column {column.name!r} is ambiguous beside decimal commas: "
                f"{cells.where(column, int((column == cell).argmax()))}. Say what its point is, "
                "with --thousands . or --decimal ."
            )
        digits = cell.replace(thousands, "") if grouped.fullmatch(cell) else cell
        plain[cell] = digits.replace(decimal, ".") if number.fullmatch(digits) else digits
    return column.map(plain).astype(object)
