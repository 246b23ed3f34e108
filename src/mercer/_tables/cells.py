"""The cells of a column as text, numbers or dates, whatever type they came in."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

#: What stands for a missing value, in lower case. "none" does so only among numbers.
MISSING = frozenset(["", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>"])
_TRUTHS = {
    case(word): digit
    for word, digit in (("true", "1"), ("false", "0"))
    for case in (str.lower, str.title, str.upper)
}
#: Numbers as a spreadsheet dresses them.
DRESSED = re.compile(r"[-+\N{MINUS SIGN}(]?[$€£¥]?\s?-?[\d.,'\s]*\d\s?[%€£$)]?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def where(column: pd.Series, position: int) -> str:
    """A cell's place and value, for a message."""
    index = column.index
    place = f"line {index[position]}" if index.name == "line" else f"row {position}"
    return f"{place} has {str(column.iloc[position])[:60]!r}"


def texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's number among the distinct ones, and those as stripped text. None is empty."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:
        raise ValueError(f"Column {column.name!r} holds lists or sets. Drop it.") from None
    if column.dtype == np.float32:  # So that 0.1 is not 0.10000000149.
        values = values.astype(str).astype(np.float64)
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist())
    tidy = [unicodedata.normalize("NFC", str(value).strip()) for value in whole]
    stripped, distinct = pd.factorize(np.array([*tidy, ""], object))
    return stripped[codes], distinct.tolist()


def is_missing(text: str, more: tuple[str, ...]) -> bool:
    return text.lower() in MISSING or text in more


def category(text: str, missing: tuple[str, ...]) -> str:
    """One spelling for all that differ only in case, spaces or a trailing ".0"."""
    if is_missing(text, missing):
        return ""
    return re.sub(
        r"^(-?\d+)\.0+$", r"\1", " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    )


def numbers(column: pd.Series, missing: tuple[str, ...], kind: str = "numeric") -> tuple[Any, Any]:
    """Floats, with NaN for cells that are missing or bad; and which are bad. A date is in days."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if kind == "numeric" and column.dtype.kind in "biuf" and not missing:
        values = column.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)
    codes, distinct = texts(column)
    cells = pd.Series(distinct, dtype=object)
    if kind == "date":
        dates = cells.where([bool(ISO_DATE.fullmatch(text)) for text in distinct])
        times = pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True)
        values = np.array((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.float64)
    else:
        values = np.array(pd.to_numeric(cells.replace(_TRUTHS), errors="coerce"), np.float64)
    values[np.isinf(values) | cells.isin(missing).to_numpy()] = np.nan
    bad = np.isnan(values)
    bad[bad] = [not (is_missing(t, missing) or t.lower() == "none") for t in cells[bad]]
    return values[codes], bad[codes]


def is_padded(column: pd.Series) -> bool:
    """Whether any cell is like 007, which is a name and no number."""
    return column.dtype.kind == "O" and any(re.fullmatch(r"0\d+", t) for t in texts(column)[1])


def strict_numbers(
    column: pd.Series, missing: tuple, kind: str = "numeric", advice: str = ""
) -> Any:
    """Floats, with NaN for missing cells. A bad cell is an error."""
    values, bad = numbers(column, missing, kind)
    if bad.any():
        holds = "dates such as 2024-01-31" if kind == "date" else "numbers"
        raise ValueError(
            f"Column {column.name!r} holds {holds}, but {where(column, int(bad.argmax()))}. "
            f"Correct it, remove any unit, or use --decimal, --thousands or --missing{advice}."
        )
    return values


def plain(name: Any) -> str:
    return re.sub(r"[\s_]+", "", str(name)).casefold()


def find(names: Any, wanted: str) -> int | None:
    """The position of a column, by its exact name or else whatever its case and spaces."""
    for spelling in str, plain:
        found = [at for at, name in enumerate(names) if spelling(name) == spelling(wanted)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
        if found:
            return found[0]
    return None


def column_of(frame: pd.DataFrame, wanted: str) -> pd.Series:
    """A column that must be there."""
    if (at := find(frame.columns, wanted)) is None:
        raise ValueError(f"There is no column {wanted!r}. The columns are {listed(frame.columns)}.")
    return frame.iloc[:, at]


def listed(items: Any, most: int = 12) -> str:
    shown = ", ".join(f"{str(item)[:40]!r}" for item in list(items)[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")
