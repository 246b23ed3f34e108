"""The cells of a column as text, numbers or dates, whatever type they came in."""

import re
import unicodedata
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mercer._tables import amounts, dates

#: What stands for a missing value, in lower case. "none" does so only among numbers.
MISSING = frozenset(["", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>"])
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?"}
_TRUTHS = {
    case(word): digit
    for word, digit in (("true", "1"), ("false", "0"))
    for case in (str.lower, str.title, str.upper)
}


class Notation(NamedTuple):
    """How a column's numbers are written. `dates` and `amounts` say what a `reading` is."""

    kind: str = "numeric"
    unit: str = ""
    reading: str = ""


PLAIN = Notation()
_DAYS_TO_2040 = 25_566
# Thousands that are grouped in a way that has no other reading.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+\.\d+|([\xa0\u202f]\d{3})+(\.\d+)?)")
_HOLDS = {"numeric": "numbers", "date": "dates", "time": "times of day"}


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


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows have nothing in any cell."""
    blank = np.ones(len(frame), bool)
    for _, column in frame.items():
        if blank.any():
            rest = column[blank]
            blank[blank] = (rest.isna() | (rest.astype(str).str.strip() == "")).to_numpy()
    return blank


def written(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as stripped text."""

    def as_text(column: pd.Series) -> np.ndarray:
        codes, distinct = texts(column.astype(str).where(column.notna()))
        return np.array(distinct, object)[codes]

    return pd.DataFrame({str(name): as_text(own) for name, own in frame.items()}, dtype=object)


def is_missing(text: str, more: tuple[str, ...]) -> bool:
    return text.lower() in MISSING or text in more


def category(text: str, missing: tuple[str, ...]) -> str:
    """One spelling for all that differ only in case, spaces or a trailing ".0"."""
    if is_missing(text, missing):
        return ""
    return re.sub(
        r"^(-?\d+)\.0+$", r"\1", " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    )


def numbers(
    column: pd.Series, missing: tuple[str, ...], notation: Notation = PLAIN
) -> tuple[Any, Any]:
    """Floats, with NaN for cells that are missing or bad; and which are bad.

    A date is in days, and a time of day in hours.
    """
    kind, unit, reading = notation
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / (3600 if kind == "time" else 1)
        kind, missing = "numeric", ()
    if kind == "numeric" and column.dtype.kind in "biuf" and not missing:
        values = column.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)
    codes, distinct = texts(column)
    cells = pd.Series(distinct, dtype=object)
    if kind == "date":
        values = dates.days(distinct, reading) if reading else settled_dates(column)[1]
        late = (text for text, day in zip(distinct, values, strict=True) if day > _DAYS_TO_2040)
        if doubtful := next(filter(dates.has_doubtful_century, late), None):
            message = f"Column {column.name!r} has years of two digits, as in {doubtful!r}."
            warnings.warn(f"{message} They are read as 1969 to 2068.", stacklevel=2)
    elif kind == "time":
        values = dates.hours(distinct)
    elif reading:
        values = amounts.values([*map(amounts.split, distinct)], unit, reading)
    else:
        values = np.array(pd.to_numeric(cells.replace(_TRUTHS), errors="coerce"), np.float64)
        for at in np.flatnonzero(np.isnan(values)):
            if _GROUPED.fullmatch(distinct[at]):
                values[at] = float(re.sub(r"[,\s]", "", distinct[at]))
    # As a placeholder, -999 stands for -999.0 too.
    placeholders = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce")
    is_placeholder = np.isin(values, placeholders) & (kind == "numeric")
    values[np.isinf(values) | is_placeholder | cells.isin(missing).to_numpy()] = np.nan
    bad = np.isnan(values) & ~is_placeholder
    bad[bad] = [not (is_missing(t, missing) or t.lower() == "none") for t in cells[bad]]
    return values[codes], bad[codes]


def settled_dates(column: pd.Series) -> tuple[str, np.ndarray]:
    """The one reading of a column's dates, and the values of its distinct cells."""
    codes, distinct = texts(column)
    reading, values, doubtful = dates.settle(distinct)
    if doubtful[codes].any():
        raise ValueError(
            f"Column {column.name!r} holds dates that may be read in several ways: "
            f"{where(column, int(doubtful[codes].argmax()))}. Give their order, as in "
            "--date-format %d/%m/%Y, or write them as 2024-01-31. Codes need --categorical."
        )
    return reading, values


def settled_amounts(column: pd.Series) -> Notation:
    """The usual unit of a column's amounts, and their one reading."""
    codes, distinct = texts(column)
    found = [*map(amounts.split, distinct)]
    unit = amounts.usual_unit(found, np.bincount(codes, minlength=len(distinct)))
    reading, doubtful = amounts.settle(found, unit)
    if doubtful[codes].any():
        raise ValueError(
            f"Column {column.name!r} holds numbers that may be read in two ways: "
            f"{where(column, int(doubtful[codes].argmax()))}. Say which mark it has, with "
            "--thousands or --decimal."
        )
    return Notation("numeric", unit, reading)


def is_padded(column: pd.Series) -> bool:
    """Whether any cell is like 007, which is a name and no number."""
    return column.dtype.kind == "O" and any(re.fullmatch(r"0\d+", t) for t in texts(column)[1])


def strict_numbers(
    column: pd.Series, missing: tuple, notation: Notation = PLAIN, advice: str = ""
) -> Any:
    """Floats, with NaN for missing cells. A bad cell is an error."""
    values, bad = numbers(column, missing, notation)
    if bad.any():
        holds = _HOLDS[notation.kind] + f" in {notation.unit!r}" * bool(notation.unit)
        flags = "--decimal, --thousands" if notation.kind == "numeric" else "--date-format"
        raise ValueError(
            f"Column {column.name!r} holds {holds}, but {where(column, int(bad.argmax()))}. "
            f"Correct it, or use {flags} or --missing{advice}."
        )
    return values


def plain(name: Any) -> str:
    return re.sub(r"[\s_]+", "", str(name)).casefold()


def find(names: Any, wanted: str, *, exactly: bool = False) -> int | None:
    """The position of a column, by its exact name or else whatever its case and spaces."""
    for spelling in (str,) if exactly else (str, plain):
        found = [at for at, name in enumerate(names) if spelling(name) == spelling(wanted)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
        if found:
            return found[0]
    return None


def without(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns whose exact names are not among these, so that `find` cannot mistake those."""
    is_taken = frame.columns.map(str).isin(names)
    return frame.loc[:, ~is_taken] if is_taken.any() else frame


def require_distinct_names(frame: pd.DataFrame, advice: str = "") -> None:
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"Several columns are named {repeated[0]!r}. Rename all but one{advice}.")


def column_of(frame: pd.DataFrame, wanted: str, *, exactly: bool = False) -> pd.Series:
    """A column that must be there."""
    if (at := find(frame.columns, wanted, exactly=exactly)) is None:
        numbers = pd.to_numeric(pd.Series(frame.columns, dtype=object), errors="coerce")
        hint = " If those are a row of data, use --no-header." * bool(
            frame.index.name == "line" and (numbers.notna().any() or wanted.isdigit())
        )
        raise ValueError(
            f"There is no column {wanted!r}. The columns are {listed(frame.columns)}.{hint}"
        )
    return frame.iloc[:, at]


def listed(items: Any, most: int = 12) -> str:
    shown = ", ".join(f"{str(item)[:40]!r}" for item in list(items)[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")
