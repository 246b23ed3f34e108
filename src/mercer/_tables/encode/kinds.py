"""What kind of thing each column holds. The target plays no part, so this is not learning."""

import re
import warnings

import numpy as np
import pandas as pd

from mercer._tables.encode.columns import Column, Reason
from mercer._tables.options import Options
from mercer._tables.read import amounts, cells, dates, quantities
from mercer._tables.read.quantities import Kind, Notation, Written

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|index|row|no|number|key)$|[a-z]I[dD]$")
# What the reader, pandas and R call an index that was saved without a name.
_NO_NAME = re.compile(r"column 1|Unnamed: \d+(\.\d+)?|rownames|\.\.\.1|level_0")
# With fewer distinct values than this, being all different says little.
_FEW = 20
# Consecutive numbers in this range are years.
_YEARS = 1600, 2200


def decide(frame: pd.DataFrame, options: Options) -> list[Column]:
    """The kind of each column."""
    told = {cells.column_of(frame, name).name: kind for name, kind in options.kinds.items()}
    aside = {Reason.GROUPS: options.group, Reason.WEIGHTS: options.weight}
    roles = {cells.column_of(frame, name).name: role for role, name in aside.items() if name}

    def column_for(name: str) -> Column:
        if name in told:
            return _as_asked(frame[name], told[name], options)
        if name in roles:
            return Column(name, Kind.DROPPED, roles[name])
        return guess(frame[name], options)

    columns = [*map(column_for, frame.columns)]
    clock = options.time and cells.column_of(frame, options.time).name
    columns = [  # A count of days is no identifier, if the user has said that it is the time.
        Column(c.name, Kind.NUMERIC) if c.name == clock and c.reason == Reason.ROW_NUMBERS else c
        for c in columns
    ]
    if all(
        column.kind == Kind.DROPPED for column in columns
    ):  # Then these are all there is to go on.
        kinds: dict[str, Kind] = {Reason.ROW_NUMBERS: Kind.NUMERIC, Reason.DISTINCT: Kind.TEXT}
        columns = [Column(c.name, kinds[c.reason]) if c.reason in kinds else c for c in columns]
    if all(column.kind == Kind.DROPPED for column in columns):
        raise ValueError("No column is left to go by: all are constant, empty or dropped.")
    return columns


def _as_asked(column: pd.Series, kind: Kind, options: Options) -> Column:
    has_amounts = kind == Kind.NUMERIC and quantities.numbers(column, options.missing)[1].any()
    _, unit, reading = quantities.settled_amounts(column) if has_amounts else quantities.PLAIN
    return Column(str(column.name), kind, Reason.ASKED, unit=unit, reading=reading)


def guess(column: pd.Series, options: Options) -> Column:
    """What one column seems to hold."""
    name, missing = str(column.name), options.missing
    values, bad = quantities.numbers(column, missing)
    present = values[~np.isnan(values)]
    is_plain = len(present) and not bad.any()
    coded = isinstance(column.dtype, pd.CategoricalDtype) or (is_plain and cells.is_padded(column))
    # Only a format tells 20240131 from a number. A short number could pass for almost any date.
    if is_plain and (form := options.date_format) and (present >= 1e5).all():
        is_unread = quantities.numbers(column, missing, Notation(Kind.DATE, "", form))[1]
        if not is_unread.any():
            return Column(name, Kind.DATE, reading=form)
    if is_plain and not coded:
        return Column(name, *_of_numbers(name, present, len(column)))
    codes, distinct = cells.texts(column)
    counts = zip(distinct, np.bincount(codes, minlength=len(distinct)), strict=True)
    seen = {text: n for text, n in counts if n and not cells.is_missing(text, missing)}
    if not seen:
        return Column(name, Kind.DROPPED, Reason.EMPTY)
    written = Written(column, seen, options.date_format)
    notation = None if coded else quantities.notation_of(written)
    has_placeholder = len(np.unique(present)) > _FEW and len(np.unique(codes[bad])) <= 2
    if has_placeholder and not (coded or notation):
        notation = quantities.PLAIN
    if notation:  # Any cell that is written otherwise is an error.
        advice = f"; or else use `categorical` or `drop={name!r}`"
        quantities.strict_numbers(column, missing, notation, advice)
        return Column(name, notation.kind, unit=notation.unit, reading=notation.reading)
    found = Column(name, *_of_strings(seen, len(column), missing))
    is_lost = found.reason == Reason.DISTINCT and not _ID_NAME.search(name)
    if is_lost and written.mostly(lambda text: amounts.split(text) or dates.DATE.match(text[:60])):
        warnings.warn(
            f"Column {name!r} is dropped. It seems to hold amounts or dates, but not in one unit "
            f"or form: {cells.listed(seen, 4)}. Write them alike, or use `date_format`.",
            stacklevel=2,
        )
    return found


def _of_numbers(name: str, values: np.ndarray, rows: int) -> tuple[Kind, str]:
    """The kind of a column of plain numbers, and the reason."""
    count, whole = len(np.unique(values)), (values == values.round()).all()
    if count == 1:
        return (
            (Kind.DROPPED, Reason.CONSTANT)
            if len(values) == rows
            else (Kind.CATEGORICAL, Reason.ONE_VALUE)
        )
    # An index may have come from a sample, or from several tables put end to end.
    is_index = _NO_NAME.fullmatch(name) and count > len(values) / 4 and count >= _FEW / 2
    distinct = count == len(values) >= 0.9 * rows
    dense = count >= _FEW / 2 and np.ptp(values) < 1.2 * rows
    dense = dense and not _YEARS[0] <= values.min() <= values.max() <= _YEARS[1]
    if whole and (is_index or (distinct and (dense or _ID_NAME.search(name)))):
        return Kind.DROPPED, Reason.ROW_NUMBERS
    return Kind.NUMERIC, ""


def _of_strings(seen: dict[str, int], rows: int, missing: tuple[str, ...]) -> tuple[Kind, str]:
    """The kind of a column that holds no quantity, and the reason."""
    total, count = sum(seen.values()), len({cells.category(text, missing) for text in seen})
    if count == 1 and total == rows:
        return Kind.DROPPED, Reason.CONSTANT
    letters = set().union(*seen)
    length = sum(map(len, seen)) / len(seen)
    words = sum(len(text.split()) for text in seen) / len(seen)
    varied = count > total / 2 or count > 10 * _FEW
    if (
        varied
        and length >= 15
        and len(letters) <= 26
        and all(c.isalpha() or c == "-" for c in letters)
    ):
        aligned = len(set(map(len, seen))) == 1
        return Kind.SEQUENCE, Reason.ALIGNED if aligned else Reason.UNALIGNED
    if varied and (words >= 5 or (words >= 3 and length >= 35)):
        return Kind.TEXT, ""
    if count > max(total / 2, _FEW):
        return Kind.DROPPED, Reason.DISTINCT
    return Kind.CATEGORICAL, ""
